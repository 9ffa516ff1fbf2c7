"""Optical flow at chosen points."""
