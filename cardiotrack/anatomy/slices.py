"""Tell a stack of thick slices from a volume."""

import numpy as np

from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid

THINNEST_MR_MM = 3.0  # A 2-D echo has no thickness, and its header usually says 1.


def thick_axis(grid: Grid) -> int | None:
    """Which of x, y and z runs through the slices, if those are much thicker than a pixel."""
    _, middle, thickest = np.sort(grid.spacing)
    return int(grid.spacing.argmax()) if thickest > 2.2 * middle and not grid.is_plane else None


def slice_normal(grid: Grid) -> Floats | None:
    """The unit normal of thick slices, if the grid has them."""
    axis = thick_axis(grid)
    return None if axis is None else unit(np.linalg.inv(grid.affine[:3, :3])[axis])
