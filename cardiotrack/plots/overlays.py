"""An image in a cut, with contours over it, as a drawing."""

from collections.abc import Iterable, Mapping

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.plots.cuts import Cut
from cardiotrack.plots.drawing import Drawing, Line, Raster, Shape, Text, colour_bar, joined
from cardiotrack.plots.palette import DASHED_LINES, ColourScale, line_colour

TEXT_SHARE = 0.045
"""The height of text, as a share of a cut's side."""
ON_IMAGE = "#ffffff"


def contours_of(result: xr.Dataset) -> dict[str, Points]:
    """A result's ``(phase, vertex, 3)`` tracks, by the name of their layer."""
    layers = {"endocardium": "positions", "epicardium": "epi_positions"}
    return {name: result[key].values for name, key in layers.items() if key in result}


def cut_drawing(
    cut: Cut,
    grey: Array,
    contours: Mapping[str, Points],
    *,
    title: str | None = None,
    legend: bool = False,
    extra: Iterable[Shape] = (),
) -> Drawing:
    """An 8-bit image with named contours, the walls' names and any ``extra`` shapes."""
    left, bottom, right, top = cut.bounds
    text = TEXT_SHARE * cut.side_mm
    footer = bottom - 1.6 * text
    shapes = [
        Raster(np.zeros((2, 2, 3), np.uint8), (left, footer, right, top)),
        Raster(np.dstack([grey] * 3), cut.bounds),
        *extra,
        *contour_lines(cut, contours)[::-1],
        Text(left + text / 2, bottom - 0.8 * text, cut.left_wall, text, ON_IMAGE, "left"),
        Text(right - text / 2, bottom - 0.8 * text, cut.right_wall, text, ON_IMAGE, "right"),
        *legend_of(cut, contours if legend else ()),
    ]
    return Drawing(shapes, (left, footer, right, top), cut.name if title is None else title)


def contour_lines(cut: Cut, contours: Mapping[str, Points]) -> list[Line]:
    return [
        Line(cut.outline(vertices), line_colour(name, position), 1.8, name in DASHED_LINES)
        for position, (name, vertices) in enumerate(contours.items())
    ]


def legend_of(cut: Cut, names: Iterable[str]) -> list[Text]:
    """Lines' names in their colours, in the top left corner."""
    left, _, _, top = cut.bounds
    text = TEXT_SHARE * cut.side_mm
    return [
        Text(
            left + text / 2, top - 1.2 * text * (n + 0.7), name, text, line_colour(name, n), "left"
        )
        for n, name in enumerate(names)
    ]


def arrows(cut: Cut, starts: Points, ends: Points, colour: str) -> Line:
    """An arrow from each start to its end, as seen in the cut."""
    tails, tips = cut.to_plane(starts), cut.to_plane(ends)
    back = 0.3 * (tails - tips)
    sideways = 0.5 * back[:, ::-1] * (1, -1)
    strokes = [tails, tips, tips + back + sideways, tips, tips + back - sideways]
    return Line(joined(np.stack(strokes, axis=1)), colour, 2.0)


def with_map(
    drawing: Drawing, values: Floats, scale: ColourScale, *, units: str = "", opacity: float = 0.75
) -> Drawing:
    """A cut's drawing with ``(row, column)`` values in colour, clear where NaN, and their key."""
    left, bottom, right, top = drawing.bounds
    height = TEXT_SHARE * drawing.width
    alpha = np.where(np.isnan(values), 0, round(255 * opacity)).astype(np.uint8)
    bar = (left + 4 * height, bottom - 1.2 * height, right - 4 * height, bottom - 0.5 * height)
    shapes = [
        *drawing.shapes,
        Raster(np.dstack([scale.colours(values), alpha]), (left, top - drawing.width, right, top)),
        *colour_bar(scale, bar, units, height),
    ]
    return Drawing(shapes, (left, bottom - 2.8 * height, right, top), drawing.title)
