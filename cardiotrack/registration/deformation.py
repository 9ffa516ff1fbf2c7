"""The motion of space from end-diastole to every phase, as cubic B-splines."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid


@njit(inline="always")
def cubic_weights(fraction: float) -> tuple[float, float, float, float]:
    """The weights of the four control points around a position ``fraction`` past the second."""
    rest = 1.0 - fraction
    return (
        rest**3 / 6,
        2 / 3 - fraction**2 + fraction**3 / 2,
        2 / 3 - rest**2 + rest**3 / 2,
        fraction**3 / 6,
    )


@njit(nogil=True, cache=True, fastmath=True)
def _evaluate(coefficients: Floats, index: Floats) -> Floats:
    depth, rows, columns = coefficients.shape[:3]
    values = np.empty((len(index), 3))
    for n in range(len(index)):
        x, y, z = np.floor(index[n, 0]), np.floor(index[n, 1]), np.floor(index[n, 2])
        along_x = cubic_weights(index[n, 0] - x)
        along_y = cubic_weights(index[n, 1] - y)
        along_z = cubic_weights(index[n, 2] - z) if depth > 1 else (1.0, 0.0, 0.0, 0.0)
        u = v = w = 0.0
        for c in range(4 if depth > 1 else 1):
            k = min(max(int(z) + c - 1, 0), depth - 1)
            for b in range(4):
                j = min(max(int(y) + b - 1, 0), rows - 1)
                for a in range(4):
                    i = min(max(int(x) + a - 1, 0), columns - 1)
                    weight = along_z[c] * along_y[b] * along_x[a]
                    u += weight * coefficients[k, j, i, 0]
                    v += weight * coefficients[k, j, i, 1]
                    w += weight * coefficients[k, j, i, 2]
        values[n, 0], values[n, 1], values[n, 2] = u, v, w
    return values


@dataclass(frozen=True, eq=False)
class Deformation:
    """Displacements from ED, in LPS mm, on a lattice of control points.

    ``coefficients`` is shaped ``(phase, z, y, x, 3)``. Beyond the lattice its border's control
    points repeat, so a lattice with one ``z`` is a 2-D deformation.
    """

    coefficients: Floats
    lattice: Grid

    def displacement(self, ed_points: Points, phase: int) -> Floats:
        index = self.lattice.to_index(ed_points)
        coefficients = np.ascontiguousarray(self.coefficients[phase], dtype=np.float32)
        return _evaluate(coefficients, index.reshape(-1, 3)).reshape(index.shape)

    def ed_to_phase(self, ed_points: Points, phase: int) -> Points:
        """Where tissue that lies at ``ed_points`` at ED is at ``phase``."""
        return ed_points + self.displacement(ed_points, phase)

    def trajectories(self, ed_points: Points) -> Points:
        """``ed_to_phase`` for every phase, on a new first axis."""
        return np.stack([self.ed_to_phase(ed_points, p) for p in range(len(self.coefficients))])

    def gradient(self, ed_points: Points, phase: int) -> Floats:
        """The deformation gradient ``F[..., i, j] = d moved_i / d ed_j``."""
        step = 1e-3 * self.lattice.spacing.min()
        columns = [
            self.ed_to_phase(ed_points + nudge, phase) - self.ed_to_phase(ed_points - nudge, phase)
            for nudge in step * np.eye(3)
        ]
        return np.stack(columns, axis=-1) / (2 * step)
