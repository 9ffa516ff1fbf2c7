"""Move points and voxels from ED to every phase of a result."""

from collections.abc import Callable

import dask
import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.sequence import DIMS
from cardiotrack.result.dataset import as_stored, deformation_of, image_grid_of, shifts_of


def move_points(result: xr.Dataset, ed_points: Points) -> xr.DataArray:
    """Follow tissue through the cycle.

    ``ed_points`` are ``(point, 3)`` positions at ED in LPS mm. The answer holds their positions in
    every phase, as ``(point, phase, xyz)`` in LPS mm.

    >>> import cardiotrack as ct
    >>> echo = ct.simulate_echo(size="plane", phases=8)
    >>> result = ct.track(echo.sequence, echo.contour)
    >>> ct.move_points(result, echo.contour.epi[:5]).shape
    (5, 8, 3)
    """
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


def stack_phases(
    compute: Callable[[int], Array], phase_count: int, shape: tuple[int, ...], dtype: DTypeLike
) -> da.Array:
    """``compute(phase)`` for every phase on a new first axis, a chunk each."""
    task = dask.delayed(compute, pure=False)
    return da.stack([da.from_delayed(task(phase), shape, dtype) for phase in range(phase_count)])
