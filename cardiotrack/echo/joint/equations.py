"""One Gauss-Newton step for all phases at once, by preconditioned conjugate gradients."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import linalg

from cardiotrack.arrays import Array, Floats
from cardiotrack.echo.joint.shell import PatchShell

_SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])


@njit(nogil=True, cache=True, fastmath=True)
def _pair_forces(tensors: Floats, pairs: Array, moves: Floats) -> Floats:
    """The forces on ``(patch, phase, 3)`` of springs between the phases of each pair."""
    forces = np.zeros_like(moves)
    for patch in range(len(moves)):
        move, force = moves[patch], forces[patch]
        for pair in range(len(pairs)):
            a, b, t = pairs[pair, 0], pairs[pair, 1], tensors[patch, pair]
            x, y, z = move[b, 0] - move[a, 0], move[b, 1] - move[a, 1], move[b, 2] - move[a, 2]
            pulls = (
                t[0] * x + t[1] * y + t[2] * z,
                t[1] * x + t[3] * y + t[4] * z,
                t[2] * x + t[4] * y + t[5] * z,
            )
            for axis in range(3):
                force[b, axis] += pulls[axis]
                force[a, axis] -= pulls[axis]
    return forces


@njit(nogil=True, cache=True, fastmath=True)
def volume_gradients(patches: Floats) -> Floats:
    """The change in each patch's volume with each of its edges: the other two's cross product."""
    gradients = np.empty_like(patches[1:])
    for edge in range(3):
        p, q = patches[1 + (edge + 1) % 3], patches[1 + (edge + 2) % 3]
        for n in range(p.shape[0]):
            for t in range(p.shape[1]):
                for axis in range(3):
                    j, k = (axis + 1) % 3, (axis + 2) % 3
                    gradients[edge, n, t, axis] = p[n, t, j] * q[n, t, k] - p[n, t, k] * q[n, t, j]
    return gradients


@njit(nogil=True, cache=True, fastmath=True)
def volume_change(gradients: Floats, edge_changes: Floats) -> Floats:
    """The linear change in volume of each ``(patch, phase)``."""
    change = np.zeros(gradients.shape[1] * gradients.shape[2], np.float32)
    for edge in range(3):
        s, e = gradients[edge].reshape(-1, 3), edge_changes[edge].reshape(-1, 3)
        for n in range(len(change)):
            change[n] += s[n, 0] * e[n, 0] + s[n, 1] * e[n, 1] + s[n, 2] * e[n, 2]
    return change.reshape(gradients.shape[1], gradients.shape[2])


@njit(nogil=True, cache=True, fastmath=True)
def _press(gradients: Floats, pressure: Floats, edge_forces: Floats) -> None:
    flat = pressure.ravel()
    for edge in range(3):
        s, f = gradients[edge].reshape(-1, 3), edge_forces[edge].reshape(-1, 3)
        for n in range(len(flat)):
            f[n, 0], f[n, 1], f[n, 2] = flat[n] * s[n, 0], flat[n] * s[n, 1], flat[n] * s[n, 2]


def incidence(pairs: Array, phase_count: int) -> Floats:
    """The ``(pair, phase)`` matrix that takes each pair's first phase from its second."""
    phases = np.eye(phase_count, dtype=np.float32)
    return phases[pairs[:, 1]] - phases[pairs[:, 0]]


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The cost around the present motion, in coefficients shaped ``(coefficient, phase, 3)``.

    It has three terms: springs between the phases of each pair, the patches' change in volume, and
    the prior. The last two share one precision in time, which is 0 in ED's row and column.
    """

    shell: PatchShell
    pairs: Array
    tensors: Floats
    """``(patch, pair, 6)``, the springs' stiffness."""
    gradients: Floats
    """``volume_gradients``, scaled by each patch's tolerance."""
    in_time: Floats
    in_space: Floats

    def gather(self, coefficients: Floats, centre_forces: Floats, volume_changes: Floats) -> Floats:
        """The three terms' gradient with respect to the coefficients."""
        forces = np.empty((4, *centre_forces.shape), np.float32)
        forces[0] = centre_forces
        _press(self.gradients, volume_changes @ self.in_time, forces[1:])
        by_phase = coefficients.swapaxes(1, 2).reshape(len(self.in_space), -1)
        prior = (self.in_space @ by_phase @ self.in_time).reshape(len(coefficients), 3, -1)
        return self.shell.loads(forces) + prior.swapaxes(1, 2)

    def curvature_along(self, direction: Floats) -> Floats:
        moves = self.shell.displacements(direction)
        springs = _pair_forces(self.tensors, self.pairs, moves[0])
        return self.gather(direction, springs, volume_change(self.gradients, moves[1:]))


def image_stiffness(shell: PatchShell, tensors: Floats) -> Floats:
    """The matrix over ``(coefficient, xyz)`` of ``(patch, 6)`` springs on the patches' centres."""
    centres = shell.features[0]
    blocks = np.array([(centres.T * entry) @ centres for entry in tensors.T])
    return blocks[_SYMMETRIC].transpose(2, 0, 3, 1).reshape(3 * centres.shape[1], -1)


class Preconditioner:
    """The inverse of the equations as they would be if the images looked alike in every phase.

    They then separate into modes in time. Modes of like stiffness share one factorisation.
    """

    def __init__(self, equations: NormalEquations, ed_phase: int) -> None:
        features, phase_count = equations.shell.features, len(equations.in_time)
        pair_weights = equations.tensors[..., [0, 3, 5]].sum(axis=(0, 2)) + 1e-9
        steps = incidence(equations.pairs, phase_count)
        free = np.arange(phase_count) != ed_phase
        springs = (steps.T * pair_weights / pair_weights.sum()) @ steps
        stiffness, modes = linalg.eigh(
            springs[np.ix_(free, free)].astype(float),
            equations.in_time[np.ix_(free, free)].astype(float),
        )
        self._modes = np.zeros((phase_count, len(stiffness)), np.float32)
        self._modes[free] = modes
        images = image_stiffness(equations.shell, equations.tensors.sum(axis=1))
        rows = features[1:].transpose(1, 2, 0) @ equations.gradients.mean(axis=2).transpose(1, 0, 2)
        rows = rows.reshape(-1, len(images))
        rest = rows.T @ rows + equations.in_space
        powers = np.round(np.log(np.maximum(stiffness, 1e-9)) / np.log(4))
        self._groups = [
            (
                powers == power,
                linalg.cho_factor(4.0**power * images.astype(float) + rest, check_finite=False),
            )
            for power in np.unique(powers)
        ]

    def __call__(self, loads: Floats) -> Floats:
        by_mode = (loads.swapaxes(1, 2).reshape(-1, len(self._modes))) @ self._modes
        for members, factor in self._groups:
            by_mode[:, members] = linalg.cho_solve(factor, by_mode[:, members], check_finite=False)
        in_time = (by_mode @ self._modes.T).reshape(len(loads), 3, -1)
        return np.ascontiguousarray(in_time.swapaxes(1, 2))


def solve(
    equations: NormalEquations, loads: Floats, precondition: Preconditioner, steps: int
) -> Floats:
    """Conjugate gradients. A few steps suffice, since the next linearisation corrects the rest."""
    solution, direction = np.zeros_like(loads), np.zeros_like(loads)
    remainder, last_size = loads.copy(), 1.0
    for _ in range(steps):
        guess = precondition(remainder)
        size = float(np.vdot(remainder, guess))
        if size < 1e-9:
            break
        direction = guess + size / last_size * direction
        curvature = equations.curvature_along(direction)
        stride = size / float(np.vdot(direction, curvature))
        solution += stride * direction
        remainder -= stride * curvature
        last_size = size
    return solution
