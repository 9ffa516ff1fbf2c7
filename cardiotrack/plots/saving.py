"""Save a figure as PNG or SVG.

Bokeh needs a browser to export, so HoloViews draws these with its matplotlib backend. That has
options of its own, which are translated here from the Bokeh options that the figures carry.
"""

from pathlib import Path
from typing import Any

import holoviews as hv
import numpy as np
from holoviews.plotting.mpl import MPLRenderer
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cardiotrack.messages import InputError
from cardiotrack.plots.style import ACCENT, INK, MUTED, WARNING

FORMATS = (".png", ".svg")
SCREEN_DPI = 96
PRINT_DPI = 200
POINTS_PER_PIXEL = 72 / SCREEN_DPI
AXES_MARGIN_PIXELS, TITLE_MARGIN_PIXELS = 70, 30
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.solid_capstyle": "round",
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
}


def save_figure(figure: hv.Overlay | hv.Layout, path: str | Path) -> None:
    """Write any figure of this package, or a layout of them, with no browser.

    ``path`` ends in ``.png``, for 200 dots an inch, or in ``.svg``, which keeps words as text.
    """
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot save a figure as {path.name}: the name must end in .png or .svg.")
    panels = list(figure) if isinstance(figure, hv.Layout) else [figure]
    rows, columns = figure.shape if isinstance(figure, hv.Layout) else (1, 1)
    cell = np.max([_pixel_size(panel) for panel in panels], axis=0)
    with rc_context(STYLE):
        page = Figure(figsize=tuple(cell * (columns, rows) / SCREEN_DPI), layout="constrained")
        for place, panel in enumerate(panels, start=1):
            _draw_panel(page.add_subplot(rows, columns, place), panel)
        page.savefig(path, dpi=PRINT_DPI, metadata={"Date": None})


def _options(item: hv.Element | hv.Overlay) -> dict[str, Any]:
    return item.opts.get(backend="bokeh", defaults=False).kwargs


def _pixel_size(panel: hv.Overlay) -> tuple[float, float]:
    options = _options(panel)
    margin = AXES_MARGIN_PIXELS if options.get("xaxis", True) else TITLE_MARGIN_PIXELS
    return options["frame_width"] + margin, options["frame_height"] + margin


def _draw_panel(axes: Axes, panel: hv.Overlay) -> None:
    options = _options(panel)
    layers = [_for_matplotlib(element) for element in panel]
    shared = ("xlim", "ylim", "xlabel", "ylabel", "xticks", "padding")
    overlay = hv.Overlay(layers).opts(
        **{key: options[key] for key in shared if key in options},
        title="",
        aspect="auto" if options.get("xaxis", True) else "equal",
        show_legend=False,
        backend="matplotlib",
    )
    MPLRenderer.get_plot(overlay, fig=axes.figure, axis=axes)
    axes.set_title(options["title"].format(), loc="left")
    axes.grid(color="#e5e5e5", linewidth=0.6)
    axes.set_axisbelow(True)
    if not options.get("xaxis", True):
        axes.set_axis_off()
    if options.get("show_legend"):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _for_matplotlib(element: hv.Element) -> hv.Element:
    """A copy of an element, styled as it is in Bokeh."""
    given = _options(element)
    style = {key: given[key] for key in ("color", "alpha") if key in given}
    if isinstance(element, hv.Curve | hv.HLine | hv.VLine):
        style["linewidth"] = given.get("line_width", 1.5) * POINTS_PER_PIXEL
        style["linestyle"] = given.get("line_dash", "solid")
    elif isinstance(element, hv.Polygons):
        style["linewidth"] = 0
    elif isinstance(element, hv.Spread):
        style |= {"facecolor": style.pop("color", ACCENT), "linewidth": 0}
    elif isinstance(element, hv.Scatter):
        style["s"] = (given.get("size", 6) * POINTS_PER_PIXEL) ** 2
        style |= {"edgecolors": given.get("line_color", "none"), "linewidth": 0.5}
    elif isinstance(element, hv.RGB):
        style["interpolation"] = "antialiased"
    elif isinstance(element, hv.BoxWhisker):
        style = {f"{part}props": {"color": ACCENT} for part in ("box", "whisker", "cap")}
        style |= {"medianprops": {"color": WARNING}, "flierprops": {"markeredgecolor": MUTED}}
    elif isinstance(element, hv.Labels):
        # Matplotlib's own font runs wider than a browser's.
        points = 0.9 * POINTS_PER_PIXEL * np.char.rstrip(element["size"], "px").astype(float)
        element = element.add_dimension("points", len(element.vdims), points, vdim=True)
        style = {"color": "colour", "size": "points", "rotation": "angle"}
        style |= {"horizontalalignment": "align", "verticalalignment": "center"}
    return element.opts(**style, show_title=False, backend="matplotlib", clone=True)
