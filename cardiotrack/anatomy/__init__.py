"""The left ventricle's surface, axes and segments."""
