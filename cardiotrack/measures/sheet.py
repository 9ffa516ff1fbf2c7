"""Where the measures are gathered, each with its value or the reason that it has none."""

from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.anatomy.template import Template, template_of
from cardiotrack.anatomy.volume import cavity_size
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.measures.regions import Regions, regions_of
from cardiotrack.measures.timing import FEWEST_PHASES, Clock
from cardiotrack.result.dataset import image_grid_of


@dataclass(frozen=True, eq=False)
class Beat:
    """A result, read once into the arrays that every measure needs."""

    result: xr.Dataset
    endo: Points
    epi: Points | None
    size: Floats
    """Each phase's cavity volume in mm3, or a ring's area in mm2."""
    clock: Clock
    regions: Regions

    @classmethod
    def of(cls, result: xr.Dataset) -> "Beat":
        endo = result["positions"].values.astype(float)
        epi = result["epi_positions"].values.astype(float) if "epi_positions" in result else None
        return cls(result, endo, epi, cavity_size(endo), Clock.of(result), regions_of(result))

    @property
    def ed(self) -> int:
        return self.clock.ed_phase

    @property
    def es(self) -> int:
        return int(self.size.argmin())

    @property
    def systole(self) -> Array:
        return self.clock.systole(self.es)

    @property
    def template(self) -> Template:
        return template_of(self.endo)

    @property
    def towards_base(self) -> Floats | None:
        return self.result["towards_base"].values if "towards_base" in self.result else None

    def lacks(self, needs: str) -> str | None:
        """Why the data do not meet the first unmet of some space-separated needs, if any."""
        return next((_REASONS[need] for need in needs.split() if not self._has(need)), None)

    def _has(self, need: str) -> bool:
        clock, geometry = self.clock, self.template.geometry
        match need:
            case "spacing":
                return bool(self.result.attrs["spacing_known"])
            case "time":
                return clock.time_ms is not None
            case "rate":
                return clock.cycle_ms is not None
            case "phases":
                return clock.phase_count >= FEWEST_PHASES
            case "systole":
                return len(clock.order) >= FEWEST_PHASES and self.es in clock.order[1:]
            case "cycle":
                return clock.full_cycle
            case "epi":
                return self.epi is not None
            case "surface":
                return geometry == "surface"
            case "length":
                return geometry != "ring"
            case "girth":
                return geometry != "apical"
            case "handed":
                return self.regions.handed
            case _:
                return need == "long-axis" and self._sees_long_axis()

    def _sees_long_axis(self) -> bool:
        """Trackers that use more than the result's own grid say so. Thick slices hide it."""
        is_stack = thick_axis(image_grid_of(self.result)) is not None
        is_echo = self.result.attrs["modality"] == "echo"
        return bool(self.result.attrs.get("long_axis_seen", is_echo or not is_stack))


_REASONS = {
    "spacing": "The pixel spacing is unknown. Give it with `spacing`.",
    "time": "The input has no time base. Give it with `frame_ms`.",
    "rate": "The length of the cycle is unknown.",
    "phases": "There are too few phases.",
    "systole": "Too few phases lead from end-diastole to end-systole.",
    "cycle": "The sequence does not hold a full cycle.",
    "epi": "The contour has no epicardium.",
    "surface": "A single 2-D view does not show it.",
    "length": "A single short-axis slice does not show it.",
    "girth": "An apical view does not show it.",
    "handed": "The image may be mirrored, so the sense of rotation is unknown.",
    "long-axis": "Short-axis slices alone do not show motion along the long axis.",
}


@dataclass(eq=False)
class Sheet:
    beat: Beat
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

    def can(self, needs: str, *keys: str) -> bool:
        """Whether the data meet ``needs``. If not, the summary's ``keys`` are noted as absent."""
        if reason := self.beat.lacks(needs):
            self.absent |= {key: self.absent.get(key, reason) for key in keys}
        return reason is None

    def put(self, **values: Any) -> None:
        self.summary |= {key: float(value) for key, value in values.items()}
