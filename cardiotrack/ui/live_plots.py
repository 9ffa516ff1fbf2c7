"""The shared drawings and charts, on Bokeh sources that can follow a slider.

HoloViews takes over 100 ms to update the explorer's three figures, which is most of the time that
re-weighting may take. These are built once and only their data changes.
"""

from typing import Any

import numpy as np
import panel as pn
from bokeh.models import BasicTicker, ColumnDataSource, HoverTool, Range1d
from bokeh.models.annotations import Span
from bokeh.plotting import figure

from cardiotrack.plots.chart import Chart
from cardiotrack.plots.drawing import Drawing, Line, Patch, Raster, Text
from cardiotrack.plots.palette import INK, MUTED

_TEXT_COLUMNS = ("x", "y", "words", "colour", "align", "angle")


class _LivePlot:
    def __init__(self, **options: Any) -> None:
        self.figure = figure(
            tools="", toolbar_location=None, sizing_mode="stretch_both", min_border=4, **options
        )
        self._lines = ColumnDataSource(_line_columns([]))
        self._texts = ColumnDataSource(_text_columns([]))

    def pane(self, name: str, *, share: float = 1) -> pn.pane.Bokeh:
        """The figure with a CSS class ``name``, taking a ``share`` of its column's free height."""
        styles = {"flex": f"{share} 1 0", "min-height": f"{100 * share}px"}
        self.figure.update(css_classes=[name], styles=styles)
        return pn.pane.Bokeh(self.figure, margin=0)

    def _add_lines_and_texts(self, baseline: str) -> None:
        self.figure.multi_line(
            "xs", "ys", color="colour", line_width="width", line_dash="dash", source=self._lines
        )
        self.figure.text(
            text="words",
            text_color="colour",
            text_align="align",
            text_baseline=baseline,
            text_font_size="12px",
            angle="angle",
            angle_units="deg",
            source=self._texts,
        )


class LiveDrawing(_LivePlot):
    """A drawing within fixed ``bounds``, as large as its place allows and undistorted."""

    def __init__(self, bounds: tuple[float, float, float, float]) -> None:
        super().__init__(
            match_aspect=True, x_axis_type=None, y_axis_type=None, outline_line_color=None
        )
        plot = self.figure
        frame = plot.scatter(bounds[::2], bounds[1::2], alpha=0)
        for axis_range in (plot.x_range, plot.y_range):
            axis_range.update(renderers=[frame], range_padding=0)
        self._rasters = ColumnDataSource(_raster_columns([]))
        self._patches = ColumnDataSource(_patch_columns([]))
        plot.image_rgba("image", "x", "y", "dw", "dh", source=self._rasters)
        patches = plot.patches("xs", "ys", color="colour", line_alpha=0, source=self._patches)
        plot.add_tools(HoverTool(renderers=[patches], tooltips="@name: <b>@reading</b>"))
        self._add_lines_and_texts("middle")

    def show(self, drawing: Drawing) -> None:
        self._rasters.data = _raster_columns(drawing.all(Raster))
        self._patches.data = _patch_columns(drawing.all(Patch))
        self._lines.data = _line_columns(drawing.all(Line))
        self._texts.data = _text_columns(drawing.all(Text))


class LiveChart(_LivePlot):
    """A chart's lines and axes, with a cursor. Its title and legend are left to a caption."""

    def __init__(self) -> None:
        super().__init__(x_range=Range1d(), y_range=Range1d(), min_border_left=44)
        self._add_lines_and_texts("top")
        self.cursor = Span(dimension="height", line_color=INK, line_alpha=0.25, line_width=5)
        self.figure.add_layout(self.cursor)
        self.figure.yaxis.ticker = BasicTicker(desired_num_ticks=4)
        for axis in self.figure.axis:
            axis.update(
                minor_tick_line_color=None,
                major_tick_in=0,
                major_tick_out=3,
                major_label_standoff=2,
                axis_line_color=MUTED,
                axis_label_standoff=0,
                axis_label_text_font_style="normal",
                axis_label_text_font_size="11px",
            )

    def show(self, chart: Chart) -> None:
        left, bottom, right, top = chart.bounds
        lines, texts = chart.guides()
        lines += [
            Line(
                np.column_stack([series.x, series.y]), series.colour, 1.8, series.style == "dashed"
            )
            for series in chart.series
        ]
        self._lines.data = _line_columns(lines)
        self._texts.data = _text_columns(texts)
        self.figure.x_range.update(start=left, end=right)
        self.figure.y_range.update(start=bottom, end=top)
        self.figure.xaxis.axis_label = chart.x_label


def _xy_columns(shapes: list[Line] | list[Patch]) -> dict[str, list]:
    """As lists, since each array would travel as a websocket message of its own."""
    rounded = [shape.xy.round(4) for shape in shapes]
    return {
        "xs": [xy[:, 0].tolist() for xy in rounded],
        "ys": [xy[:, 1].tolist() for xy in rounded],
    }


def _line_columns(lines: list[Line]) -> dict[str, list]:
    return _xy_columns(lines) | {
        "colour": [line.colour for line in lines],
        "width": [line.width for line in lines],
        "dash": ["dashed" if line.dashed else "solid" for line in lines],
    }


def _patch_columns(patches: list[Patch]) -> dict[str, list]:
    return _xy_columns(patches) | {
        "colour": [patch.colour or "#00000000" for patch in patches],
        "name": [patch.name for patch in patches],
        "reading": [patch.reading for patch in patches],
    }


def _text_columns(texts: list[Text]) -> dict[str, list]:
    return {column: [getattr(text, column) for text in texts] for column in _TEXT_COLUMNS}


def _raster_columns(rasters: list[Raster]) -> dict[str, list]:
    columns: dict[str, list] = {"image": [], "x": [], "y": [], "dw": [], "dh": []}
    for raster in rasters:
        rgba = np.full((*raster.pixels.shape[:2], 4), 255, np.uint8)
        rgba[..., : raster.pixels.shape[2]] = raster.pixels[::-1]
        left, bottom, right, top = raster.bounds
        row = (rgba.view(np.uint32)[..., 0], left, bottom, right - left, top - bottom)
        for column, value in zip(columns.values(), row, strict=True):
            column.append(value)
    return columns
