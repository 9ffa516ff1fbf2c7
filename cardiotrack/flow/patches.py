"""Compare each moving patch of tissue with itself in other phases.

A patch is a centre and three edges. Successive patches stack up in columns, one for each site.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats
from cardiotrack.flow.pyramid import Level
from cardiotrack.flow.systems import is_usable
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import trilinear

_TASKS, _LEAST_SITES = 8, 100
_SUMS = 12


@dataclass(frozen=True, eq=False)
class Match:
    """Means over the samples of each ``(patch, pair)``. Samples off the sector count as 0."""

    tensors: Floats
    """The six distinct products of the LPS slopes: xx, xy, xz, yy, yz, zz."""
    pulls: Floats
    """The slopes times the second phase's excess intensity."""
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
    """Fill ``read`` with rows of sector weight, intensity and LPS slopes, for parts in voxels."""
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
    level: Level, patches: Floats, layer_count: int, offsets: Floats, pairs: Array
) -> Match:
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
    return Match(sums[..., :6], sums[..., 6:9], sums[..., 9], sums[..., 10], sums[..., 11])
