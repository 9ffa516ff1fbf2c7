"""A second opinion on the short-axis cine: the segmentation network's reading of it.

The network draws the cavity as a reader would, with papillary muscles and trabeculae in it, where
grey values alone squeeze it to the bright blood or leave it behind. It knows nothing of which
point went where.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.anatomy.vectors import across, length
from cardiotrack.anatomy.voxelise import dice, voxelise
from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.segmentation.network import PIXEL_MM, Weights
from cardiotrack.mr.segmentation.reading import cut_windows, read_windows, window_grid
from cardiotrack.mr.segmentation.stack import Stack
from cardiotrack.mr.segmentation.tissues import CAVITY, MYOCARDIUM
from cardiotrack.mr.tracking.wall import Wall

_USUAL_RADIUS_MM = 33.0  # Of the epicardium at mid-ventricle, as the network expects to see it.
_TRUSTED_DICE = 0.88


@dataclass(frozen=True, eq=False)
class Tissue:
    """Probabilities ``(phase, z, y, x)`` on ``grid``, at ED and some other phases."""

    cavity: Floats
    muscle: Floats
    grid: Grid
    ed: int
    """Which of them is ED."""

    def as_image(self, grid: Grid) -> Floats:
        """Each phase on ``grid``, with muscle 0, the cavity 1 and all else between."""
        points, shades = grid.centres(), (1 + self.cavity - self.muscle) / 2
        return np.stack([sample(shade, self.grid, points) for shade in shades])


def _upright(images: Floats) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The flips, then the axis order, that bring the windows' bright side to the upper left.

    That is where scanners show the right ventricle. The network reads a turned or mirrored picture
    a little differently, by up to 5 points of EF.
    """
    total = images.sum(axis=0)
    offsets = np.arange(len(total)) - (len(total) - 1) / 2
    down, right = total.sum(axis=1) @ offsets, total.sum(axis=0) @ offsets
    flips = tuple(axis for axis, moment in ((1, down), (2, right)) if moment > 0)
    return flips, (0, 2, 1) if abs(down) > abs(right) else (0, 1, 2)


def read_phases(
    stack: xr.DataArray, phases: Sequence[int], wall: Wall, network: Weights, *, ed_phase: int
) -> Tissue | None:
    """The reading of ``phases``. None if at ED it misses the contour, and so is unsound."""
    centre = wall.epi.mean(axis=0)
    stack = stack.isel(phase=list(phases), z=grid_of(stack).box_around(wall.endo, 0.0)["z"])
    grid = grid_of(stack)
    radius = np.percentile(length(across(wall.epi - centre, grid.normal)), 60)
    windows = window_grid(grid, centre, PIXEL_MM * float(radius) / _USUAL_RADIUS_MM)
    box = stack.isel({**grid.box_around(windows.corners(), 0.0), "z": slice(None)})
    frames, grid = np.asarray(box.values, np.float32), grid_of(box)
    frames = frames - min(frames.min(), 0)
    ed = phases.index(ed_phase)
    flips, order = _upright(cut_windows(frames[ed], grid, windows, order=1))
    # A pair has time for a careful reading, and nothing else to steady it.
    slices, turns = Stack(stack, short_axis=True), 4 if len(phases) == 2 else 1

    def read(frame: Floats) -> Floats:
        images = np.flip(cut_windows(frame, grid, windows, order=1), flips).transpose(order)
        found = read_windows(images, windows, slices, network, turns=turns).tissues
        found = np.flip(found.transpose(*order, 3), flips)
        return np.stack([found[..., CAVITY], found[..., MYOCARDIUM]])

    cavity, muscle = np.stack(map_tasks(read, frames), axis=1)
    drawn = voxelise(wall.endo, windows)
    cut = drawn.any(axis=(1, 2))
    if not cut.any() or dice(cavity[ed, cut] > 0.5, drawn[cut]) < _TRUSTED_DICE:
        return None
    return Tissue(cavity, muscle, windows, ed)
