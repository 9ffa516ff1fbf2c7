"""The optical flow equation, summed over small windows (equations 1 to 3 of the echo paper)."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.flow.pyramid import Level
from cardiotrack.image.grid import Grid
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
    """The sums of the outer products of (x slope, y slope, z slope, difference), per voxel."""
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
    level: Level, phases: tuple[int, int], centres: Points, flow: Floats, offsets: Floats
) -> FlowSystems:
    """Linearise the match from one phase to another about the present ``flow`` of each window."""
    starts, ends = (level.grid.to_index(p).astype(np.float32) for p in (centres, centres + flow))
    reference, moving = (level.frames[phase] for phase in phases)
    sums = _sum_windows(reference, moving, level.usable, starts, ends, offsets) / len(offsets)
    per_mm = level.lps_to_index[:, :3]
    tensors = (sums[:, :3, :3].reshape(-1, 9) @ np.kron(per_mm, per_mm)).reshape(-1, 3, 3)
    targets = np.einsum("nij,nj->ni", tensors, flow) - sums[:, :3, 3] @ per_mm
    return FlowSystems(tensors, targets, sums[:, 3, 3])
