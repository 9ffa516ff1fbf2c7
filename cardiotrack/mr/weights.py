"""Where each image counts (paper, equations 1 and 2).

Cine shows the wall's borders and nothing inside it. Tags show the inside, but not in blood.
"""

import numpy as np
from scipy import ndimage

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import blur
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample

_NEGLIGIBLE = 0.02


def _edge_strength(volume: Floats, grid: Grid, sigma_mm: float) -> Floats:
    smooth = blur(volume, grid, sigma_mm)
    axes = [axis for axis in range(3) if grid.shape[axis] > 1]
    slopes = [np.gradient(smooth, grid.spacing[2 - axis], axis=axis) for axis in axes]
    strength = np.linalg.norm(slopes, axis=0)
    return strength / max(strength.max(), 1e-12)


def untagged_weights(image: Floats, wall: Array, grid: Grid, *, sigma_mm: float) -> Floats:
    """Equation 1: high where an edge of the ED image meets the border of the mask ``wall``."""
    muscle = image[wall]
    probability = wall * np.exp(-0.5 * (image - muscle.mean()) ** 2 / max(muscle.var(), 1e-12))
    weights = _edge_strength(image, grid, sigma_mm) * _edge_strength(probability, grid, sigma_mm)
    return np.where(weights > _NEGLIGIBLE * weights.max(), weights, 0)


def tagged_weights(wall: Array, grid: Grid, untagged: tuple[Floats, Grid] | None) -> Floats:
    """Equation 2: within the mask ``wall``, what the ``untagged`` weights leave."""
    weights = wall.astype(np.float32)
    if untagged is not None:
        points: Points = grid.to_lps(np.argwhere(wall)[:, ::-1])
        weights[wall] -= sample(*untagged, points, outside=0.0)
    return weights


def neighbourhood_weights(ventricle: Array, grid: Grid, *, margin_mm: float) -> Floats:
    """The default for cine: the whole mask ``ventricle`` and a margin, evenly.

    Patches already weigh edges by themselves, and a weight that ends at the border would hide the
    tissue outside it that shows where the border went.
    """
    distance = ndimage.distance_transform_edt(~ventricle, grid.spacing[::-1])
    return (distance < margin_mm).astype(np.float32)
