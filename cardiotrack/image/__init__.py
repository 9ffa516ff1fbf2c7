"""Sequences, grids and sampling."""
