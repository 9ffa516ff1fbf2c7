"""Divide a result's wall into AHA segments, and name them only as far as is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from cardiotrack.anatomy.aha import (
    SEGMENTS,
    VIEW_DEGREES,
    bullseye_coordinates,
    segment_at,
    segment_shares,
)
from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.normals import vertex_weights
from cardiotrack.anatomy.template import LEVELS
from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.result.dataset import contour_of


def with_handedness(result: xr.Dataset, *, mirrored: bool) -> xr.Dataset:
    """The result with the user's word on whether its coordinates show a mirror image."""
    return result.assign_attrs(handedness_known=1, mirrored=int(mirrored))


@dataclass(frozen=True, eq=False)
class Regions:
    """Where each vertex lies on the bull's-eye at ED."""

    depth: Floats
    degrees: Floats
    segment: Array
    """0 across the valve."""
    weights: Floats
    """Each vertex's share of the wall."""
    walls_named: bool
    """Whether the septum's side is known."""
    handed: bool
    """Whether anterior can be told from inferior, and clockwise from counter-clockwise."""
    turn: int
    """1 where the coordinates' counter-clockwise is the patient's, and -1 in a mirror image."""

    @cached_property
    def numbers(self) -> Array:
        """The segments that the contour passes through."""
        return np.unique(self.segment[self.segment > 0])

    @cached_property
    def members(self) -> Floats:
        """``(vertex, segment)``: each vertex's share in each of ``numbers``. The valve is basal."""
        return segment_shares(self.depth, self.degrees)[:, self.numbers - 1]

    def means(self, values: Floats) -> Floats:
        """Each segment's mean of ``(..., vertex)`` values."""
        return (values * self.weights) @ self.members / (self.weights @ self.members)

    def name(self, number: int) -> str:
        segment = SEGMENTS[number - 1]
        if not segment.wall or (self.walls_named and self.handed):
            return segment.name
        if not self.walls_named:
            level = [n for n in self.numbers if SEGMENTS[n - 1].level == segment.level]
            return f"{segment.level} sector {level.index(number) + 1}"
        mirror_degrees = -(segment.start + segment.stop) / 2 % 360
        depth = {"basal": 0.2, "mid": 0.5, "apical": 0.8}[segment.level]
        twin = SEGMENTS[segment_at(np.array(depth), np.array(mirror_degrees)) - 1]
        return f"{segment.level} {' or '.join(sorted({segment.wall, twin.wall}))}"

    def territory(self, number: int) -> str:
        return SEGMENTS[number - 1].territory if self.walls_named and self.handed else ""


def regions_of(result: xr.Dataset) -> Regions:
    contour = contour_of(result)
    template = contour.template
    turn = -1 if result.attrs.get("mirrored") else 1
    walls_named, handed = contour.septum is not None, bool(result.attrs["handedness_known"])
    depth, degrees = bullseye_coordinates(
        contour.endo, contour.septum, towards_base=contour.towards_base
    )
    degrees = turn * degrees % 360
    if template.geometry == "ring":
        handed = handed and contour.towards_base is not None
    if template.geometry == "apical":
        view = result.attrs["view"]
        frame = heart_frame(contour.endo, contour.septum)
        first_side = frame.degrees(frame.base + unit(contour.endo[0] - contour.endo[-1]))
        walls = np.array(VIEW_DEGREES.get(view, VIEW_DEGREES["4ch"]), dtype=float)
        # The view says which two walls it cuts. The septum only tells them apart.
        nearness = np.cos(np.radians(walls - turn * first_side))
        walls_named = walls_named and view in VIEW_DEGREES and nearness.max() > 0.3
        first = int(nearness.argmax()) if walls_named else 1
        degrees = np.where(np.arange(len(depth)) < LEVELS, walls[first], walls[1 - first])
        handed = handed or (walls_named and view != "2ch")
    segment = np.where(template.is_wall, segment_at(depth, degrees), 0)
    weights = vertex_weights(contour.endo)
    return Regions(depth, degrees, segment, weights, bool(walls_named), bool(handed), turn)
