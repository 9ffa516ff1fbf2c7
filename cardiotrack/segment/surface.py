"""Bend a surface smoothly towards measured borders, by Gaussian-process regression."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.contour import SURFACE, Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import dot, length
from cardiotrack.anatomy.voxelise import voxelise
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.segment.atlas_registration import AtlasWarp, priors_at
from cardiotrack.segment.outline import Outline, draw_outlines
from cardiotrack.segment.slices import CAVITY, MYOCARDIUM

_AROUND_VENTRICLE = Grid.from_axes((62, 52, 52), 2.2 * np.eye(3), np.array([-56, -56, -114.0]))
_REACH = 0.16  # Of the ventricle's length: how far along the surface an outline's point pulls.
_THINNEST = 0.025  # Of the ventricle's length.
_SLACK = 1.5  # The variance of a point's error over that of the surface's.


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


def atlas_surfaces(tissues: Floats, warp: AtlasWarp, septum: Floats | None) -> Contour:
    """The surfaces of the registered atlas's own ventricle."""
    grid = Grid(_AROUND_VENTRICLE.shape, np.linalg.inv(warp.pose) @ _AROUND_VENTRICLE.affine)
    priors = priors_at(tissues, warp.patient_to_atlas(grid.centres()))
    labels = np.where(priors[..., CAVITY] + priors[..., MYOCARDIUM] > 0.5, MYOCARDIUM, 0)
    labels[priors[..., CAVITY] > 0.5] = CAVITY
    return fit_mask(
        labels,
        grid,
        cavity=CAVITY,
        myocardium=MYOCARDIUM,
        septum=septum,
        towards_base=grid.directions[:, 2],
    )


def fit_to_outlines(contour: Contour, outlines: Sequence[Outline]) -> Contour:
    """The surfaces, bent smoothly to pass through the outlines."""
    assert contour.epi is not None
    endo = np.concatenate([one.endo[::2] for one in outlines])
    epi = np.concatenate([one.epi[::2][one.is_wall[::2] > 0.5] for one in outlines])
    inner, outer = _drawn_to(contour.endo, endo), _drawn_to(contour.epi, epi)
    return replace(contour, endo=inner, epi=_clear_of(outer, inner))


def _clear_of(epi: Points, endo: Points) -> Points:
    """The surfaces are bent separately, so where the wall is thin they could cross."""
    wall = endo[SURFACE.is_wall]
    nearest = KDTree(wall).query(epi)[1]
    normals = outward_normals(endo)[SURFACE.is_wall][nearest]
    lacking = _THINNEST * length(endo[0] - endo[-1]) - dot(epi - wall[nearest], normals)
    return epi + (np.maximum(lacking, 0) * SURFACE.is_wall)[:, np.newaxis] * normals


def _drawn_to(vertices: Points, points: Points) -> Points:
    """Gaussian-process regression of the points' offsets from the surface, as a smooth field."""
    reach = _REACH * float(length(vertices[0] - vertices[-1]))
    for _ in range(2):
        nearest = KDTree(vertices).query(points)[1]
        normals = outward_normals(vertices)[nearest]
        misses = np.clip(dot(points - vertices[nearest], normals), -reach / 2, reach / 2)
        kernel = np.exp(-0.5 * cdist(vertices, vertices[nearest], "sqeuclidean") / reach**2)
        among = kernel[nearest] * (normals @ normals.T) + _SLACK * np.eye(len(points))
        vertices = vertices + kernel @ (np.linalg.solve(among, misses)[:, np.newaxis] * normals)
    return vertices
