"""The motion of any point, and of every voxel."""

import numpy as np
import xarray as xr

from cardiotrack.arrays import Floats, Points
from cardiotrack.image.sequence import DIMS
from cardiotrack.result.dataset import deformation_of, image_grid_of
from cardiotrack.result.lazy import stack_phases
from cardiotrack.result.shifts import shifts_of
from cardiotrack.result.stored import as_stored


def move_points(result: xr.Dataset, ed_points: Points) -> xr.DataArray:
    """Where tissue at ``(point, 3)`` LPS positions at ED lies, as ``(point, phase, xyz)``."""
    ed_points = np.asarray(ed_points, dtype=float)
    aligned = shifts_of(result).acquired_to_aligned(ed_points)
    moved = (ed_points + deformation_of(result).trajectories(aligned) - aligned).swapaxes(0, 1)
    coords = {**result.coords, "point": np.arange(len(ed_points))}
    return xr.DataArray(moved, coords, dims=("point", "phase", "xyz"), attrs={"units": "mm"})


def motion_field(result: xr.Dataset) -> xr.DataArray:
    """Each voxel's displacement from ED in LPS mm, as a lazy ``(phase, z, y, x, xyz)`` array.

    Only the ventricle is tracked. The field is zero beyond the deformation's control points.
    """
    grid, deformation = image_grid_of(result), deformation_of(result)
    box = grid.box_around(deformation.lattice.corners(), 0.0)
    centres = shifts_of(result).acquired_to_aligned(grid.crop(box).centres())

    def displacement(phase: int) -> Floats:
        field = np.zeros((*grid.shape, 3), np.float32)
        field[box["z"], box["y"], box["x"]] = deformation.displacement(centres, phase)
        return field

    fields = stack_phases(displacement, result.sizes["phase"], (*grid.shape, 3), np.float32)
    fields, _ = as_stored(fields, result)
    return xr.DataArray(fields, result.coords, dims=(*DIMS, "xyz"), attrs={"units": "mm"})
