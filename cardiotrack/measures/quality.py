"""How far a result can be trusted, by segment and as a whole."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import dot
from cardiotrack.arrays import Floats
from cardiotrack.measures.needs import MeasureTables
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.messages import CaseWarning
from cardiotrack.result.dataset import deformation_of, warnings_of, withheld_of

RELIABLE = 0.5
"""The least confidence of a segment or a case that is not marked as unreliable."""

_RELIABLE_ERROR = 0.04  # Of the ventricle's mean radius: about 1.4 mm in an adult.
_MOST_GROWTH = 0.08
_LEAST_EMPTYING = 0.03


@dataclass(frozen=True, eq=False)
class Quality:
    confidence: float
    """From 0 to 1. It orders cases by their likely error, and is not a probability."""
    segment_confidence: Floats
    vertex_confidence: Floats
    warnings: tuple[CaseWarning, ...]
    """Why the whole result may be wrong. Any warning makes it unreliable."""

    @property
    def reliable(self) -> bool:
        return self.confidence >= RELIABLE


def _evidence(ventricle: TrackedVentricle, name: str, default: float) -> Floats:
    """A tracker's evidence at each vertex, averaged over the phases but for ED."""
    if name not in ventricle.result:
        return np.full(ventricle.template.vertex_count, default)
    values = ventricle.result[name].values.astype(float)
    return np.delete(values, ventricle.ed, axis=0).mean(axis=0) if values.ndim == 2 else values


def _risk(ventricle: TrackedVentricle) -> Floats:
    """Each vertex's likely error, as a multiple of the largest that is still reliable.

    The weights follow a regression of errors on evidence, over simulated and real cases.
    """
    ed, radius = ventricle.endo[ventricle.ed], ventricle.radius
    drift = _evidence(ventricle, "disagreement_mm", 0) + _evidence(ventricle, "closure_mm", 0) / 2
    excursion = np.abs(dot(ventricle.endo[ventricle.es] - ed, outward_normals(ed)))
    likely_error = (
        0.3 * _evidence(ventricle, "uncertainty_mm", 0)
        + 0.15 * drift
        + 0.025 * excursion
        + 0.05 * radius * _evidence(ventricle, "residual", 0)
        + 0.06 * radius * (1 - _evidence(ventricle, "visibility", 1)) ** 4
    )
    is_folded = np.linalg.det(deformation_of(ventricle.result).gradient(ed, ventricle.es)) <= 0
    return likely_error / (_RELIABLE_ERROR * radius) + 2 * is_folded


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
    relative = ventricle.size / ventricle.size[ventricle.ed]
    if "first_phase" in ventricle.result.attrs and not ventricle.timing.full_cycle:
        relative = relative[
            : ventricle.es + 1
        ]  # The pause after a premature beat fills it further.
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
    """Judge a result by the evidence that its tracker left, and by its own plausibility."""
    risk, warnings = _risk(ventricle), _warnings(ventricle)
    ceiling = 0.8 * RELIABLE if warnings else 1.0

    def confidence(risk: Floats) -> Floats:
        return ceiling / (1 + risk**2)

    return Quality(
        float(confidence(risk @ ventricle.regions.weights)),
        confidence(ventricle.regions.means(risk)),
        np.where(ventricle.template.is_wall, confidence(risk), np.nan),
        tuple(warnings),
    )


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
