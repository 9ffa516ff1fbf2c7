"""Vector arithmetic along the last axis."""

import numpy as np

from cardiotrack.arrays import Floats, Points


def dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("...i,...i->...", first, second)


def length(vectors: Floats) -> Floats:
    return np.sqrt(dot(vectors, vectors))


def unit(vectors: Floats) -> Floats:
    """The vectors at length 1. A zero vector stays zero."""
    return vectors / np.maximum(length(vectors), 1e-30)[..., np.newaxis]


def across(vectors: Floats, axis: Floats) -> Floats:
    """The part of each vector that is perpendicular to the unit ``axis``."""
    return vectors - dot(vectors, axis)[..., np.newaxis] * axis


def any_perpendicular(axis: Floats) -> Floats:
    """A unit vector across the unit ``axis``, which depends on nothing else."""
    # Taking the first axis that serves, and not the best, keeps rounding from breaking a tie.
    return unit(across(np.eye(3)[np.argmax(np.abs(axis) < 0.8)], axis))


def without_sign(direction: Floats) -> Floats:
    """The same vector for ``direction`` and its opposite."""
    return direction * np.sign(direction[np.argmax(np.abs(unit(direction)) > 0.55)])


def area_vector(polygon: Points) -> Floats:
    """The normal of a closed ``(..., vertex, 3)`` polygon, as long as the polygon is large."""
    centred = polygon - polygon.mean(axis=-2, keepdims=True)
    return np.cross(centred, np.roll(centred, -1, axis=-2)).sum(axis=-2) / 2


def resample_line(line: Points, count: int) -> Points:
    """``count`` evenly spaced points along a polyline, from its first point to its last."""
    travelled = np.concatenate([[0.0], np.cumsum(length(np.diff(line, axis=0)))])
    stops = np.linspace(0, travelled[-1], count)
    return np.column_stack([np.interp(stops, travelled, values) for values in line.T])
