"""Read an image between its voxels."""

from typing import Any

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid

_BLOCK = 1024
_IN_SLICE = 1e-6  # A point this near to a slice, in slices, needs no look at the next one.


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


@njit(inline="always")
def _in_slice(voxels: Array, corner: Any, right: Any, down: Any, fx: Any, fy: Any) -> Any:
    v0, v1 = np.float32(voxels[corner]), np.float32(voxels[corner + down])
    r0 = v0 + fx * (np.float32(voxels[corner + right]) - v0)
    r1 = v1 + fx * (np.float32(voxels[corner + down + right]) - v1)
    return r0 + fy * (r1 - r0)


@njit(nogil=True, cache=True)
def _sample(
    volumes: Array, points: Points, origin: Points, inverse: Floats, bounded: bool, outside: float
) -> Floats:
    """A block of points is located once, and then read in each volume."""
    count, depth, rows, columns = volumes.shape
    values = np.empty((count, len(points)), np.float32)
    # Unsigned, which spares each read the test for a negative index.
    right, down = np.uint64(columns > 1), np.uint64(columns * (rows > 1))
    deeper = np.uint64(rows * columns)
    corners, is_off = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.bool_)
    fractions = np.empty((_BLOCK, 3), np.float32)
    for first in range(0, len(points), _BLOCK):
        block = points[first : first + _BLOCK]
        for n in range(len(block)):
            a, b, c = block[n, 0] - origin[0], block[n, 1] - origin[1], block[n, 2] - origin[2]
            x = a * inverse[0, 0] + b * inverse[1, 0] + c * inverse[2, 0]
            y = a * inverse[0, 1] + b * inverse[1, 1] + c * inverse[2, 1]
            z = a * inverse[0, 2] + b * inverse[1, 2] + c * inverse[2, 2]
            beyond = max(x - columns, y - rows, z - depth)
            is_off[n] = bounded and (min(x, y, z) < -0.5 or beyond > -0.5)
            (i, _, fx), (j, _, fy), (k, _, fz) = _cell(x, columns), _cell(y, rows), _cell(z, depth)
            if fz > 1 - _IN_SLICE:
                k, fz = k + 1, 0.0
            corners[n] = (k * rows + j) * columns + i
            fractions[n, 0], fractions[n, 1], fractions[n, 2] = fx, fy, fz
        for volume in range(count):
            voxels, found = volumes[volume].ravel(), values[volume, first:]
            for n in range(len(block)):
                if is_off[n]:
                    found[n] = outside
                    continue
                corner, u, v, w = corners[n], fractions[n, 0], fractions[n, 1], fractions[n, 2]
                near = _in_slice(voxels, corner, right, down, u, v)
                if w > _IN_SLICE:
                    near += w * (_in_slice(voxels, corner + deeper, right, down, u, v) - near)
                found[n] = near
    return values


def sample(volume: Array, grid: Grid, points: Points, *, outside: float | None = None) -> Floats:
    """Interpolate ``(..., z, y, x)`` volumes linearly at LPS points of any shape ``(..., 3)``.

    The answer has the volumes' leading axes, and then the points'. Points off the grid get
    ``outside``, or by default the nearest border value.
    """
    volumes = np.ascontiguousarray(volume, np.uint8 if volume.dtype == np.uint8 else np.float32)
    values = _sample(
        volumes.reshape(-1, *volume.shape[-3:]),
        np.ascontiguousarray(points, float).reshape(-1, 3),
        grid.affine[:3, 3].astype(float),
        grid.inverse_steps,
        outside is not None,
        float(outside or 0),
    )
    return values.reshape(volume.shape[:-3] + np.shape(points)[:-1])
