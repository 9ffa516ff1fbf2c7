"""HoloViews figures in a page, sized by their place.

HoloViews draws each once, and later values go straight into its layers' columns. Sending whole
figures through a stream took 100 ms of the 250 that a step of a slider may take.

Those changes are made in ``unlocked``, which sends them through Panel's queue. Sent by Bokeh, they
could reach the browser before the figure that they change, and be lost.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakMethod

import holoviews as hv
import numpy as np
import panel as pn
from bokeh.core.property.vectorization import field
from bokeh.events import Tap
from bokeh.models import DataRange1d
from bokeh.models.annotations import Span

from cardiotrack.plots.bullseye import bullseye_figure
from cardiotrack.plots.bullseye_layout import BOUNDS, BullseyeLayout, segment_under
from cardiotrack.plots.curve_layout import CurveLayout
from cardiotrack.plots.elements import as_chart, label_columns, labels_element
from cardiotrack.plots.style import INK, MUTED, PlotLabel, PlotLine
from cardiotrack.ui.components import Readout

Columns = Mapping[str, Any]

FILL_PLACE: dict[str, Any] = {
    "responsive": True,
    "frame_width": None,
    "frame_height": None,
    "title": "",
    "border": 4,
}
CANVAS = {"plot.output_backend": "canvas"}


def update_figures(update: Callable[[], None]) -> None:
    """Run ``update`` once the page's other changes are sent, so the browser paints those first."""
    pn.state.execute(update, schedule=True)


class LiveFigure:
    """A figure with the CSS class ``name``, which takes a ``share`` of its column's free height."""

    def __init__(self, name: str, share: float) -> None:
        styles = {"flex": f"{share} 1 0", "min-height": f"{100 * share}px"}
        self._figure = pn.pane.HoloViews(sizing_mode="stretch_both", linked_axes=False, margin=0)
        self.pane = pn.Column(
            self._figure, css_classes=[name], styles=styles, sizing_mode="stretch_both", margin=0
        )
        self._layers: list[Columns] = []
        self._plot: Any = None

    def _draw(self, figure: hv.Overlay, lines: hv.Path, **options: Any) -> None:
        """``lines`` goes under the figure's labels, which are its last layer."""
        *below, labels = figure
        layers = figure.clone([*below, lines, labels])
        # HoloViews keeps options in a global store, which must not keep a closed tab alive.
        on_drawn, self._plot = WeakMethod(self._on_drawn), None
        hooks = [lambda plot, _: (method := on_drawn()) and method(plot)]
        self._figure.object = layers.opts(**FILL_PLACE, **options, hooks=hooks)

    def _on_drawn(self, plot: Any) -> None:
        self._plot = plot.state
        self._set_up(plot.state)
        self._fill()
        # HoloViews makes a constant of each style that happens to be uniform at first.
        for renderer, columns in zip(self._plot.renderers, self._layers, strict=True):
            styles = renderer.glyph.dataspecs().keys() & columns.keys()
            renderer.glyph.update(**{name: field(name) for name in styles})
            renderer.hover_glyph = None

    @pn.io.unlocked()
    def _fill(self) -> None:
        for renderer, columns in zip(self._plot.renderers, self._layers, strict=True):
            held = renderer.data_source.data
            if changed := {k: v for k, v in columns.items() if not _is_same(held.get(k), v)}:
                held.update(changed)

    def _set_up(self, plot: Any) -> None:
        """Set what HoloViews has no option for, on a new Bokeh plot."""


class LiveBullseye(LiveFigure):
    """``on_click`` gets the number of the segment that was clicked, or 0 beside the disc."""

    WIDTH = 280
    """The figure's nominal width, which sets the size of its labels."""

    def __init__(self, on_click: Callable[[int], None], *, share: float = 1) -> None:
        super().__init__("bullseye", share)
        self._on_click = on_click

    def show(self, layout: BullseyeLayout) -> None:
        images = [layout.key] if layout.smooth is None else [layout.key, layout.smooth]
        fills = {"fill_color": "fill", "part": "part", "value": "value"}
        layers = [
            *map(_image_columns, images),
            {column: [one[key] for one in layout.segments] for column, key in fills.items()},
            _line_columns(layout.lines),
            _label_columns(layout.labels, self.WIDTH / (BOUNDS[2] - BOUNDS[0])),
        ]
        is_drawn, self._layers = len(layers) == len(self._layers), layers
        if not is_drawn:
            figure = bullseye_figure(replace(layout, lines=[]), self.WIDTH)
            self._draw(figure, _lines_layer(), backend_opts=CANVAS | {"plot.match_aspect": True})
        elif self._plot:
            self._fill()

    def _set_up(self, plot: Any) -> None:
        # Only Bokeh's own ranges keep the disc round in a place of any shape.
        plot.update(x_range=DataRange1d(), y_range=DataRange1d())
        plot.on_event(Tap, lambda tap: self._on_click(int(segment_under(tap.x, tap.y))))


class LiveCurves(LiveFigure):
    """Curves with a cursor. Their title and legend are in a ``caption``, which takes less room."""

    def __init__(self, *, share: float = 1) -> None:
        super().__init__("chart", share)
        self.caption = Readout()
        self._cursor = Span(dimension="height", line_color=INK, line_alpha=0.25, line_width=5)
        self._times: dict[int | None, float] = {}
        self._phase: int | None = None

    def show(self, layout: CurveLayout, title: str) -> None:
        self.caption.fill("caption", title, layout.legend)
        self._times = {n: x for line in layout.lines[:1] for n, x in enumerate(line.xy[:, 0])}
        marks, labels = layout.event_marks()
        labels = labels or [PlotLabel(0, 0, "", 1)]  # HoloViews draws no layer without a row.
        self._layers = [_line_columns([marks, *layout.lines]), _label_columns(labels)]
        self._layout = layout
        if self._figure.object is None:
            lines = _lines_layer(hover_tooltips="@name $snap_y{0.0} at $snap_x{0.[0]}")
            figure = as_chart([labels_element(labels)], width=1, height=1)
            self._draw(figure, lines, ylabel="", backend_opts=CANVAS)
        elif self._plot:
            self._fill()
        self.show_phase(self._phase)

    @pn.io.unlocked()
    def _fill(self) -> None:
        super()._fill()
        left, bottom, right, top = self._layout.bounds
        self._plot.x_range.update(start=left, end=right)
        self._plot.y_range.update(start=bottom, end=top)
        self._plot.xaxis.axis_label = self._layout.x_label

    @pn.io.unlocked()
    def show_phase(self, phase: int | None) -> None:
        self._phase = phase
        self._cursor.location = self._times.get(phase)

    def _set_up(self, plot: Any) -> None:
        self._cursor = self._cursor.clone()
        plot.add_layout(self._cursor)
        plot.min_border_left = 44
        plot.yaxis.ticker.desired_num_ticks = 4
        for axis in plot.axis:
            axis.update(
                minor_tick_line_color=None,
                major_tick_in=0,
                major_tick_out=3,
                major_label_standoff=2,
                axis_line_color=MUTED,
                axis_label_standoff=0,
                axis_label_text_font_style="normal",
            )


def _lines_layer(**options: Any) -> hv.Path:
    """One layer for any number of lines, each with a style of its own."""
    return hv.Contours([{"x": [0, 0], "y": [0, 0], "name": ""}], vdims=["name"]).opts(
        color=INK, show_legend=False, **options
    )


def _line_columns(lines: list[PlotLine]) -> Columns:
    return {
        "xs": [line.xy[:, 0] for line in lines],
        "ys": [line.xy[:, 1] for line in lines],
        "line_color": [line.colour for line in lines],
        "line_width": [line.width for line in lines],
        "line_dash": ["dashed" if line.dashed else "solid" for line in lines],
        "name": [line.name for line in lines],
    }


def _label_columns(labels: list[PlotLabel], pixels_per_unit: float = 1.0) -> Columns:
    columns = label_columns(labels, pixels_per_unit)
    styles = {"text_color": "colour", "text_align": "align", "text_font_size": "size"}
    named = {"x": "x", "y": "y", "words": "words", **styles}
    return {"angle": np.radians(columns["angle"])} | {k: columns[v] for k, v in named.items()}


def _image_columns(pixels: Any) -> Columns:
    """Bokeh takes an image from the bottom up, and a pixel as one number."""
    opaque = np.full(pixels.shape[:2], 255, np.uint8)
    return {"image": [np.dstack([pixels, opaque])[::-1, :, :4].copy().view(np.uint32)[..., 0]]}


def _is_same(held: Iterable[Any] | None, new: Iterable[Any]) -> bool:
    def contents(column: Iterable[Any]) -> list[Any]:
        return [cell.tobytes() if isinstance(cell, np.ndarray) else cell for cell in column]

    return held is not None and contents(held) == contents(new)
