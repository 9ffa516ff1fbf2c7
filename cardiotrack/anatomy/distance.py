"""Distances between contours."""

import numpy as np
from scipy.spatial import KDTree

from cardiotrack.anatomy.normals import vertex_weights
from cardiotrack.anatomy.template import template_of
from cardiotrack.anatomy.vectors import dot, length, unit
from cardiotrack.arrays import Floats, Points

# The nearest face is among those with the nearest centres, but for slivers at the very apex.
_CANDIDATE_FACES = 8


def _to_edges(points: Points, starts: Points, ends: Points) -> Floats:
    edges = ends - starts
    share = np.clip(dot(points - starts, edges) / np.maximum(dot(edges, edges), 1e-30), 0, 1)
    return length(points - starts - share[..., np.newaxis] * edges)


def _to_triangles(points: Points, corners: Points) -> Floats:
    following = np.roll(corners, -1, axis=-2)
    edges, offsets = following - corners, points[..., np.newaxis, :] - corners
    normals = unit(np.cross(edges[..., 0, :], edges[..., 1, :]))
    is_over = (dot(np.cross(edges, offsets), normals[..., np.newaxis, :]) > 0).all(axis=-1)
    to_border = _to_edges(points[..., np.newaxis, :], corners, following).min(axis=-1)
    return np.where(is_over, np.abs(dot(offsets[..., 0, :], normals)), to_border)


def distance_to_contour(points: Points, vertices: Points) -> Floats:
    """The distance in mm from each of ``(point, 3)`` to one phase's surface or curve."""
    template = template_of(vertices)
    if template.geometry == "surface":
        corners = vertices[template.faces]
        _, nearest = KDTree(corners.mean(axis=1)).query(points, _CANDIDATE_FACES)
        return _to_triangles(points[:, np.newaxis], corners[nearest]).min(axis=1)
    return _to_edges(points[:, np.newaxis], vertices, np.roll(vertices, -1, axis=0)).min(axis=1)


def surface_distance(first: Points, second: Points) -> Floats:
    """The symmetric mean distance in mm between two walls, shaped like their leading axes.

    Each wall's points count by the area around them, and go to the nearest point of the other
    contour, so the vertices need not correspond.
    """
    distances = np.empty(first.shape[:-2])
    for n in np.ndindex(distances.shape):
        there = vertex_weights(first[n]) @ distance_to_contour(first[n], second[n])
        back = vertex_weights(second[n]) @ distance_to_contour(second[n], first[n])
        distances[n] = (there + back) / 2
    return distances[()]
