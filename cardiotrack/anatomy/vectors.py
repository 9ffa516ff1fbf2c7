"""Vector arithmetic along the last axis, and Procrustes alignment of corresponding points."""

from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class Similarity:
    """The map ``scale * rotation @ point + translation``."""

    rotation: Floats
    scale: float
    translation: Floats

    def apply(self, points: Points) -> Points:
        return self.scale * points @ self.rotation.T + self.translation

    def inverse(self) -> "Similarity":
        back = self.rotation.T
        return Similarity(back, 1 / self.scale, -back @ self.translation / self.scale)

    @property
    def matrix(self) -> Floats:
        """The same map as a 4 by 4 affine."""
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.scale * self.rotation, self.translation
        return matrix


def fit_similarity(source: Points, target: Points) -> Similarity:
    """The least-squares similarity between corresponding ``(point, 3)`` positions in mm.

    This is Umeyama's solution, which never mirrors. It maps ``source`` onto ``target``.

    >>> round(fit_similarity(np.eye(3), 2 * np.eye(3) + 5).scale, 6)
    2.0
    """
    source_centre, target_centre = source.mean(axis=0), target.mean(axis=0)
    centred = source - source_centre
    left, singular_values, right = np.linalg.svd((target - target_centre).T @ centred)
    signs = np.array([1.0, 1.0, np.sign(np.linalg.det(left @ right))])
    rotation = (left * signs) @ right
    scale = float(singular_values @ signs / (centred**2).sum())
    return Similarity(rotation, scale, target_centre - scale * rotation @ source_centre)


def normalised(shape: Points) -> Points:
    """The shape centred on the origin, with a root-mean-square radius of 1."""
    centred = shape - shape.mean(axis=0)
    return centred / np.sqrt((centred**2).sum(axis=1).mean())


def align_shapes(shapes: Points) -> tuple[Points, list[Similarity]]:
    """Generalised Procrustes alignment of ``(shape, vertex, 3)`` positions.

    Returns the ``normalised`` mean, turned like the first shape, and each shape's map onto it.
    """
    mean = normalised(shapes[0])
    for _ in range(100):
        aligned = [fit_similarity(shape, mean).apply(shape) for shape in shapes]
        previous, mean = mean, normalised(np.mean(aligned, axis=0))
        if np.allclose(mean, previous, atol=1e-9, rtol=0):
            break
    return mean, [fit_similarity(shape, mean) for shape in shapes]
