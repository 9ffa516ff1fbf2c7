"""An image as a coarser level sees it: blurred, and compared at fewer points."""

import numpy as np
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.registration.basis import Basis
from cardiotrack.registration.correlation import Samples, patches_of


def blur(volume: Array, grid: Grid, sigma_mm: float) -> Floats:
    """Smooth the last three axes by a Gaussian. Slices too far apart for it stay unmixed."""
    sigmas = np.where(sigma_mm > 0.3 * grid.spacing, sigma_mm / grid.spacing, 0)[::-1]
    return ndimage.gaussian_filter(
        volume, sigmas, axes=(-3, -2, -1), output=np.float32, mode="nearest", truncate=3
    )


def choose_samples(
    weights: Floats, grid: Grid, lattice: Grid, *, step_mm: float, patch_mm: float | None
) -> Samples:
    """The voxels of positive weight, about ``step_mm`` apart, each standing for those skipped."""
    strides = np.maximum(np.round(step_mm / grid.spacing), 1).astype(int)
    strides[np.array(grid.shape[::-1]) == 1] = 1
    kept = weights[:: strides[2], :: strides[1], :: strides[0]]
    points = grid.to_lps(np.argwhere(kept > 0)[:, ::-1] * strides)
    shares = (kept[kept > 0] * strides.prod()).astype(np.float32)
    return Samples(points, shares, patches_of(points, grid, patch_mm), Basis(lattice, points))
