"""The package's HoloViews figures in a page: sized by their place, and updated by streams."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import holoviews as hv
import panel as pn
from bokeh.events import Tap
from bokeh.models import BasicTicker, DataRange1d
from bokeh.models.annotations import Span

from cardiotrack.plots.bullseye_layout import segment_under
from cardiotrack.plots.charts import curve_figure
from cardiotrack.plots.curve_layout import CurveLayout
from cardiotrack.plots.style import INK, MUTED
from cardiotrack.ui.components import Readout

FILL_PLACE: dict[str, Any] = {
    "responsive": True,
    "frame_width": None,
    "frame_height": None,
    "title": "",
    "border": 4,
    "backend_opts": {"plot.output_backend": "canvas"},
}


@contextmanager
def updated_together() -> Iterator[None]:
    """Bokeh walks the whole page after each figure's update. Within this, it does so once."""
    with pn.state.curdoc.models.freeze() if pn.state.curdoc else nullcontext():
        yield


class LiveFigure:
    """A figure with the CSS class ``name``, which takes a ``share`` of its column's free height."""

    def __init__(self, name: str, share: float) -> None:
        styles = {"flex": f"{share} 1 0", "min-height": f"{100 * share}px"}
        self._figure = pn.pane.HoloViews(sizing_mode="stretch_both", linked_axes=False, margin=0)
        self.pane = pn.Column(
            self._figure, css_classes=[name], styles=styles, sizing_mode="stretch_both", margin=0
        )
        self._pipe, self._image_count = hv.streams.Pipe(), -1

    def _send(self, figure: hv.Overlay, **options: Any) -> None:
        figure.opts(**FILL_PLACE, **options, hooks=[self._set_up_once])
        # A stream would draw a new image over the lines, so that takes a new plot.
        if (count := sum(isinstance(layer, hv.RGB) for layer in figure)) == self._image_count:
            self._pipe.send(figure)
        else:
            self._pipe, self._image_count = hv.streams.Pipe(figure), count
            self._figure.object = hv.DynamicMap(lambda data: data, streams=[self._pipe])

    def _set_up_once(self, plot: Any, _: hv.Overlay) -> None:
        if "set up" not in plot.state.tags:
            plot.state.tags.append("set up")
            self._set_up(plot.state)

    def _set_up(self, plot: Any) -> None:
        """Set what HoloViews has no option for, on a new Bokeh plot."""


class LiveBullseye(LiveFigure):
    """``on_click`` gets the number of the segment that was clicked, or 0 beside the disc."""

    WIDTH = 280
    """The figure's nominal width, which sets the size of its labels."""

    def __init__(self, on_click: Callable[[int], None], *, share: float = 1) -> None:
        super().__init__("bullseye", share)
        self._on_click = on_click

    def show(self, figure: hv.Overlay) -> None:
        self._send(figure)

    def _set_up(self, plot: Any) -> None:
        # Only Bokeh's own ranges keep the disc round in a place of any shape.
        plot.update(x_range=DataRange1d(), y_range=DataRange1d(), match_aspect=True)
        plot.on_event(Tap, lambda tap: self._on_click(int(segment_under(tap.x, tap.y))))


class LiveCurves(LiveFigure):
    """Curves with a cursor. Their title and legend are in a ``caption``, which takes less room."""

    def __init__(self, *, share: float = 1) -> None:
        super().__init__("chart", share)
        self.caption = Readout()
        self._cursor = Span(dimension="height", line_color=INK, line_alpha=0.25, line_width=5)
        self._times: list[float] = []

    def show(self, layout: CurveLayout, title: str) -> None:
        self.caption.fill("caption", title, layout.legend)
        self._times = [x for line in layout.lines[:1] for x in line.xy[:, 0]]
        unnamed = [line._replace(name="") for line in layout.lines]
        self._send(curve_figure(replace(layout, lines=unnamed)), ylabel="")

    def show_phase(self, phase: int) -> None:
        self._cursor.location = self._times[phase] if phase < len(self._times) else None

    def _set_up(self, plot: Any) -> None:
        # As a layer of the figure, the cursor would have all curves sent again when it moves.
        self._cursor = self._cursor.clone()
        plot.add_layout(self._cursor)
        plot.min_border_left = 44
        plot.yaxis.ticker = BasicTicker(desired_num_ticks=4)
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
