"""How much a contour encloses."""

import numpy as np

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.template import SURFACE, template_of
from cardiotrack.anatomy.vectors import area_vector, dot, length, unit
from cardiotrack.arrays import Array, Floats, Points

# Scanners use 20 discs. More of them give the same volume without its dependence on the count.
DISCS = 100


def cone_volumes(vertices: Points, faces: Array, tip: Points) -> Floats:
    """The signed volume between each face and ``tip``, shaped ``(..., face)``."""
    centred = vertices - tip[..., np.newaxis, :]
    a, b, c = (centred.take(corner, axis=-2) for corner in faces.T)
    return dot(a, np.cross(b, c)) / 6


def enclosed_volume(vertices: Points) -> Floats:
    """The volume in mm3 of ``(..., vertex, 3)`` positions.

    An apical curve's is by the single-plane method of discs. A ring has none.
    """
    if template_of(vertices).geometry == "surface":
        return cone_volumes(vertices, SURFACE.faces, vertices.mean(axis=-2)).sum(axis=-1)
    diameters, height = disc_diameters(vertices)
    return np.pi / 4 * (diameters**2).mean(axis=-1) * height


def enclosed_area(curve: Points) -> Floats:
    """The area in mm2 inside a ring, or inside an apical curve and its mitral line."""
    return length(area_vector(curve))


def cavity_size(vertices: Points) -> Floats:
    """The volume, or a ring's area: what is least at end-systole."""
    is_ring = template_of(vertices).geometry == "ring"
    return enclosed_area(vertices) if is_ring else enclosed_volume(vertices)


def disc_diameters(curve: Points) -> tuple[Floats, Floats]:
    """An apical curve's ``(..., DISCS)`` widths from mitral centre to apex, and that length.

    Discs are at right angles to the long axis. Where the mitral line is oblique, the corner that
    it cuts from the first discs equals the corner that lies below them, so they run to the wall.
    """
    base, apex = long_axis(curve)
    axis = unit(apex - base)
    sideways = np.cross(unit(area_vector(curve)), axis)
    centred = curve - base[..., np.newaxis, :]
    height = dot(centred, axis[..., np.newaxis, :])
    offset = dot(centred, sideways[..., np.newaxis, :])
    # Continue both walls from the hinges to below the first disc.
    below = np.minimum(height.min(axis=-1, keepdims=True), 0) - 1
    height = np.concatenate([below, height, below], axis=-1)
    offset = np.concatenate([offset[..., :1], offset, offset[..., -1:]], axis=-1)

    axis_length = length(apex - base)
    levels = (axis_length[..., np.newaxis] * (np.arange(DISCS) + 0.5) / DISCS)[..., np.newaxis]
    start, end = height[..., np.newaxis, :-1], height[..., np.newaxis, 1:]
    crossing = (end > levels).astype(float) - (start > levels)
    share = (levels - start) / np.where(end == start, 1.0, end - start)
    met = offset[..., np.newaxis, :-1] + share * np.diff(offset)[..., np.newaxis, :]
    return np.abs((crossing * met).sum(axis=-1)), axis_length
