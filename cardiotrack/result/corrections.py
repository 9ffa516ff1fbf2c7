"""Make a track pass through the contours that a user has corrected at phases other than ED."""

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


def interpolate_phases(at_anchors: Mapping[int, Floats], count: int, *, full_cycle: bool) -> Floats:
    """Interpolate values at the known phases linearly onto all phases, on a new first axis."""
    known = sorted(at_anchors)
    period = count if full_cycle else None
    shares = [np.interp(np.arange(count), known, one, period=period) for one in np.eye(len(known))]
    return np.tensordot(np.transpose(shares), [at_anchors[phase] for phase in known], 1)


def offsets_to(known: Mapping[int, Points], positions: Points, *, full_cycle: bool) -> Floats:
    """What to add to ``(phase, vertex, 3)`` positions so that they meet the ``known`` contours.

    ``known`` holds ED and the corrections. An offset fades linearly in time to the next of them.
    """
    misses = {phase: vertices - positions[phase] for phase, vertices in known.items()}
    return interpolate_phases(misses, len(positions), full_cycle=full_cycle)


def correct_deformation(
    deformation: Deformation,
    endo: Points,
    corrections: Corrections,
    *,
    ed_phase: int,
    full_cycle: bool,
) -> tuple[Deformation, Points]:
    """The positions of ``endo`` that meet each correction, and a smooth deformation near them."""
    positions, lattice = deformation.trajectories(endo), deformation.lattice
    if not corrections:
        return deformation, positions
    offsets = offsets_to({ed_phase: endo, **corrections}, positions, full_cycle=full_cycle)
    spacing = float(lattice.spacing[0])
    level = SplineLevel(lattice, spacing_mm=spacing, reach_mm=spacing)
    basis, bending = Basis(lattice, endo), Bending(lattice, _STIFFNESS * spacing**2)
    rest = np.zeros_like(deformation.coefficients[0])
    changes = {
        phase: level.minimise([Landmarks(basis, offsets[phase], 1.0), bending], rest, steps=_STEPS)
        for phase in corrections
    }
    change = interpolate_phases({ed_phase: rest, **changes}, len(positions), full_cycle=full_cycle)
    return Deformation(deformation.coefficients + change, lattice), positions + offsets
