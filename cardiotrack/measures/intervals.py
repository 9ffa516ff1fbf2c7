"""90 % intervals, by split conformal prediction.

An interval's half-width is ``factor * hypot(1, doubt / typical)``. The doubt is the case's own
evidence. The 1 stands for the error that no evidence shows, such as the experts' own. ``typical``
is the real calibration patients' median doubt, and ``factor`` the conformal quantile of their
errors over that scale. ``python -m benchmarks.quality calibrate`` writes both to a JSON file.

The real patients are ED/ES pairs, in which the result is the segmentation. A whole cine has two
further terms, which are not fitted and only widen the interval: how far the tracker pulled the
result from the segmentation, and the standard error of the mean over beats.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.measures.glossary import HEADLINES, INTERVAL_KEYS
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.messages import CaseWarning
from cardiotrack.result.dataset import stored_record

CALIBRATION = Path(__file__).with_name("intervals.json")
COVERAGE = 0.9
SIZES = ("edv_ml", "esv_ml", "mass_g")
"""Their errors are logarithms of ratios. Those of the other measures are in points."""
OF_THE_CONTOUR = ("edv_ml", "mass_g")

_NORMAL_QUANTILE = 1.645
_DEFAULT_METHODS = ("joint", "patchwise")
_MOST_LEAP_PHASES = 3
_UNCALIBRATED = "No labelled patients of this kind have calibrated an interval."


@dataclass(frozen=True)
class Evidence:
    """What a result shows of its own errors."""

    kind: str = ""
    """The entry of ``intervals.json`` that calibrates it."""
    is_given: bool = False
    """Whether it started from the user's contour."""
    network: Mapping[str, float] = field(default_factory=dict)
    """By measure, the doubt that the segmentation leaves. Real patients calibrate it."""
    tracker: float | None = None
    """The doubt that the tracker leaves in a whole cine. Simulated patients calibrate it."""
    pull: Mapping[str, float] = field(default_factory=dict)
    """By measure, the result less what the segmentation alone gives."""
    obstacle: str = ""
    """Why no calibration applies."""

    def doubt(self, key: str, *, simulated: bool) -> float | None:
        return self.tracker if simulated else self.network.get(key)


@dataclass(frozen=True)
class Intervals:
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """By measure, why it has none."""
    simulated: tuple[str, ...] = ()
    """The measures that only simulated patients calibrated."""
    widest_reliable: float = np.inf
    """The half-width of EF's interval, in points, beyond which the result is unreliable."""

    @property
    def notes(self) -> list[str]:
        if not self.simulated:
            return []
        names = "; ".join(HEADLINES[key] for key in self.simulated)
        return [f"Only simulated patients calibrated these intervals, not real ones: {names}."]


@cache
def shipped_calibration() -> dict[str, Any]:
    return json.loads(CALIBRATION.read_bytes())


def evidence_of(ventricle: TrackedVentricle, tracker_doubt: float) -> Evidence:
    result = ventricle.result
    record = stored_record(result)
    if "start" not in result.attrs:
        return Evidence(obstacle="The result holds no evidence for intervals. Track it again.")
    if result.attrs["method"] not in _DEFAULT_METHODS or "network" in record:
        return Evidence(obstacle="Intervals are calibrated for the default tracker and network.")
    is_cine = len(ventricle.size) > _MOST_LEAP_PHASES
    evidence = Evidence(
        _kind(ventricle),
        result.attrs["start"] == "given",
        tracker=tracker_doubt if is_cine else None,
    )
    if "size_uncertainty" not in result:
        return evidence
    # What a person has moved is no disagreement between the witnesses.
    is_corrected = record.get("correction") or record.get("edits")
    pull = {} if is_corrected else _pull(ventricle)
    return replace(evidence, network=_network_doubts(result, ventricle.ed), pull=pull)


def _kind(ventricle: TrackedVentricle) -> str:
    attrs, geometry = ventricle.result.attrs, ventricle.template.geometry
    if attrs["modality"] == "echo":
        return {"apical": "apical echo", "surface": "3-D echo"}.get(geometry, "")
    if attrs["modality"] != "mr" or geometry != "surface":
        return ""
    if attrs.get("tags_seen"):
        return "cine and tagged MR"
    if "size_uncertainty" not in ventricle.result:
        return ""
    return "cine MR study" if ventricle.sees_long_axis else "cine MR stack"


def _network_doubts(result: xr.Dataset, ed_phase: int) -> dict[str, float]:
    """The uncertainties of the sizes at ED and ES, propagated to each measure."""
    sizes = result["segmented_size"].values
    es_phase = int(sizes.argmin())
    at_ed, at_es = result["size_uncertainty"].values[[ed_phase, es_phase]]
    both = float(np.hypot(at_ed, at_es))
    return {
        "edv_ml": float(at_ed),
        "esv_ml": float(at_es),
        "ef_percent": float(100 * sizes[es_phase] / sizes[ed_phase] * both),
        "mass_g": float(result["wall_uncertainty"][ed_phase]),
        "gls_percent": both,
    }


def _pull(ventricle: TrackedVentricle) -> dict[str, float]:
    sizes = ventricle.result["segmented_size"].values
    ours, segmented = (one.min() / one[ventricle.ed] for one in (ventricle.size, sizes))
    return {
        "esv_ml": float(np.log(ours / segmented)),
        "ef_percent": float(100 * (segmented - ours)),
    }


def of_biplane(views: Sequence[Evidence]) -> Evidence:
    """The evidence for the measures of several apical views together."""
    if obstacle := next((view.obstacle for view in views if view.obstacle), ""):
        return Evidence(obstacle=obstacle)

    def mean(tables: list[Mapping[str, float]]) -> dict[str, float]:
        shared = [key for key in tables[0] if all(key in table for table in tables)]
        return {key: float(np.mean([table[key] for table in tables])) for key in shared}

    return Evidence(
        "biplane echo",
        all(view.is_given for view in views),
        mean([view.network for view in views]),
        pull=mean([view.pull for view in views]),
    )


def scale(doubt: Any, typical: float) -> Any:
    return np.hypot(1, doubt / typical)


def intervals_of(
    summary: Mapping[str, Any],
    evidence: Evidence,
    warnings: Iterable[CaseWarning],
    calibration: Mapping[str, Any] | None = None,
) -> Intervals:
    """The interval of each of the summary's ``INTERVAL_KEYS``, or the reason that it has none."""
    calibration = shipped_calibration() if calibration is None else calibration
    # Where given contours were not calibrated, the automatic ones' constants stand in.
    kinds = [evidence.kind, *[f"{evidence.kind}, given contour"] * evidence.is_given]
    constants = {key: one for kind in kinds for key, one in calibration.get(kind, {}).items()}
    warned = {key: warning.cause for warning in warnings for key in warning.measures}
    limits, absent = {}, {}
    for key in filter(summary.__contains__, INTERVAL_KEYS):
        own = constants.get(key)
        doubt = evidence.doubt(key, simulated=own["simulated"]) if own else None
        if evidence.obstacle:
            absent[key] = evidence.obstacle
        elif key in warned:
            absent[key] = f"A warning concerns it. {warned[key]}"
        elif evidence.is_given and key in OF_THE_CONTOUR:
            absent[key] = "It is the given contour's own, and as right as that contour."
        elif own is None or doubt is None:
            absent[key] = _UNCALIBRATED
        else:
            calibrated = own["factor"] * scale(doubt, own["typical"])
            limits[key] = _limits(key, summary, np.hypot(calibrated, evidence.pull.get(key, 0)))
    simulated = tuple(key for key in limits if constants[key]["simulated"])
    widest = constants.get("ef_percent", {}).get("widest_reliable", np.inf)
    return Intervals(limits, absent, simulated, widest)


def _limits(key: str, summary: Mapping[str, Any], half_width: float) -> tuple[float, float]:
    value, signs = summary[key], np.array([-1, 1])
    between_beats = _NORMAL_QUANTILE * summary.get(f"{key}_sd", 0) / summary.get("beats", 1) ** 0.5
    if key in SIZES:
        low, high = value * np.exp(signs * np.hypot(half_width, between_beats / value))
    else:
        low, high = value + signs * np.hypot(half_width, between_beats)
    if key == "ef_percent":
        low, high = max(low, 0), min(high, 100)
    return float(low), float(high)
