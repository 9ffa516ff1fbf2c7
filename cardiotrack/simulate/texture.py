"""The unevenness of living tissue."""

import numpy as np
from scipy.ndimage import gaussian_filter

from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample


def texture(points: Points, grain_mm: float, rng: np.random.Generator) -> Floats:
    """A smooth random field with unit variance."""
    cells = 48
    noise = gaussian_filter(rng.standard_normal((cells,) * 3, np.float32), 1.0, mode="wrap")
    noise = np.pad(noise / noise.std(), (0, 1), mode="wrap")
    return sample(noise, Grid(noise.shape, np.eye(4)), points / grain_mm % cells)
