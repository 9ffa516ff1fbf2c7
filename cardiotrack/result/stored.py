"""Images of a result, back in the order in which the input stored its voxels."""

from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.storage_order import reordered
from cardiotrack.image.grid import Grid
from cardiotrack.result.dataset import image_grid_of


def as_stored(values: Any, result: xr.Dataset) -> tuple[Any, Grid]:
    """``(phase, z, y, x, ...)`` values on the tracked grid, and that grid, in the input's order."""
    grid = image_grid_of(result)
    if "stored_axes" not in result.attrs:
        return values, grid
    return reordered(values, grid, np.reshape(result.attrs["stored_axes"], (3, 3)))


def stored_grid_of(result: xr.Dataset) -> Grid:
    no_phases = np.empty((0, *image_grid_of(result).shape))
    return as_stored(no_phases, result)[1]
