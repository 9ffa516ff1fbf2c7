"""Directions and areas on a contour."""

import numpy as np

from cardiotrack.anatomy.template import ANGLES, SURFACE, template_of
from cardiotrack.anatomy.vectors import area_vector, length, unit
from cardiotrack.arrays import Floats, Points


def outward_normals(vertices: Points) -> Floats:
    """Unit normals of ``(..., vertex, 3)`` positions. A curve's lie in its plane.

    The rim's are those of the wall, unmixed with the valve's.
    """
    geometry = template_of(vertices).geometry
    if geometry == "surface":
        return _surface_normals(vertices)
    if geometry == "ring":
        tangents = np.roll(vertices, -1, axis=-2) - np.roll(vertices, 1, axis=-2)
    else:
        tangents = np.asarray(np.gradient(vertices, axis=-2))
    return unit(np.cross(tangents, area_vector(vertices)[..., np.newaxis, :]))


def _surface_normals(vertices: Points) -> Floats:
    leading = vertices.shape[:-2]
    rings = vertices[..., 1:-1, :].reshape(*leading, -1, ANGLES, 3)
    apex, centre = (
        np.broadcast_to(vertices[..., pole, None, None, :], (*leading, 1, ANGLES, 3))
        for pole in (0, -1)
    )
    columns = np.concatenate([apex, rings, centre], axis=-3)
    along = columns[..., 2:, :, :] - columns[..., :-2, :, :]
    rim = len(SURFACE.rings) - 1
    along[..., rim, :, :] = rings[..., rim, :, :] - rings[..., rim - 1, :, :]
    around = np.roll(rings, -1, axis=-2) - np.roll(rings, 1, axis=-2)
    normals = [
        area_vector(rings[..., :1, :, :]),
        np.cross(along, around).reshape(*leading, -1, 3),
        -area_vector(rings[..., -1:, :, :]),
    ]
    return unit(np.concatenate(normals, axis=-2))


def vertex_areas(vertices: Points) -> Floats:
    """The wall's area, or a curve's length, that belongs to each of ``(..., vertex, 3)``.

    Vertices across the valve have none.
    """
    template = template_of(vertices)
    count = template.vertex_count
    if template.geometry == "surface":
        cells = template.faces[template.is_wall[template.faces].all(axis=1)]
        a, b, c = (vertices.take(corner, axis=-2) for corner in cells.T)
        sizes: Floats = length(np.cross(b - a, c - a)) / 2
    else:
        starts = np.arange(count - (template.geometry == "apical"))
        cells = np.column_stack([starts, (starts + 1) % count])
        sizes = length(vertices[..., cells[:, 1], :] - vertices[..., cells[:, 0], :])
    corners = cells.shape[1]
    shares = np.repeat(sizes.reshape(-1, len(cells)) / corners, corners, axis=1)
    areas = [np.bincount(cells.ravel(), row, count) for row in shares]
    return np.reshape(areas, vertices.shape[:-1])


def vertex_weights(vertices: Points) -> Floats:
    """``vertex_areas`` as shares of the wall."""
    areas = vertex_areas(vertices)
    return areas / areas.sum(axis=-1, keepdims=True)
