"""One deformation for all of a study's images, phase after phase."""
