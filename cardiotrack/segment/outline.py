"""From MR slices' tissue probabilities to smooth borders, and the directions that they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import ndimage
from scipy.special import softmax

from cardiotrack.anatomy.contour import CAVITY, LEFT_ATRIUM, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.anatomy.geometry import voxelise_polygon
from cardiotrack.anatomy.masks import largest_part
from cardiotrack.anatomy.vectors import area_vector, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.segment.coverage import side_of_base
from cardiotrack.segment.phases import Segmentation
from cardiotrack.segment.stack import taper

_ANGLES = np.arange(72) * np.pi / 36
_RAYS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros_like(_ANGLES)])
_WINDOW = 96  # Pixels along each side of the network's square, so a fixed share of the heart.
_STEP = 0.5  # Along a ray, in those pixels.
_RADII = np.arange(_STEP / 2, 48, _STEP)
_THINNEST_WALL = 1.8
_CLEAR_TAPER = 0.08

RECOGNISED, CONFIDENT = 0.45, 0.7
"""The scores from which a prediction is taken as a ventricle, and needs no warning."""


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
    def enclosure(self) -> float:
        return float(self.is_wall.mean())

    @property
    def quality(self) -> float:
        """From 0 to 1: a sure cavity that muscle surrounds."""
        return self.certainty * self.enclosure

    def moved(self, shift: Floats) -> "Outline":
        return replace(self, endo=self.endo + shift, epi=self.epi + shift)


def find_outline(tissues: Floats, grid: Grid, *, ring: bool) -> Outline | None:
    """Outline the likeliest cavity in ``(y, x, tissue)`` probabilities. A ``ring`` has no valve."""
    cavity = tissues[..., CAVITY]
    inside = largest_part(cavity > 0.5, cavity**3)
    if np.sum(cavity[inside] ** 3) < 2:
        return None
    y, x = np.argwhere(inside).mean(axis=0)
    along = np.array([x, y, 0]) + _RADII[:, np.newaxis] * _RAYS[:, np.newaxis]
    blood, muscle, right = (
        ndimage.map_coordinates(tissues[..., tissue], [along[..., 1], along[..., 0]], order=1)
        for tissue in (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE)
    )
    endo = _smooth(_border(blood), ring=ring, bridges=2)
    outer = _border(blood + muscle)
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


def _border(inside: Floats) -> Floats:
    """The radius on each ray that best parts the probabilities above one half from those below."""
    last = np.minimum(np.cumsum(inside - 0.5, axis=1).argmax(axis=1), len(_RADII) - 2)
    before, after = (inside[np.arange(len(last)), last + n] for n in (0, 1))
    return _RADII[last] + _STEP * np.clip((before - 0.5) / (before - after + 1e-6), 0, 1)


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
    towards_base: Floats | None
    """For a short-axis stack that clearly widens one way."""

    @classmethod
    def of(
        cls, segmentation: Segmentation, sequence: xr.DataArray, phase: int, *, short_axis: bool
    ) -> "SlicePrediction":
        """One phase of the ``sequence`` and of its segmentation. The atrium counts as other."""
        square = segmentation.grid
        zoom = np.array([1, 1, 0]) * (square.shape[1] / _WINDOW - 1)
        steps, origin = square.affine[:3, :3] * (1 + zoom), square.to_lps(zoom / 2)
        grid = Grid.from_axes((square.shape[0], _WINDOW, _WINDOW), steps, origin)
        points = grid.centres()
        tissues = np.moveaxis(softmax(segmentation.logits_at(points, phase), axis=0), 0, -1)
        tissues[..., 0] += tissues[..., LEFT_ATRIUM]
        image = sample(sequence[phase].values, grid_of(sequence), points)
        widening = taper(segmentation, np.flatnonzero(tissues[..., CAVITY].max(axis=(1, 2)) > 0.5))
        widening = (short_axis and side_of_base(segmentation)) or widening
        towards_base = unit(widening * steps[:, 2]) if abs(widening) > _CLEAR_TAPER else None
        return cls(image - image.min(), grid, tissues[..., :LEFT_ATRIUM], short_axis, towards_base)

    @cached_property
    def outlines(self) -> list[Outline | None]:
        """The ventricle in each slice, or None where it does not show."""
        whole = slice(0, _WINDOW)
        return [
            find_outline(
                tissues,
                self.grid.crop({"x": whole, "y": whole, "z": slice(z, z + 1)}),
                ring=self.short_axis,
            )
            for z, tissues in enumerate(self.tissues)
        ]

    @property
    def found(self) -> list[Outline]:
        return [one for one in self.outlines if one]

    @property
    def score(self) -> float:
        """From 0 to 1: the outlines' quality, by their areas."""
        if not self.found:
            return 0.0
        quality = np.average([o.quality for o in self.found], 0, [o.area for o in self.found])
        # In long axis, a fifth of the border is valve.
        return min(float(quality) / (1 if self.short_axis else 0.8), 1.0)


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
