"""B-spline deformation and image similarity."""
