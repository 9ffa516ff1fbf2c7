"""The report's cuts, bull's-eyes and curves as SVG.

Every ``track`` writes a report, and HoloViews would add 1.5 s of processor time to it for its
import alone, and then need Bokeh's scripts in the file. So this writer draws the same layouts as
the HoloViews figures, and decides no geometry, colour or label of theirs.
"""

from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO

import numpy as np
from markupsafe import Markup
from PIL import Image

from cardiotrack.arrays import Array, Floats
from cardiotrack.plots.bullseye_layout import BOUNDS, KEY_BOUNDS, BullseyeLayout
from cardiotrack.plots.curve_layout import LABEL_PIXELS, CurveLayout
from cardiotrack.plots.movie import CutImage
from cardiotrack.plots.style import (
    INK,
    MISSING,
    MUTED,
    Bounds,
    PlotLabel,
    PlotLine,
    pieces_of,
    round_ticks,
)

JPEG_QUALITY = 80
ANCHORS = {"left": "start", "center": "middle", "right": "end"}
CHART_WIDTH, CHART_HEIGHT = 280, 160
"""Inside the axes, in pixels."""


def cut_svg(image: CutImage) -> Markup:
    grey, bounds, labels = image.cut.with_footer(image.grey)
    canvas = _Canvas(bounds, 240)
    return canvas.svg(image.cut.name, [canvas.image(grey, bounds)], image.contours, labels)


def bullseye_svg(layout: BullseyeLayout) -> Markup:
    canvas = _Canvas(BOUNDS, 300)
    fills = [canvas.image(layout.key, KEY_BOUNDS)]
    fills += [
        Markup('<path d="{d}" fill="{fill}"><title>{part}: {value}</title></path>').format(
            d=canvas.path(np.c_[segment["x"], segment["y"]]), **segment
        )
        for segment in layout.segments
    ]
    return canvas.svg(layout.title, fills, layout.lines, layout.labels)


def curves_svg(layout: CurveLayout) -> Markup:
    """Curves on axes, with their legend above them."""
    left, bottom, right, top = layout.bounds
    size = LABEL_PIXELS

    def place(xy: Floats) -> Floats:
        return (xy - (left, bottom)) / (right - left, top - bottom) * (CHART_WIDTH, CHART_HEIGHT)

    lines = [PlotLine(np.array([[0, CHART_HEIGHT], [0, 0], [CHART_WIDTH, 0]]), INK, 1.0)]
    labels = [
        PlotLabel(CHART_WIDTH / 2, -2.6 * size, layout.x_label, size),
        PlotLabel(-3.6 * size, CHART_HEIGHT / 2, layout.y_label, size, angle=90),
    ]
    for tick in round_ticks(left, right):
        labels.append(PlotLabel(place(np.array([tick, 0]))[0], -size, f"{tick:g}", size, MUTED))
    for tick in round_ticks(bottom, top):
        rule = place(np.array([[left, tick], [right, tick]]))
        lines.append(PlotLine(rule, MISSING, 0.7))
        labels.append(PlotLabel(-size / 2, rule[0, 1], f"{tick:g}", size, MUTED, "right"))
    marks, names = layout.event_marks()
    lines += [line._replace(xy=place(line.xy)) for line in (marks, *layout.lines)]
    for name in names:
        x, y = place(np.array([name.x, name.y]))
        labels.append(name._replace(x=x, y=y))
    x, y = 0.0, CHART_HEIGHT + size
    for line in layout.legend:
        width = size * (2.6 + 0.52 * len(line.name))
        if x + width > CHART_WIDTH + size:
            x, y = 0.0, y + 1.2 * size
        lines.append(line._replace(xy=np.array([[x, y], [x + 1.4 * size, y]])))
        labels.append(PlotLabel(x + 1.7 * size, y, line.name, size, align="left"))
        x += width
    bounds = (-4.5 * size, -3.4 * size, CHART_WIDTH + size, y + size)
    return _Canvas(bounds, round(bounds[2] - bounds[0])).svg(layout.title, [], lines, labels)


class _Canvas:
    """Maps ``bounds`` to an SVG that fills its container, and is to scale at ``width`` pixels."""

    def __init__(self, bounds: Bounds, width: int) -> None:
        left, bottom, right, top = bounds
        self._corner, self._scale = (left, top), width / (right - left)
        self._size = width, (top - bottom) * self._scale

    def svg(
        self,
        title: str,
        fills: list[Markup],
        lines: Iterable[PlotLine],
        labels: Iterable[PlotLabel],
    ) -> Markup:
        parts = [*fills, *map(self._line, lines), *(self._text(t) for t in labels if t.words)]
        return Markup('<svg viewBox="0 0 {} {:.1f}" role="img" aria-label="{}">{}</svg>').format(
            *self._size, title, Markup().join(parts)
        )

    def path(self, xy: Floats) -> str:
        pieces = pieces_of(self._place(xy).round(1))
        return "".join("M" + " ".join(map(str, piece.ravel().tolist())) for piece in pieces)

    def image(self, pixels: Array, bounds: Bounds) -> Markup:
        (left, bottom), (right, top) = self._place(np.reshape(bounds, (2, 2)))
        encoded = BytesIO()
        Image.fromarray(pixels).save(encoded, "jpeg", quality=JPEG_QUALITY)
        return Markup(
            '<image x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" '
            'preserveAspectRatio="none" href="data:image/jpeg;base64,{}"/>'
        ).format(left, top, right - left, bottom - top, b64encode(encoded.getvalue()).decode())

    def _place(self, xy: Floats) -> Floats:
        return (xy - self._corner) * (self._scale, -self._scale)

    def _line(self, line: PlotLine) -> Markup:
        dash = Markup(' stroke-dasharray="5 3"') * line.dashed
        return Markup('<path d="{}" fill="none" stroke="{}" stroke-width="{}"{}/>').format(
            self.path(line.xy), line.colour, line.width, dash
        )

    def _text(self, label: PlotLabel) -> Markup:
        x, y = self._place(np.array([label.x, label.y]))
        height, anchor = label.height * self._scale, ANCHORS[label.align]
        return Markup(
            '<text transform="translate({:.1f} {:.1f}) rotate({:g})" font-size="{:.1f}" fill="{}" '
            'text-anchor="{}" dy=".35em">{}</text>'
        ).format(x, y, -label.angle, height, label.colour, anchor, label.words)
