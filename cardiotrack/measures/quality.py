"""How far a result can be trusted, by segment and as a whole."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.axes import heart_frame, long_axis
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import dot, length
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.messages import CaseWarning
from cardiotrack.result.dataset import deformation_of, warnings_of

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


def _evidence(beat: TrackedVentricle, name: str, default: float) -> Floats:
    """A tracker's evidence at each vertex, averaged over the phases but for ED."""
    if name not in beat.result:
        return np.full(beat.template.vertex_count, default)
    values = beat.result[name].values.astype(float)
    return np.delete(values, beat.ed, axis=0).mean(axis=0) if values.ndim == 2 else values


def _is_folded(beat: TrackedVentricle) -> Array:
    gradient = deformation_of(beat.result).gradient(beat.endo[beat.ed], beat.es)
    return np.linalg.det(gradient) <= 0


def _risk(beat: TrackedVentricle) -> Floats:
    """Each vertex's likely error, as a multiple of the largest that is still reliable.

    The weights follow a regression of errors on evidence, over simulated and real cases.
    """
    ed, weights = beat.endo[beat.ed], beat.regions.weights
    radius = weights @ length(ed - weights @ ed)
    drift = _evidence(beat, "disagreement_mm", 0) + _evidence(beat, "closure_mm", 0) / 2
    excursion = np.abs(dot(beat.endo[beat.es] - ed, outward_normals(ed)))
    likely_error = (
        0.3 * _evidence(beat, "uncertainty_mm", 0)
        + 0.15 * drift
        + 0.025 * excursion
        + 0.05 * radius * _evidence(beat, "residual", 0)
        + 0.06 * radius * (1 - _evidence(beat, "visibility", 1)) ** 4
    )
    return likely_error / (_RELIABLE_ERROR * radius) + 2 * _is_folded(beat)


def _apex_moves_for_base(beat: TrackedVentricle) -> bool:
    """In a beating heart the valve travels to the apex, which hardly moves."""
    if beat.lacks("length long-axis"):
        return False
    frame, (base, apex) = heart_frame(beat.endo[beat.ed]), long_axis(beat.endo[beat.es])
    descent = (base - frame.base) @ frame.towards_apex
    rise = (frame.apex - apex) @ frame.towards_apex
    return bool(rise > 0.06 * frame.length and rise > 3 * descent)


def _warnings(beat: TrackedVentricle) -> list[CaseWarning]:
    warnings = warnings_of(beat.result)
    relative = beat.size / beat.size[beat.ed]
    if relative.max() > 1 + _MOST_GROWTH:
        cause = (
            f"The cavity is {relative.max() - 1:.0%} larger at phase {relative.argmax()} than at "
            f"phase {beat.ed}, which is therefore unlikely to be end-diastole."
        )
        warnings.append(CaseWarning("not-end-diastole", cause, "Check `ed_phase`."))
    elif relative.min() > 1 - _LEAST_EMPTYING:
        remedy = "Check the contour and the sequence."
        warnings.append(CaseWarning("no-emptying", "The cavity hardly empties.", remedy))
    if _apex_moves_for_base(beat):
        cause = (
            "The apex moves towards the valve, and not the valve towards the apex. The contour's "
            "ends may be swapped, or the view foreshortened."
        )
        warnings.append(CaseWarning("apex-moves", cause))
    return warnings


def assess(beat: TrackedVentricle) -> Quality:
    """Judge a result by the evidence that its tracker left, and by its own plausibility."""
    risk, warnings = _risk(beat), _warnings(beat)
    ceiling = 0.8 * RELIABLE if warnings else 1.0

    def confidence(risk: Floats) -> Floats:
        return ceiling / (1 + risk**2)

    return Quality(
        float(confidence(risk @ beat.regions.weights)),
        confidence(beat.regions.means(risk)),
        np.where(beat.template.is_wall, confidence(risk), np.nan),
        tuple(warnings),
    )


def closure_error(beat: TrackedVentricle) -> float | None:
    """The wall's mean distance from its start after a full cycle, before drift correction."""
    if "closure_mm" not in beat.result:
        return None
    return float(_evidence(beat, "closure_mm", 0) @ beat.regions.weights)
