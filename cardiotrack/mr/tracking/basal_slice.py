"""What the basal slice of a short-axis stack says of the base's descent.

A mask ends at the last slice that shows the ventricle, so it places the valve only to within a
slice, and not at all if the stack ends there too. Moving that end down past a slice which still
shows the ventricle would count the slice's blood as ejected.
"""

import numpy as np

from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.image.grid import Grid
from cardiotrack.mr.tracking.tissue import Tissue
from cardiotrack.mr.tracking.wall import Wall

_ALIKE = 0.8
_MUSCLE_LEFT = 0.65  # Of the basal slice's at ED. With less, it shows the atrium.


def reaches_stack_end(wall: Wall, grid: Grid) -> bool:
    """Whether the contour's base lies in the last slice of the stack, or beyond it."""
    slice_index = grid.to_index(wall.endo[SURFACE.rim].mean(axis=0))[2]
    return not 0 < slice_index < grid.shape[0] - 1


def basal_slice_stays(wall: Wall, tissue: Tissue) -> bool:
    """Whether the contour's last slice is the ventricle's last too, and still is at end-systole.

    If the next slice shows as much of it, the contour stops short of the valve and bounds nothing.
    """
    areas = wall.masks(tissue.grid)[0].sum(axis=(1, 2))
    cut = np.flatnonzero(areas > 0.3 * areas.max())
    upwards = tissue.grid.affine[:3, 2] @ wall.towards_apex < 0
    basal, beyond = (cut[-1], cut[-1] + 1) if upwards else (cut[0], cut[0] - 1)
    cavity, muscle = tissue.cavity.sum(axis=(2, 3)), tissue.muscle.sum(axis=(2, 3))
    if 0 <= beyond < len(areas) and all(
        part[tissue.ed, beyond] > _ALIKE * part[tissue.ed, basal] for part in (cavity, muscle)
    ):
        return False
    return bool(
        muscle[cavity.sum(axis=1).argmin(), basal] > _MUSCLE_LEFT * muscle[tissue.ed, basal]
    )
