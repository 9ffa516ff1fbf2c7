"""The model's time base, on which every heart has end-systole at the same time."""

import numpy as np

from cardiotrack.anatomy.template import template_of
from cardiotrack.arrays import Floats, Points

STEPS = 20
"""Frame-to-frame transforms in the model's cycle."""

END_SYSTOLE = 0.4


def ventricle_size(vertices: Points) -> Floats:
    """The root mean square distance of the wall from its centre, for ``(..., vertex, 3)``."""
    wall = vertices[..., template_of(vertices).is_wall, :]
    return np.sqrt(wall.var(axis=-2).sum(axis=-1))


def returns_to_start(trajectory: Points) -> bool:
    """Whether one more ordinary step would take the last phase to the first."""
    if len(trajectory) < 4:
        return False
    sizes = ventricle_size(trajectory)
    # By size alone, since breathing and the probe shift the whole heart.
    end_step = np.abs(np.diff(sizes))[[0, -1]].max()
    return bool(abs(sizes[-1] - sizes[0]) <= max(0.18 * np.ptp(sizes), 1.3 * end_step))


def model_times(trajectory: Points, ed_phase: int, *, full_cycle: bool) -> Floats:
    """Each phase's share of the model's cycle, from 0 at ED, given a rough track of the wall.

    Time runs evenly from ED to the smallest phase, and from there to the next ED. A partial
    cycle keeps one pace throughout.
    """
    count = len(trajectory)
    after_ed = np.arange(count) - ed_phase
    sizes = np.where(after_ed == 0, np.inf, ventricle_size(trajectory))
    smallest = int(after_ed[sizes.argmin()])
    if full_cycle:
        return np.interp(after_ed % count, [0, smallest % count, count], [0, END_SYSTOLE, 1])
    pace = (END_SYSTOLE if smallest > 0 else END_SYSTOLE - 1) / smallest
    return after_ed * pace % 1
