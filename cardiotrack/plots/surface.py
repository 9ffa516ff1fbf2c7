"""A lit view of the ventricle's surface, drawn without a graphics card."""

import holoviews as hv
import numpy as np
from PIL import Image, ImageDraw

from cardiotrack.anatomy.axes import HeartFrame, heart_frame
from cardiotrack.anatomy.contour import SURFACE, template_of
from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.messages import InputError
from cardiotrack.plots.elements import as_picture
from cardiotrack.plots.style import MISSING, MUTED, ColourScale, PlotLabel, to_rgb
from cardiotrack.plots.walls import KnownWalls, wall_name

PIXELS = 360
OVERSAMPLING = 2
FIELD_OF_VIEW = 1.3
TILT_DEGREES = 15.0
MUSCLE = "#d98c7c"
LIGHT = unit(np.array([-0.35, 0.45, 1.0]))
_WALLS_FROM_LATERAL = ("lateral", "anterior", "septal", "inferior")


def surface(
    vertices: Points,
    values: Floats | None = None,
    *,
    frame: HeartFrame | None = None,
    facing: float = 90.0,
    title: str = "",
    units: str = "",
    limits: tuple[float, float] | None = None,
    walls: KnownWalls = "none",
    width: int = 320,
) -> hv.Overlay:
    """One phase's surface with the apex at the top, coloured by one value a vertex.

    ``vertices`` are in LPS mm. The viewer faces the wall at ``facing`` degrees on the bull's-eye.
    Pass the ED ``frame`` to hold the camera still while the heart beats, and ``limits`` to hold the
    colours. ``title``, ``units``, ``walls`` and ``width`` are as for ``bullseye``.
    """
    if template_of(vertices) is not SURFACE:
        raise InputError("A 2-D view has a contour but no surface to draw.")
    frame = frame or heart_frame(vertices)
    side = FIELD_OF_VIEW * frame.length
    half, text = side / 2, 0.042 * side
    layers, labels = [], list[PlotLabel]()
    if values is None:
        colours = np.tile(to_rgb(MUSCLE), (len(SURFACE.faces), 1))
    else:
        scale = ColourScale.for_values(values[SURFACE.is_wall], limits)
        colours = scale.colours(values[SURFACE.faces].mean(axis=1))
        bar = (-0.6 * half, -half - 0.7 * text, 0.6 * half, -half)
        key, labels = scale.key(bar, units, text)
        layers.append(hv.RGB(key, bounds=bar))
    colours[~SURFACE.is_wall[SURFACE.faces].all(axis=1)] = to_rgb(MISSING)
    seen = (vertices - (frame.base + frame.apex) / 2) @ _camera_axes(frame, facing).T
    layers.append(hv.RGB(_shade(seen / side, colours), bounds=(-half, -half, half, half)))
    for x, turn in ((-half + text, -1), (half - text, 1)):
        wall = _WALLS_FROM_LATERAL[round(facing / 90 + turn) % 4]
        labels.append(PlotLabel(x, 0, wall_name(wall, walls), text, MUTED, angle=-90 * turn))
    return as_picture(
        layers, (-half, -half - 2.4 * text, half, half), labels, title=title, width=width
    )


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
