"""Turn a contour into a mask, by the even-odd rule along each row of voxels.

PyVista's ``voxelize_binary_mask`` gives the same voxels in twice the time, and its import would add
0.45 s to every case, since each fit to a mask is checked by voxelising it.
"""

import numpy as np
from numba import njit

from cardiotrack.anatomy.contour import SURFACE, template_of
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid

# Keeps rows of voxel centres off the edges that two faces share, where they would count twice.
_NUDGE = np.array([1.1e-6, 1.7e-6, 2.9e-6])


@njit(nogil=True, cache=True)
def _fill(index: Floats, faces: Array, winding: Array) -> None:
    """Count, for each voxel, the faces entered minus the faces left on the way along x."""
    depth, rows, columns = winding.shape
    for face in faces:
        a, b, c = index[face[0]], index[face[1]], index[face[2]]
        area = (b[1] - a[1]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[1] - a[1])
        if area == 0:
            continue
        z_stop = min(int(np.floor(max(a[2], b[2], c[2]))) + 1, depth)
        y_stop = min(int(np.floor(max(a[1], b[1], c[1]))) + 1, rows)
        for z in range(max(int(np.ceil(min(a[2], b[2], c[2]))), 0), z_stop):
            for y in range(max(int(np.ceil(min(a[1], b[1], c[1]))), 0), y_stop):
                u = ((y - a[1]) * (c[2] - a[2]) - (z - a[2]) * (c[1] - a[1])) / area
                v = ((b[1] - a[1]) * (z - a[2]) - (b[2] - a[2]) * (y - a[1])) / area
                if u >= 0 and v >= 0 and u + v <= 1:
                    x = max(int(np.ceil(a[0] + u * (b[0] - a[0]) + v * (c[0] - a[0]))), 0)
                    if x < columns:
                        winding[z, y, x] += 1 if area > 0 else -1
    for z in range(depth):
        for y in range(rows):
            for x in range(1, columns):
                winding[z, y, x] += winding[z, y, x - 1]


def voxelise(vertices: Points, grid: Grid) -> Array:
    """Whether each voxel's centre is inside one phase's contour. A curve fills its own slice."""
    if template_of(vertices).geometry == "surface":
        return voxelise_mesh(vertices, SURFACE.faces, grid)
    return voxelise_polygon(vertices, grid)


def voxelise_mesh(vertices: Points, faces: Array, grid: Grid) -> Array:
    """Whether each voxel's centre is inside a closed triangle mesh, however its faces wind."""
    box = grid.box_around(vertices, 0.0)
    part = grid.crop(box)
    winding = np.zeros(part.shape, np.int8)
    _fill(part.to_index(vertices) + _NUDGE, np.ascontiguousarray(faces, dtype=np.int64), winding)
    mask = np.zeros(grid.shape, bool)
    mask[box["z"], box["y"], box["x"]] = winding & 1
    return mask


def voxelise_polygon(polygon: Points, grid: Grid) -> Array:
    """Whether each voxel's centre is inside a polygon, in the slice nearest to the polygon."""
    index = grid.to_index(polygon)
    index[:, 2] = 0 if grid.is_plane else np.round(index[:, 2].mean())
    half = np.array([0, 0, 0.5])
    walls = grid.to_lps(np.concatenate([index - half, index + half]))
    low = np.arange(len(polygon))
    after, up = np.roll(low, -1), len(polygon)
    faces = np.concatenate([[low, after, after + up], [low, after + up, low + up]], axis=1).T
    return voxelise_mesh(walls, faces, grid)


def dice(first: Array, second: Array) -> float:
    """The overlap of two boolean masks, from 0 to 1."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total)
