"""Bend a surface smoothly towards measured borders, by Gaussian-process regression."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, SURFACE, Contour
from cardiotrack.anatomy.geometry import outward_normals, voxelise
from cardiotrack.anatomy.vectors import dot, length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.segment.outline import Outline, draw_outlines

_LENGTH_SCALE = 0.16  # The kernel's, as a share of the ventricle's length.
_THINNEST = 0.025  # Of the ventricle's length.
_NOISE = 1.5  # The variance of a point's error over that of the surface's.


def gaussian_process(
    at: Points,
    places: Points,
    values: Floats,
    *,
    length_mm: float,
    noise: Floats | float,
    directions: Floats | None = None,
) -> Floats:
    """The posterior mean ``(point, component)`` of a smooth field, from noisy ``values``.

    The kernel is a squared exponential of scale ``length_mm``, and ``noise`` is each value's
    variance over the field's. The field is a scalar or, given unit ``directions``, a vector whose
    projections on them are the values. scikit-learn's regressor cannot take such projections.
    """
    directions = np.ones((len(places), 1)) if directions is None else directions

    def kernel(points: Points) -> Floats:
        return np.exp(-0.5 * cdist(points, places, "sqeuclidean") / length_mm**2)

    covariance = kernel(places) * (directions @ directions.T) + noise * np.eye(len(places))
    return kernel(at) @ (np.linalg.solve(covariance, values)[:, np.newaxis] * directions)


def draw_surfaces(contour: Contour, rings: Mapping[int, Outline], grid: Grid) -> Array:
    """Labels on ``grid``. A slice that lies mostly inside the surfaces keeps its own outline."""
    assert contour.epi is not None
    labels = np.where(voxelise(contour.epi, grid), MYOCARDIUM, 0).astype(np.uint8)
    labels[voxelise(contour.endo, grid)] = CAVITY
    drawn = draw_outlines(list(rings.values()), grid)
    for z in np.flatnonzero(drawn.any(axis=(1, 2))):
        inside = np.count_nonzero(labels[z]) > 0.5 * np.count_nonzero(drawn[z])
        labels[z] = drawn[z] if inside else 0
    return labels


def fit_to_outlines(contour: Contour, outlines: Sequence[Outline]) -> Contour:
    """The surfaces, bent smoothly to pass through the outlines."""
    assert contour.epi is not None
    endo = np.concatenate([one.endo[::2] for one in outlines])
    epi = np.concatenate([one.epi[::2][one.is_wall[::2] > 0.5] for one in outlines])
    inner, outer = _fitted(contour.endo, endo), _fitted(contour.epi, epi)
    return replace(contour, endo=inner, epi=_clear_of(outer, inner))


def _clear_of(epi: Points, endo: Points) -> Points:
    """The surfaces are bent separately, so where the wall is thin they could cross."""
    wall = endo[SURFACE.is_wall]
    nearest = KDTree(wall).query(epi)[1]
    normals = outward_normals(endo)[SURFACE.is_wall][nearest]
    lacking = _THINNEST * length(endo[0] - endo[-1]) - dot(epi - wall[nearest], normals)
    return epi + (np.maximum(lacking, 0) * SURFACE.is_wall)[:, np.newaxis] * normals


def _fitted(vertices: Points, points: Points) -> Points:
    """Non-rigid iterative closest point, on the points' distances along the surface's normals."""
    scale = _LENGTH_SCALE * float(length(vertices[0] - vertices[-1]))
    for _ in range(2):
        nearest = KDTree(vertices).query(points)[1]
        places, normals = vertices[nearest], outward_normals(vertices)[nearest]
        residuals = np.clip(dot(points - places, normals), -scale / 2, scale / 2)
        vertices = vertices + gaussian_process(
            vertices, places, residuals, length_mm=scale, noise=_NOISE, directions=normals
        )
    return vertices
