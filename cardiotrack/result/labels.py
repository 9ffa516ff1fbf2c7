"""The ventricle's label mask in every phase."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from cardiotrack.anatomy.voxelise import voxelise
from cardiotrack.arrays import Array
from cardiotrack.image.sequence import make_sequence
from cardiotrack.result.dataset import deformation_of, image_grid_of
from cardiotrack.result.lazy import stack_phases
from cardiotrack.result.shifts import shifts_of
from cardiotrack.result.stored import as_stored
from cardiotrack.result.warping import MaskWarper

CAVITY = 1
MYOCARDIUM = 2


def move_labels(result: xr.Dataset) -> xr.DataArray:
    """Every phase's labels, as a lazy ``(phase, z, y, x)`` sequence on the input's grid.

    A result that started from a mask carries each of its labels, with its value. Otherwise the
    surfaces are filled, with 1 for the cavity and 2 for the myocardium.
    """
    grid = image_grid_of(result)
    dtype = result["ed_labels"].dtype if "ed_labels" in result else np.uint8
    labels = stack_phases(_painter(result), result.sizes["phase"], grid.shape, dtype)
    labels, grid = as_stored(labels, result)
    spacing_known = bool(result.attrs["spacing_known"])
    times = result["time_ms"].values
    return make_sequence(labels, grid.affine, time_ms=times, spacing_known=spacing_known)


def labels_at(result: xr.Dataset, phase: int) -> Array:
    """One phase of ``move_labels``, as a ``(z, y, x)`` array."""
    return as_stored(_painter(result)(phase)[np.newaxis], result)[0][0]


def _painter(result: xr.Dataset) -> Callable[[int], Array]:
    if "ed_labels" in result:
        mask = result["ed_labels"].values
        return MaskWarper(mask, image_grid_of(result), deformation_of(result), shifts_of(result)).at
    return partial(_fill_surfaces, result)


def _fill_surfaces(result: xr.Dataset, phase: int) -> Array:
    grid = image_grid_of(result)
    labels = np.zeros(grid.shape, np.uint8)
    for name, label in (("epi_positions", MYOCARDIUM), ("positions", CAVITY)):
        if name in result:
            vertices = shifts_of(result).aligned_to_acquired(result[name].values[phase])
            labels[voxelise(vertices, grid)] = label
    return labels
