"""Fit a smooth deformation to the known motion of scattered points."""

import numpy as np
from scipy import linalg, sparse

from cardiotrack.arrays import Floats, Points
from cardiotrack.image.filters import filter_volume
from cardiotrack.image.grid import Grid
from cardiotrack.registration.deformation import Deformation

_SCALES = ((4.0, 1.0), (1.5, 0.15), (0.01, 0.05))
"""Width in control points and amplitude of the Gaussian kernels that make up the field. The wide
one carries the motion across gaps, and lets it fade to rest far from the points."""

_TOLERANCE = 0.004
"""How far the field may miss a point, as a share of the wide kernel's amplitude."""

_MARGIN = 5
"""Control points beyond the outermost point, over which the motion fades."""


def _lattice_around(points: Points, spacing_mm: float, plane: Grid | None) -> Grid:
    axes = np.eye(3)
    if plane is not None:
        across = plane.directions[:, 0]
        axes = np.column_stack([across, np.cross(plane.normal, across), plane.normal])
    index = points @ axes / spacing_mm
    first = index.min(axis=0) - _MARGIN
    x, y, z = (int(count) + 1 for count in np.ceil(index.max(axis=0) + _MARGIN - first))
    if plane is not None:
        first[2], z = index[:, 2].mean(), 1
    return Grid.from_axes((z, y, x), axes * spacing_mm, axes @ first * spacing_mm)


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

    With ``plane``, the grid of a 2-D view, the deformation is 2-D. The work grows with the cube of
    the number of points, so keep them to about 2000.
    """

    def __init__(self, ed_points: Points, spacing_mm: float, *, plane: Grid | None = None) -> None:
        self._ed_points = ed_points
        self._lattice = lattice = _lattice_around(ed_points, spacing_mm, plane)
        index = lattice.to_index(ed_points).T[::-1]
        along_axes = [_spline_weights(*axis) for axis in zip(index, lattice.shape, strict=True)]
        self._weights = _row_products(along_axes, lattice.shape)
        self._kernels = []
        covariance = _TOLERANCE**2 * np.eye(len(ed_points))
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
        loads = linalg.cho_solve(
            self._factor, by_point.reshape(len(by_point), -1), check_finite=False
        )
        spread = (self._weights.T @ loads).reshape(*self._lattice.shape, -1).astype(np.float32)
        summed = np.sum([filter_volume(spread, kernels) for kernels in self._kernels], axis=0)
        coefficients = np.moveaxis(summed.reshape(*self._lattice.shape, -1, 3), 3, 0)
        return Deformation(np.ascontiguousarray(coefficients), self._lattice)
