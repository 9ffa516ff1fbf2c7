"""A figure for each step of the MR method. Each takes what ``analyse_mr`` returns."""

from cardiotrack.plots.mr_steps.aligning import alignment, tag_removal
from cardiotrack.plots.mr_steps.anatomy import segmentation, weights
from cardiotrack.plots.mr_steps.motion import deformed_grid, displacement, tracking
from cardiotrack.plots.mr_steps.sorting import timing, views
from cardiotrack.plots.mr_steps.valve import valve_detection, valve_tracking

__all__ = [
    "alignment",
    "deformed_grid",
    "displacement",
    "segmentation",
    "tag_removal",
    "timing",
    "tracking",
    "valve_detection",
    "valve_tracking",
    "views",
    "weights",
]
