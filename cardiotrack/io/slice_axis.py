"""MR is tracked slice by slice along z. A file may hold its slices along x or y instead."""

from typing import Any

import xarray as xr

from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, make_sequence


def with_slices_along_z(sequence: xr.DataArray) -> xr.DataArray:
    """The same voxels in the same places. If axes were swapped, ``slice_axis`` says which."""
    axis = thick_axis(grid := grid_of(sequence))
    if axis is None or axis == 2:
        return sequence
    voxels, swapped = swap_with_z(sequence.data, grid, axis)
    times = sequence["time_ms"].values
    return make_sequence(voxels, swapped.affine, time_ms=times, slice_axis=axis, **sequence.attrs)


def swap_with_z(values: Any, grid: Grid, axis: int) -> tuple[Any, Grid]:
    """Swap x (0), y (1) or z (2) with z in ``(phase, z, y, x, ...)`` values. It undoes itself."""
    columns = [0, 1, 2, 3]
    columns[axis], columns[2] = 2, axis
    swapped = values.swapaxes(1, 3 - axis)
    return swapped, Grid(swapped.shape[1:4], grid.affine[:, columns])
