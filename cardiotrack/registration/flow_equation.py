"""The optical flow equation, summed over small windows (equations 1 to 3 of the echo paper)."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.pyramid import PyramidLevel
from cardiotrack.image.sampling import trilinear


@dataclass(frozen=True, eq=False)
class FlowSystems:
    """``tensors[n] @ flow[n] = targets[n]`` for each window, in LPS and per sample."""

    tensors: Floats
    targets: Floats
    mismatch: Floats
    """The mean squared difference in intensity at the flow that the systems were built around."""


@njit(inline="always")
def is_usable(usable: Array, x: float, y: float, z: float) -> bool:
    """The sector weight at a voxel index, for compiled kernels."""
    depth, rows, columns = usable.shape
    if x <= -0.5 or y <= -0.5 or z <= -0.5 or x >= columns - 0.5 or y >= rows - 0.5:
        return False
    return z < depth - 0.5 and usable[int(z + 0.5), int(y + 0.5), int(x + 0.5)] != 0


@njit(nogil=True, cache=True, fastmath=True)
def _sum_windows(
    reference: Array, moving: Array, usable: Array, starts: Floats, ends: Floats, offsets: Floats
) -> Floats:
    """The sums of the outer products of (x gradient, y gradient, z gradient, difference), per voxel."""
    sums = np.zeros((len(starts), 4, 4), np.float32)
    terms = np.empty(4, np.float32)
    for n in range(len(starts)):
        for k in range(len(offsets)):
            dx, dy, dz = offsets[k, 0], offsets[k, 1], offsets[k, 2]
            x, y, z = starts[n, 0] + dx, starts[n, 1] + dy, starts[n, 2] + dz
            u, v, w = ends[n, 0] + dx, ends[n, 1] + dy, ends[n, 2] + dz
            if is_usable(usable, x, y, z) and is_usable(usable, u, v, w):
                before, after = trilinear(reference, x, y, z), trilinear(moving, u, v, w)
                terms[0], terms[1] = (before[1] + after[1]) / 2, (before[2] + after[2]) / 2
                terms[2], terms[3] = (before[3] + after[3]) / 2, after[0] - before[0]
                for i in range(4):
                    for j in range(4):
                        sums[n, i, j] += terms[i] * terms[j]
    return sums


def window_offsets(grid: Grid, width_mm: float, count: int) -> Floats:
    """``count`` samples a side that fill a cube, or a square in a 2-D view, as index offsets."""
    along = ((np.arange(count) + 0.5) / count - 0.5) * width_mm
    offsets = np.array(list(product(along, along, [0.0] if grid.is_plane else along)))
    return (offsets / grid.spacing).astype(np.float32)


def flow_systems(
    level: PyramidLevel, phases: tuple[int, int], centres: Points, flow: Floats, offsets: Floats
) -> FlowSystems:
    """Linearise the match from one phase to another about the present ``flow`` of each window."""
    starts, ends = (level.grid.to_index(p).astype(np.float32) for p in (centres, centres + flow))
    reference, moving = (level.frames[phase] for phase in phases)
    sums = _sum_windows(reference, moving, level.usable, starts, ends, offsets) / len(offsets)
    per_mm = level.lps_to_index[:, :3]
    tensors = (sums[:, :3, :3].reshape(-1, 9) @ np.kron(per_mm, per_mm)).reshape(-1, 3, 3)
    targets = np.einsum("nij,nj->ni", tensors, flow) - sums[:, :3, 3] @ per_mm
    return FlowSystems(tensors, targets, sums[:, 3, 3])


_TASKS, _LEAST_SITES = 8, 100
_SUMS = 12


@dataclass(frozen=True, eq=False)
class PatchMatch:
    """Means over the samples of each ``(patch, pair)``. Samples off the sector count as 0."""

    tensors: Floats
    """The six distinct products of the LPS gradients: xx, xy, xz, yy, yz, zz."""
    pulls: Floats
    """The gradients times the second phase's excess intensity."""
    mismatch: Floats
    """Half the squared difference."""
    contrast: Floats
    """The variance about the column's mean."""
    coverage: Floats
    """The share of the samples that lie in the sector in both phases."""


@njit(nogil=True, cache=True, fastmath=True)
def _read_patch(
    frame: Array, usable: Array, to_index: Floats, parts: Floats, offsets: Floats, read: Floats
) -> None:
    """Fill ``read`` with rows of sector weight, intensity and LPS gradients, for parts in voxels."""
    for n in range(len(offsets)):
        a, b, c = offsets[n, 0], offsets[n, 1], offsets[n, 2]
        x = parts[0, 0] + a * parts[1, 0] + b * parts[2, 0] + c * parts[3, 0]
        y = parts[0, 1] + a * parts[1, 1] + b * parts[2, 1] + c * parts[3, 1]
        z = parts[0, 2] + a * parts[1, 2] + b * parts[2, 2] + c * parts[3, 2]
        read[0, n] = is_usable(usable, x, y, z)
        read[1, n], dx, dy, dz = trilinear(frame, x, y, z)
        for axis in range(3):
            read[2 + axis, n] = (
                dx * to_index[0, axis] + dy * to_index[1, axis] + dz * to_index[2, axis]
            )


@njit(nogil=True, cache=True, fastmath=True)
def _compare_columns(first: Floats, second: Floats, sums: Floats) -> None:
    """Sum over each layer, after taking out each column's mean, since shadows come and go."""
    zero = np.float32(0)
    count = first_mean = second_mean = zero
    for layer in range(len(first)):
        for n in range(first.shape[2]):
            both = first[layer, 0, n] * second[layer, 0, n]
            count += both
            first_mean += both * first[layer, 1, n]
            second_mean += both * second[layer, 1, n]
    first_mean /= max(count, np.float32(1))
    second_mean /= max(count, np.float32(1))
    half = np.float32(0.5)
    for layer in range(len(first)):
        p, q = first[layer], second[layer]
        xx = xy = xz = yy = yz = zz = px = py = pz = mismatch = contrast = covered = zero
        for n in range(p.shape[1]):
            both = p[0, n] * q[0, n]
            a, b = both * (p[1, n] - first_mean), both * (q[1, n] - second_mean)
            x = half * both * (p[2, n] + q[2, n])
            y = half * both * (p[3, n] + q[3, n])
            z = half * both * (p[4, n] + q[4, n])
            xx, xy, xz, yy, yz, zz = (
                xx + x * x,
                xy + x * y,
                xz + x * z,
                yy + y * y,
                yz + y * z,
                zz + z * z,
            )
            px, py, pz = px + x * (b - a), py + y * (b - a), pz + z * (b - a)
            mismatch += half * (b - a) * (b - a)
            contrast += half * (a * a + b * b)
            covered += both
        totals = (xx, xy, xz, yy, yz, zz, px, py, pz, mismatch, contrast, covered)
        for k in range(_SUMS):
            sums[layer, k] = totals[k] / p.shape[1]


@njit(nogil=True, cache=True)
def _match_sites(
    frames: Array,
    usable: Array,
    to_index: Floats,
    patches: Floats,
    offsets: Floats,
    pairs: Array,
    sums: Floats,
) -> None:
    site_count, layer_count, phase_count = patches.shape[:3]
    read = np.empty((phase_count, layer_count, 5, len(offsets)), np.float32)
    for site in range(site_count):
        for phase in range(phase_count):
            for layer in range(layer_count):
                parts = patches[site, layer, phase]
                _read_patch(frames[phase], usable, to_index, parts, offsets, read[phase, layer])
        for pair in range(len(pairs)):
            _compare_columns(read[pairs[pair, 0]], read[pairs[pair, 1]], sums[site, :, pair])


def patch_offsets(counts: tuple[int, ...]) -> Floats:
    """Sample positions that fill a patch, as shares of its three edges."""
    along = [(np.arange(count) + 0.5) / count - 0.5 for count in counts]
    return np.stack(np.meshgrid(*along), axis=-1).reshape(-1, 3).astype(np.float32)


def match_patches(
    level: PyramidLevel, patches: Floats, layer_count: int, offsets: Floats, pairs: Array
) -> PatchMatch:
    """Compare ``(part, patch, phase, 3)`` patches between the phases of each pair."""
    to_index = level.lps_to_index
    in_voxels = (patches.reshape(-1, 3) @ to_index[:, :3].T).reshape(patches.shape)
    in_voxels[0] += to_index[:, 3]
    by_site = np.ascontiguousarray(np.moveaxis(in_voxels, 0, 2)).reshape(
        -1, layer_count, patches.shape[2], 4, 3
    )

    def match_chunk(chunk: Floats) -> Floats:
        sums = np.empty((len(chunk), layer_count, len(pairs), _SUMS), np.float32)
        _match_sites(level.frames, level.usable, to_index, chunk, offsets, pairs, sums)
        return sums.reshape(-1, len(pairs), _SUMS)

    task_count = min(_TASKS, 1 + len(by_site) // _LEAST_SITES)
    sums = np.concatenate(map_tasks(match_chunk, np.array_split(by_site, task_count)))
    return PatchMatch(sums[..., :6], sums[..., 6:9], sums[..., 9], sums[..., 10], sums[..., 11])
