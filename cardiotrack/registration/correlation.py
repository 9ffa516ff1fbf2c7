"""Weighted normalised cross-correlation of two images, whole or patch by patch (MR paper, eq. 3).

For each patch, with weighted moments of the reference ``a`` and the moved image ``b``::

    correlation = (cov(a, b) + floor) / sqrt((var(a) + floor) * (var(b) + floor))

It is 1 for equal images. The floor keeps a patch that holds only noise from counting as much as
one that holds an edge. One patch and no floor give the paper's measure.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import trilinear
from cardiotrack.registration.bspline import Basis

_LEAST_FLOOR = 1e-8
_DITHER = np.array([0.4142136, 0.5698403, 0.7548777])
"""By z, y and x. Multiples of these irrational numbers spread evenly over 0 to 1 in any patch."""


@njit(nogil=True, cache=True, fastmath=True)
def sample_moved(
    image: Floats, index: Floats, to_index: Floats, moves: Floats
) -> tuple[Floats, Floats]:
    """The image's values at the moved points, and its gradients per LPS mm there."""
    values = np.empty(len(index), np.float32)
    gradients = np.empty((len(index), 3), np.float32)
    depth, rows, columns = image.shape
    m = to_index
    for n in range(len(index)):
        u, v, w = moves[n, 0], moves[n, 1], moves[n, 2]
        x = index[n, 0] + m[0, 0] * u + m[0, 1] * v + m[0, 2] * w
        y = index[n, 1] + m[1, 0] * u + m[1, 1] * v + m[1, 2] * w
        z = index[n, 2] + m[2, 0] * u + m[2, 1] * v + m[2, 2] * w
        values[n], dx, dy, dz = trilinear(image, x, y, z)
        dx = dx if 0 <= x <= columns - 1 else 0.0
        dy = dy if 0 <= y <= rows - 1 else 0.0
        dz = dz if 0 <= z <= depth - 1 else 0.0
        for axis in range(3):
            gradients[n, axis] = dx * m[0, axis] + dy * m[1, axis] + dz * m[2, axis]
    return values, gradients


@njit(nogil=True, cache=True, fastmath=True)
def _correlate(
    a: Floats,
    b: Floats,
    weights: Floats,
    patches: Array,
    count: int,
    floor: float,
    gradients: Floats,
) -> tuple[float, Floats]:
    """The weighted sum of one minus correlation, and each patch's correlation.

    ``gradients`` come in as the image's, and leave as the sum's by each point's displacement.
    """
    sums = np.zeros((count, 6))
    for n in range(len(a)):
        w, wa, wb = weights[n], weights[n] * a[n], weights[n] * b[n]
        for layer in range(patches.shape[1]):
            p = patches[n, layer]
            sums[p, 0] += w
            sums[p, 1] += wa
            sums[p, 2] += wb
            sums[p, 3] += wa * a[n]
            sums[p, 4] += wb * b[n]
            sums[p, 5] += wa * b[n]
    cost = 0.0
    correlations = np.zeros(count)
    derivatives = np.zeros((count, 3))
    for p in range(count):
        total = sums[p, 0]
        if total <= 0:
            continue
        mean_a, mean_b = sums[p, 1] / total, sums[p, 2] / total
        variance_a = max(sums[p, 3] / total - mean_a**2, 0.0) + floor
        variance_b = max(sums[p, 4] / total - mean_b**2, 0.0) + floor
        scale = 1 / np.sqrt(variance_a * variance_b)
        correlations[p] = (sums[p, 5] / total - mean_a * mean_b + floor) * scale
        cost += total * (1 - correlations[p])
        by_b = correlations[p] / variance_b
        derivatives[p, 0], derivatives[p, 1], derivatives[p, 2] = (
            -scale,
            by_b,
            scale * mean_a - by_b * mean_b,
        )
    for n in range(len(a)):
        by_value = 0.0
        for layer in range(patches.shape[1]):
            p = patches[n, layer]
            by_value += derivatives[p, 0] * a[n] + derivatives[p, 1] * b[n] + derivatives[p, 2]
        for axis in range(3):
            gradients[n, axis] *= by_value * weights[n] / patches.shape[1]
    return cost / patches.shape[1], correlations


def patches_of(points: Points, grid: Grid, patch_mm: float | None) -> Array:
    """Each point's patch in two staggered tilings of ``grid``, or in one that is the whole image.

    A patch never spans slices that are more than half its width apart.
    """
    if patch_mm is None:
        return np.zeros((len(points), 1), np.uint32)
    width = np.where(2 * grid.spacing > patch_mm, 1, np.round(patch_mm / grid.spacing)).astype(int)
    voxel = np.rint(grid.to_index(points)).astype(int)
    voxel -= voxel.min(axis=0)
    tiles = np.stack([voxel // width, (voxel + width // 2) // width], axis=1)
    layer = np.broadcast_to([0, 1], tiles.shape[:2])
    counts = (2, *(tiles.max(axis=(0, 1)) + 1))
    return np.ravel_multi_index((layer, *np.moveaxis(tiles, -1, 0)), counts).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class Samples:
    """The points of the reference phase at which one image is compared."""

    points: Points
    weights: Floats
    """Each point's share of the cost."""
    patches: Array
    basis: Basis


class Correlation:
    """The cost of matching ``reference`` values at the samples to a ``moving`` image on ``grid``.

    Samples that ``start`` moves off the image are left out. A single slice has no depth to leave:
    it sees the part of the motion that lies in its plane.
    """

    def __init__(
        self,
        samples: Samples,
        reference: Floats,
        moving: Floats,
        grid: Grid,
        *,
        floor: float = 0.0,
        start: Floats | None = None,
    ) -> None:
        self.samples = samples
        self._reference = reference.astype(np.float32, copy=False)
        self._moving = np.ascontiguousarray(moving, dtype=np.float32)
        self._index = grid.to_index(samples.points).astype(np.float32)
        self._to_index = np.linalg.inv(grid.affine[:3, :3]).astype(np.float32)
        self._patch_count = int(samples.patches.max()) + 1
        self._floor = max(floor, _LEAST_FLOOR)
        index: Floats = self._index
        if start is not None:
            index = index + samples.basis.evaluate(start) @ self._to_index.T
        inside = (index >= -0.5) & (index <= grid.size - 0.5)
        seen = inside[:, 0] & inside[:, 1] & (inside[:, 2] | grid.is_plane)
        self.weights = (samples.weights * seen).astype(np.float32)

    def __call__(self, coefficients: Floats, gradient: Floats) -> float:
        moves = self.samples.basis.evaluate(coefficients)
        values, gradients = sample_moved(self._moving, self._index, self._to_index, moves)
        patches, count = self.samples.patches, self._patch_count
        cost, _ = _correlate(
            self._reference, values, self.weights, patches, count, self._floor, gradients
        )
        self.samples.basis.pull_back(gradients, gradient)
        return cost


def local_correlation(first: Floats, second: Floats, patches: Array) -> Floats:
    """The plain correlation of two float32 sets of values, around each of them."""
    weights, gradients = np.ones_like(first), np.zeros((len(first), 3), np.float32)
    count = int(patches.max()) + 1
    _, by_patch = _correlate(first, second, weights, patches, count, _LEAST_FLOOR, gradients)
    return by_patch[patches].mean(axis=1)


def choose_samples(
    weights: Floats,
    grid: Grid,
    lattice: Grid,
    *,
    step_mm: float,
    patch_mm: float | None,
    importance: Floats | None = None,
) -> Samples:
    """Voxels of positive weight, about ``step_mm`` apart, each standing for those skipped.

    They lie denser in proportion to ``importance``, and on no regular grid that tags could alias.
    """
    voxels, inside = np.argwhere(weights > 0), weights > 0
    density = np.prod((grid.spacing / np.maximum(grid.spacing, step_mm))[grid.size > 1])
    if importance is not None:
        density = np.minimum(density * importance[inside] / importance[inside].mean(), 1)
    thresholds = voxels @ _DITHER % 1
    kept = (thresholds < density) | (thresholds == thresholds.min())  # Never none.
    points, shares = grid.to_lps(voxels[kept, ::-1]), (weights[inside] / density)[kept]
    patches = patches_of(points, grid, patch_mm)
    return Samples(points, shares.astype(np.float32), patches, Basis(lattice, points))
