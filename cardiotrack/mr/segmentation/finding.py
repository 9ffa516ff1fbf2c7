"""Find the left ventricle: look where the image moves most, and let the network confirm it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.mr.segmentation.network import PIXEL_MM, Weights
from cardiotrack.mr.segmentation.outline import Outline
from cardiotrack.mr.segmentation.reading import Reading, cut_windows, read_tissues, window_grid
from cardiotrack.mr.segmentation.stack import Stack

SURE = 0.7
"""The quality from which an outline is taken as the ventricle's."""
_USUAL_RADIUS_MM = {True: 36.0, False: 44.0}  # The epicardium's, in short and in long axis.
_ZOOMS = (1.0, 0.55, 0.3)  # An adult's heart, a child's, a newborn's.
_CANDIDATES = 3
_SLICES = 4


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
    """From 0 to 1: the change over time around it, as a share of the greatest in the image."""

    @property
    def score(self) -> float:
        return self.quality * min(self.mobility / 0.4, 1.0)


def find_heart(stack: Stack, network: Weights) -> Sighting | None:
    """The likeliest left ventricle in a stack, or None if nothing in it resembles one."""
    motion = stack.motion()
    motion = np.clip(motion - np.median(motion), 0, None).mean(axis=0)
    # Tags in the blood can hide the wall in the first frames.
    phases = range(1 if stack.waves is None else min(3, stack.sequence.sizes["phase"]))
    images = {phase: stack.image(phase) for phase in phases}
    found: list[Sighting] = []
    for zoom in _ZOOMS:
        moving = ndimage.gaussian_filter(motion, 14 * zoom / stack.grid.spacing[1::-1])
        moving /= max(moving.max(), 1e-12)
        for centre in _peaks(moving, stack.grid):
            start = Sighting(stack, phases[-1], centre, zoom * PIXEL_MM, 0.0, 0.0)
            if sighting := _home_in(start, images[start.phase], moving, network):
                found.append(sighting)
                if sighting.score > SURE + 0.1:
                    return _earliest(sighting, images, moving, network)
    best = max(found, key=lambda sighting: sighting.score, default=None)
    return best and _earliest(best, images, moving, network)


def _peaks(moving: Floats, grid: Grid) -> Points:
    rows, columns = np.nonzero((moving == ndimage.maximum_filter(moving, 5)) & (moving > 0.2))
    order = np.argsort(-moving[rows, columns])[:_CANDIDATES]
    return grid.to_lps(np.column_stack([columns, rows, np.zeros_like(rows)])[order])


def _home_in(start: Sighting, image: Floats, moving: Floats, network: Weights) -> Sighting | None:
    """Look, centre and zoom on what was seen, and look again."""
    first = _look(start, image, moving, network)
    return first and _look(first, image, moving, network)


def _look(where: Sighting, image: Floats, moving: Floats, network: Weights) -> Sighting | None:
    stack = where.stack
    reading = glance(where, image, network)
    seen = sorted(filter(None, reading.outlines), key=lambda outline: -outline.quality)
    if not seen:
        return None
    if stack.short_axis is None:
        stack = replace(stack, short_axis=_is_ring(seen[0]))
    kept = [one for one in seen if _offset(one, seen[0], stack.grid) < 0.6 * seen[0].radius]
    weights = [one.quality**4 * one.area + 1e-9 for one in kept]
    centre = np.average([one.centre for one in kept], axis=0, weights=weights)
    radius = np.average([one.radius for one in kept], weights=weights)
    # A stack may reach well past both ends of the ventricle, so half of its slices must do.
    needed = -(-len(reading.images) // 2)
    quality = sum(one.quality for one in kept[:needed]) / needed
    x, y, _ = np.clip(stack.grid.to_index(centre).round(), 0, stack.grid.size - 1).astype(int)
    pixel_mm = PIXEL_MM * float(radius) / _USUAL_RADIUS_MM[bool(stack.short_axis)]
    return Sighting(
        stack,
        where.phase,
        centre,
        float(np.clip(pixel_mm, 0.7 * where.pixel_mm, min(1.4 * where.pixel_mm, 1.3 * PIXEL_MM))),
        min(quality / (1 if stack.short_axis else 0.87), 1.0),  # The valve has no muscle.
        float(moving[y, x]),
    )


def _earliest(
    sighting: Sighting, images: dict[int, Floats], moving: Floats, network: Weights
) -> Sighting:
    """The first phase in which the ventricle shows about as well."""
    for phase in range(sighting.phase):
        early = _look(replace(sighting, phase=phase), images[phase], moving, network)
        if early and early.quality > 0.93 * sighting.quality:
            return replace(sighting, phase=phase)
    return sighting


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
    tissues = read_tissues(images, where.stack, network)
    return Reading(images, windows, tissues, where.stack.short_axis)


def _is_ring(outline: Outline) -> bool:
    return outline.elongation < (1.5 if outline.is_wall.min() > 0.4 else 1.22)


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
