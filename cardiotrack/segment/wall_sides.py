"""Tell the two walls of an apical echo apart, however the picture is flipped.

A logistic regression reads how the two sides differ: the right heart lies dark beside the septum,
and the basal walls curve in their own ways. Every feature changes sign in a mirror image and there
is no intercept, so a flipped picture gives exactly the opposite answer.
"""

import numpy as np

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import LEVELS
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample

# fmt: off
WEIGHTS = {
    "4ch": (2.1, -1.0, 1.8, 1.3, -3.2, 3.8, -1.2, -4.3, 0.9, -2.2, -0.8, 0.4,
            0.2, -0.6, -3.1, -3.2, 1.4, 0.0),
    "2ch": (3.2, 0.2, 1.8, 2.7, -0.1, 1.0, 0.9, 0.6, -0.2, 1.6, 2.0, 0.9,
            -0.8, -3.8, -3.7, -0.6, 1.5, 0.6),
}
# fmt: on
"""Log odds that the first wall is the septal or inferior one, from ``benchmarks.wall_sides``."""
_LEAST_LOG_ODDS = 2.0
_SAMPLES = 8
"""Along each side of a cell."""


def find_septum(frame: Array, grid: Grid, endo: Points, view: str) -> Floats | None:
    """The direction of the septum, or None if the view or the picture leaves it in doubt.

    In a 2-chamber view it lies off the plane, on the side that makes the coordinates right-handed.
    """
    if view not in WEIGHTS:
        return None
    log_odds = side_features(frame, grid, endo) @ WEIGHTS[view]
    if abs(log_odds) < _LEAST_LOG_ODDS:
        return None
    axes = heart_frame(endo)
    side = np.sign(log_odds) * axes.septum
    return side if view == "4ch" else np.cross(side, axes.towards_apex)


def side_features(frame: Array, grid: Grid, endo: Points) -> Floats:
    """The first wall's side less the other's: its brightness in 4 by 3 cells, then its shape.

    The cells reach from the mid-cavity to the atria, and from the wall to a chamber's width beyond.
    """
    axes = heart_frame(endo)
    walls = axes.to_local(np.stack([endo[LEVELS::-1], endo[LEVELS:]]))
    widths, heights = np.abs(walls[..., 0]), walls[..., 2]
    levels = axes.length * np.linspace(0.7, -0.5, 4 * _SAMPLES)
    beyond = axes.length * np.linspace(0, 0.6, 3 * _SAMPLES)
    sides = []
    for sign, width, height in zip((-1, 1), widths, heights, strict=True):
        across = sign * (np.interp(-levels, -height, width)[:, np.newaxis] + beyond)
        local = np.stack(np.broadcast_arrays(across, 0, levels[:, np.newaxis]), axis=-1)
        sides.append(sample(frame, grid, axes.to_lps(local), outside=frame.min()))
    # Ranks do not depend on the grey map.
    ranks = np.searchsorted(np.sort(np.ravel(sides)), sides) / np.size(sides)
    cells = (ranks[0] - ranks[1]).reshape(4, _SAMPLES, 3, _SAMPLES).mean(axis=(1, 3))
    shape = [*(widths[0] - widths[1])[4:LEVELS:4], heights[0, -1] - heights[1, -1]]
    return np.concatenate([cells.ravel(), 5 * np.array(shape) / axes.length])
