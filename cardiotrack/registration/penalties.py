"""Regularisation of a deformation: bending energy, volume change, folding, and distances.

Each is a ``Cost``: called with coefficients, it adds to ``gradient`` and returns its value.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.anatomy.vectors import dot, length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.registration.bspline import Basis

_ROUNDING_MM = 0.1  # Gives a distance a gradient at zero.
FOLDED = 1e30
"""The cost of a fold. Kernels with fast arithmetic may not return infinity."""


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
    a: Floats,
    b: Floats,
    c: Floats,
    axes: Floats,
    stiffness: Floats,
    least: Floats,
    barrier: float,
    about_mean: bool,
) -> float:
    """``a``, ``b`` and ``c``, the derivatives along ``axes``, become the cost's gradients."""
    unit_volume = 0.0
    for i, value in enumerate(_cross(axes[1:], axes[2:], 0)):
        unit_volume += axes[0, i] * value
    ratios = np.empty(len(a))
    for n in range(len(a)):
        for i in range(3):
            a[n, i] += axes[0, i]
            b[n, i] += axes[1, i]
            c[n, i] += axes[2, i]
        bc = _cross(b, c, n)
        ratios[n] = (a[n, 0] * bc[0] + a[n, 1] * bc[1] + a[n, 2] * bc[2]) / unit_volume
    if ratios.min() <= 0:
        return FOLDED
    usual = (stiffness * ratios).sum() / (stiffness.sum() + 1e-30) if about_mean else 1.0
    cost = 0.0
    for n, ratio in enumerate(ratios):
        change, shortfall = ratio - usual, min(ratio - least[n], 0.0)
        nearness = shortfall / ratio
        cost += stiffness[n] * change**2 + barrier * shortfall * nearness
        by_value = (2 * stiffness[n] * change + barrier * nearness * (2 - nearness)) / unit_volume
        bc, ca, ab = _cross(b, c, n), _cross(c, a, n), _cross(a, b, n)
        for i in range(3):
            a[n, i], b[n, i], c[n, i] = by_value * bc[i], by_value * ca[i], by_value * ab[i]
    return cost


class VolumeChange:
    """Incompressibility and a barrier to folding, from the Jacobian determinant ``J`` at points.

    It costs ``stiffness * (J - 1) ** 2``, plus ``barrier * (J - least) ** 2 / J`` below ``least``.
    That grows without bound towards a fold, so no descent that starts unfolded ends in one.
    On a 2-D lattice the ratio is that of areas. ``about_mean`` puts the mean ``J`` in place of 1.
    """

    def __init__(
        self,
        lattice: Grid,
        points: Points,
        *,
        stiffness: Floats,
        least: Floats,
        barrier: float,
        about_mean: bool = False,
    ) -> None:
        self._bases = [Basis(lattice, points, derivative_along=axis) for axis in range(3)]
        self._axes = np.ascontiguousarray(lattice.directions.T, dtype=np.float32)
        self._terms = stiffness.astype(np.float32), least.astype(np.float32), barrier, about_mean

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


def _closest_on_mesh(points: Points, vertices: Points, faces: Array) -> Floats:
    """The ``(point, vertex)`` weights that give each point's closest point on the triangles."""
    corners = np.eye(len(vertices))[faces]
    sides = np.roll(corners, -1, axis=1) - corners
    offsets, steps = points[:, None, None] - corners @ vertices, sides @ vertices
    along = np.clip(dot(offsets, steps) / (dot(steps, steps) + 1e-12), 0, 1)
    on_sides = (corners + along[..., np.newaxis] * sides).reshape(len(points), -1, len(vertices))
    spans = corners[:, 1:] - corners[:, :1]
    within = corners[:, 0] + (offsets[:, :, :1] @ np.linalg.pinv(spans @ vertices) @ spans)[:, :, 0]
    candidates = np.concatenate([on_sides, within], axis=1)
    distances = length(candidates @ vertices - points[:, np.newaxis])
    distances[(candidates < -1e-9).any(axis=-1)] = np.inf
    return candidates[np.arange(len(points)), distances.argmin(axis=1)]


class SurfaceDistance:
    """The mean distance by symmetric closest points from a moved mesh to one that is ``wanted``.

    Both have the same ``faces``, and are sampled at their vertices and their faces' centres.
    """

    def __init__(
        self, lattice: Grid, vertices: Points, wanted: Points, faces: Array, weight: float
    ) -> None:
        self._basis, self._meshes = Basis(lattice, vertices), (vertices, wanted, faces)
        own = np.eye(len(vertices))
        self._samples, self._weight = np.concatenate([own, own[faces].mean(axis=1)]), weight

    def __call__(self, coefficients: Floats, gradient: Floats) -> float:
        (vertices, wanted, faces), samples = self._meshes, self._samples
        moved = vertices + self._basis.evaluate(coefficients)
        on_moved = np.concatenate([samples, _closest_on_mesh(samples @ wanted, moved, faces)])
        on_wanted = np.concatenate([_closest_on_mesh(samples @ moved, wanted, faces), samples])
        misses = on_moved @ moved - on_wanted @ wanted
        distances = np.hypot(length(misses), _ROUNDING_MM)[:, np.newaxis]
        self._basis.pull_back(
            self._weight / len(misses) * on_moved.T @ (misses / distances), gradient
        )
        return self._weight * float(distances.mean())
