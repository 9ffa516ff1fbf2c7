"""Why a measure is absent.

Each glossary entry names its needs. A result meets a need, or gives the reason that it does not:
one from ``NEEDS``, or one that a stage stored with ``result.dataset.withhold``. ``MeasureTables``
then keeps the measure out of every table, and so out of every figure.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cardiotrack.anatomy.axes import APEX
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.glossary import describe
from cardiotrack.measures.timing import FEWEST_PHASES
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.result.dataset import warnings_of, withheld_of

FEWEST_VOXELS = 9
"""Along the cavity's mean radius. With fewer, a normal wall is under 2.5 voxels thick."""

Need = tuple[Callable[[TrackedVentricle], Any], str]
_UNLESS_WITHHELD: Need = (lambda _: True, "")
_STARTS_FULL: Need = (
    lambda v: v.relative_size.max() < 1.25,  # More than the tracker errs by, or an atrium adds.
    "The cavity is much larger at another phase than the one given as ED. Check `ed_phase`.",
)

# fmt: off
NEEDS: dict[str, Need] = {
    "motion": _UNLESS_WITHHELD,  # Everything but the starting contour's own measures.
    "volume": _UNLESS_WITHHELD,  # What takes in the whole ventricle.
    "end-diastole": _STARTS_FULL,
    "end-systole": _STARTS_FULL,  # Values at ES, and peaks.
    "strain": _STARTS_FULL,
    "borders": (lambda v: all(one.code != "contour-from-tags" for one in warnings_of(v.result)),
        "Tags alone place the borders only to a few millimetres. Give `contour`."),
    "spacing": (lambda v: v.result.attrs["spacing_known"],
        "The pixel spacing is unknown. Give it with `spacing`."),
    "resolution": (lambda v: v.radius >= FEWEST_VOXELS * v.voxel_size,
        "The voxels are too coarse to show the wall of this heart."),
    "time": (lambda v: v.timing.time_ms is not None,
        "The input has no time base. Give it with `frame_ms`."),
    "rate": (lambda v: v.timing.cycle_ms, "The length of the cycle is unknown."),
    "cycle": (lambda v: v.timing.full_cycle, "The sequence does not hold a full cycle."),
    "phases": (lambda v: v.timing.phase_count >= FEWEST_PHASES, "There are too few phases."),
    "systole": (lambda v: len(v.timing.order) >= FEWEST_PHASES and v.es in v.timing.order[1:],
        "Too few phases lead from end-diastole to end-systole."),
    "diastole": (lambda v: v.refills, "Too few phases follow end-systole."),
    "early-filling": (lambda v: v.filling.early,
        "The phases do not show early filling as a wave of its own."),
    "late-filling": (lambda v: v.filling.late,
        "The phases do not show the atrium's contraction apart from early filling."),
    "epi": (lambda v: v.epi is not None, "The contour has no epicardium."),
    "epi-motion": (lambda v: v.result.attrs["method"] not in ("combined", "local", "global"),
        "This tracker follows the endocardium alone."),
    "surface": (lambda v: v.template.geometry == "surface", "A single 2-D view does not show it."),
    "length": (lambda v: v.template.geometry != "ring",
        "A single short-axis slice does not show it."),
    "circumference": (lambda v: v.template.geometry != "apical",
        "An apical view does not show it."),
    "handed": (lambda v: v.regions.handed,
        "The image may be mirrored, so the sense of rotation is unknown."),
    "rotation": (lambda v: v.has_texture, "Untagged MR does not show the wall's rotation."),
    "texture": (lambda v: v.has_texture,
        "Untagged MR does not show when each segment shortens along the wall."),
    "long-axis": (lambda v: v.sees_long_axis,
        "Short-axis slices alone do not show motion along the long axis."),
    f"segment {APEX}": (lambda v: v.sees_long_axis,
        "Short-axis slices alone do not show the tip of the apex."),
    "papillary": (lambda v: "papillary_mm3" in v.result.attrs,
        "Only bright-blood cine MR shows the papillary muscles clearly enough."),
    "right-ventricle": (lambda v: v.right_ventricle is not None,
        "The right ventricle is measured only where a short-axis cine MR stack shows it clearly."),
    "left-atrium": (lambda v: v.atria,
        "No 2- or 4-chamber view shows the whole left atrium clearly in every phase."),
}
# fmt: on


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

    def lacks(self, *needs: str) -> str | None:
        """The reason for the first of ``needs`` that the data miss."""
        withheld = withheld_of(self.ventricle.result)
        for need in needs:
            if need in withheld:
                return withheld[need]
            is_met, reason = NEEDS.get(need, _UNLESS_WITHHELD)
            if not is_met(self.ventricle):
                return reason
        return None

    def why_absent(self, key: str) -> str | None:
        return self.lacks(*describe(key).needs.split(), key)

    def allows(self, *keys: str) -> bool:
        """Whether any of the summary's ``keys`` can be given. The others are noted as absent."""
        reasons = {key: reason for key in keys if (reason := self.why_absent(key))}
        self.absent |= reasons
        return len(reasons) < len(keys)

    def put(self, **values: Any) -> None:
        """Add to the summary what the data can give."""
        for key in filter(self.allows, values):
            if isinstance(values[key], str):
                self.summary[key] = values[key]
            elif np.isfinite(values[key]):
                self.summary[key] = float(values[key])
            else:
                self.absent[key] = "The segments that are left do not show it."

    def put_at_es(self, **curves: Floats) -> None:
        """Add curves, and to the summary their values at end-systole."""
        self.curves |= curves
        if reason := self.lacks("end-systole"):
            self.absent |= {key: self.why_absent(key) or reason for key in curves}
        else:
            self.put(**{key: curve[self.ventricle.es] for key, curve in curves.items()})

    def put_map(self, key: str, values: Floats, by_segment: Floats | None = None) -> None:
        """Add ``(phase, vertex)`` values, with each segment's curve and its value at ES."""
        ventricle = self.ventricle
        self.maps[key] = np.where(ventricle.template.is_wall, values, np.nan)
        curves = ventricle.regions.means(values) if by_segment is None else by_segment
        self.segment_curves[key] = curves
        if not self.lacks("end-systole"):
            self.segments[key] = curves[ventricle.es]

    def allowed(self, table: dict[str, Any]) -> dict[str, Any]:
        """A table without the columns that the data cannot give."""
        return {key: values for key, values in table.items() if not self.why_absent(key)}
