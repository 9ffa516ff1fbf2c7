"""Normals, areas, volumes, distances, cross-sections and masks of a contour."""

from warnings import catch_warnings, filterwarnings

import numpy as np
from numba import njit

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.contour import ANGLES, CAP_RINGS, SURFACE, template_of
from cardiotrack.anatomy.vectors import area_vector, dot, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid

# Keeps rows of voxel centres off the edges that two faces share, where they would count twice.
_NUDGE = np.array([1.1e-6, 1.7e-6, 2.9e-6])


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


def with_valve_on_rim(positions: Points, endo: Points) -> Points:
    """Let the cap across the valve follow the rim, since no tissue moves with it."""
    template = template_of(endo)
    if template.geometry != "surface":
        return positions
    rim = (positions - endo)[:, template.rim]
    centre = rim.mean(axis=1, keepdims=True)
    reach = np.linspace(1, 0, CAP_RINGS + 2)[1:-1].repeat(ANGLES)[:, np.newaxis]
    cap = np.concatenate(
        [centre + reach * np.tile(rim - centre, (1, CAP_RINGS, 1)), centre], axis=1
    )
    followed = positions.copy()
    followed[:, ~template.is_wall] = endo[~template.is_wall] + cap
    return followed


def _shared_by_corners(sizes: Floats, cells: Array, count: int) -> Floats:
    """Divide ``(..., cell)`` sizes equally among each cell's corners, giving ``(..., count)``."""
    corners = cells.shape[1]
    shares = np.repeat(sizes.reshape(-1, len(cells)) / corners, corners, axis=1)
    sums = [np.bincount(cells.ravel(), row, count) for row in shares]
    return np.reshape(sums, (*sizes.shape[:-1], count))


def vertex_lengths(vertices: Points, lines: Array, *, closed: bool) -> Floats:
    """The length along ``(line, step)`` vertex indices that belongs to each vertex."""
    edges = np.stack([lines, np.roll(lines, -1, axis=1)], axis=-1)
    edges = (edges if closed else edges[:, :-1]).reshape(-1, 2)
    sizes = length(vertices[..., edges[:, 1], :] - vertices[..., edges[:, 0], :])
    return _shared_by_corners(sizes, edges, vertices.shape[-2])


def vertex_areas(vertices: Points) -> Floats:
    """The wall's area, or a curve's length, that belongs to each of ``(..., vertex, 3)``.

    Vertices across the valve have none.
    """
    template = template_of(vertices)
    if template.geometry != "surface":
        curve = np.arange(template.vertex_count)[np.newaxis]
        return vertex_lengths(vertices, curve, closed=template.geometry == "ring")
    faces = template.faces[template.is_wall[template.faces].all(axis=1)]
    a, b, c = (vertices.take(corner, axis=-2) for corner in faces.T)
    return _shared_by_corners(length(np.cross(b - a, c - a)) / 2, faces, template.vertex_count)


def vertex_weights(vertices: Points) -> Floats:
    """``vertex_areas`` as shares of the wall."""
    areas = vertex_areas(vertices)
    return areas / areas.sum(axis=-1, keepdims=True)


# Scanners use 20 discs. More of them give the same volume without its dependence on the count.
DISCS = 100


def cone_volumes(vertices: Points, faces: Array, tip: Points) -> Floats:
    """The signed volume between each face and ``tip``, shaped ``(..., face)``."""
    centred = vertices - tip[..., np.newaxis, :]
    a, b, c = (centred.take(corner, axis=-2) for corner in faces.T)
    return dot(a, np.cross(b, c)) / 6


def enclosed_volume(vertices: Points) -> Floats:
    """The volume in mm3 inside ``(..., vertex, 3)`` positions in mm, shaped like the leading axes.

    An apical curve's is by the single-plane method of discs. A short-axis ring has none.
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


def distance_to_contour(points: Points, vertices: Points) -> Floats:
    """The distance in mm from each of ``(point, 3)`` to one phase's ``(vertex, 3)`` contour."""
    if template_of(vertices).geometry == "surface":
        with catch_warnings():
            # In a notebook, PyVista imports a progress bar that warns if there are no widgets.
            filterwarnings("ignore", module="tqdm")
            import pyvista

        mesh = pyvista.PolyData.from_regular_faces(vertices.astype(float), SURFACE.faces)
        _, nearest = mesh.find_closest_cell(points, return_closest_point=True)
        return length(points - nearest)
    edges, offsets = np.roll(vertices, -1, axis=0) - vertices, points[:, np.newaxis] - vertices
    share = np.clip(dot(offsets, edges) / np.maximum(dot(edges, edges), 1e-30), 0, 1)
    return length(offsets - share[..., np.newaxis] * edges).min(axis=1)


def surface_distance(first: Points, second: Points) -> Floats:
    """The mean symmetric surface distance in mm between ``(..., vertex, 3)`` contours.

    Each vertex is weighted by its area and measured to the nearest point of the other contour, so
    the vertices need not correspond. The answer is shaped like the leading axes.
    """
    distances = np.empty(first.shape[:-2])
    for n in np.ndindex(distances.shape):
        there = vertex_weights(first[n]) @ distance_to_contour(first[n], second[n])
        back = vertex_weights(second[n]) @ distance_to_contour(second[n], first[n])
        distances[n] = (there + back) / 2
    return distances[()]


def section(vertices: Points, origin: Points, normal: Floats) -> list[Points]:
    """The closed lines in which a plane cuts one phase's surface, the longest first.

    Each is ``(point, 3)`` and ends on its first point. A plane that misses gives none.
    """
    # PyVista's slice takes 0.9 ms for this one's 0.16, and 0.45 s to import for every report.
    height = (vertices - origin) @ normal
    starts, ends = SURFACE.faces, np.roll(SURFACE.faces, -1, axis=1)
    above = height > 0
    # A cut face has one edge that rises through the plane and one that falls. Its neighbour runs
    # along the falling edge the other way, and so rises there.
    rising, falling = ~above[starts] & above[ends], above[starts] & ~above[ends]
    entries = zip(starts[rising].tolist(), ends[rising].tolist(), strict=True)
    exits = zip(ends[falling].tolist(), starts[falling].tolist(), strict=True)
    following = dict(zip(entries, exits, strict=True))
    lines = []
    while following:
        edges = [next(iter(following))]
        while edges[-1] in following:
            edges.append(following.pop(edges[-1]))
        low, high = np.transpose(edges)
        share = (height[low] / (height[low] - height[high]))[:, np.newaxis]
        lines.append(vertices[low] + share * (vertices[high] - vertices[low]))
    return sorted(lines, key=len, reverse=True)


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
    """Whether each voxel's centre is inside a closed triangle mesh, by the even-odd rule.

    PyVista's ``voxelize_binary_mask`` gives the same voxels in twice the time, and its import would
    add 0.45 s to every case, since each fit to a mask is checked by voxelising it.
    """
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


def ventricle_size(vertices: Points) -> Floats:
    """The root mean square distance of the wall from its centre, for ``(..., vertex, 3)``."""
    wall = vertices[..., template_of(vertices).is_wall, :]
    return np.sqrt(wall.var(axis=-2).sum(axis=-1))
