"""Turn drawings and charts into HoloViews figures, and set figures side by side."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh  # Registers the options that every figure sets.
import pandas as pd
from bokeh.models import HoverTool

from cardiotrack.plots.chart import Chart, Series
from cardiotrack.plots.drawing import Dots, Drawing, Line, Patch, Raster, Text

COMMON_OPTIONS: dict[str, Any] = {
    "toolbar": None,
    "active_tools": [],
    "shared_axes": False,
    "fontsize": {"title": "10pt", "legend": "9pt", "labels": "9pt"},
    "backend_opts": {
        # These few shapes gain nothing from WebGL, which is slow where there is no graphics card.
        "plot.output_backend": "canvas",
        # The frame sets the size. Bokeh warns of a fixed plot that has no size of its own.
        "plot.sizing_mode": None,
    },
}


def draw(drawing: Drawing, *, width: int = 340) -> hv.Overlay:
    """A drawing as a figure ``width`` pixels wide, with no axes and undistorted."""
    left, bottom, right, top = drawing.bounds
    pixels_per_unit = width / drawing.width
    layers = [hv.RGB(raster.pixels, bounds=raster.bounds) for raster in drawing.all(Raster)]
    if patches := drawing.all(Patch):
        layers.append(_polygons(patches))
    layers += [_curve(line) for line in drawing.all(Line)]
    layers += [
        hv.Scatter(dots.xy).opts(color=dots.colour, size=dots.diameter, line_color="black")
        for dots in drawing.all(Dots)
    ]
    if texts := drawing.all(Text):
        layers.append(_labels(texts, pixels_per_unit))
    return hv.Overlay(layers).opts(
        title=_literal(drawing.title),
        xlim=(left, right),
        ylim=(bottom, top),
        frame_width=width,
        frame_height=round(drawing.height * pixels_per_unit),
        xaxis=None,
        yaxis=None,
        show_frame=False,
        **COMMON_OPTIONS,
    )


def plot(chart: Chart, *, width: int = 360, height: int = 240) -> hv.Overlay:
    """A chart as a figure whose axes enclose ``width`` by ``height`` pixels."""
    left, bottom, right, top = chart.bounds
    lines, texts = chart.guides()
    layers = [_band(series) for series in chart.series if series.spread is not None]
    layers += [_curve(line) for line in lines]
    layers += [_series(series) for series in chart.series]
    if texts:
        layers.append(_labels(texts, 1.0))
    return hv.Overlay(layers).opts(
        title=_literal(chart.title),
        xlabel=chart.x_label,
        ylabel=chart.y_label,
        xlim=(left, right),
        ylim=(bottom, top),
        xticks=list(enumerate(chart.categories)) or None,
        frame_width=width,
        frame_height=height,
        show_grid=True,
        show_legend=bool(chart.legend),
        legend_position="right",
        legend_opts={"border_line_alpha": 0, "padding": 0, "spacing": 0, "location": "top"},
        **COMMON_OPTIONS,
    )


def side_by_side(figures: Iterable[hv.Overlay], *, columns: int = 3) -> hv.Layout:
    """Figures in rows, each with its own axes."""
    return hv.Layout(list(figures)).cols(columns).opts(shared_axes=False, toolbar=None)


def _literal(title: str) -> str:
    """A title that HoloViews will not read as a format string."""
    return title.replace("{", "{{").replace("}", "}}")


def _curve(line: Line, label: str = "") -> hv.Curve:
    dash = "dashed" if line.dashed else "solid"
    return hv.Curve(line.xy, label=label).opts(
        color=line.colour, line_width=line.width, line_dash=dash
    )


def _series(series: Series) -> hv.Curve | hv.Scatter:
    if series.style == "dots":
        dots = hv.Scatter(series.line.xy, label=series.name)
        return dots.opts(color=series.colour, size=6, alpha=0.7)
    return _curve(series.line, series.name).opts(hover_tooltips="@y{0.0} at @x{0.[0]}")


def _band(series: Series) -> hv.Area:
    assert series.spread is not None
    limits = (series.x, series.y - series.spread, series.y + series.spread)
    return hv.Area(limits, vdims=["y", "upper"]).opts(color=series.colour, alpha=0.18, line_alpha=0)


def _polygons(patches: list[Patch]) -> hv.Polygons:
    rows = [
        {
            ("x", "y"): patch.xy,
            "fill": patch.colour or "#00000000",
            "part": patch.name,
            "reading": patch.reading,
        }
        for patch in patches
    ]
    return hv.Polygons(rows, vdims=["fill", "part", "reading"]).opts(
        color="fill", line_alpha=0, tools=[HoverTool(tooltips="@part: <b>@reading</b>")]
    )


def _labels(texts: list[Text], pixels_per_unit: float) -> hv.Labels:
    table = pd.DataFrame([asdict(text) for text in texts])
    table["font_size"] = [f"{text.height * pixels_per_unit:.1f}px" for text in texts]
    return hv.Labels(table, ["x", "y"], ["words", "colour", "align", "angle", "font_size"]).opts(
        text_color="colour", text_align="align", angle="angle", text_font_size="font_size"
    )
