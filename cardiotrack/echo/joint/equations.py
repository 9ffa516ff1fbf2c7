"""One Gauss-Newton step for all phases at once, by preconditioned conjugate gradients.

The Hessian is never formed: it is only multiplied with vectors, patch by patch.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import linalg

from cardiotrack.arrays import Array, Floats
from cardiotrack.echo.joint.shell import PatchShell
from cardiotrack.registration.flow_equation import SYMMETRIC

_ITERATIONS = 5


@njit(nogil=True, cache=True, fastmath=True)
def _image_hessian_times(tensors: Floats, pairs: Array, moves: Floats) -> Floats:
    """The change in the image term's gradient when the ``(patch, phase, 3)`` centres move."""
    products = np.zeros_like(moves)
    for patch in range(len(moves)):
        move, product = moves[patch], products[patch]
        for pair in range(len(pairs)):
            a, b, t = pairs[pair, 0], pairs[pair, 1], tensors[patch, pair]
            x, y, z = move[b, 0] - move[a, 0], move[b, 1] - move[a, 1], move[b, 2] - move[a, 2]
            changes = (
                t[0] * x + t[1] * y + t[2] * z,
                t[1] * x + t[3] * y + t[4] * z,
                t[2] * x + t[4] * y + t[5] * z,
            )
            for axis in range(3):
                product[b, axis] += changes[axis]
                product[a, axis] -= changes[axis]
    return products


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
def _spread_to_edges(gradients: Floats, by_volume: Floats, by_edge: Floats) -> None:
    """The transpose of ``volume_change``, written into ``by_edge``."""
    flat = by_volume.ravel()
    for edge in range(3):
        g, e = gradients[edge].reshape(-1, 3), by_edge[edge].reshape(-1, 3)
        for n in range(len(flat)):
            e[n, 0], e[n, 1], e[n, 2] = flat[n] * g[n, 0], flat[n] * g[n, 1], flat[n] * g[n, 2]


def incidence(pairs: Array, phase_count: int) -> Floats:
    """The ``(pair, phase)`` matrix that takes each pair's first phase from its second."""
    phases = np.eye(phase_count, dtype=np.float32)
    return phases[pairs[:, 1]] - phases[pairs[:, 0]]


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The cost around the present motion, in coefficients shaped ``(coefficient, phase, 3)``.

    It has three terms: the mismatch between the phases of each pair, the patches' change in
    volume, and the prior.
    The last two share one precision in time, which is 0 in ED's row and column.
    """

    shell: PatchShell
    pairs: Array
    tensors: Floats
    """``(patch, pair, 6)``, the weighted structure tensors."""
    volume_gradients: Floats
    """``(edge, patch, phase, 3)``, in multiples of each patch's tolerance."""
    in_time: Floats
    in_space: Floats

    def gradient(self, coefficients: Floats, by_centre: Floats, volume_changes: Floats) -> Floats:
        """The whole cost's gradient, given the image term's at the patches' centres."""
        by_part = np.empty((4, *by_centre.shape), np.float32)
        by_part[0] = by_centre
        _spread_to_edges(self.volume_gradients, volume_changes @ self.in_time, by_part[1:])
        by_phase = coefficients.swapaxes(1, 2).reshape(len(self.in_space), -1)
        prior = (self.in_space @ by_phase @ self.in_time).reshape(len(coefficients), 3, -1)
        return self.shell.to_coefficients(by_part) + prior.swapaxes(1, 2)

    def hessian_times(self, direction: Floats) -> Floats:
        moves = self.shell.displacements(direction)
        by_centre = _image_hessian_times(self.tensors, self.pairs, moves[0])
        return self.gradient(direction, by_centre, volume_change(self.volume_gradients, moves[1:]))


def image_hessian(shell: PatchShell, tensors: Floats) -> Floats:
    """The matrix over ``(coefficient, xyz)`` that one pair's ``(patch, 6)`` tensors give."""
    centres = shell.features[0]
    blocks = np.array([(centres.T * entry) @ centres for entry in tensors.T])
    return blocks[SYMMETRIC].transpose(2, 0, 3, 1).reshape(3 * centres.shape[1], -1)


class Preconditioner:
    """The inverse of the equations as they would be if the images looked alike in every phase.

    They then separate into modes in time. Modes of like eigenvalue share one factorisation.
    """

    def __init__(self, equations: NormalEquations, ed_phase: int) -> None:
        features, phase_count = equations.shell.features, len(equations.in_time)
        pair_weights = equations.tensors[..., [0, 3, 5]].sum(axis=(0, 2)) + 1e-9
        steps = incidence(equations.pairs, phase_count)
        free = np.arange(phase_count) != ed_phase
        laplacian = (steps.T * pair_weights / pair_weights.sum()) @ steps
        eigenvalues, modes = linalg.eigh(
            laplacian[np.ix_(free, free)].astype(float),
            equations.in_time[np.ix_(free, free)].astype(float),
        )
        self._modes = np.zeros((phase_count, len(eigenvalues)), np.float32)
        self._modes[free] = modes
        images = image_hessian(equations.shell, equations.tensors.sum(axis=1))
        rows = features[1:].transpose(1, 2, 0) @ equations.volume_gradients.mean(axis=2).transpose(
            1, 0, 2
        )
        rows = rows.reshape(-1, len(images))
        rest = rows.T @ rows + equations.in_space
        powers = np.round(np.log(np.maximum(eigenvalues, 1e-9)) / np.log(4))
        self._groups = [
            (
                powers == power,
                linalg.cho_factor(4.0**power * images.astype(float) + rest, check_finite=False),
            )
            for power in np.unique(powers)
        ]

    def __call__(self, vector: Floats) -> Floats:
        by_mode = vector.swapaxes(1, 2).reshape(-1, len(self._modes)) @ self._modes
        for members, factor in self._groups:
            by_mode[:, members] = linalg.cho_solve(factor, by_mode[:, members], check_finite=False)
        in_time = (by_mode @ self._modes.T).reshape(len(vector), 3, -1)
        return np.ascontiguousarray(in_time.swapaxes(1, 2))


def solve(equations: NormalEquations, gradient: Floats, inverse: Preconditioner) -> Floats:
    """The Gauss-Newton step, roughly: the next linearisation corrects the rest.

    SciPy's ``cg`` stops on the plain residual, which ED's fixed rows keep large. With two phases
    it then iterates past the solution and divides 0 by 0. This stops on the preconditioned one.
    """
    step, direction = np.zeros_like(gradient), np.zeros_like(gradient)
    residual, last_size = -gradient, 1.0
    for _ in range(_ITERATIONS):
        preconditioned = inverse(residual)
        size = float(np.vdot(residual, preconditioned))
        if size < 1e-9:
            break
        direction = preconditioned + size / last_size * direction
        product = equations.hessian_times(direction)
        length = size / float(np.vdot(direction, product))
        step += length * direction
        residual -= length * product
        last_size = size
    return step
