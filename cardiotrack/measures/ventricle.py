"""A result as the measures read it: its timing, its segments, and what its data can show."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.axes import (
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
from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.sequence import times_of
from cardiotrack.result.dataset import contour_of, image_grid_of

_STEPS_PER_PHASE = 16
FEWEST_PHASES = 6
"""With fewer phases from ED onwards, a curve shows neither its rate nor when it peaks."""


@dataclass(frozen=True, eq=False)
class CycleTiming:
    """A result's time base, with cubic-spline interpolation of curves from ED onwards."""

    phase_count: int
    ed_phase: int
    full_cycle: bool
    time_ms: Floats | None
    cycle_ms: float | None

    @classmethod
    def of(cls, result: xr.Dataset) -> "CycleTiming":
        count, full_cycle = result.sizes["phase"], bool(result.attrs["full_cycle"])
        times = times_of(result)
        if times is not None and not (np.diff(times) > 0).all():
            times = None
        cycle_ms = float(result.attrs["cycle_ms"])
        if full_cycle and times is not None and not cycle_ms > np.ptp(times):
            cycle_ms = float(np.ptp(times)) * count / (count - 1)
        known_cycle = cycle_ms if cycle_ms > 0 else None
        return cls(count, int(result.attrs["ed_phase"]), full_cycle, times, known_cycle)

    @property
    def order(self) -> Array:
        """The phases from ED onwards. A full cycle comes round to those before ED."""
        count = self.phase_count if self.full_cycle else self.phase_count - self.ed_phase
        return (self.ed_phase + np.arange(count)) % self.phase_count

    def systole(self, es_phase: int) -> Array:
        """The phases from ED to ES; backwards where a partial cycle has ES before ED."""
        if es_phase in self.order:
            return self.order[: self.order.tolist().index(es_phase) + 1]
        return np.arange(self.ed_phase, es_phase - 1, -1)

    @cached_property
    def _steps(self) -> Floats:
        """Fractional places in ``order``. A full cycle ends on ED again."""
        last = len(self.order) - (not self.full_cycle)
        return np.arange(last * _STEPS_PER_PHASE + 1) / _STEPS_PER_PHASE

    @cached_property
    def _spline(self) -> Floats:
        """The matrix that takes a curve's values in ``order`` to a cubic spline's at ``_steps``."""
        impulses, margin = np.eye(len(self.order)), 0
        if not self.full_cycle:
            margin = 8  # Continuing an open curve in a straight line keeps the slope at its ends.
            impulses = np.pad(impulses, ((0, 0), (margin, margin)), "reflect", reflect_type="odd")
        places = [self._steps + margin]
        return np.column_stack(
            [ndimage.map_coordinates(row, places, order=3, mode="grid-wrap") for row in impulses]
        )

    @cached_property
    def elapsed(self) -> Floats:
        """The time since ED at each step of ``upsampled``, in ms or else in phases."""
        if self.time_ms is None:
            return self._steps
        since_ed = self.time_ms[self.order] - self.time_ms[self.ed_phase]
        if self.full_cycle and self.cycle_ms is not None:
            since_ed = np.append(since_ed % self.cycle_ms, self.cycle_ms)
        return np.interp(self._steps, np.arange(len(since_ed)), since_ed)

    def upsampled(self, curves: Floats) -> Floats:
        """``(phase, ...)`` curves from ED onwards, interpolated between the phases."""
        return self._spline @ curves[self.order]

    def time_to_minimum(self, curves: Floats) -> Floats:
        """When each curve has its minimum, as ``elapsed`` counts it."""
        return self.elapsed[self.upsampled(curves).argmin(axis=0)]

    def min_rate(self, curves: Floats, phases: int | None = None) -> Floats:
        """Each curve's lowest time derivative in 1/s, in the first ``phases`` from ED."""
        stop = None if phases is None else (phases - 1) * _STEPS_PER_PHASE + 1
        return np.gradient(self.upsampled(curves), self.elapsed / 1000, axis=0)[:stop].min(axis=0)

    def rate(self, curves: Floats) -> Floats:
        """The time derivative in 1/s of ``(phase, ...)`` curves. It needs a time base."""
        assert self.time_ms is not None
        if not self.full_cycle:
            return np.gradient(curves, self.time_ms / 1000, axis=0)
        upsampled = np.gradient(self.upsampled(curves), self.elapsed / 1000, axis=0)
        upsampled[0] = (upsampled[0] + upsampled[-1]) / 2
        return np.roll(upsampled[:-1:_STEPS_PER_PHASE], self.ed_phase, axis=0)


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
    def ed_frame(self) -> HeartFrame:
        return heart_frame(self.endo[self.ed], towards_base=self.towards_base)

    @property
    def template(self) -> Template:
        return template_of(self.endo)

    @property
    def towards_base(self) -> Floats | None:
        return self.result["towards_base"].values if "towards_base" in self.result else None

    @cached_property
    def _requirements(self) -> dict[str, tuple[bool, str]]:
        """Whether the data meet each requirement of a measure, and what to say if not."""
        attrs, timing, geometry = self.result.attrs, self.timing, self.template.geometry
        # Thick slices hide the long axis, unless the tracker says that it used other views too.
        is_stack = thick_axis(image_grid_of(self.result)) is not None
        sees_long_axis = attrs.get("long_axis_seen", attrs["modality"] == "echo" or not is_stack)
        has_systole = len(timing.order) >= FEWEST_PHASES and self.es in timing.order[1:]
        has_times, is_handed = timing.time_ms is not None, self.regions.handed
        has_spacing = attrs["spacing_known"]
        return {
            "spacing": (has_spacing, "The pixel spacing is unknown. Give it with `spacing`."),
            "time": (has_times, "The input has no time base. Give it with `frame_ms`."),
            "rate": (timing.cycle_ms is not None, "The length of the cycle is unknown."),
            "phases": (timing.phase_count >= FEWEST_PHASES, "There are too few phases."),
            "systole": (has_systole, "Too few phases lead from end-diastole to end-systole."),
            "cycle": (timing.full_cycle, "The sequence does not hold a full cycle."),
            "epi": (self.epi is not None, "The contour has no epicardium."),
            "surface": (geometry == "surface", "A single 2-D view does not show it."),
            "length": (geometry != "ring", "A single short-axis slice does not show it."),
            "circumference": (geometry != "apical", "An apical view does not show it."),
            "handed": (
                is_handed,
                "The image may be mirrored, so the sense of rotation is unknown.",
            ),
            "long-axis": (
                sees_long_axis,
                "Short-axis slices alone do not show motion along the long axis.",
            ),
        }

    def lacks(self, needs: str) -> str | None:
        """The reason for the first of some space-separated requirements that the data miss."""
        requirements = (self._requirements[need] for need in needs.split())
        return next((reason for is_met, reason in requirements if not is_met), None)


@dataclass(eq=False)
class MeasureTables:
    """The measures so far: each one's value, or the reason that it is absent."""

    ventricle: TrackedVentricle
    summary: dict[str, Any] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    curves: dict[str, Array] = field(default_factory=dict)
    """By phase."""
    segments: dict[str, Any] = field(default_factory=dict)
    """By segment."""
    segment_curves: dict[str, Floats] = field(default_factory=dict)
    """By phase and segment."""
    maps: dict[str, Floats] = field(default_factory=dict)
    """By phase and vertex."""

    def supports(self, needs: str, *keys: str) -> bool:
        """Whether the data meet ``needs``. If not, the summary's ``keys`` are noted as absent."""
        if reason := self.ventricle.lacks(needs):
            self.absent |= {key: self.absent.get(key, reason) for key in keys}
        return reason is None

    def put(self, **values: Any) -> None:
        self.summary |= {key: float(value) for key, value in values.items()}
