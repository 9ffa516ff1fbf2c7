"""Find the base and the apex of a cavity mask, in any orientation."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.masks import VentricleMask
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid, slice_normal, thick_axis

_SAMPLES = 6000
_NEAR = np.cos(np.radians(35))


@dataclass(frozen=True, eq=False)
class CavityLandmarks:
    """A point just inside each end of the cavity, and the valve plane's outward normal."""

    base: Points
    apex: Points
    valve_normal: Floats
    is_sure: bool
    """False where the shape hardly tells the base from the apex."""


def sample_points(mask: Array, grid: Grid) -> Points:
    """Points that fill a mask evenly, and are the same however its voxels are stored."""
    index = np.argwhere(mask)[:, ::-1]
    if len(index) > 4 * _SAMPLES:
        # Whole blocks counted from the middle, since a stride would depend on the storage order.
        step = np.ceil((len(index) / _SAMPLES) ** (1 / (2 if grid.is_plane else 3)))
        sizes = np.maximum(np.round(step * np.median(grid.spacing) / grid.spacing), 1)
        from_middle = np.abs(2 * index - index.min(axis=0) - index.max(axis=0)) // 2
        index = index[(from_middle % sizes == sizes // 2)[:, : 3 - grid.is_plane].all(axis=1)]
    points = grid.to_lps(index.astype(float))
    if (axis := thick_axis(grid)) is not None:
        points = np.concatenate([points + s * grid.affine[:3, axis] for s in (-1 / 3, 0, 1 / 3)])
    return points


def _opening(cavity: Array, wall: Array, grid: Grid) -> Floats:
    """The summed area vector of the cavity's faces that no wall covers, over its cross-section."""
    outside = ~(cavity | wall)
    counts = [
        np.count_nonzero(cavity & np.roll(outside, -1, axis))
        - np.count_nonzero(cavity & np.roll(outside, 1, axis))
        for axis in (2, 1, 0)
    ]
    vector = counts @ np.linalg.inv(grid.affine[:3, :3]) * grid.voxel_volume
    size = np.count_nonzero(cavity) * grid.voxel_volume
    if grid.is_plane:
        return vector / np.sqrt(size * grid.spacing[2])
    return vector / size ** (2 / 3)


def _directions(grid: Grid, count: int) -> Floats:
    """Evenly spread unit vectors: on a circle in a single slice, else a Fibonacci sphere."""
    steps = np.arange(count) + 0.5
    if grid.is_plane:
        angle, first = 2 * np.pi * steps[:, np.newaxis] / count, grid.directions[:, 0]
        return np.cos(angle) * first + np.sin(angle) * np.cross(grid.normal, first)
    height, angle = 1 - 2 * steps / count, np.pi * (3 - np.sqrt(5)) * steps
    radius = np.sqrt(1 - height**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])


def _base_from_shape(centred: Points, grid: Grid) -> tuple[Floats, float]:
    """The direction of the base and the skewness along it: a ventricle is long and tapers."""
    candidates = _directions(grid, 720)
    bonus = np.zeros(len(candidates))
    if (normal := slice_normal(grid)) is not None:
        # Thick slices through a ventricle are nearly always short-axis ones.
        candidates, bonus = np.vstack([candidates, normal, -normal]), np.append(bonus, [0.3, 0.3])
    second = centred.T @ centred / len(centred)
    third = np.einsum("ni,nj,nk->ijk", centred, centred, centred) / len(centred)
    spread = np.sqrt(np.einsum("ij,ni,nj->n", second, candidates, candidates))
    skewness = -np.einsum("ijk,ni,nj,nk->n", third, candidates, candidates, candidates) / spread**3
    best = np.argmax(skewness + 0.7 * np.log(spread) + bonus)
    return candidates[best], float(skewness[best])


def _valve_normal(centred: Points, grid: Grid, rough: Floats) -> Floats:
    """The normal of the flat end near the direction ``rough``, or ``rough`` if the end is round."""
    normal = slice_normal(grid)
    if normal is not None and abs(normal @ rough) > _NEAR:
        return normal * np.sign(normal @ rough)
    candidates = _directions(grid, 720 if grid.is_plane else 3000)
    candidates = candidates[candidates @ rough > _NEAR]
    spread = np.sqrt(np.einsum("ij,ni,nj->n", np.cov(centred.T), candidates, candidates))
    heights = candidates @ centred[centred @ rough > 0].T
    outermost = max(len(centred) // 50, 1)
    reach = np.partition(heights, -outermost, axis=1)[:, -outermost:].mean(axis=1) / spread
    # In standard deviations, every ellipsoid reaches equally far in all directions. A cut one
    # reaches least along the normal of the cut.
    round_reach = 1.88 if grid.is_plane else 1.99
    return candidates[reach.argmin()] if reach.min() < 0.95 * round_reach else rough


def _end(points: Points, direction: Floats, share: float) -> Points:
    """The centre of the ``share`` of the points that lie furthest along ``direction``."""
    height = points @ direction
    beyond = np.maximum(height - np.quantile(height, 1 - share), 0) + 1e-9 * (
        height == height.max()
    )
    return np.average(points, axis=0, weights=np.sqrt(beyond))


def _rough_base(mask: VentricleMask) -> tuple[Floats, bool]:
    """The direction of the wall's opening, or else of the wider end, and whether it is clear."""
    if mask.with_wall is not None:
        gap = _opening(mask.cavity, mask.with_wall, mask.grid)
        if length(gap) > 0.2:
            return gap, True
    # The epicardium tapers even where an aneurysm makes the cavity widest at the apex.
    points = sample_points(mask.cavity if mask.with_wall is None else mask.with_wall, mask.grid)
    direction, skewness = _base_from_shape(points - points.mean(axis=0), mask.grid)
    return direction, skewness > 0.05


def find_landmarks(mask: VentricleMask, towards_base: Floats | None = None) -> CavityLandmarks:
    """The cavity's base, apex and valve plane. ``towards_base`` need only be roughly right."""
    grid = mask.grid
    points = sample_points(mask.cavity, grid)
    centre = points.mean(axis=0)
    centred = points - centre
    towards_base, is_sure = _rough_base(mask) if towards_base is None else (towards_base, True)
    valve_normal = _valve_normal(centred, grid, unit(towards_base))
    base = _end(points, valve_normal, 0.15)
    stacked = slice_normal(grid)
    is_stack = stacked is not None and length(np.cross(stacked, valve_normal)) < 1e-6
    apex = _end(points, -valve_normal if is_stack else unit(centre - base), 0.02)
    return CavityLandmarks(base, apex, valve_normal, is_sure)
