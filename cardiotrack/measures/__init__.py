"""Volumes, strain, quality and agreement."""
