"""Where the ventricle lies in a study, read from the images. The other views are judged by it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.anatomy.vectors import across, any_perpendicular, length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.segmentation.atlas import default_atlas
from cardiotrack.mr.segmentation.finding import (
    Sighting,
    base_direction,
    find_heart,
    glance,
    septum_direction,
    ventricle_slices,
)
from cardiotrack.mr.segmentation.pose import long_axis_ends
from cardiotrack.mr.segmentation.reading import Reading
from cardiotrack.mr.segmentation.stack import Stack

USUAL_BASE = unit(np.array([-0.62, 0.64, 0.45]))
"""In patient axes, the base lies to the right of the apex, behind it and above it."""
_USUAL_SEPTUM = np.array([-1.0, -1.0, 0.0])
_SEEN = 0.5
_LARGEST_TILT = np.sin(np.radians(30))
_LARGEST_MISS = 0.5  # Of the epicardium's radius.


@dataclass(frozen=True, eq=False)
class Bearings:
    towards_base: Floats
    centre: Points | None = None
    """None if the ventricle was not seen, and planes can be judged by their direction alone."""
    radius_mm: float = 35.0
    seen_septum: Floats | None = None

    @property
    def septum(self) -> Floats:
        """Where the right ventricle was seen, or else where it usually lies."""
        rough = _USUAL_SEPTUM if self.seen_septum is None else self.seen_septum
        sideways = across(rough, self.towards_base)
        return unit(sideways) if length(sideways) > 0.1 else any_perpendicular(self.towards_base)

    def miss(self, piece: xr.DataArray) -> float:
        """How far a slice passes from the ventricle's centre, in radii."""
        grid = grid_of(piece)
        offset = np.zeros(3) if self.centre is None else self.centre - grid.affine[:3, 3]
        return float(abs(offset @ grid.normal)) / self.radius_mm

    def objection(self, piece: xr.DataArray) -> str | None:
        """Why a slice is no long-axis view of the left ventricle."""
        if abs(grid_of(piece).normal @ self.towards_base) > _LARGEST_TILT:
            return "neither in the short-axis stack nor along the left ventricle's axis"
        if (miss := self.miss(piece)) > _LARGEST_MISS:
            return f"passes {miss * self.radius_mm:.0f} mm from the left ventricle's centre"
        return None


def sight(
    sequence: xr.DataArray, waves: Floats | None = None, *, short_axis: bool | None = None
) -> Sighting | None:
    sighting = find_heart(Stack(sequence, short_axis, waves), default_atlas().network)
    return sighting if sighting and sighting.score > _SEEN else None


def _reading(sighting: Sighting) -> Reading:
    image = sighting.stack.image(sighting.phase)
    return glance(sighting, image, default_atlas().network, count=len(image))


def short_axis_bearings(stack: xr.DataArray, sighting: Sighting | None) -> Bearings:
    normal = grid_of(stack).normal
    rings = ventricle_slices(_reading(sighting)) if sighting else {}
    widening = base_direction(rings)
    towards_base = (
        normal if normal @ (USUAL_BASE if widening is None else widening) > 0 else -normal
    )
    if not rings:
        return Bearings(towards_base)
    outlines = list(rings.values())
    centre = np.average([one.centre for one in outlines], 0, [one.area for one in outlines])
    radius = max(one.radius for one in outlines)
    return Bearings(towards_base, centre, radius, septum_direction(outlines))


def long_axis_bearings(slices: Sequence[xr.DataArray]) -> Bearings:
    """The axis, seen in one slice, on which most of the others that show a ventricle agree."""
    seen = []
    for piece in slices:
        if (found := sight(piece, short_axis=False)) and (outline := _reading(found).outlines[0]):
            base, apex = long_axis_ends(outline)
            bearings = Bearings(unit(base - apex), outline.centre, 0.8 * outline.radius)
            seen.append((piece, found.score, bearings))

    def support(bearings: Bearings) -> float:
        return sum(score for piece, score, _ in seen if not bearings.objection(piece))

    return max((bearings for *_, bearings in seen), key=support, default=Bearings(USUAL_BASE))
