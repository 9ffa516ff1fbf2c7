"""Find the left ventricle: look where the image moves most, and let the network confirm it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.mr.segmentation.network import PIXEL_MM, Weights
from cardiotrack.mr.segmentation.outline import Outline
from cardiotrack.mr.segmentation.reading import (
    Reading,
    cut_windows,
    plane_of,
    read_windows,
    window_grid,
)
from cardiotrack.mr.segmentation.stack import Stack

SURE = 0.7
"""The quality from which an outline is taken as the ventricle's."""
_USUAL_RADIUS_MM = {True: 36.0, False: 44.0}  # The epicardium's, in short and in long axis.
_FIRST_PIXEL_MM = {True: 1.5, False: 1.9}  # In long axis the base moves most, far from the apex.
_ZOOMS = (1.0, 0.55, 0.3)  # An adult's heart, a child's, a newborn's.
_CANDIDATES = 3
_SLICES = 4
_LOOKS = 4
_HEART_RADII = 2.2  # The whole heart's extent around the left ventricle, in that one's radii.
_HEARTS_SHARE = 0.35


@dataclass(frozen=True, eq=False)
class Sighting:
    """Where the ventricle is in a stack, and how to frame it for the network."""

    stack: Stack
    """With its view settled."""
    phase: int
    """The phase in which it was seen."""
    centre: Points
    pixel_mm: float
    quality: float
    """From 0 to 1: how clearly the slices show a cavity inside muscle."""
    mobility: float
    """The share of the image's change over time that takes place in and around it."""

    @property
    def score(self) -> float:
        """A vessel can look like a small ventricle, but it is a small part of what moves."""
        return self.quality * min(self.mobility / _HEARTS_SHARE, 1.0)


def find_heart(stack: Stack, network: Weights) -> Sighting | None:
    """The likeliest left ventricle in a stack, or None if nothing in it resembles one."""
    # Tags in the blood can hide the wall in the first frames.
    phases = range(1 if stack.waves is None else 2 + (len(stack.sequence) >= 16))
    search = _Search([stack.image(phase) for phase in phases], _motion_map(stack), network)
    views = [stack] if stack.short_axis is not None else _either_view(stack)
    best = None
    for zoom in _ZOOMS:
        for centre in _peaks(search.motion, stack.grid, 14 * zoom):
            starts = [
                Sighting(
                    view, phases[-1], centre, zoom * _FIRST_PIXEL_MM[bool(view.short_axis)], 0, 0
                )
                for view in views
            ]
            found = filter(None, [best, *map(search.home_in, starts)])
            best = max(found, key=lambda sighting: sighting.score, default=None)
            if best and best.score > SURE + 0.1:
                break
        if best and best.score > SURE - 0.1:
            break
    return best and search.earliest(best)


def _either_view(stack: Stack) -> list[Stack]:
    return [replace(stack, short_axis=short_axis) for short_axis in (True, False)]


def _motion_map(stack: Stack) -> Floats:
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
class _Search:
    images: list[Floats]
    motion: Floats
    network: Weights

    def home_in(self, start: Sighting) -> Sighting | None:
        """Look, centre and zoom on what was seen, and look again until that changes little."""
        where = start
        for _ in range(_LOOKS):
            if (seen := self.look(where)) is None:
                return None
            moved = np.cross(seen.centre - where.centre, where.stack.grid.normal)
            where, is_settled = seen, where is not start and length(moved) < 3 * seen.pixel_mm
            if is_settled:
                break
        return where

    def look(self, where: Sighting) -> Sighting | None:
        grid, short_axis = where.stack.grid, bool(where.stack.short_axis)
        reading = glance(where, self.images[where.phase], self.network)
        seen = [one for one in reading.outlines if one and grid.contains(one.endo).mean() > 0.9]
        if not seen:
            return None
        seen.sort(key=lambda one: -one.quality)
        kept = [one for one in seen if _offset(one, seen[0], grid) < 0.6 * seen[0].radius]
        weights = [one.quality**4 * one.area + 1e-9 for one in kept]
        centre = np.average([one.centre for one in kept], axis=0, weights=weights)
        radius = float(np.average([one.radius for one in kept], weights=weights))
        # A stack may reach well past both ends of the ventricle, so half of its slices must do.
        needed = -(-len(reading.images) // 2)
        quality = sum(one.quality * _likeness(one, short_axis) for one in kept[:needed]) / needed
        wanted = min(radius / _USUAL_RADIUS_MM[short_axis], 1.3) * PIXEL_MM
        pixel_mm = float(np.clip(wanted, 0.8 * where.pixel_mm, 1.3 * where.pixel_mm))
        offsets = plane_of(grid, 0).centres()[0] - centre
        is_around = length(np.cross(offsets, grid.normal)) < _HEART_RADII * radius
        mobility = float(self.motion[is_around].sum())
        return Sighting(where.stack, where.phase, centre, pixel_mm, min(quality, 1.0), mobility)

    def earliest(self, sighting: Sighting) -> Sighting:
        """The first phase that shows the wall about as well. In phase 0, blood has tags too."""
        for phase in range(sighting.phase):
            early = self.look(replace(sighting, phase=phase))
            if early and early.quality > (0.92 if phase else 0.98) * sighting.quality:
                return replace(sighting, phase=phase)
        return sighting


def _likeness(outline: Outline, short_axis: bool) -> float:
    """What an outline's shape is worth in a view: round in short axis, long in long axis."""
    if short_axis:
        return float(np.interp(outline.elongation, [1.35, 2.2], [1, 0.4]))
    # The valve has no muscle, which lowers the quality of every long-axis outline.
    return float(np.interp(outline.elongation, [1.0, 1.25, 2.2, 3], [0.6, 1.15, 1.15, 0.5]))


def glance(where: Sighting, image: Floats, network: Weights, *, count: int = _SLICES) -> Reading:
    """A quick reading of up to ``count`` slices, spread over the middle of the stack."""
    grid = where.stack.grid
    step = max(len(image) // (count + 1), 1)
    first = max((len(image) - 1 - step * (count - 1)) // 2, 0)
    chosen = image[first::step][:count]
    steps = grid.affine[:3, :3] * [1, 1, step]
    sparse = Grid.from_axes(chosen.shape, steps, grid.to_lps(np.array([0, 0, first])))
    windows = window_grid(sparse, where.centre, where.pixel_mm)
    images = cut_windows(chosen, sparse, windows, order=1)
    return read_windows(images, windows, where.stack, network)


def _offset(one: Outline, other: Outline, grid: Grid) -> float:
    return float(length(np.cross(one.centre - other.centre, grid.normal)))


def ventricle_slices(reading: Reading) -> dict[int, Outline]:
    """The unbroken run of short-axis slices that show the ventricle, by slice."""
    seen = {z: outline for z, outline in enumerate(reading.outlines) if outline}
    if not seen:
        return {}
    worth = np.array([one.quality**3 * one.radius if one else 0 for one in reading.outlines])
    support = ndimage.gaussian_filter1d(worth, 1, mode="constant")
    start = max(seen, key=lambda z: worth[z] * support[z])
    run = {start: seen[start]}
    for step in (1, -1):
        last, z = start, start + step
        while abs(z - last) <= 2:  # One spoilt slice does not end the ventricle.
            if z in seen and _continues(seen[z], run[last], reading.grid, gap=abs(z - last) > 1):
                run[z], last = seen[z], z
            z += step
    return dict(sorted(run.items()))


def _continues(one: Outline, last: Outline, grid: Grid, *, gap: bool) -> bool:
    # Breath-holds shift slices by up to a radius, but only a clear ring is followed that far.
    reach = 1.0 if min(one.quality, last.quality) > SURE else 0.55
    is_near = _offset(one, last, grid) < reach * max(last.radius, one.radius)
    is_alike = one.radius < 1.5 * last.radius
    return is_near and is_alike and one.quality > (SURE if gap else 0.5)


def base_direction(slices: dict[int, Outline]) -> Floats | None:
    """The way along a stack in which the ventricle widens, if it clearly does."""
    if len(slices) < 3:
        return None
    outlines = list(slices.values())
    radii = np.array([one.radius for one in outlines])
    change = np.polyfit(np.linspace(0, 1, len(radii)), radii / radii.max(), 1)[0]
    along = unit(outlines[-1].centre - outlines[0].centre)
    return np.sign(change) * along if abs(change) > 0.08 else None


def septum_direction(outlines: list[Outline]) -> Floats | None:
    """The middle of the arc on which the right ventricle lies, if it shows."""
    pulls = [one.is_septum @ unit(one.epi - one.centre) / len(one.epi) for one in outlines]
    pull = np.average(pulls, axis=0, weights=[one.area * one.quality + 1e-9 for one in outlines])
    return unit(pull) if length(pull) > 0.08 else None
