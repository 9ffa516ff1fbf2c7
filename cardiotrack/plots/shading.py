"""A lit view of the ventricle's surface, drawn without a graphics card."""

import numpy as np
from PIL import Image, ImageDraw

from cardiotrack.anatomy.axes import HeartFrame
from cardiotrack.anatomy.contour import SURFACE, template_of
from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.messages import InputError
from cardiotrack.plots.drawing import Drawing, Raster, Shape, Text, colour_bar
from cardiotrack.plots.palette import MISSING, MUTED, ColourScale, to_rgb
from cardiotrack.plots.walls import KnownWalls, wall_name

PIXELS = 360
OVERSAMPLING = 2
FIELD_OF_VIEW = 1.3
TILT_DEGREES = 15.0
MUSCLE = "#d98c7c"
LIGHT = unit(np.array([-0.35, 0.45, 1.0]))
_WALLS_FROM_LATERAL = ("lateral", "anterior", "septal", "inferior")


def surface_drawing(
    vertices: Points,
    frame: HeartFrame,
    values: Floats | None = None,
    *,
    facing: float = 90.0,
    title: str = "",
    units: str = "",
    limits: tuple[float, float] | None = None,
    walls: KnownWalls = "none",
) -> Drawing:
    """Lay out a view of a surface. ``plots.surface.surface`` describes the options."""
    if template_of(vertices) is not SURFACE:
        raise InputError("A 2-D view has a contour but no surface to draw.")
    side = FIELD_OF_VIEW * frame.length
    half, text = side / 2, 0.042 * side
    shapes: list[Shape] = []
    if values is None:
        colours = np.tile(to_rgb(MUSCLE), (len(SURFACE.faces), 1))
    else:
        scale = ColourScale.for_values(values[SURFACE.is_wall], limits)
        colours = scale.colours(values[SURFACE.faces].mean(axis=1))
        bar = (-0.6 * half, -half - 0.7 * text, 0.6 * half, -half)
        shapes += colour_bar(scale, bar, units, text)
    colours[~SURFACE.is_wall[SURFACE.faces].all(axis=1)] = to_rgb(MISSING)
    seen = (vertices - (frame.base + frame.apex) / 2) @ _camera_axes(frame, facing).T
    shapes.append(Raster(_shade(seen / side, colours), (-half, -half, half, half)))
    for x, turn in ((-half + text, -1), (half - text, 1)):
        wall = _WALLS_FROM_LATERAL[round(facing / 90 + turn) % 4]
        shapes.append(Text(x, 0, wall_name(wall, walls), text, MUTED, angle=-90 * turn))
    return Drawing(shapes, (-half, -half - 2.4 * text, half, half), title)


def _camera_axes(frame: HeartFrame, facing: float) -> Floats:
    """Right, up and towards the viewer, who looks at one wall with the apex at the top."""
    tilt = np.radians(TILT_DEGREES)
    towards_viewer = np.cos(tilt) * frame.direction(facing) + np.sin(tilt) * frame.towards_apex
    right = frame.direction(facing + 90)
    return np.stack([right, np.cross(towards_viewer, right), towards_viewer])


def _shade(seen: Floats, colours: Array) -> Array:
    """Paint the faces that look at the viewer, from far to near. The picture's side is 1."""
    corners = seen[SURFACE.faces]
    normals = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    lit = (colours * (0.6 + 0.4 * np.clip(normals @ LIGHT, 0, 1))[:, np.newaxis]).astype(int)
    order = np.argsort(corners[..., 2].mean(axis=1))
    order = order[normals[order, 2] > 0]
    size = PIXELS * OVERSAMPLING
    outlines = (corners[order, :, :2] * (size, -size) + size / 2).reshape(-1, 6)
    picture = Image.new("RGBA", (size, size))
    pen = ImageDraw.Draw(picture)
    for outline, colour in zip(outlines.tolist(), lit[order].tolist(), strict=True):
        pen.polygon(outline, fill=tuple(colour))
    return np.asarray(picture.reduce(OVERSAMPLING))
