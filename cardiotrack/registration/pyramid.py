"""An image as a coarser level sees it: blurred, and compared at fewer points."""

import numpy as np
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid


def blur(volume: Array, grid: Grid, sigma_mm: float) -> Floats:
    """Smooth the last three axes by a Gaussian. Slices too far apart for it stay unmixed."""
    sigmas = np.where(sigma_mm > 0.3 * grid.spacing, sigma_mm / grid.spacing, 0)[::-1]
    return ndimage.gaussian_filter(
        volume, sigmas, axes=(-3, -2, -1), output=np.float32, mode="nearest", truncate=3
    )
