"""Bend a finished track so that it passes through a user's corrections."""

import numpy as np

from cardiotrack.arrays import Floats, Points
from cardiotrack.registration.basis import Basis
from cardiotrack.registration.deformation import Deformation
from cardiotrack.registration.levels import Level
from cardiotrack.registration.penalties import Bending, Landmarks
from cardiotrack.result.corrections import Corrections, spread_over_phases

_STIFFNESS, _STEPS = 1.0, 150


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
    level = Level(lattice, spacing_mm=spacing, reach_mm=spacing)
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
