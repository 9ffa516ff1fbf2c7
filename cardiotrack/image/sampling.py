"""Read an image between its voxels."""

from typing import Any

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid


@njit(inline="always")
def _cell(position: float, count: int) -> tuple[int, int, float]:
    clamped = min(max(position, 0.0), count - 1.0)
    low = max(min(int(clamped), count - 2), 0)
    return low, min(low + 1, count - 1), clamped - low


@njit(inline="always")
def _bilinear(volume: Array, x: float, y: float, z: int) -> tuple[Any, Any, Any]:
    x0, x1, fx = _cell(x, volume.shape[2])
    y0, y1, fy = _cell(y, volume.shape[1])
    v0, v1 = np.float32(volume[z, y0, x0]), np.float32(volume[z, y1, x0])
    d0, d1 = np.float32(volume[z, y0, x1]) - v0, np.float32(volume[z, y1, x1]) - v1
    r0, r1 = v0 + fx * d0, v1 + fx * d1
    return r0 + fy * (r1 - r0), d0 + fy * (d1 - d0), r1 - r0


@njit(inline="always")
def trilinear(volume: Array, x: float, y: float, z: float) -> tuple[Any, Any, Any, Any]:
    """The value at a voxel index and its x, y and z gradients per voxel, for compiled kernels.

    Outside the volume, the nearest border value holds.
    """
    z0, z1, fz = _cell(z, volume.shape[0])
    near, near_x, near_y = _bilinear(volume, x, y, z0)
    if volume.shape[0] == 1:
        return near, near_x, near_y, 0.0
    far, far_x, far_y = _bilinear(volume, x, y, z1)
    return (
        near + fz * (far - near),
        near_x + fz * (far_x - near_x),
        near_y + fz * (far_y - near_y),
        far - near,
    )


@njit(nogil=True, cache=True)
def _sample_indices(volume: Array, index: Floats, is_bounded: bool, outside: float) -> Floats:
    values = np.empty(len(index), np.float32)
    depth, rows, columns = volume.shape
    for n in range(len(index)):
        x, y, z = index[n, 0], index[n, 1], index[n, 2]
        if is_bounded and (min(x, y, z) < -0.5 or max(x - columns, y - rows, z - depth) > -0.5):
            values[n] = outside
        else:
            values[n] = trilinear(volume, x, y, z)[0]
    return values


def sample(volume: Array, grid: Grid, points: Points, *, outside: float | None = None) -> Floats:
    """Interpolate a ``(z, y, x)`` volume linearly at LPS points of any shape ``(..., 3)``.

    Points off the grid get ``outside``, or by default the nearest border value.
    """
    if volume.dtype != np.uint8:
        volume = volume.astype(np.float32, copy=False)
    index = grid.to_index(points)
    values = _sample_indices(
        np.ascontiguousarray(volume), index.reshape(-1, 3), outside is not None, float(outside or 0)
    )
    return values.reshape(index.shape[:-1])
