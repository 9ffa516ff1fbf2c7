"""Fit the template to a mesh or to loose points, by way of a fine mask."""

from dataclasses import replace

import numpy as np
import scipy
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.spatial import ConvexHull, KDTree

from cardiotrack.anatomy.contour import Contour, Geometry
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import voxelise_mesh, voxelise_polygon
from cardiotrack.anatomy.vectors import area_vector, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.messages import InputError

_VOXELS_ALONG = 96
_PIXELS_ALONG = 400
_FEWEST_POINTS = 5
_WALL = (0.12, 0.35)  # A thin and a normal wall, as the log of outer over inner radius.
_MOST_INSIDE = 0.19  # In ACDC's training masks: to 0.18 for one layer, from 0.19 for two at ED.


def fit_mesh(vertices: Points, faces: Array) -> Contour:
    """The contour of a triangle mesh: an endocardium, open or closed, or the whole wall."""
    _check(vertices)
    vertices, merged = np.unique(np.asarray(vertices, dtype=float), axis=0, return_inverse=True)
    faces = np.unique(np.sort(merged.reshape(-1)[faces], axis=1), axis=0)
    vertices, faces, valve = _closed(vertices, faces)
    grid = _grid_around(vertices, _VOXELS_ALONG)
    mask = voxelise_mesh(vertices, faces, grid)
    if not mask.any():
        raise InputError("The mesh encloses no volume.")
    contour = fit_mask(_with_cavity(mask, grid), grid, cavity=1, towards_base=valve)
    return replace(contour, labels=None)


def fit_points(points: Points, *, geometry: Geometry | None = None) -> Contour:
    """The contour through endocardial points in any order: a curve if they lie in one plane."""
    _check(points)
    points = np.unique(np.asarray(points, dtype=float), axis=0)
    spreads = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    if len(points) < _FEWEST_POINTS or spreads[1] < 0.05 * spreads[0]:
        raise InputError(f"A contour needs at least {_FEWEST_POINTS} points, not all on one line.")
    is_flat = spreads[2] < 0.05 * spreads[1]
    if (share := _share_inside(points, 2 if is_flat else 3)) > _MOST_INSIDE:
        raise InputError(
            f"The points lie on several surfaces: {share:.0%} of them lie inside others. "
            "Keep only the LV endocardium's in one phase, or name each point's surface in a column."
        )
    if is_flat:
        grid = _grid_around(points, _PIXELS_ALONG, plane=True)
        index = grid.to_index(points)
        x, y, _ = (index - index.mean(axis=0)).T
        mask = voxelise_polygon(points[np.argsort(np.arctan2(y, x))], grid)
    else:
        grid = _grid_around(points, _VOXELS_ALONG)
        mask = voxelise_mesh(*_mesh_through(points), grid)
    return replace(fit_mask(mask, grid, geometry=geometry), labels=None)


def _share_inside(points: Points, dimensions: int) -> float:
    """The share of the points that have another a wall's thickness straight outside them."""
    rounded = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0][:, :dimensions]
    radii = np.maximum(np.linalg.norm(rounded, axis=1), 1e-12)
    directions, some = rounded / radii[:, np.newaxis], slice(None, None, 1 + len(points) // 300)
    rises = np.log(radii / radii[some, np.newaxis])
    angles = np.arccos(np.clip(directions[some] @ directions.T, -1, 1))
    is_outside = (rises > _WALL[0]) & (angles < np.minimum(rises, _WALL[1]) / 2)
    return float(is_outside.any(axis=1).mean())


def _check(points: Points) -> None:
    if len(points) < 4 or not np.isfinite(points).all() or not np.ptp(points, axis=0).any():
        raise InputError("The contour has too few points, or coordinates that are not numbers.")


def _grid_around(points: Points, count: int, *, plane: bool = False) -> Grid:
    """A grid along the points' principal axes, with ``count`` voxels along the longest side."""
    centre = points.mean(axis=0)
    axes = np.linalg.svd(points - centre, full_matrices=False)[2]
    # Tilted, because a flat valve that lay along a layer of voxels would be rounded to that layer.
    turn = np.linalg.qr(np.eye(3) + 0.2 * np.tri(3, k=-1) * [[1], [1], [not plane]])[0]
    axes = turn @ axes
    local = (points - centre) @ axes.T
    step = 1.1 * np.ptp(local, axis=0).max() / count
    low, high = local.min(axis=0) - 4 * step, local.max(axis=0) + 4 * step
    if plane:
        low[2] = high[2] = 0
    x, y, z = (int(n) + 1 for n in (high - low) / step)
    return Grid.from_axes((z, y, x), axes.T * step, centre + low @ axes)


def _closed(vertices: Points, faces: Array) -> tuple[Points, Array, Floats | None]:
    """The mesh with a fan across each hole, and the direction of the largest hole, if any."""
    edges = np.sort(np.stack([faces, np.roll(faces, -1, axis=1)], axis=-1).reshape(-1, 2), axis=1)
    edges, uses = np.unique(edges[edges[:, 0] != edges[:, 1]], axis=0, return_counts=True)
    free = edges[uses % 2 == 1]
    if not len(free):
        return vertices, faces, None
    graph = coo_array((np.ones(len(free)), free.T), shape=(len(vertices),) * 2)
    hole_of_vertex = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    _, hole = np.unique(hole_of_vertex[free[:, 0]], return_inverse=True)
    centres = np.stack([vertices[free[hole == n]].mean(axis=(0, 1)) for n in range(hole.max() + 1)])
    closed = np.vstack([vertices, centres])
    fans = np.column_stack([free, len(vertices) + hole])
    areas = np.bincount(hole, length(area_vector(closed[fans])))
    is_valve = areas.max() > 0.03 * length(area_vector(vertices[faces])).sum()
    valve = unit(centres[areas.argmax()] - vertices.mean(axis=0)) if is_valve else None
    return closed, np.vstack([faces, fans]), valve


def _with_cavity(mask: Array, grid: Grid) -> Array:
    """Label 1 for a solid. For a cup, which is the wall: 2, and 1 for what it holds."""
    x, y, z = np.round(np.argwhere(mask).mean(axis=0)).astype(int)[::-1]
    if mask[z, y, x]:
        return mask.astype(np.uint8)
    points = grid.to_lps(np.argwhere(mask & ~ndimage.binary_erosion(mask))[:, ::-1].astype(float))
    held = voxelise_mesh(points, ConvexHull(points).simplices, grid) & ~mask
    # Opening removes the film between the wall's outside and the hull.
    return np.where(mask, 2, ndimage.binary_opening(held, iterations=2)).astype(np.uint8)


def _mesh_through(points: Points) -> tuple[Points, Array]:
    """A smooth closed mesh through points on a star-shaped surface, flat across the valve."""
    centre = points.mean(axis=0)
    stretch = np.linalg.cholesky(np.cov(points.T))
    round_points = (points - centre) @ np.linalg.inv(stretch).T
    known = unit(round_points)
    corners = ConvexHull(known).simplices
    # Fill each triangle between neighbouring points with further ones.
    shares = np.array([[4, 1, 1], [1, 4, 1], [1, 1, 4], [3, 3, 0], [0, 3, 3], [3, 0, 3]]) / 6
    flat = np.unique((shares @ round_points[corners]).reshape(-1, 3).round(9), axis=0)
    radius = scipy.interpolate.RBFInterpolator(
        known, length(round_points), smoothing=1e-3, neighbors=min(len(known), 30)
    )(unit(flat))
    filled = np.vstack([round_points, unit(flat) * radius[:, np.newaxis]])
    # No points lie on the valve, so the smooth surface would bulge into the atrium there.
    hull = ConvexHull(round_points)
    sides = hull.equations[:, :3]
    areas = length(area_vector(round_points[hull.simplices]))
    near = KDTree(sides).query_ball_point(sides, 0.05)
    widest = hull.equations[np.argmax([areas[group].sum() for group in near])]
    beyond = np.maximum(filled @ widest[:3] / -widest[3], 1)
    filled /= beyond[:, np.newaxis]
    return centre + filled @ stretch.T, ConvexHull(unit(filled)).simplices
