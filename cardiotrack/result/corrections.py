"""Contours that a user has corrected at phases other than ED, for any tracker."""

from collections.abc import Mapping

import numpy as np

from cardiotrack.arrays import Floats, Points
from cardiotrack.messages import InputError
from cardiotrack.registration.bspline import Basis, Deformation
from cardiotrack.registration.optimiser import SplineLevel
from cardiotrack.registration.penalties import Bending, Landmarks

Corrections = Mapping[int, Points]
"""Endocardial vertices at phases other than ED, which the track must pass through."""

_STIFFNESS, _STEPS = 1.0, 150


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


def correct(
    deformation: Deformation,
    endo: Points,
    corrections: Corrections,
    *,
    ed_phase: int,
    full_cycle: bool,
) -> tuple[Deformation, Points]:
    """The corrected deformation, and positions that meet each correction exactly.

    A correction fades linearly in time, to nothing at ED and at the next one.
    """
    positions, lattice = deformation.trajectories(endo), deformation.lattice
    if not corrections:
        return deformation, positions
    spacing = float(lattice.spacing[0])
    level = SplineLevel(lattice, spacing_mm=spacing, reach_mm=spacing)
    basis, bending = Basis(lattice, endo), Bending(lattice, _STIFFNESS * spacing**2)
    rest = np.zeros_like(deformation.coefficients[0])
    misses = {phase: wanted - positions[phase] for phase, wanted in corrections.items()}
    changes = {
        phase: level.minimise([Landmarks(basis, miss, 1.0), bending], rest, steps=_STEPS)
        for phase, miss in misses.items()
    }

    def spread(at_corrections: dict[int, Floats], at_ed: Floats) -> Floats:
        anchors = {**at_corrections, ed_phase: at_ed}
        return spread_over_phases(anchors, len(positions), full_cycle=full_cycle)

    corrected = Deformation(deformation.coefficients + spread(changes, rest), lattice)
    return corrected, positions + spread(misses, np.zeros_like(endo))
