"""Tell a stack of thick slices from a volume, and put its axes in the order that scanners use."""

from itertools import permutations
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, make_sequence

THINNEST_MR_MM = 3.0  # A 2-D echo has no thickness, and its header usually says 1.


def thick_axis(grid: Grid) -> int | None:
    """Which of x, y and z runs through the slices, if those are much thicker than a pixel."""
    _, middle, thickest = np.sort(grid.spacing)
    return int(grid.spacing.argmax()) if thickest > 2.2 * middle and not grid.is_plane else None


def slice_normal(grid: Grid) -> Floats | None:
    """The unit normal of thick slices, if the grid has them."""
    axis = thick_axis(grid)
    return None if axis is None else unit(np.linalg.inv(grid.affine[:3, :3])[axis])


# Where rows and columns run in sagittal, coronal and transverse pictures, in LPS.
_USUAL_AXES = np.array([[[0, 1, 0], [0, 0, -1]], [[1, 0, 0], [0, 0, -1]], [[1, 0, 0], [0, 1, 0]]])
_TIE_BREAK = np.array([3e-4, 2e-4, 1e-4])  # For axes at 45 degrees, and above headers' rounding.


def in_usual_order(sequence: xr.DataArray) -> xr.DataArray:
    """The sequence with its voxels in a scanner's order, each keeping its place in the patient.

    MR is segmented slice by slice along z, by a network that answers a little differently for a
    mirrored image. One order for every file makes the result independent of how it was stored. If
    the order changes, the attribute ``stored_axes`` keeps the file's own.
    """
    grid = grid_of(sequence)
    voxels, usual = reordered(sequence.data, grid, _usual_directions(grid))
    if np.allclose(usual.directions, grid.directions):
        return sequence
    facts: dict[str, Any] = {"stored_axes": grid.directions.ravel(), **sequence.attrs}
    return make_sequence(voxels, usual.affine, time_ms=sequence["time_ms"].values, **facts)


def _usual_directions(grid: Grid) -> Floats:
    """The grid's own axes, as columns, with z through the slices."""
    axes = list(grid.directions.T)
    through = thick_axis(grid)
    z = axes.pop(2 if through is None else through)
    wanted = _USUAL_AXES[np.argmax(np.abs(z) + _TIE_BREAK)] + [_TIE_BREAK, np.zeros(3)]
    pair = max(permutations(axes), key=lambda pair: np.abs((pair * wanted).sum(axis=1)).sum())
    x, y = (np.copysign(1, axis @ aim) * axis for axis, aim in zip(pair, wanted, strict=True))
    is_backwards = np.cross(x, y) @ z < 0 and not grid.is_plane
    return np.column_stack([x, y, -z if is_backwards else z])


def reordered(values: Any, grid: Grid, directions: Floats) -> tuple[Any, Grid]:
    """``(phase, z, y, x, ...)`` values and their grid, with these of its axes as x, y and z."""
    turn = np.rint(np.linalg.solve(grid.directions, directions))
    sources, is_flipped = np.abs(turn).argmax(axis=0), turn.sum(axis=1) < 0
    flips = tuple(slice(None, None, -1 if flip else 1) for flip in is_flipped[::-1])
    order = (0, *(3 - sources[::-1]).tolist(), *range(4, values.ndim))
    values = values[(slice(None), *flips)].transpose(order)
    origin = grid.to_lps(is_flipped * (grid.size - 1))
    return values, Grid.from_axes(values.shape[1:4], grid.affine[:3, :3] @ turn, origin)
