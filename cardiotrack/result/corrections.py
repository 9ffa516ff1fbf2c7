"""Contours that a user has corrected at phases other than ED, for any tracker."""

from collections.abc import Mapping

import numpy as np

from cardiotrack.arrays import Floats, Points
from cardiotrack.messages import InputError

Corrections = Mapping[int, Points]
"""Endocardial vertices at phases other than ED, which the track must pass through."""


def check_corrections(corrections: Corrections, endo: Points, ed_phase: int, count: int) -> None:
    for phase, vertices in corrections.items():
        if phase == ed_phase or not 0 <= phase < count:
            raise InputError(
                f"A correction belongs to a phase from 0 to {count - 1} other than ED "
                f"({ed_phase}), not to {phase}."
            )
        if np.shape(vertices) != endo.shape or not np.isfinite(vertices).all():
            raise InputError(f"The correction at phase {phase} must move the contour's vertices.")


def spread_over_phases(at_anchors: Mapping[int, Floats], count: int, *, full_cycle: bool) -> Floats:
    """Interpolate values at the known phases linearly onto all phases, on a new first axis."""
    known = sorted(at_anchors)
    period = count if full_cycle else None
    shares = [np.interp(np.arange(count), known, one, period=period) for one in np.eye(len(known))]
    return np.tensordot(np.transpose(shares), [at_anchors[phase] for phase in known], 1)
