"""Push a label mask through a deformation.

Resampling, as SimpleITK does it, would need the deformation's inverse, and iterating for that fails
in a cavity that almost closes. So the mask is forward-warped: it is cut into small tetrahedra,
their corners are moved, and each is rasterised where it lands. That leaves no holes, even in folds.
"""

from itertools import permutations, product

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.registration.bspline import Deformation
from cardiotrack.result.dataset import SliceShifts

# Motion is taken as linear within a cell. At a third of the control points' spacing, that errs by
# under 3 % of the change in displacement from one control point to the next.
CELLS_PER_CONTROL_POINT = 3

_CORNERS = np.array(list(product((0, 1), repeat=3)))
# The six walks along a cube's edges from its first corner to its last, as indices into the corners.
_TETRAHEDRA = np.array([np.cumsum([0, *steps]) for steps in permutations((1, 2, 4))])
_SEAM = 1e-7  # Neighbours overlap by this much, so that rounding loses no voxel on a shared face.


@njit(inline="always")
def _strongest_label(
    mask: Array, x: float, y: float, z: float, labels: Array, shares: Floats
) -> int:
    """The label with the greatest linear interpolation weight. The last two are scratch space."""
    i, j, k, mixed = int(x), int(y), int(z), False
    for n in range(8):
        a, b, c = n >> 2, n >> 1 & 1, n & 1
        labels[n] = mask[k + c, j + b, i + a]
        mixed |= labels[n] != labels[0]
    if not mixed:
        return labels[0]
    shares[:] = 0.0
    for n in range(8):
        a, b, c = n >> 2, n >> 1 & 1, n & 1
        first = 0
        while labels[first] != labels[n]:
            first += 1
        shares[first] += (1 - abs(x - i - a)) * (1 - abs(y - j - b)) * (1 - abs(z - k - c))
    best = 0
    for n in range(1, 8):
        if shares[n] > shares[best]:
            best = n
    return labels[best]


@njit(inline="always")
def _barycentric_planes(corners: Floats, planes: Floats) -> bool:
    """Fill ``planes[n] @ (x, y, z, 1)``, the weight of corner ``n``. False if they are flat."""
    for n in range(4):
        a, b, c = corners[(n + 1) % 4], corners[(n + 2) % 4], corners[(n + 3) % 4]
        height = offset = 0.0
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            planes[n, axis] = (b[u] - a[u]) * (c[v] - a[v]) - (b[v] - a[v]) * (c[u] - a[u])
            height += planes[n, axis] * (corners[n, axis] - a[axis])
            offset -= planes[n, axis] * a[axis]
        if abs(height) < 1e-12:
            return False
        planes[n, 3] = offset
        for axis in range(4):
            planes[n, axis] /= height
    return True


@njit(inline="always")
def _span(corners: Floats, axis: int, count: int) -> tuple[int, int]:
    """The range of voxels along one axis that the corners enclose."""
    low = min(corners[0, axis], corners[1, axis], corners[2, axis], corners[3, axis])
    high = max(corners[0, axis], corners[1, axis], corners[2, axis], corners[3, axis])
    return max(int(np.ceil(low - _SEAM)), 0), min(int(np.floor(high + _SEAM)) + 1, count)


@njit(inline="always")
def _row(planes: Floats, y: int, z: int, first: int, stop: int) -> tuple[int, int]:
    """The range of voxels in a row at which no corner's weight is negative."""
    low, high = float(first), stop - 1.0
    for n in range(4):
        slope, rest = planes[n, 0], planes[n, 1] * y + planes[n, 2] * z + planes[n, 3] + _SEAM
        if slope > 0:
            low = max(low, -rest / slope)
        elif slope < 0:
            high = min(high, -rest / slope)
        elif rest < 0:
            return 0, 0
    return (int(np.ceil(low)), int(high) + 1) if low <= high else (0, 0)


@njit(inline="always")
def _source_of(
    planes: Floats, source: Floats, x: int, y: int, z: int
) -> tuple[float, float, float]:
    u = v = w = 0.0
    for n in range(4):
        weight = planes[n, 0] * x + planes[n, 1] * y + planes[n, 2] * z + planes[n, 3]
        u, v, w = u + weight * source[n, 0], v + weight * source[n, 1], w + weight * source[n, 2]
    return u, v, w


@njit(nogil=True, cache=True, error_model="numpy")
def _paint(
    mask: Array, sources: Floats, targets: Floats, cells: Array, fills: Array, painted: Array
) -> None:
    """Paint ``cells``, whose eight nodes go from ``sources`` in ``mask`` to ``targets``.

    A cell that lies within one label has it in ``fills``, and needs no look at the mask.
    """
    source, target, planes = np.empty((4, 3)), np.empty((4, 3)), np.empty((4, 4))
    labels, shares = np.empty(8, mask.dtype), np.empty(8)
    for cell in range(len(cells)):
        for tetrahedron in range(len(_TETRAHEDRA)):
            for n in range(4):
                node = cells[cell, _TETRAHEDRA[tetrahedron, n]]
                for axis in range(3):
                    source[n, axis], target[n, axis] = sources[node, axis], targets[node, axis]
            first_z, stop_z = _span(target, 2, painted.shape[0])
            if first_z >= stop_z or not _barycentric_planes(target, planes):
                continue
            first_y, stop_y = _span(target, 1, painted.shape[1])
            first_x, stop_x = _span(target, 0, painted.shape[2])
            for z in range(first_z, stop_z):
                for y in range(first_y, stop_y):
                    first, stop = _row(planes, y, z, first_x, stop_x)
                    for x in range(first, stop):
                        if fills[cell]:
                            painted[z, y, x] = fills[cell]
                        elif not painted[z, y, x]:
                            u, v, w = _source_of(planes, source, x, y, z)
                            painted[z, y, x] = _strongest_label(mask, u, v, w, labels, shares)


class MaskWarper:
    """An ED mask, cut into cells once and then pushed to any phase."""

    def __init__(
        self, mask: Array, grid: Grid, deformation: Deformation, shifts: SliceShifts | None = None
    ) -> None:
        self._grid, self._deformation, self._dtype = grid, deformation, mask.dtype
        self._shifts = shifts or SliceShifts(grid)
        filled = [np.flatnonzero(mask.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2))]
        first, last = (np.array([along[end] for along in filled]) for end in (0, -1))
        crop = mask[first[2] : last[2] + 1, first[1] : last[1] + 1, first[0] : last[0] + 1]
        self._mask = np.pad(crop.astype(np.int32), 1)

        # No label reaches further than half a voxel beyond the outermost voxels that hold it.
        extent = last - first + 1
        lattice = deformation.lattice
        cell_mm = lattice.spacing[lattice.size > 1].min() / CELLS_PER_CONTROL_POINT
        counts = np.ceil(extent * grid.spacing / cell_mm).astype(int)
        if grid.is_plane:
            counts[2] = 1
        edges = [np.linspace(0.5, 0.5 + n, m + 1) for n, m in zip(extent, counts, strict=True)]
        cells, self._fills = _labelled_cells(self._mask, edges)
        corners = np.ravel_multi_index(tuple((cells[:, np.newaxis] + _CORNERS).T), counts + 1).T
        nodes, numbers = np.unique(corners, return_inverse=True)
        self._cells = np.ascontiguousarray(numbers.reshape(corners.shape))
        places = np.unravel_index(nodes, counts + 1)
        self._sources = np.column_stack([e[n] for e, n in zip(edges, places, strict=True)])
        self._ed_index = self._sources + (first - 1)
        self._aligned = self._shifts.acquired_to_aligned(grid.to_lps(self._ed_index))

    def at(self, phase: int) -> Array:
        """The ``(z, y, x)`` mask at ``phase``, on the grid that it came on."""
        grid = self._grid
        moved = self._deformation.ed_to_phase(self._aligned, phase)
        moved = self._shifts.aligned_to_acquired(moved)
        targets = grid.to_index(moved)
        if grid.is_plane:
            targets[..., 2] = self._ed_index[..., 2]
        box = grid.box_around(moved, 0.0)
        targets -= [box[axis].start for axis in "xyz"]
        painted = np.zeros(grid.crop(box).shape, np.int32)
        _paint(self._mask, self._sources, targets, self._cells, self._fills, painted)
        whole = np.zeros(grid.shape, self._dtype)
        whole[box["z"], box["y"], box["x"]] = painted
        return whole


def _labelled_cells(mask: Array, edges: list[Floats]) -> tuple[Array, Array]:
    """The ``(x, y, z)`` of each cell that can hold a label, and its only label or else 0."""
    least = most = np.ascontiguousarray(mask.T)
    for axis, positions in enumerate(edges):
        ends = zip(np.floor(positions[:-1]), np.ceil(positions[1:]) + 1, strict=True)
        reaches = [np.arange(first, stop, dtype=int) for first, stop in ends]
        least = np.stack([least.take(reach, axis).min(axis) for reach in reaches], axis)
        most = np.stack([most.take(reach, axis).max(axis) for reach in reaches], axis)
    labelled = (least != 0) | (most != 0)
    return np.argwhere(labelled), np.where(least == most, most, 0)[labelled]
