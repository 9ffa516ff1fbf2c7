"""A B-spline lattice read at fixed points: the linear map that every cost goes through.

The points are those of the reference phase and never move, so their spline weights are computed
once. They are grouped by lattice cell, which turns the map into short dense products.
"""

from typing import Any, cast

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.registration.deformation import cubic_weights


def lattice_around(points: Points, directions: Floats, spacing_mm: Floats, *, plane: bool) -> Grid:
    """The smallest lattice along ``directions`` (columns) whose splines cover ``points``."""
    steps = directions * spacing_mm
    index = points.reshape(-1, 3) @ np.linalg.inv(steps).T
    low, high = index.min(axis=0), index.max(axis=0)
    counts = np.floor(high - low).astype(int) + 4
    if plane:
        counts[2] = 1
    x, y, z = counts.tolist()
    return Grid.from_axes((z, y, x), steps, steps @ (low + high - counts + 1) / 2)


def _axis_weights(fraction: Floats, *, slope: bool = False) -> Floats:
    if not slope:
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
            node = nodes[cell, k]
            xs[k], ys[k], zs[k] = (
                coefficients[node, 0],
                coefficients[node, 1],
                coefficients[node, 2],
            )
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
    forces: Floats, nodes: Array, starts: Array, order: Array, weights: Floats, gradient: Floats
) -> None:
    width = nodes.shape[1]
    xs = np.zeros(width, np.float32)
    ys, zs = np.zeros_like(xs), np.zeros_like(xs)
    for cell in range(len(nodes)):
        for n in range(starts[cell], starts[cell + 1]):
            row, point = weights[n], order[n]
            x, y, z = forces[point, 0], forces[point, 1], forces[point, 2]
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
    """Takes float32 coefficients ``(z, y, x, 3)`` to displacements at ``points``, and back.

    With ``slope_along``, an axis of the lattice, it gives their slope per mm along that axis.
    """

    def __init__(self, lattice: Grid, points: Points, *, slope_along: int | None = None) -> None:
        size = lattice.size.astype(int)
        index = np.clip(lattice.to_index(points), -1, size)
        if lattice.is_plane:
            index[:, 2] = 0
        cell = np.floor(index).astype(int)
        key = np.ravel_multi_index(tuple((cell + 1).T[::-1]), tuple(size[::-1] + 2))
        order = np.argsort(key, kind="stable")
        firsts = np.flatnonzero(np.diff(key[order], prepend=-1))
        fraction = (index - cell)[order].astype(np.float32)
        factors = [_axis_weights(fraction[:, axis], slope=axis == slope_along) for axis in range(3)]
        around = cell[order[firsts], :, np.newaxis] + np.arange(-1, 3)
        x, y, z = (np.clip(around[:, axis], 0, size[axis] - 1) for axis in range(3))
        if lattice.is_plane:
            factors[2], z = np.full((len(order), 1), slope_along != 2, np.float32), z[:, :1]
        if slope_along is not None:
            factors[slope_along] /= np.float32(lattice.spacing[slope_along])
        nodes = (z[:, :, None, None] * size[1] + y[:, None, :, None]) * size[0] + x[:, None, None]
        self._tables = (
            nodes.reshape(len(firsts), 16 * z.shape[1]).astype(np.uint32),
            np.append(firsts, len(order)).astype(np.uint32),
            order.astype(np.uint32),
            _outer(*factors),
        )

    def evaluate(self, coefficients: Floats) -> Floats:
        return _gather(coefficients.reshape(-1, 3), *self._tables)

    def pull_back(self, forces: Floats, gradient: Floats) -> None:
        """Add a cost's slopes by each point's displacement to its ``gradient`` by coefficient."""
        _scatter(forces.astype(np.float32, copy=False), *self._tables, gradient.reshape(-1, 3))
