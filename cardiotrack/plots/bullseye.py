"""Values over the wall: on the AHA bull's-eye, or on a lit view of the surface."""

from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from cardiotrack.anatomy.axes import HeartFrame, heart_frame, segment_at
from cardiotrack.anatomy.contour import SURFACE, template_of
from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.measures.measure import Measures
from cardiotrack.messages import InputError
from cardiotrack.plots.bullseye_layout import (
    BOUNDS,
    DISC_BOUNDS,
    KEY_BOUNDS,
    BullseyeLayout,
    SegmentValues,
    bullseye_layout,
    known_samples,
    measure_bullseye_layout,
)
from cardiotrack.plots.elements import as_picture, line_elements
from cardiotrack.plots.style import (
    MISSING,
    MUTED,
    ColourScale,
    KnownWalls,
    PlotLabel,
    to_rgb,
    wall_name,
)

PIXELS = 360
OVERSAMPLING = 2
FIELD_OF_VIEW = 1.3
TILT_DEGREES = 15.0
MUSCLE = "#d98c7c"
LIGHT = unit(np.array([-0.35, 0.45, 1.0]))
_WALLS_FROM_LATERAL = ("lateral", "anterior", "septal", "inferior")


def bullseye(values: SegmentValues, *, width: int = 320, **options: Any) -> hv.Overlay:
    """A bull's-eye of 16 or 17 values, or of ``{segment: value}``. Missing segments are grey.

    ``width`` is in pixels. The options are:

    - ``title`` and ``units``; ``digits``, the decimals shown; ``limits`` of the colour scale.
    - ``walls``: which may be named, "all" (the default), "septum" or "none".
    - ``unreliable`` segments, which are hatched, and ``selected`` ones, which are outlined.
    - ``territories``: whether to mark what each coronary artery feeds, if all walls are known.

    >>> figure = bullseye(range(1, 18), title="Segment numbers", territories=True)
    """
    return bullseye_figure(bullseye_layout(values, **options), width)


def smooth_bullseye(
    values: ArrayLike, depth: ArrayLike, degrees: ArrayLike, *, width: int = 320, **options: Any
) -> hv.Overlay:
    """A bull's-eye of one value a vertex, labelled with each segment's mean. NaN is left out.

    ``depth`` and ``degrees`` place the vertices, as ``ct.bullseye_coordinates`` gives them.
    ``width`` and the options are those of ``bullseye``.
    """
    samples = known_samples(values, depth, degrees)
    means = pd.Series(samples[2]).groupby(segment_at(*samples[:2])).mean().to_dict()
    return bullseye_figure(bullseye_layout(means, smooth=samples, **options), width)


def measure_bullseye(
    measures: Measures,
    key: str = "longitudinal_percent",
    *,
    phase: int | None = None,
    smooth: bool = False,
    width: int = 320,
    **options: Any,
) -> hv.Overlay:
    """A column of ``measures.segments``, or that measure at ``phase``, by segment or by vertex.

    ``key`` names the column, whose strains are those at end-systole. ``smooth`` colours each
    vertex of a 3-D surface. The title, units, wall names and hatching follow from the measures.
    ``width`` and the ``options`` are those of ``bullseye``, and replace them.

    >>> figure = ct.measure_bullseye(measures, "longitudinal_percent", phase=3)
    """
    layout = measure_bullseye_layout(measures, key, phase=phase, smooth=smooth, **options)
    return bullseye_figure(layout, width)


def bullseye_figure(layout: BullseyeLayout, width: int) -> hv.Overlay:
    layers = [hv.RGB(layout.key, bounds=KEY_BOUNDS)]
    if layout.smooth is not None:
        layers.append(hv.RGB(layout.smooth, bounds=DISC_BOUNDS))
    segments = hv.Polygons(layout.segments, vdims=["fill", "part", "value"]).opts(
        color="fill",
        alpha=float(layout.smooth is None),
        line_width=0,
        hover_tooltips="@part: <b>@value</b>",
    )
    layers += [segments, *line_elements(line for line in layout.lines if len(line.xy))]
    return as_picture(layers, BOUNDS, layout.labels, title=layout.title, width=width)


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
