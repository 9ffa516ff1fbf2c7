"""From MR slices' tissue probabilities to smooth borders, and the directions that they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.vectors import area_vector, length, unit
from cardiotrack.anatomy.voxelise import voxelise_polygon
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.segment.slices import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, plane_of

_ANGLES = np.arange(72) * np.pi / 36
_RAYS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros_like(_ANGLES)])
_STEP = 0.5  # Along a ray, in the network's pixels, which are a fixed share of the ventricle.
_RADII = np.arange(_STEP / 2, 48, _STEP)
_THINNEST_WALL = 1.8
_CAVITY_LEVEL = 0.36
"""Experts count pixels that are partly blood as cavity, so its border lies below one half."""
_WALL_LEVEL = 0.68
"""They also leave partly muscular pixels out of the wall."""
_TAGGED_WALL_LEVEL = 0.4
"""Tag strength is blurred, and falls off before the wall ends."""

CONFIDENT = 0.7
"""The quality from which an outline is taken as the ventricle's."""


@dataclass(frozen=True, eq=False)
class Outline:
    """Closed borders in one slice, as points on the same rays from the cavity's centre."""

    endo: Points
    epi: Points
    is_wall: Floats
    """From 0 to 1 on each ray: whether muscle lies beyond the cavity."""
    is_septum: Floats
    """Likewise, whether the right ventricle lies beyond the wall."""
    certainty: float
    """The mean probability of cavity inside ``endo``."""

    @property
    def centre(self) -> Points:
        return self.endo.mean(axis=0)

    @property
    def area(self) -> float:
        return float(length(area_vector(self.endo)))

    @property
    def radius(self) -> float:
        """That of a circle as large as the epicardium."""
        return float(np.sqrt(length(area_vector(self.epi)) / np.pi))

    @property
    def elongation(self) -> float:
        _, short, long = np.linalg.eigvalsh(np.cov(self.endo.T))
        return float(np.sqrt(long / short))

    @property
    def enclosure(self) -> float:
        return float(self.is_wall.mean())

    @property
    def quality(self) -> float:
        """From 0 to 1: a sure cavity that muscle surrounds."""
        return self.certainty * self.enclosure

    def moved(self, shift: Floats) -> "Outline":
        return replace(self, endo=self.endo + shift, epi=self.epi + shift)


def find_outline(tissues: Floats, grid: Grid, *, ring: bool, tagged: bool) -> Outline | None:
    """Outline the likeliest cavity in ``(y, x, tissue)`` probabilities. A ``ring`` has no valve."""
    cavity = tissues[..., CAVITY]
    pieces, count = ndimage.label(cavity > _CAVITY_LEVEL)
    mass = np.bincount(pieces.ravel(), (cavity**3).ravel())[1:]
    if not count or mass.max() < 2:
        return None
    y, x = np.argwhere(pieces == 1 + mass.argmax()).mean(axis=0)
    along = np.array([x, y, 0]) + _RADII[:, np.newaxis] * _RAYS[:, np.newaxis]
    blood, muscle, right = (
        ndimage.map_coordinates(tissues[..., tissue], [along[..., 1], along[..., 0]], order=1)
        for tissue in (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE)
    )
    endo = _smooth(_border(blood, _CAVITY_LEVEL), ring=ring, bridges=2)
    outer = _border(blood + muscle, _TAGGED_WALL_LEVEL if tagged else _WALL_LEVEL)
    epi = _smooth(np.maximum(outer, endo), ring=ring, bridges=0)
    epi = np.maximum(epi, endo + _THINNEST_WALL * ring)
    past_endo, past_epi = _RADII - endo[:, np.newaxis], _RADII - epi[:, np.newaxis]
    return Outline(
        endo=grid.to_lps([x, y, 0] + endo[:, np.newaxis] * _RAYS),
        epi=grid.to_lps([x, y, 0] + epi[:, np.newaxis] * _RAYS),
        is_wall=(muscle * (abs(past_endo - 2) < 4)).max(axis=1),
        is_septum=(right * (abs(past_epi - 2) < 3)).max(axis=1),
        certainty=float(np.average(blood, weights=_RADII * (past_endo < 0))),
    )


def _border(inside: Floats, level: float) -> Floats:
    """The radius on each ray that best parts the probabilities above ``level`` from those below."""
    last = np.minimum(np.cumsum(inside - level, axis=1).argmax(axis=1), len(_RADII) - 2)
    before, after = (inside[np.arange(len(last)), last + n] for n in (0, 1))
    return _RADII[last] + _STEP * np.clip((before - level) / (before - after + 1e-6), 0, 1)


def _smooth(radii: Floats, *, ring: bool, bridges: int) -> Floats:
    radii = ndimage.median_filter(radii, 5 if ring else 3, mode="wrap")
    if not ring:
        return radii
    # Notches are papillary muscles and trabeculae, so each round bridges them a little more.
    for _ in range(bridges + 1):
        smooth = np.fft.irfft(np.fft.rfft(radii)[:6], len(radii))
        radii = np.maximum(radii, smooth)
    return np.maximum(smooth, _STEP)


@dataclass(frozen=True, eq=False)
class SlicePrediction:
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


def in_plane_offset(one: Outline, other: Outline, grid: Grid) -> float:
    return float(length(np.cross(one.centre - other.centre, grid.normal)))


def ventricle_slices(prediction: SlicePrediction) -> dict[int, Outline]:
    """The unbroken run of short-axis slices that show the ventricle, by slice."""
    seen = {z: outline for z, outline in enumerate(prediction.outlines) if outline}
    if not seen:
        return {}
    worth = np.array([one.quality**3 * one.radius if one else 0 for one in prediction.outlines])
    support = ndimage.gaussian_filter1d(worth, 1, mode="constant")
    start = max(seen, key=lambda z: worth[z] * support[z])
    run = {start: seen[start]}
    for step in (1, -1):
        last, z = start, start + step
        while abs(z - last) <= 2:  # One spoilt slice does not end the ventricle.
            if z in seen and _continues(seen[z], run[last], prediction.grid, gap=abs(z - last) > 1):
                run[z], last = seen[z], z
            z += step
    return dict(sorted(run.items()))


def _continues(one: Outline, last: Outline, grid: Grid, *, gap: bool) -> bool:
    # Breath-holds shift slices by up to a radius, but only a clear ring is followed that far.
    reach = 1.0 if min(one.quality, last.quality) > CONFIDENT else 0.55
    is_near = in_plane_offset(one, last, grid) < reach * max(last.radius, one.radius)
    is_alike = one.radius < 1.5 * last.radius
    return is_near and is_alike and one.quality > (CONFIDENT if gap else 0.5)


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


def long_axis_ends(outline: Outline) -> tuple[Points, Points]:
    """The base and the apex in a long-axis view. The base is the end without muscle."""
    offsets = outline.endo - outline.centre
    axis = np.linalg.svd(offsets, full_matrices=False)[2][0]
    axis *= 1 if (1 - outline.is_wall) ** 2 @ unit(offsets) @ axis > 0 else -1
    along = offsets @ axis
    return outline.centre + along.max() * axis, outline.centre + along.min() * axis


def draw_outlines(outlines: Sequence[Outline], grid: Grid) -> Array:
    labels = np.zeros(grid.shape, np.uint8)
    for outline in outlines:
        labels[voxelise_polygon(outline.epi, grid)] = MYOCARDIUM
        labels[voxelise_polygon(outline.endo, grid)] = CAVITY
    return labels
