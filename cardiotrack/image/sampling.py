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
def trilinear(volume: Array, x: float, y: float, z: float) -> tuple[Any, Any, Any, Any]:
    """The value at a voxel index and its x, y and z slopes per voxel, for compiled kernels.

    Outside the volume, the nearest border value holds.
    """
    x0, x1, fx = _cell(x, volume.shape[2])
    y0, y1, fy = _cell(y, volume.shape[1])
    z0, z1, fz = _cell(z, volume.shape[0])
    v00, v01 = np.float32(volume[z0, y0, x0]), np.float32(volume[z0, y1, x0])
    v10, v11 = np.float32(volume[z1, y0, x0]), np.float32(volume[z1, y1, x0])
    d00, d01 = np.float32(volume[z0, y0, x1]) - v00, np.float32(volume[z0, y1, x1]) - v01
    d10, d11 = np.float32(volume[z1, y0, x1]) - v10, np.float32(volume[z1, y1, x1]) - v11
    r00, r01, r10, r11 = v00 + fx * d00, v01 + fx * d01, v10 + fx * d10, v11 + fx * d11
    near, far = r00 + fy * (r01 - r00), r10 + fy * (r11 - r10)
    near_x, far_x = d00 + fy * (d01 - d00), d10 + fy * (d11 - d10)
    return (
        near + fz * (far - near),
        near_x + fz * (far_x - near_x),
        (r01 - r00) + fz * ((r11 - r10) - (r01 - r00)),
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
