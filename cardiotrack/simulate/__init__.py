"""Simulated patients with known motion."""
