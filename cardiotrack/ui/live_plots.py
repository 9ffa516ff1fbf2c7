"""The package's HoloViews figures in a page: sized by their place, and updated by streams."""

from collections.abc import Callable
from typing import Any

import holoviews as hv
import panel as pn
from bokeh.models import BasicTicker

from cardiotrack.plots.bullseye_layout import segment_under
from cardiotrack.plots.charts import curve_figure
from cardiotrack.plots.curve_layout import CurveLayout
from cardiotrack.plots.style import INK, MUTED
from cardiotrack.ui.readout import Readout

FILL_PLACE: dict[str, Any] = {
    "responsive": True,
    "frame_width": None,
    "frame_height": None,
    "title": "",
    "border": 4,
}
AXIS_PIXELS = 44
CANVAS = {"plot.output_backend": "canvas"}


class LiveFigure:
    """A figure with the CSS class ``name``, which takes a ``share`` of its column's free height."""

    def __init__(self, name: str, share: float) -> None:
        styles = {"flex": f"{share} 1 0", "min-height": f"{100 * share}px"}
        self._figure = pn.pane.HoloViews(sizing_mode="stretch_both", linked_axes=False, margin=0)
        self.pane = pn.Column(
            self._figure, css_classes=[name], styles=styles, sizing_mode="stretch_both", margin=0
        )
        self._pipe, self._kinds = hv.streams.Pipe(), list[type]()

    def _send(self, figure: hv.Overlay) -> None:
        # A stream would draw a new layer on top of the others, so that takes a new plot.
        if (kinds := [type(layer) for layer in figure]) == self._kinds:
            self._pipe.send(figure)
        else:
            self._pipe, self._kinds = hv.streams.Pipe(figure), kinds
            self._figure.object = self._plot()

    def _plot(self) -> hv.DynamicMap:
        return hv.DynamicMap(lambda data: data, streams=[self._pipe])


class LiveBullseye(LiveFigure):
    """``on_click`` gets the number of the segment that was clicked, or 0 beside the disc."""

    WIDTH = 280
    """The figure's nominal width, which sets the size of its labels."""

    def __init__(self, on_click: Callable[[int], None], *, share: float = 1) -> None:
        super().__init__("bullseye", share)
        self._on_click = on_click

    def show(self, figure: hv.Overlay) -> None:
        # Bokeh's own ranges keep the disc round in a place of any shape.
        round_disc = CANVAS | {"plot.match_aspect": True}
        self._send(figure.opts(**FILL_PLACE, apply_ranges=False, backend_opts=round_disc))

    def _plot(self) -> hv.DynamicMap:
        plot = super()._plot()
        self._clicks = hv.streams.Tap(source=plot)
        self._clicks.add_subscriber(self._on_tap)
        return plot

    def _on_tap(self, x: float | None, y: float | None) -> None:
        self._on_click(0 if x is None or y is None else int(segment_under(x, y)))


class LiveCurves(LiveFigure):
    """Curves with a cursor. Their title and legend are in a ``caption``, which takes less room."""

    def __init__(self, *, share: float = 1) -> None:
        super().__init__("chart", share)
        self.caption = Readout()
        self._layout: CurveLayout | None = None
        self._phase: int | None = None

    def show(self, layout: CurveLayout, title: str) -> None:
        self.caption.fill("caption", title, layout.legend)
        self._layout = layout
        self._draw()

    def show_phase(self, phase: int) -> None:
        if phase != self._phase:
            self._phase = phase
            self._draw()

    def _draw(self) -> None:
        if self._layout is None:
            return
        figure = curve_figure(self._layout, legend=False)
        times = [x for line in self._layout.lines[:1] for x in line.xy[:, 0]]
        if self._phase is not None and self._phase < len(times):
            cursor = hv.VLine(times[self._phase]).opts(color=INK, alpha=0.25, line_width=5)
            figure = (figure * cursor).opts(figure.opts.get(defaults=False))
        self._send(figure.opts(**FILL_PLACE, ylabel="", backend_opts=CANVAS, hooks=[_compact_axes]))


def _compact_axes(plot: Any, _: hv.Overlay) -> None:
    figure = plot.state
    if figure.min_border_left == AXIS_PIXELS:
        return
    figure.min_border_left = AXIS_PIXELS
    figure.yaxis.ticker = BasicTicker(desired_num_ticks=4)
    for axis in figure.axis:
        axis.update(
            minor_tick_line_color=None,
            major_tick_in=0,
            major_tick_out=3,
            major_label_standoff=2,
            axis_line_color=MUTED,
            axis_label_standoff=0,
            axis_label_text_font_style="normal",
        )
