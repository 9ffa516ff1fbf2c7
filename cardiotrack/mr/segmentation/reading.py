"""Cut a window around the heart from each slice, and let the network read it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.vectors import across
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.mr.segmentation.network import WINDOW, Weights, network_input, probabilities
from cardiotrack.mr.segmentation.outline import Outline, find_outline
from cardiotrack.mr.segmentation.stack import Stack


@dataclass(frozen=True, eq=False)
class Reading:
    """Windows of a stack's slices, and each pixel's tissue probabilities."""

    images: Floats
    grid: Grid
    tissues: Floats
    """``(z, y, x, tissue)``."""
    short_axis: bool
    tagged: bool

    @cached_property
    def outlines(self) -> list[Outline | None]:
        """The ventricle in each slice, or None where it does not show."""
        return [
            find_outline(tissues, plane_of(self.grid, z), ring=self.short_axis, tagged=self.tagged)
            for z, tissues in enumerate(self.tissues)
        ]

    def with_tissues(self, tissues: Floats) -> "Reading":
        return replace(self, tissues=tissues)


def plane_of(grid: Grid, z: int) -> Grid:
    _, rows, columns = grid.shape
    return grid.crop({"x": slice(0, columns), "y": slice(0, rows), "z": slice(z, z + 1)})


def window_grid(grid: Grid, centre: Points, pixel_mm: float) -> Grid:
    """Square windows in the planes of ``grid``, about the line through ``centre``."""
    steps = np.column_stack([pixel_mm * grid.directions[:, :2], grid.affine[:3, 2]])
    middle = grid.affine[:3, 3] + across(centre - grid.affine[:3, 3], grid.normal)
    origin = middle - (WINDOW - 1) / 2 * steps[:, :2].sum(axis=1)
    return Grid.from_axes((grid.shape[0], WINDOW, WINDOW), steps, origin)


def cut_windows(volume: Floats, grid: Grid, windows: Grid, *, order: int = 3) -> Floats:
    """Resample each slice to its window. Beyond the image its border pixels continue."""
    zoom = (windows.spacing / grid.spacing)[1::-1]
    start = grid.to_index(windows.affine[:3, 3])[1::-1]
    low = np.clip(start - 4, 0, np.array(grid.shape[1:]) - 1).astype(int)
    high = np.maximum(start + WINDOW * zoom + 4, low + 1).astype(int)
    part = volume[:, low[0] : high[0], low[1] : high[1]]
    if order:
        part = ndimage.gaussian_filter(part, (0, *0.4 * np.sqrt(np.maximum(zoom**2 - 1, 0))))
    shape = (WINDOW, WINDOW)
    return np.stack(
        [
            ndimage.affine_transform(plane, zoom, start - low, shape, order=order, mode="nearest")
            for plane in part
        ]
    )


def read_windows(
    images: Floats, grid: Grid, stack: Stack, network: Weights, *, turns: int = 1
) -> Reading:
    """The network's probabilities, averaged over up to four turns and reflections."""
    tagged, short_axis = stack.waves is not None, bool(stack.short_axis)
    features = network_input(images, tagged=tagged, short_axis=short_axis)
    total = np.zeros((), np.float32)
    for turn, flips in enumerate([(), (1, 2), (1,), (2,)][:turns]):
        axes = (0, 2, 1, 3) if turn % 2 else (0, 1, 2, 3)
        turned = np.flip(features.transpose(axes), flips)
        # A few images at a time stay in the processor's cache.
        found = [probabilities(network, turned[n : n + 4])[0] for n in range(0, len(turned), 4)]
        total = total + np.flip(np.concatenate(found), flips).transpose(axes)
    return Reading(images, grid, total / turns, short_axis, tagged)


def read_stack(
    stack: Stack, phase: int, centre: Points, pixel_mm: float, network: Weights
) -> Reading:
    """Read one phase with care."""
    grid = window_grid(stack.grid, centre, pixel_mm)
    images = cut_windows(stack.image(phase), stack.grid, grid)
    return read_windows(images, grid, stack, network, turns=4)
