"""The optical flow equation, summed over patches (equations 1 to 3 of the echo paper).

Tissue that keeps its brightness and moves by a small ``v`` obeys ``g . v = -d``, where ``g`` is the
image gradient and ``d`` the second phase's intensity minus the first's. Least squares over a patch
gives ``mean(g g^T) v = -mean(g d)``. Every echo tracker, and dense flow, is built on these means.

A patch is a parallelepiped with four parts: its centre and three edges, in LPS mm. It has its own
place and shape in each phase, so the images are warped as they are read.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import PyramidLevel
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import trilinear

SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
"""Indexes the six entries of a structure tensor into its 3 by 3 matrix."""

_TASKS, _LEAST_COLUMNS = 8, 100
_SUMS = 12


@dataclass(frozen=True, eq=False)
class PatchMatch:
    """Means over each patch's samples. Samples off the sector count as 0."""

    tensors: Floats
    """The structure tensor ``g g^T``: xx, xy, xz, yy, yz, zz. ``g`` is both phases' mean."""
    mismatch_gradients: Floats
    """``g d``: how the mismatch grows as the patch moves in the second phase."""
    mismatch: Floats
    """``d^2 / 2``."""
    variance: Floats
    """Of the intensities. One minus ``mismatch / variance`` is the two phases' correlation."""
    coverage: Floats
    """The share of the samples that lie in the sector in both phases."""

    @classmethod
    def from_sums(cls, sums: Floats) -> "PatchMatch":
        return cls(sums[..., :6], sums[..., 6:9], sums[..., 9], sums[..., 10], sums[..., 11])


def residual(mismatch: Floats, variance: Floats) -> Floats:
    """One minus the correlation, from 0 for a perfect match to 1 for none or for blank images."""
    return np.clip((mismatch + 1e-6) / (variance + 1e-6), 0, 1)


@njit(inline="always")
def _is_usable(usable: Array, x: float, y: float, z: float) -> bool:
    depth, rows, columns = usable.shape
    if x <= -0.5 or y <= -0.5 or z <= -0.5 or x >= columns - 0.5 or y >= rows - 0.5:
        return False
    return z < depth - 0.5 and usable[int(z + 0.5), int(y + 0.5), int(x + 0.5)] != 0


@njit(nogil=True, cache=True, fastmath=True)
def _read_patch(
    frame: Array, usable: Array, to_index: Floats, parts: Floats, offsets: Floats, read: Floats
) -> None:
    """Fill ``read`` with rows of usability, intensity and LPS gradient, for parts in voxels."""
    for n in range(len(offsets)):
        a, b, c = offsets[n, 0], offsets[n, 1], offsets[n, 2]
        x = parts[0, 0] + a * parts[1, 0] + b * parts[2, 0] + c * parts[3, 0]
        y = parts[0, 1] + a * parts[1, 1] + b * parts[2, 1] + c * parts[3, 1]
        z = parts[0, 2] + a * parts[1, 2] + b * parts[2, 2] + c * parts[3, 2]
        read[0, n] = _is_usable(usable, x, y, z)
        read[1, n], dx, dy, dz = trilinear(frame, x, y, z)
        for axis in range(3):
            read[2 + axis, n] = (
                dx * to_index[0, axis] + dy * to_index[1, axis] + dz * to_index[2, axis]
            )


@njit(nogil=True, cache=True, fastmath=True)
def _sum_column(first: Floats, second: Floats, removes_mean: bool, sums: Floats) -> None:
    """Fill ``sums`` with the fields of ``PatchMatch``, for each layer of two phases' readings."""
    zero, half = np.float32(0), np.float32(0.5)
    layer_count, _, sample_count = first.shape
    count = first_mean = second_mean = zero
    if removes_mean:
        for layer in range(layer_count):
            for n in range(sample_count):
                both = first[layer, 0, n] * second[layer, 0, n]
                count += both
                first_mean += both * first[layer, 1, n]
                second_mean += both * second[layer, 1, n]
        first_mean /= max(count, np.float32(1))
        second_mean /= max(count, np.float32(1))
    for layer in range(layer_count):
        p, q = first[layer], second[layer]
        xx = xy = xz = yy = yz = zz = xd = yd = zd = mismatch = variance = covered = zero
        for n in range(sample_count):
            both = p[0, n] * q[0, n]
            a, b = both * (p[1, n] - first_mean), both * (q[1, n] - second_mean)
            x = half * both * (p[2, n] + q[2, n])
            y = half * both * (p[3, n] + q[3, n])
            z = half * both * (p[4, n] + q[4, n])
            xx, xy, xz = xx + x * x, xy + x * y, xz + x * z
            yy, yz, zz = yy + y * y, yz + y * z, zz + z * z
            xd, yd, zd = xd + x * (b - a), yd + y * (b - a), zd + z * (b - a)
            mismatch += half * (b - a) * (b - a)
            variance += half * (a * a + b * b)
            covered += both
        totals = (xx, xy, xz, yy, yz, zz, xd, yd, zd, mismatch, variance, covered)
        for k in range(_SUMS):
            sums[layer, k] = totals[k] / sample_count


@njit(nogil=True, cache=True)
def _sum_columns(
    frames: Array,
    usable: Array,
    to_index: Floats,
    phases: Array,
    columns: Floats,
    offsets: Floats,
    pairs: Array,
    removes_mean: bool,
) -> Floats:
    """The ``(column, layer, pair, sum)`` of ``(column, layer, phase, part, 3)`` patches in voxels.

    Each patch is read once in each of ``phases``, however many ``pairs`` of those it is in.
    """
    column_count, layer_count = columns.shape[:2]
    sums = np.empty((column_count, layer_count, len(pairs), _SUMS), np.float32)
    read = np.empty((len(phases), layer_count, 5, len(offsets)), np.float32)
    for column in range(column_count):
        for n in range(len(phases)):
            for layer in range(layer_count):
                parts = columns[column, layer, n]
                _read_patch(frames[phases[n]], usable, to_index, parts, offsets, read[n, layer])
        for pair in range(len(pairs)):
            first, second = read[pairs[pair, 0]], read[pairs[pair, 1]]
            _sum_column(first, second, removes_mean, sums[column, :, pair])
    return sums


def _lps_to_index(level: PyramidLevel) -> Floats:
    return np.linalg.inv(level.grid.affine)[:3].astype(np.float32)


def patch_offsets(counts: tuple[int, ...]) -> Floats:
    """Sample positions that fill a patch, as shares of its three edges."""
    along = [(np.arange(count) + 0.5) / count - 0.5 for count in counts]
    return np.stack(np.meshgrid(*along), axis=-1).reshape(-1, 3).astype(np.float32)


def match_patches(
    level: PyramidLevel, patches: Floats, layer_count: int, offsets: Floats, pairs: Array
) -> PatchMatch:
    """Compare ``(part, patch, phase, 3)`` patches between pairs of phases, as ``(patch, pair)``.

    Every ``layer_count`` successive patches form a column through the wall. Each column's mean
    intensity is removed first, since shadows come and go.
    """
    to_index, phases = _lps_to_index(level), np.arange(patches.shape[2])
    in_voxels = (patches.reshape(-1, 3) @ to_index[:, :3].T).reshape(patches.shape)
    in_voxels[0] += to_index[:, 3]
    columns = np.ascontiguousarray(np.moveaxis(in_voxels, 0, 2))
    columns = columns.reshape(-1, layer_count, len(phases), 4, 3)
    sums = map_tasks(
        lambda chunk: _sum_columns(
            level.frames, level.usable, to_index, phases, chunk, offsets, pairs, True
        ),
        np.array_split(columns, min(_TASKS, 1 + len(columns) // _LEAST_COLUMNS)),
    )
    return PatchMatch.from_sums(np.concatenate(sums).reshape(-1, len(pairs), _SUMS))


def match_cubes(
    level: PyramidLevel,
    phases: tuple[int, int],
    centres: Points,
    flow: Floats,
    *,
    width_mm: float,
    samples: int,
) -> PatchMatch:
    """Compare cubes in one phase with the same cubes, moved by ``flow``, in another.

    A cube lies along the grid's axes with ``samples`` a side, and in a 2-D view is a square.
    """
    grid = level.grid
    cubes = np.empty((len(centres), 1, 2, 4, 3), np.float32)
    cubes[:, 0, 0, 0], cubes[:, 0, 1, 0] = grid.to_index(centres), grid.to_index(centres + flow)
    cubes[..., 1:, :] = np.diag(width_mm / grid.spacing)
    offsets = patch_offsets(tuple(np.where(grid.size > 1, samples, 1)))
    to_index, pairs = _lps_to_index(level), np.array([[0, 1]])
    sums = _sum_columns(
        level.frames, level.usable, to_index, np.array(phases), cubes, offsets, pairs, False
    )
    return PatchMatch.from_sums(sums[:, 0, 0])
