"""Detect the left ventricle in MR slices, and find the phase in which its cavity is largest.

Candidates are the peaks of the images' change over time, at three scales. The network segments a
window around each, which is centred and scaled on the result until it converges.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.cycle import choose_ed
from cardiotrack.image.grid import Grid
from cardiotrack.segment.atlas_network import Weights, predict_windows
from cardiotrack.segment.outline import CONFIDENT, Outline, SlicePrediction, in_plane_offset
from cardiotrack.segment.slices import PIXEL_MM, SliceStack, cut_windows, plane_of, window_grid

_USUAL_RADIUS_MM = {True: 36.0, False: 44.0}  # The epicardium's, in short and in long axis.
_FIRST_PIXEL_MM = {True: 1.5, False: 1.9}  # In long axis the base moves most, far from the apex.
_ZOOMS = (1.0, 0.55, 0.3)  # An adult's heart, a child's, a newborn's.
_CANDIDATES = 3
_SLICES = 4
_MAX_ITERATIONS = 4
_HEART_RADII = 2.2  # The whole heart's extent around the left ventricle, in that one's radii.
_HEARTS_SHARE = 0.35

_ED_TOLERANCE = {True: 0.025, False: 0.1}
"""``choose_ed``'s tolerance as a share of the largest area, in short and in long axis. In the
latter the open valve lets part of the atrium pass for cavity."""


@dataclass(frozen=True, eq=False)
class HeartDetection:
    """Where the ventricle is in a stack, and how to frame it for the network."""

    stack: SliceStack
    """With its view settled."""
    phase: int
    """The phase in which it was seen."""
    centre: Points
    pixel_mm: float
    quality: float
    """From 0 to 1: how clearly the slices show a cavity inside muscle."""
    motion_share: float
    """The share of the image's change over time that takes place in and around it."""

    @property
    def score(self) -> float:
        """A vessel can look like a small ventricle, but it is a small part of what moves."""
        return self.quality * min(self.motion_share / _HEARTS_SHARE, 1.0)


def find_heart(stack: SliceStack, network: Weights) -> HeartDetection | None:
    """The likeliest left ventricle in a stack, or None if nothing in it resembles one."""
    # Tags in the blood can hide the wall in the first frames.
    phases = range(1 if stack.waves is None else 2 + (len(stack.sequence) >= 16))
    search = _HeartSearch([stack.image(phase) for phase in phases], _motion_map(stack), network)
    views = [stack] if stack.short_axis is not None else _either_view(stack)
    best = None
    for zoom in _ZOOMS:
        for centre in _peaks(search.motion, stack.grid, 14 * zoom):
            starts = [
                HeartDetection(
                    view, phases[-1], centre, zoom * _FIRST_PIXEL_MM[bool(view.short_axis)], 0, 0
                )
                for view in views
            ]
            found = filter(None, [best, *map(search.converge, starts)])
            best = max(found, key=lambda detection: detection.score, default=None)
            if best and best.score > CONFIDENT + 0.1:
                break
        if best and best.score > CONFIDENT - 0.1:
            break
    return best and search.earliest(best)


def _either_view(stack: SliceStack) -> list[SliceStack]:
    return [replace(stack, short_axis=short_axis) for short_axis in (True, False)]


def _motion_map(stack: SliceStack) -> Floats:
    """Each in-plane pixel's share of the change over time, once noise is taken off."""
    motion = ndimage.gaussian_filter(stack.motion().mean(axis=0), 3 / stack.grid.spacing[1::-1])
    motion = np.clip(motion - np.median(motion), 0, None) ** 2
    return motion / max(motion.sum(), 1e-30)


def _peaks(motion: Floats, grid: Grid, blur_mm: float) -> Points:
    smooth = ndimage.gaussian_filter(motion, blur_mm / grid.spacing[1::-1], mode="constant")
    is_peak = (smooth == ndimage.maximum_filter(smooth, 5)) & (smooth > 0.1 * smooth.max())
    rows, columns = np.nonzero(is_peak)
    order = np.argsort(-smooth[rows, columns])[:_CANDIDATES]
    return grid.to_lps(np.column_stack([columns, rows, np.zeros_like(rows)])[order])


@dataclass(frozen=True, eq=False)
class _HeartSearch:
    images: list[Floats]
    motion: Floats
    network: Weights

    def converge(self, start: HeartDetection) -> HeartDetection | None:
        """Detect, then centre and scale the window on the result, until it hardly moves."""
        where = start
        for _ in range(_MAX_ITERATIONS):
            if (seen := self.detect(where)) is None:
                return None
            moved = np.cross(seen.centre - where.centre, where.stack.grid.normal)
            where, is_settled = seen, where is not start and length(moved) < 3 * seen.pixel_mm
            if is_settled:
                break
        return where

    def detect(self, where: HeartDetection) -> HeartDetection | None:
        grid, short_axis = where.stack.grid, bool(where.stack.short_axis)
        prediction = predict_middle_slices(where, self.images[where.phase], self.network)
        seen = [one for one in prediction.outlines if one and grid.contains(one.endo).mean() > 0.9]
        if not seen:
            return None
        seen.sort(key=lambda one: -one.quality)
        kept = [one for one in seen if in_plane_offset(one, seen[0], grid) < 0.6 * seen[0].radius]
        weights = [one.quality**4 * one.area + 1e-9 for one in kept]
        centre = np.average([one.centre for one in kept], axis=0, weights=weights)
        radius = float(np.average([one.radius for one in kept], weights=weights))
        # A stack may reach well past both ends of the ventricle, so half of its slices must do.
        needed = -(-len(prediction.images) // 2)
        quality = (
            sum(one.quality * _shape_weight(one, short_axis) for one in kept[:needed]) / needed
        )
        wanted = min(radius / _USUAL_RADIUS_MM[short_axis], 1.3) * PIXEL_MM
        pixel_mm = float(np.clip(wanted, 0.8 * where.pixel_mm, 1.3 * where.pixel_mm))
        offsets = plane_of(grid, 0).centres()[0] - centre
        is_around = length(np.cross(offsets, grid.normal)) < _HEART_RADII * radius
        motion_share = float(self.motion[is_around].sum())
        return HeartDetection(
            where.stack, where.phase, centre, pixel_mm, min(quality, 1.0), motion_share
        )

    def earliest(self, detection: HeartDetection) -> HeartDetection:
        """The first phase that shows the wall about as well. In phase 0, blood has tags too."""
        for phase in range(detection.phase):
            early = self.detect(replace(detection, phase=phase))
            if early and early.quality > (0.92 if phase else 0.98) * detection.quality:
                return replace(detection, phase=phase)
        return detection


def _shape_weight(outline: Outline, short_axis: bool) -> float:
    """What an outline's shape is worth in a view: round in short axis, long in long axis."""
    if short_axis:
        return float(np.interp(outline.elongation, [1.35, 2.2], [1, 0.4]))
    # The valve has no muscle, which lowers the quality of every long-axis outline.
    return float(np.interp(outline.elongation, [1.0, 1.25, 2.2, 3], [0.6, 1.15, 1.15, 0.5]))


def predict_middle_slices(
    where: HeartDetection, image: Floats, network: Weights, *, count: int = _SLICES
) -> SlicePrediction:
    """A quick prediction of up to ``count`` slices, spread over the middle of the stack."""
    grid = where.stack.grid
    step = max(len(image) // (count + 1), 1)
    first = max((len(image) - 1 - step * (count - 1)) // 2, 0)
    chosen = image[first::step][:count]
    steps = grid.affine[:3, :3] * [1, 1, step]
    sparse = Grid.from_axes(chosen.shape, steps, grid.to_lps(np.array([0, 0, first])))
    windows = window_grid(sparse, where.centre, where.pixel_mm)
    images = cut_windows(chosen, sparse, windows, order=1)
    return predict_windows(images, windows, where.stack, network)


def cavity_areas(detection: HeartDetection, network: Weights) -> Floats:
    """The cavity's area in mm² in each phase, summed over three slices in the stack's middle."""
    stack = detection.stack
    phases = range(stack.sequence.sizes["phase"])
    predictions = [
        predict_middle_slices(detection, stack.image(phase), network, count=3) for phase in phases
    ]
    areas = np.array([[one.area if one else 0 for one in r.outlines] for r in predictions])
    quality = np.array([[one.quality if one else 0 for one in r.outlines] for r in predictions])
    # A slice that the ventricle leaves during the beat would make the sum jump.
    steady = np.quantile(quality, 0.2, axis=0)
    return areas[:, steady >= 0.8 * steady.max()].sum(axis=1)


def find_ed_phase(detection: HeartDetection, network: Weights) -> int:
    """ED from the network's cavity in every phase."""
    areas = cavity_areas(detection, network)
    if len(areas) > 10:
        areas = ndimage.median_filter(areas, 3, mode="mirror") + areas
    return choose_ed(areas, tolerance=_ED_TOLERANCE[bool(detection.stack.short_axis)] * areas.max())
