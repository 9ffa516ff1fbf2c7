"""The HoloViews elements and options that the figures are built from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh  # Registers the options that every figure sets.
import numpy as np

from cardiotrack.arrays import Array, Floats
from cardiotrack.plots.style import Bounds, PlotLabel, PlotLine, joined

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
        # Aligned with a neighbour's axes, a picture would be cut off on its right.
        "plot.frame_align": False,
    },
}


def side_by_side(figures: Iterable[hv.Overlay], *, columns: int = 3) -> hv.Layout:
    """Figures in rows of ``columns``. Unlike with ``+``, each keeps its own axes."""
    return hv.Layout(list(figures)).cols(columns).opts(shared_axes=False, toolbar=None)


def as_picture(
    layers: Iterable[hv.Element],
    bounds: Bounds,
    labels: Sequence[PlotLabel] = (),
    *,
    title: str,
    width: int,
) -> hv.Overlay:
    """Layers within ``bounds``, ``width`` pixels wide, with no axes and undistorted."""
    left, bottom, right, top = bounds
    pixels_per_unit = width / (right - left)
    words = [labels_element(labels, pixels_per_unit)] if labels else []
    return hv.Overlay([*layers, *words]).opts(
        title=_literal(title),
        xlim=(left, right),
        ylim=(bottom, top),
        frame_width=width,
        frame_height=round((top - bottom) * pixels_per_unit),
        xaxis=None,
        yaxis=None,
        show_frame=False,
        show_legend=False,
        **COMMON_OPTIONS,
    )


def as_chart(
    layers: Sequence[hv.Element], *, title: str = "", width: int, height: int, **options: Any
) -> hv.Overlay:
    """Layers on axes that enclose ``width`` by ``height`` pixels. Labelled ones get a legend."""
    return hv.Overlay(layers).opts(
        title=_literal(title),
        frame_width=width,
        frame_height=height,
        show_grid=True,
        show_legend=any(layer.label for layer in layers),
        legend_position="right",
        legend_opts={"border_line_alpha": 0, "padding": 0, "spacing": 0, "location": "top"},
        **COMMON_OPTIONS | options,
    )


def grey_element(grey: Array, bounds: Bounds) -> hv.RGB:
    return hv.RGB(np.dstack([grey] * 3), bounds=bounds)


def line_element(line: PlotLine, **options: Any) -> hv.Curve:
    return hv.Curve(line.xy, label=line.name, datatype=["array"]).opts(
        framewise=True,  # The axes follow a stream's data.
        color=line.colour,
        line_width=line.width,
        line_dash="dashed" if line.dashed else "solid",
        **options,
    )


def line_elements(lines: Iterable[PlotLine], **options: Any) -> list[hv.Curve]:
    """An element for each style and name, since an update's cost goes by the elements."""
    by_style = defaultdict(list)
    for line in lines:
        by_style[line[1:]].append(line.xy)
    # Without the gap that ends the last piece, a lone line stays just as it was given.
    return [
        line_element(PlotLine(joined(xy)[:-1], *style), **options) for style, xy in by_style.items()
    ]


def marker_element(xy: Floats, colour: str) -> hv.Scatter:
    """Dots that stand out on an image."""
    return hv.Scatter(xy).opts(color=colour, size=7, line_color="black")


def label_columns(labels: Sequence[PlotLabel], pixels_per_unit: float = 1.0) -> dict[str, Array]:
    columns = dict(zip(PlotLabel._fields, map(np.array, zip(*labels, strict=True)), strict=True))
    columns["size"] = np.array([f"{h * pixels_per_unit:.1f}px" for h in columns.pop("height")])
    return columns


def labels_element(labels: Sequence[PlotLabel], pixels_per_unit: float = 1.0) -> hv.Labels:
    columns = label_columns(labels, pixels_per_unit)
    styles = ["words", "colour", "align", "angle", "size"]
    return hv.Labels(columns, ["x", "y"], styles, datatype=["dictionary"]).opts(
        text_color="colour", text_align="align", angle="angle", text_font_size="size"
    )


def _literal(title: str) -> str:
    """A title that HoloViews will not read as a format string."""
    return title.replace("{", "{{").replace("}", "}}")
