"""Free-form deformation by cubic B-splines on a lattice of control points (Rueckert's model).

``Deformation`` moves any point. ``Basis`` is the same map at fixed points, with its adjoint, for
optimisation. ``DeformationFitter`` interpolates the known motion of scattered points.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numba import njit
from scipy import linalg, sparse

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import filter_volume
from cardiotrack.image.grid import Grid

_SCALES = ((4.0, 1.0), (1.5, 0.15), (0.01, 0.05))
"""Width in control points and amplitude of the Gaussian kernels that make up the field. The wide
one carries the motion across gaps, and lets it fade to rest far from the points."""

_TOLERANCE = 0.004
"""How far the field may miss a point, as a share of the wide kernel's amplitude."""

_MARGIN = 5
"""Control points beyond the outermost point, over which the motion fades."""


def lattice_around(
    points: Points,
    directions: Floats,
    spacing_mm: Floats | float,
    *,
    plane: bool,
    margin: int = 1,
    centred: bool = True,
) -> Grid:
    """The smallest lattice along ``directions`` (columns) that holds ``points``.

    It has ``margin`` further nodes on each side; cubic splines need one. A ``plane`` has one ``z``.
    Unless it is ``centred`` on the points, their least coordinates fall on nodes.
    """
    steps = directions * spacing_mm
    index = points.reshape(-1, 3) @ np.linalg.inv(steps).T
    low, high = index.min(axis=0), index.max(axis=0)
    counts = np.floor(high - low).astype(int) + 2 + 2 * margin
    first = (low + high - counts + 1) / 2 if centred else low - margin
    if plane:
        counts[2], first[2] = 1, (low[2] + high[2]) / 2
    x, y, z = counts.tolist()
    return Grid.from_axes((z, y, x), steps, steps @ first)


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


def _axis_weights(fraction: Floats, *, derivative: bool = False) -> Floats:
    if not derivative:
        # Its Python twin works on arrays, and keeps the spline's formula in one place.
        return np.stack(cast(Any, cubic_weights).py_func(fraction), axis=1)
    rest = 1 - fraction
    inner = [fraction * (1.5 * fraction - 2), rest * (2 - 1.5 * rest)]
    return np.stack([-(rest**2) / 2, *inner, fraction**2 / 2], axis=1)


@njit(nogil=True, cache=True, fastmath=True)
def _outer(x: Floats, y: Floats, z: Floats) -> Floats:
    weights = np.empty((len(x), 16 * z.shape[1]), np.float32)
    for n in range(len(x)):
        for c in range(z.shape[1]):
            for b in range(4):
                for a in range(4):
                    weights[n, 16 * c + 4 * b + a] = z[n, c] * y[n, b] * x[n, a]
    return weights


@njit(nogil=True, cache=True, fastmath=True)
def _gather(
    coefficients: Floats, nodes: Array, starts: Array, order: Array, weights: Floats
) -> Floats:
    values = np.empty((len(order), 3), np.float32)
    width = nodes.shape[1]
    xs = np.empty(width, np.float32)
    ys, zs = np.empty_like(xs), np.empty_like(xs)
    for cell in range(len(nodes)):
        for k in range(width):
            xs[k] = coefficients[nodes[cell, k], 0]
            ys[k] = coefficients[nodes[cell, k], 1]
            zs[k] = coefficients[nodes[cell, k], 2]
        for n in range(starts[cell], starts[cell + 1]):
            row = weights[n]
            x = y = z = np.float32(0)
            for k in range(width):
                x += row[k] * xs[k]
                y += row[k] * ys[k]
                z += row[k] * zs[k]
            point = order[n]
            values[point, 0], values[point, 1], values[point, 2] = x, y, z
    return values


@njit(nogil=True, cache=True, fastmath=True)
def _scatter(
    by_point: Floats, nodes: Array, starts: Array, order: Array, weights: Floats, gradient: Floats
) -> None:
    width = nodes.shape[1]
    xs = np.zeros(width, np.float32)
    ys, zs = np.zeros_like(xs), np.zeros_like(xs)
    for cell in range(len(nodes)):
        for n in range(starts[cell], starts[cell + 1]):
            row, point = weights[n], order[n]
            x, y, z = by_point[point, 0], by_point[point, 1], by_point[point, 2]
            for k in range(width):
                xs[k] += row[k] * x
                ys[k] += row[k] * y
                zs[k] += row[k] * z
        for k in range(width):
            node = nodes[cell, k]
            gradient[node, 0] += xs[k]
            gradient[node, 1] += ys[k]
            gradient[node, 2] += zs[k]
            xs[k] = ys[k] = zs[k] = 0


class Basis:
    """Takes float32 coefficients ``(z, y, x, 3)`` to displacements at fixed ``points``, and back.

    The spline weights are computed once and grouped by lattice cell, which turns the map into short
    dense products. With ``derivative_along``, an axis of the lattice, it gives the displacements'
    derivative per mm along that axis.
    """

    def __init__(
        self, lattice: Grid, points: Points, *, derivative_along: int | None = None
    ) -> None:
        size = lattice.size.astype(int)
        index = np.clip(lattice.to_index(points), -1, size)
        if lattice.is_plane:
            index[:, 2] = 0
        cell = np.floor(index).astype(int)
        key = np.ravel_multi_index(tuple((cell + 1).T[::-1]), tuple(size[::-1] + 2))
        order = np.argsort(key, kind="stable")
        firsts = np.flatnonzero(np.diff(key[order], prepend=-1))
        fraction = (index - cell)[order].astype(np.float32)
        factors = [
            _axis_weights(fraction[:, axis], derivative=axis == derivative_along)
            for axis in range(3)
        ]
        around = cell[order[firsts], :, np.newaxis] + np.arange(-1, 3)
        x, y, z = (np.clip(around[:, axis], 0, size[axis] - 1) for axis in range(3))
        if lattice.is_plane:
            factors[2], z = np.full((len(order), 1), derivative_along != 2, np.float32), z[:, :1]
        if derivative_along is not None:
            factors[derivative_along] /= np.float32(lattice.spacing[derivative_along])
        nodes = (z[:, :, None, None] * size[1] + y[:, None, :, None]) * size[0] + x[:, None, None]
        self._tables = (
            nodes.reshape(len(firsts), 16 * z.shape[1]).astype(np.uint32),
            np.append(firsts, len(order)).astype(np.uint32),
            order.astype(np.uint32),
            _outer(*factors),
        )

    def evaluate(self, coefficients: Floats) -> Floats:
        return _gather(coefficients.reshape(-1, 3), *self._tables)

    def pull_back(self, point_gradients: Floats, gradient: Floats) -> None:
        """The adjoint: add a cost's gradients by displacement to its gradient by coefficient."""
        _scatter(
            point_gradients.astype(np.float32, copy=False), *self._tables, gradient.reshape(-1, 3)
        )


def _spline_weights(index: Floats, count: int) -> Floats:
    """Each control point's cubic B-spline at each position along one axis."""
    if count == 1:
        return np.ones((len(index), 1))
    distance = np.abs(index[:, np.newaxis] - np.arange(count))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def _row_products(along_axes: list[Floats], shape: tuple[int, int, int]) -> sparse.csr_array:
    """The ``(point, control point)`` weights of the 3-D spline, from those along z, y and x."""
    count = len(along_axes[0])
    values, columns = np.ones((count, 1)), np.zeros((count, 1), int)
    for weights, size in zip(along_axes, shape, strict=True):
        taps = (weights > 0).argmax(axis=1)[:, np.newaxis] + np.arange(min(4, size))
        tapped = np.take_along_axis(weights, taps, axis=1)
        values = (values[..., np.newaxis] * tapped[:, np.newaxis]).reshape(count, -1)
        columns = (columns[..., np.newaxis] * size + taps[:, np.newaxis]).reshape(count, -1)
    starts = np.arange(count + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (count, np.prod(shape)))


class DeformationFitter:
    """Gaussian-process regression onto a B-spline lattice, set up once for fixed ED points.

    ``lattice`` may be just the spacing in mm of a new one, which is 2-D given ``plane``, the grid
    of a 2-D view. The work grows with the cube of the number of points, so keep them to about 2000.
    """

    def __init__(
        self,
        ed_points: Points,
        lattice: Grid | float,
        *,
        plane: Grid | None = None,
        tolerance: float = _TOLERANCE,
    ) -> None:
        if not isinstance(lattice, Grid):
            axes = np.eye(3)
            if plane is not None:
                across = plane.directions[:, 0]
                axes = np.column_stack([across, np.cross(plane.normal, across), plane.normal])
            lattice = lattice_around(
                ed_points, axes, lattice, plane=plane is not None, margin=_MARGIN, centred=False
            )
        self._ed_points, self._lattice = ed_points, lattice
        # A point needs two control points on each side.
        index = np.clip(lattice.to_index(ed_points), 1, lattice.size - 2.001).T[::-1]
        along_axes = [_spline_weights(*axis) for axis in zip(index, lattice.shape, strict=True)]
        # Not a ``Basis``: the dual weights nearly cancel, and float32 moves strain by 0.1 points.
        self._weights = _row_products(along_axes, lattice.shape)
        self._kernels = []
        covariance = tolerance**2 * np.eye(len(ed_points))
        for width, amplitude in _SCALES:
            steps = [np.subtract.outer(np.arange(n), np.arange(n)) for n in lattice.shape]
            # Cut off where they vanish, since arithmetic on denormal numbers is very slow.
            kernels = [np.exp(-0.5 * (s / width) ** 2) * (abs(s) < 6 * width) for s in steps]
            kernels[0] *= amplitude**2
            z, y, x = (w @ kernel @ w.T for w, kernel in zip(along_axes, kernels, strict=True))
            z *= y
            z *= x
            covariance += z
            self._kernels.append([kernel.astype(np.float32) for kernel in kernels])
        self._factor = linalg.cho_factor(covariance.T, overwrite_a=True, check_finite=False)

    def fit(self, trajectories: Points) -> Deformation:
        """The deformation that takes the ED points along ``(phase, point, 3)`` trajectories."""
        by_point = np.moveaxis(trajectories - self._ed_points, 0, 1)
        dual_weights = linalg.cho_solve(
            self._factor, by_point.reshape(len(by_point), -1), check_finite=False
        )
        spread = (
            (self._weights.T @ dual_weights).reshape(*self._lattice.shape, -1).astype(np.float32)
        )
        summed = np.sum([filter_volume(spread, kernels) for kernels in self._kernels], axis=0)
        coefficients = np.moveaxis(summed.reshape(*self._lattice.shape, -1, 3), 3, 0)
        return Deformation(np.ascontiguousarray(coefficients), self._lattice)
