"""A result as the measures read it: its layers, its segments and its other chambers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import (
    APEX,
    SEGMENTS,
    VIEW_DEGREES,
    HeartFrame,
    bullseye_coordinates,
    heart_frame,
    segment_at,
    segment_shares,
)
from cardiotrack.anatomy.contour import LEVELS, Template, template_of
from cardiotrack.anatomy.geometry import cavity_size, vertex_weights
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import thick_axis
from cardiotrack.measures.timing import (
    FEWEST_PHASES,
    CycleTiming,
    FillingWaves,
    PeakRates,
    filling_waves,
)
from cardiotrack.result.chambers import atrial_walls, right_ventricle_volumes
from cardiotrack.result.dataset import contour_of, deformation_of, image_grid_of


def with_handedness(result: xr.Dataset, *, mirrored: bool) -> xr.Dataset:
    """The result, with your word on whether its coordinates are a mirror image of the patient.

    With ``mirrored`` stated either way, measures tell anterior from inferior and give twist a sign.
    """
    if result.attrs.get("walls_seen"):
        return result
    return result.assign_attrs(handedness_known=1, mirrored=int(mirrored))


@dataclass(frozen=True, eq=False)
class WallSegments:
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
        """Each segment's mean of the ``(..., vertex)`` values that are not NaN."""
        weights = self.weights * np.isfinite(values)
        known = weights @ self.members
        return (np.nan_to_num(values) * weights) @ self.members / np.where(known > 0, known, np.nan)

    def spread(self, values: Floats, included: Array) -> float:
        """The standard deviation over the ``included`` segments that have a value, but the apex."""
        counted = values[included & (self.numbers != APEX) & np.isfinite(values)]
        return float(counted.std(ddof=1)) if len(counted) > 2 else np.nan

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


def wall_segments_of(result: xr.Dataset) -> WallSegments:
    """Divide a result's wall into AHA segments, as far as its septum and view are known."""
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
    return WallSegments(depth, degrees, segment, weights, bool(walls_named), bool(handed), turn)


@dataclass(frozen=True, eq=False)
class TrackedVentricle:
    """A result, read once into the arrays that every measure needs."""

    result: xr.Dataset
    endo: Points
    epi: Points | None
    size: Floats
    """Each phase's cavity volume in mm3, or a ring's area in mm2."""
    timing: CycleTiming
    regions: WallSegments

    @classmethod
    def of(cls, result: xr.Dataset) -> "TrackedVentricle":
        endo = result["positions"].values.astype(float)
        epi = result["epi_positions"].values.astype(float) if "epi_positions" in result else None
        return cls(
            result, endo, epi, cavity_size(endo), CycleTiming.of(result), wall_segments_of(result)
        )

    @property
    def ed(self) -> int:
        return self.timing.ed_phase

    @property
    def es(self) -> int:
        return int(self.size.argmin())

    @property
    def systole(self) -> Array:
        return self.timing.systole(self.es)

    @cached_property
    def relative_size(self) -> Floats:
        """Over that at ED. A beat that does not close stops at ES: a pause may fill it further."""
        is_open = "first_phase" in self.result.attrs and not self.timing.full_cycle
        return self.size[: self.es + 1 if is_open else None] / self.size[self.ed]

    @cached_property
    def ed_frame(self) -> HeartFrame:
        return heart_frame(self.endo[self.ed], towards_base=self.towards_base)

    @property
    def template(self) -> Template:
        return template_of(self.endo)

    @property
    def towards_base(self) -> Floats | None:
        return self.result["towards_base"].values if "towards_base" in self.result else None

    @cached_property
    def mid(self) -> Points | None:
        """The tissue that lies halfway across the wall at ED.

        It does not stay halfway, since the inner half thickens more. The deformation tells by how
        much, and the two tracked surfaces place it.
        """
        if self.epi is None:
            return None
        endo, epi, move = self.endo[self.ed], self.epi[self.ed], deformation_of(self.result)
        inner, middle, outer = (move.trajectories(at) for at in (endo, (endo + epi) / 2, epi))
        return middle + (self.endo - inner + self.epi - outer) / 2

    @cached_property
    def radius(self) -> float:
        """The endocardium's mean distance from its centre at ED."""
        ed, weights = self.endo[self.ed], self.regions.weights
        return float(weights @ length(ed - weights @ ed))

    @cached_property
    def voxel_size(self) -> float:
        """The longer side of a pixel in the sharpest plane."""
        grid = image_grid_of(self.result)
        return float(np.sort(grid.spacing[: 3 - grid.is_plane])[1])

    @cached_property
    def is_stack(self) -> bool:
        return (
            self.template.geometry == "surface"
            and thick_axis(image_grid_of(self.result)) is not None
        )

    @property
    def sees_long_axis(self) -> bool:
        """Thick slices hide the long axis, unless the tracker says that it used other views too."""
        attrs = self.result.attrs
        return bool(attrs.get("long_axis_seen", attrs["modality"] == "echo" or not self.is_stack))

    @property
    def has_texture(self) -> bool:
        """Whether speckle or tags show how tissue slides along the wall."""
        return self.result.attrs["modality"] != "mr" or bool(self.result.attrs.get("tags_seen"))

    @cached_property
    def refills(self) -> bool:
        """Whether the phases go on until a third of the stroke has returned."""
        size = self.size[self.timing.order]
        returned = size[size.argmin() :].max() - size.min()
        return bool(len(size) >= FEWEST_PHASES and returned > (size[0] - size.min()) / 3)

    @cached_property
    def filling(self) -> FillingWaves:
        return filling_waves(self.timing, self.size) if self.refills else FillingWaves()

    def peak_rates(self, curves: Floats) -> PeakRates:
        """Of ``(phase, ...)`` curves that fall in systole. NaN where the phases do not show one."""
        unknown = np.full(curves.shape[1:], np.nan)
        if len(self.timing.order) < FEWEST_PHASES:
            return PeakRates(unknown, unknown, unknown, unknown)
        rate = self.timing.upsampled_rate(curves)
        early, late = (rate[wave].max(axis=0) if wave else unknown for wave in self.filling)
        systolic = rate[self.timing.steps_until(self.es)].min(axis=0)
        return PeakRates(systolic, rate.max(axis=0), early, late)

    @cached_property
    def right_ventricle(self) -> Floats | None:
        """Each phase's volume in mm3."""
        return right_ventricle_volumes(self.result)

    @cached_property
    def atria(self) -> dict[str, Points]:
        """By view, the left atrium's ``(phase, vertex, 3)`` wall."""
        return atrial_walls(self.result)
