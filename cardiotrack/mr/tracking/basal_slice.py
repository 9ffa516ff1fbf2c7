"""What the basal slice of a short-axis stack says of the base's descent.

A mask ends at the last slice that shows the ventricle, so it places the valve only to within a
slice, and not at all if the stack ends there too. Moving that end down past a slice which still
shows the ventricle would count the slice's blood as ejected.
"""

import numpy as np

from cardiotrack.anatomy.template import SURFACE
from cardiotrack.anatomy.volume import enclosed_area
from cardiotrack.image.grid import Grid
from cardiotrack.mr.tracking.wall import Wall
from cardiotrack.registration.deformation import Deformation

_BELOW_MM = 12.0
_ATRIAL_EXCESS = 0.2  # In share of the ED area. Neighbouring ventricular slices differ by 0.1.


def reaches_stack_end(wall: Wall, grid: Grid) -> bool:
    """Whether the contour's base lies in the last slice of the stack, or beyond it."""
    slice_index = grid.to_index(wall.endo[SURFACE.rim].mean(axis=0))[2]
    return not 0 < slice_index < grid.shape[0] - 1


def share_of_descent(descent_mm: float, grid: Grid) -> float:
    """How much of an expected descent is left, given that the basal slice stays in the ventricle.

    The mask reaches half a slice beyond it. At most a little over the other half is taken off,
    since the contour may have stopped short of the valve.
    """
    slices = max(descent_mm / grid.spacing[2], 0.35)
    return max(0.35, slices - 0.7) / slices


def atrium_enters(wall: Wall, in_plane: Deformation, grid: Grid) -> bool:
    """Whether the basal slice fails to empty with those below it, as the filling atrium does."""
    rings = wall.endo[SURFACE.rings]
    heights = abs((rings.mean(axis=1) - rings[-1].mean(axis=0)) @ grid.normal)
    depths = grid.spacing[2] / 2 + np.array([0, _BELOW_MM * wall.scale])
    chosen = rings[[np.argmin(abs(heights - depth)) for depth in depths]]
    basal, below = (enclosed_area(in_plane.trajectories(chosen)) / enclosed_area(chosen)).T
    return bool((basal - below)[below.argmin()] > _ATRIAL_EXCESS)
