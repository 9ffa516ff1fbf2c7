"""The ventricle's rough pose from its outlines, from which the atlas starts."""

from collections.abc import Sequence

import numpy as np

from cardiotrack.anatomy.vectors import across, any_perpendicular, length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.mr.segmentation.finding import base_direction, septum_direction
from cardiotrack.mr.segmentation.outline import Outline
from cardiotrack.mr.segmentation.propagation import Warp

_SHORTEST = 2.4  # A cavity's length in radii. A shorter run of slices is only a part of it.


def long_axis_ends(outline: Outline) -> tuple[Points, Points]:
    """The base and the apex in a long-axis view. The base is the end without muscle."""
    offsets = outline.endo - outline.centre
    axis = np.linalg.svd(offsets, full_matrices=False)[2][0]
    axis *= 1 if (1 - outline.is_wall) ** 2 @ unit(offsets) @ axis > 0 else -1
    along = offsets @ axis
    return outline.centre + along.max() * axis, outline.centre + along.min() * axis


def rough_pose(
    rings: dict[int, Outline], long_axis: Sequence[Outline], slice_step: Floats
) -> tuple[Warp, Floats | None]:
    """The first alignment, and the septum's direction where short-axis ``rings`` show it."""
    if long_axis:
        base, apex = np.median([long_axis_ends(outline) for outline in long_axis], axis=0)
        # A cavity's section fills about four fifths of the box around it.
        radius = float(np.mean([one.area for one in long_axis]) / (1.6 * length(base - apex)))
    if rings:
        radius = float(np.sqrt(np.quantile([one.area for one in rings.values()], 0.8) / np.pi))
    if not long_axis:
        base, apex = _stack_ends(rings, slice_step, radius)
    axis = unit(base - apex)
    seen = septum_direction(list(rings.values()) or list(long_axis))
    septum = any_perpendicular(axis) if seen is None else unit(across(seen, axis))
    return Warp.from_axis(base, apex, septum, radius), seen if rings else None


def _stack_ends(rings: dict[int, Outline], step: Floats, radius: float) -> tuple[Points, Points]:
    towards_base = base_direction(rings)
    axis = unit(step) * (-1 if towards_base is not None and towards_base @ step < 0 else 1)
    centres = np.array([one.centre for one in rings.values()])
    along = (centres - centres.mean(axis=0)) @ axis
    middle = centres.mean(axis=0) + (along.max() + along.min()) / 2 * axis
    half = max(np.ptp(along) + length(step), _SHORTEST * radius) / 2
    return middle + half * axis, middle - half * axis
