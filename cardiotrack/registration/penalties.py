"""Regularisation of a deformation: bending energy, volume change, folding and landmark error.

Each is a ``Cost``: called with coefficients, it adds to ``gradient`` and returns its value.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.registration.bspline import Basis


@njit(nogil=True, cache=True, fastmath=True)
def _bend(field: Floats, weights: Floats, one: int, other: int, gradient: Floats) -> float:
    """Squared second differences of a flat ``field``, taken ``one`` and ``other`` entries on."""
    count = len(field) - one - other
    a, b, c, d = field[:count], field[one:], field[other:], field[one + other :]
    by_value = np.empty(count, np.float32)
    cost = np.float32(0)
    for n in range(count):
        bend = a[n] - b[n] - c[n] + d[n]
        by_value[n] = np.float32(2) * weights[n] * bend
        cost += weights[n] * bend * bend
    for offset, sign in ((0, 1), (one, -1), (other, -1), (one + other, 1)):
        part, factor = gradient[offset:], np.float32(sign)
        for n in range(count):
            part[n] += factor * by_value[n]
    return float(cost)


class Bending:
    """The sum over control points of ``stiffness`` times the squared second derivatives.

    ``stiffness`` is a number or a ``(z, y, x)`` map. Each differentiation along ``z`` counts
    ``along_z`` times. Affine motion is free.
    """

    def __init__(self, lattice: Grid, stiffness: float | Floats, *, along_z: float = 1.0) -> None:
        weights = np.broadcast_to(stiffness, lattice.shape)
        strides = 3 * np.cumprod([1, *lattice.shape[:0:-1]])
        self._stencils = []
        for one in range(2 if lattice.is_plane else 3):
            for other in range(one + 1):
                reach = np.bincount([one, other], minlength=3)[::-1]
                middle = weights[tuple(slice(r // 2, -1 if r else None) for r in reach)]
                padded = np.pad(middle, [(0, r) for r in reach])
                scale = (1 + (one != other)) / (lattice.spacing[one] * lattice.spacing[other]) ** 2
                flat = np.repeat(scale * along_z ** reach[0] * padded, 3).astype(np.float32)
                self._stencils.append((flat, int(strides[one]), int(strides[other])))

    def __call__(self, coefficients: Floats, gradient: Floats) -> float:
        field, flat_gradient = coefficients.reshape(-1), gradient.reshape(-1)
        return sum(_bend(field, *stencil, flat_gradient) for stencil in self._stencils)


@njit(inline="always")
def _cross(a: Floats, b: Floats, n: int) -> tuple[float, float, float]:
    return (
        a[n, 1] * b[n, 2] - a[n, 2] * b[n, 1],
        a[n, 2] * b[n, 0] - a[n, 0] * b[n, 2],
        a[n, 0] * b[n, 1] - a[n, 1] * b[n, 0],
    )


@njit(nogil=True, cache=True, fastmath=True)
def _volume_cost(
    a: Floats, b: Floats, c: Floats, axes: Floats, stiffness: Floats, least: Floats, barrier: float
) -> float:
    """``a``, ``b`` and ``c``, the derivatives along ``axes``, become the cost's gradients."""
    unit_volume = 0.0
    for i, value in enumerate(_cross(axes[1:], axes[2:], 0)):
        unit_volume += axes[0, i] * value
    cost = 0.0
    for n in range(len(a)):
        for i in range(3):
            a[n, i] += axes[0, i]
            b[n, i] += axes[1, i]
            c[n, i] += axes[2, i]
        bc, ca, ab = _cross(b, c, n), _cross(c, a, n), _cross(a, b, n)
        ratio = (a[n, 0] * bc[0] + a[n, 1] * bc[1] + a[n, 2] * bc[2]) / unit_volume
        change, shortfall = ratio - 1, min(ratio - least[n], 0.0)
        cost += stiffness[n] * change**2 + barrier * shortfall**2
        by_value = 2 * (stiffness[n] * change + barrier * shortfall) / unit_volume
        for i in range(3):
            a[n, i], b[n, i], c[n, i] = by_value * bc[i], by_value * ca[i], by_value * ab[i]
    return cost


class VolumeChange:
    """Incompressibility and a barrier to folding, from the Jacobian determinant ``J`` at points.

    The cost is ``stiffness * (J - 1) ** 2``, and ``barrier * (J - least) ** 2`` below ``least``.
    On a 2-D lattice the ratio is that of areas.
    """

    def __init__(
        self, lattice: Grid, points: Points, *, stiffness: Floats, least: Floats, barrier: float
    ) -> None:
        self._bases = [Basis(lattice, points, derivative_along=axis) for axis in range(3)]
        self._axes = np.ascontiguousarray(lattice.directions.T, dtype=np.float32)
        self._terms = stiffness.astype(np.float32), least.astype(np.float32), barrier

    def __call__(self, coefficients: Floats, gradient: Floats) -> float:
        a, b, c = (basis.evaluate(coefficients) for basis in self._bases)
        cost = _volume_cost(a, b, c, self._axes, *self._terms)
        for basis, by_derivative in zip(self._bases, (a, b, c), strict=True):
            basis.pull_back(by_derivative, gradient)
        return cost


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The weighted squared distance by which points miss their wanted ``displacements``.

    With unit ``normals``, only the distance along them counts: a point may slide on a surface.
    """

    basis: Basis
    displacements: Floats
    weight: float
    normals: Floats | None = None

    def __call__(self, coefficients: Floats, gradient: Floats) -> float:
        miss = self.basis.evaluate(coefficients) - self.displacements
        if self.normals is not None:
            miss = self.normals * np.sum(miss * self.normals, axis=-1, keepdims=True)
        self.basis.pull_back(2 * self.weight * miss, gradient)
        return self.weight * float(np.sum(miss**2))
