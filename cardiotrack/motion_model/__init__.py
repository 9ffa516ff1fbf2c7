"""The statistical model of the ventricle's motion."""
