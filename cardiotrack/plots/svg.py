"""Drawings and charts as SVG elements for a page."""

from base64 import b64encode
from dataclasses import replace
from io import BytesIO

import numpy as np
from markupsafe import Markup
from PIL import Image

from cardiotrack.arrays import Array, Floats
from cardiotrack.plots.chart import GUIDE_TEXT_PIXELS, Chart
from cardiotrack.plots.drawing import Drawing, Line, Patch, Raster, Shape, Text, pieces_of
from cardiotrack.plots.palette import INK, MISSING, MUTED, round_ticks

JPEG_QUALITY = 80
ANCHORS = {"left": "start", "center": "middle", "right": "end"}
CHART_WIDTH, CHART_HEIGHT = 280, 160
"""Inside the axes, in pixels."""


def drawing_svg(drawing: Drawing, *, width: int = 300) -> Markup:
    """A drawing that fills its container. Lines have their stated widths at ``width`` pixels."""
    scale = width / drawing.width
    corner = np.array([drawing.bounds[0], drawing.bounds[3]])

    def place(xy: Floats) -> Floats:
        return (xy - corner) * (scale, -scale)

    parts = [_image(r.pixels, place(np.reshape(r.bounds, (2, 2)))) for r in drawing.all(Raster)]
    parts += [_patch(replace(patch, xy=place(patch.xy))) for patch in drawing.all(Patch)]
    parts += [_line(replace(line, xy=place(line.xy))) for line in drawing.all(Line)]
    parts += [
        _text(text, place(np.array([text.x, text.y])), text.height * scale)
        for text in drawing.all(Text)
        if text.words
    ]
    return Markup('<svg viewBox="0 0 {} {:.1f}" role="img" aria-label="{}">{}</svg>').format(
        width, drawing.height * scale, drawing.title, Markup().join(parts)
    )


def chart_svg(chart: Chart) -> Markup:
    """A chart of lines, with its legend above it."""
    left, bottom, right, top = chart.bounds
    size = GUIDE_TEXT_PIXELS

    def place(xy: Floats) -> Floats:
        return (xy - (left, bottom)) / (right - left, top - bottom) * (CHART_WIDTH, CHART_HEIGHT)

    shapes: list[Shape] = [
        Text(CHART_WIDTH / 2, -2.6 * size, chart.x_label, size),
        Text(-3.6 * size, CHART_HEIGHT / 2, chart.y_label, size, angle=90),
        Line(np.array([[0, CHART_HEIGHT], [0, 0], [CHART_WIDTH, 0]]), INK, 1.0),
    ]
    for tick in round_ticks(left, right):
        shapes.append(Text(place(np.array([tick, bottom]))[0], -size, f"{tick:g}", size, MUTED))
    for tick in round_ticks(bottom, top):
        rule = place(np.array([[left, tick], [right, tick]]))
        shapes.append(Line(rule, MISSING, 0.7))
        shapes.append(Text(-size / 2, rule[0, 1], f"{tick:g}", size, MUTED, "right"))
    lines, texts = chart.guides()
    lines += [series.line for series in chart.series]
    shapes += [replace(line, xy=place(line.xy)) for line in lines]
    for text in texts:
        x, y = place(np.array([text.x, text.y]))
        shapes.append(replace(text, x=x, y=y))
    shapes += _legend(chart, CHART_HEIGHT + size, size)
    bounds = (-4.5 * size, -3.4 * size, CHART_WIDTH + size, CHART_HEIGHT + 2 * size)
    drawing = Drawing(shapes, bounds, chart.title)
    return drawing_svg(drawing, width=round(drawing.width))


def _legend(chart: Chart, y: float, size: float) -> list[Shape]:
    shapes: list[Shape] = []
    x = 0.0
    for series in chart.legend:
        shapes.append(replace(series.line, xy=np.array([[x, y], [x + 1.4 * size, y]])))
        shapes.append(Text(x + 1.7 * size, y, series.name, size, align="left"))
        x += size * (2.6 + 0.52 * len(series.name))
    return shapes


def _path(xy: Floats) -> str:
    return "".join(
        "M" + " ".join(map(str, piece.round(1).ravel().tolist())) for piece in pieces_of(xy)
    )


def _image(pixels: Array, corners: Floats) -> Markup:
    (left, bottom), (right, top) = corners
    encoded = BytesIO()
    Image.fromarray(pixels).save(encoded, "jpeg", quality=JPEG_QUALITY)
    return Markup(
        '<image x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" preserveAspectRatio="none" '
        'href="data:image/jpeg;base64,{}"/>'
    ).format(left, top, right - left, bottom - top, b64encode(encoded.getvalue()).decode())


def _patch(patch: Patch) -> Markup:
    return Markup('<path d="{}" fill="{}"><title>{}: {}</title></path>').format(
        _path(patch.xy), patch.colour or "transparent", patch.name, patch.reading
    )


def _line(line: Line) -> Markup:
    return Markup('<path d="{}" fill="none" stroke="{}" stroke-width="{}"{}/>').format(
        _path(line.xy), line.colour, line.width, Markup(' stroke-dasharray="5 3"') * line.dashed
    )


def _text(text: Text, position: Floats, height: float) -> Markup:
    return Markup(
        '<text transform="translate({:.1f} {:.1f}) rotate({:g})" font-size="{:.1f}" fill="{}" '
        'text-anchor="{}" dy=".35em">{}</text>'
    ).format(*position, -text.angle, height, text.colour, ANCHORS[text.align], text.words)
