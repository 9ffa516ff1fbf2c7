"""Align shapes whose vertices correspond, by rotation, scale and translation."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats, Points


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


def fit_similarity(source: Points, target: Points, *, scaling: bool = True) -> Similarity:
    """The least-squares similarity from ``source`` to ``target``. It never mirrors."""
    source_centre, target_centre = source.mean(axis=0), target.mean(axis=0)
    centred = source - source_centre
    left, strengths, right = np.linalg.svd((target - target_centre).T @ centred)
    signs = np.array([1.0, 1.0, np.sign(np.linalg.det(left @ right))])
    rotation = (left * signs) @ right
    scale = float(strengths @ signs / (centred**2).sum()) if scaling else 1.0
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
