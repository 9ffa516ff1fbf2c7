"""How far a result can be trusted, by segment and as a whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.arrays import Floats
from cardiotrack.measures.glossary import INTERVAL_KEYS
from cardiotrack.measures.intervals import (
    Evidence,
    Intervals,
    evidence_of,
    intervals_of,
    of_biplane,
)
from cardiotrack.measures.needs import MeasureTables
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.messages import CaseWarning
from cardiotrack.result.dataset import deformation_of, warnings_of, withheld_of

RELIABLE = 0.5
"""The least confidence of a segment or a case that is not marked as unreliable."""

# These limits are conventions, not fits. Lengths are shares of the mean radius, 35 mm in an adult.
_MOST_UNCERTAINTY = 0.1
_MOST_DRIFT = 0.25
_MOST_RESIDUAL = 0.8
_LEAST_VISIBILITY = 0.1
_HIDDEN, _FOLDED = 1.5, 2.0  # The doubts of a wall that no image shows, and of one that folds.
_WARNED = 0.8 * RELIABLE
_MOST_GROWTH = 0.08
_LEAST_EMPTYING = 0.03
_CHECK = "Play the loop, and correct the contour where it slips."
_LOST = CaseWarning("low-confidence", "The tracker could not follow much of the wall.", _CHECK)


@dataclass(frozen=True, eq=False)
class Quality:
    confidence: float
    """From 0 to 1. It falls as EF's interval widens, and is not a probability."""
    segment_confidence: Floats
    vertex_confidence: Floats
    warnings: tuple[CaseWarning, ...]
    """Why some measures may be wrong. One that concerns a measure in the summary makes the result
    unreliable."""
    evidence: Evidence
    intervals: Intervals = field(default_factory=Intervals)

    @property
    def reliable(self) -> bool:
        return self.confidence >= RELIABLE


def _evidence(ventricle: TrackedVentricle, name: str, default: float) -> Floats:
    """A tracker's evidence at each vertex, averaged over the phases but for ED."""
    if name not in ventricle.result:
        return np.full(ventricle.template.vertex_count, default)
    values = ventricle.result[name].values.astype(float)
    return np.delete(values, ventricle.ed, axis=0).mean(axis=0) if values.ndim == 2 else values


def _doubt(ventricle: TrackedVentricle) -> Floats:
    """At each vertex, the tracker's worst sign of error as a multiple of that sign's limit."""
    ed, radius = ventricle.endo[ventricle.ed], ventricle.radius
    is_folded = np.linalg.det(deformation_of(ventricle.result).gradient(ed, ventricle.es)) <= 0
    signs = [
        _evidence(ventricle, "uncertainty_mm", 0) / (_MOST_UNCERTAINTY * radius),
        _evidence(ventricle, "disagreement_mm", 0) / (_MOST_DRIFT * radius),
        _evidence(ventricle, "closure_mm", 0) / 2 / (_MOST_DRIFT * radius),  # Over both halves.
        _evidence(ventricle, "residual", 0) / _MOST_RESIDUAL,
        np.minimum(_LEAST_VISIBILITY / (_evidence(ventricle, "visibility", 1) + 1e-9), _HIDDEN),
        _FOLDED * is_folded,
    ]
    return np.max(signs, axis=0)


def _confidence(doubt: Any) -> Any:
    """From 1 for no doubt, through ``RELIABLE`` at the limit, towards 0."""
    return 1 / (1 + doubt**2)


def _apex_moves_for_base(ventricle: TrackedVentricle) -> bool:
    """In a beating heart the valve travels to the apex, which hardly moves."""
    if ventricle.template.geometry == "ring" or not ventricle.sees_long_axis:
        return False
    frame, (base, apex) = ventricle.ed_frame, long_axis(ventricle.endo[ventricle.es])
    descent = (base - frame.base) @ frame.towards_apex
    rise = (frame.apex - apex) @ frame.towards_apex
    return bool(rise > 0.06 * frame.length and rise > 3 * descent)


def _warnings(ventricle: TrackedVentricle) -> list[CaseWarning]:
    warnings = warnings_of(ventricle.result)
    if cause := withheld_of(ventricle.result).get("motion"):
        return [*warnings, CaseWarning("no-wall", cause, "Check the contour and the sequence.")]
    relative = ventricle.relative_size
    if relative.max() > 1 + _MOST_GROWTH:
        cause = (
            f"The cavity is {relative.max() - 1:.0%} larger at phase {relative.argmax()} than at "
            f"phase {ventricle.ed}, which is therefore unlikely to be end-diastole."
        )
        warnings.append(CaseWarning("not-end-diastole", cause, "Check `ed_phase`."))
    elif relative.min() > 1 - _LEAST_EMPTYING:
        remedy = "Check the contour and the sequence."
        warnings.append(CaseWarning("no-emptying", "The cavity hardly empties.", remedy))
    if _apex_moves_for_base(ventricle):
        cause = (
            "The apex moves towards the valve, and not the valve towards the apex. The contour's "
            "ends may be swapped, or the view foreshortened."
        )
        warnings.append(CaseWarning("apex-moves", cause))
    return warnings


def assess(ventricle: TrackedVentricle) -> Quality:
    """Judge one beat by the evidence that its tracker left, and by its own plausibility."""
    doubt, warnings = _doubt(ventricle), _warnings(ventricle)
    mean = float(doubt @ ventricle.regions.weights)
    # A wall that follows segmented borders does not depend on the tracker for its volumes.
    if mean > 1 and "segmented_size" not in ventricle.result and not warnings:
        warnings.append(_LOST)
    ceiling = _WARNED if any("gls_percent" in one.measures for one in warnings) else 1.0
    return Quality(
        _confidence(mean),
        ceiling * _confidence(ventricle.regions.means(doubt)),
        np.where(ventricle.template.is_wall, ceiling * _confidence(doubt), np.nan),
        tuple(warnings),
        evidence_of(ventricle, mean),
    )


def judge(
    summary: Mapping[str, Any], quality: Quality, calibration: Mapping[str, Any] | None = None
) -> Quality:
    """The quality with the summary's intervals, and the confidence that follows from EF's."""
    intervals = intervals_of(summary, quality.evidence, quality.warnings, calibration)
    confidence, warnings = quality.confidence, quality.warnings
    if "ef_percent" in intervals.limits:
        low, high = intervals.limits["ef_percent"]
        half_width = max(high - summary["ef_percent"], summary["ef_percent"] - low)
        confidence = _confidence(half_width / intervals.widest_reliable)
        if confidence < RELIABLE:
            cause = f"EF is too uncertain: its 90 % interval is {low:.0f} to {high:.0f} %."
            warnings = (*warnings, CaseWarning("wide-interval", cause, _CHECK))
    elif confidence < RELIABLE and not warnings:
        warnings = (_LOST,)
    # Without a wall or a spacing, the summary may hold none of the main measures.
    concerned = {key for warning in quality.warnings for key in warning.measures}
    if concerned & set(summary) or concerned >= set(INTERVAL_KEYS):
        confidence *= _WARNED
    return replace(quality, confidence=float(confidence), warnings=warnings, intervals=intervals)


def of_views(views: Mapping[str, Quality]) -> Quality:
    """The quality of several apical views together, before ``judge``. It has no segments."""
    warnings = tuple(
        replace(warning, cause=f"{name}: {warning.cause}")
        for name, view in views.items()
        for warning in view.warnings
        if warning.code != "wide-interval"  # The views' errors partly cancel.
    )
    confidence = min(view.confidence for view in views.values())
    evidence = of_biplane([view.evidence for view in views.values()])
    return Quality(confidence, np.zeros(0), np.zeros(0), warnings, evidence)


def with_verdict(
    summary: Mapping[str, Any], absent: Mapping[str, str], quality: Quality
) -> tuple[dict[str, Any], dict[str, str]]:
    """``summary`` and ``absent`` with what ``judge`` found. Limits follow their own measure."""
    ends = ("low", "high")
    values: dict[str, float] = {}
    for key, value in summary.items():
        limits = zip(ends, quality.intervals.limits.get(key, ()), strict=False)
        values |= {key: value} | {f"{key}_{end}": limit for end, limit in limits}
    reasons = {f"{key}_{end}": why for key, why in quality.intervals.absent.items() for end in ends}
    verdict = {"confidence": quality.confidence, "reliable": quality.reliable}
    return values | verdict, {**absent, **reasons}


def add_quality(tables: MeasureTables) -> Quality:
    """Confidence, and the wall's mean distance from its start before drift correction."""
    ventricle = tables.ventricle
    quality = assess(ventricle)
    if tables.allows("closure_error_mm"):
        if "closure_mm" in ventricle.result:
            tables.put(
                closure_error_mm=_evidence(ventricle, "closure_mm", 0) @ ventricle.regions.weights
            )
        else:
            tables.absent["closure_error_mm"] = "This tracker does not go round the cycle."
    tables.summary |= {"confidence": quality.confidence, "reliable": quality.reliable}
    phases = (len(ventricle.endo), 1)
    tables.maps["confidence"] = np.tile(quality.vertex_confidence, phases)
    tables.segment_curves["confidence"] = np.tile(quality.segment_confidence, phases)
    tables.segments["confidence"] = quality.segment_confidence
    tables.segments["reliable"] = quality.segment_confidence >= RELIABLE
    return quality
