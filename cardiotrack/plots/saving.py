"""Save a figure as PNG, SVG or PDF.

Bokeh needs a browser to export, so the HoloViews elements are drawn with matplotlib here, from the
options that they already have. HoloViews' own matplotlib backend needs all options restated, took
1.7 times as long, and switches the user's matplotlib to another backend when it is imported.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import holoviews as hv
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cardiotrack.messages import InputError
from cardiotrack.plots.style import ACCENT, INK, MUTED, WARNING

FORMATS = (".png", ".svg", ".pdf")
SCREEN_DPI = 96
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
    "pdf.fonttype": 42,  # TrueType. Journals refuse matplotlib's default, Type 3.
}

Options = Mapping[str, Any]


def save_figure(figure: hv.Overlay | hv.Layout, path: str | Path, *, dpi: float = 200) -> None:
    """Write any figure of this package, or a layout of them, with no browser.

    ``path`` ends in ``.png``, ``.svg`` or ``.pdf``. The last two keep lines as vectors and words
    as text. ``dpi`` is the dots an inch of a PNG, and of the pictures within the others.
    """
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot save {path.name}: a figure's name ends in {', '.join(FORMATS)}.")
    if not 10 <= dpi <= 2400:
        raise InputError(f"`dpi` takes a number from 10 to 2400, not {dpi}.")
    panels = list(figure) if isinstance(figure, hv.Layout) else [figure]
    rows, columns = figure.shape if isinstance(figure, hv.Layout) else (1, 1)
    cell = np.max([_pixel_size(panel) for panel in panels], axis=0)
    with rc_context(STYLE):
        page = Figure(figsize=tuple(cell * (columns, rows) / SCREEN_DPI), layout="constrained")
        for place, panel in enumerate(panels, start=1):
            _draw_panel(page.add_subplot(rows, columns, place), panel)
        date_key = "CreationDate" if path.suffix.lower() == ".pdf" else "Date"
        page.savefig(path, dpi=dpi, metadata={date_key: None})


def _options(item: hv.Element | hv.Overlay) -> Options:
    return item.opts.get(backend="bokeh", defaults=False).kwargs


def _pixel_size(panel: hv.Overlay) -> tuple[float, float]:
    options = _options(panel)
    margin = AXES_MARGIN_PIXELS if options.get("xaxis", True) else TITLE_MARGIN_PIXELS
    return options["frame_width"] + margin, options["frame_height"] + margin


def _draw_panel(axes: Axes, panel: hv.Overlay) -> None:
    for depth, element in enumerate(panel, start=1):
        _PAINTERS[type(element)](axes, element, _options(element), depth)
    options = _options(panel)
    axes.set_title(options["title"].format())
    axes.set(
        **{key: options[key] for key in ("xlim", "ylim", "xlabel", "ylabel") if key in options}
    )
    if ticks := options.get("xticks"):
        axes.set_xticks(*zip(*ticks, strict=True))
    if options.get("xaxis", True):
        axes.grid(color="#e5e5e5", linewidth=0.6)
        axes.set_axisbelow(True)
    else:
        axes.set_axis_off()
        axes.set_aspect("equal")
    if options.get("show_legend"):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _stroke(options: Options) -> dict[str, Any]:
    return {
        "color": options.get("color", ACCENT),
        "linewidth": options.get("line_width", 1.5) * POINTS_PER_PIXEL,
        "linestyle": options.get("line_dash", "solid"),
    }


def _curve(axes: Axes, curve: hv.Curve, options: Options, depth: int) -> None:
    axes.plot(*curve.array([0, 1]).T, label=curve.label, zorder=depth, **_stroke(options))


def _scatter(axes: Axes, dots: hv.Scatter, options: Options, depth: int) -> None:
    axes.scatter(
        dots.dimension_values(0),
        dots.dimension_values(1),
        s=(options["size"] * POINTS_PER_PIXEL) ** 2,
        color=dots["colour"] if options["color"] == "colour" else options["color"],
        alpha=options.get("alpha"),
        edgecolors=options.get("line_color", "none"),
        linewidths=0.5,
        label=dots.label,
        zorder=depth,
    )


def _rule(axes: Axes, rule: hv.HLine, options: Options, depth: int) -> None:
    axes.axhline(rule.y, zorder=depth, **_stroke(options))


def _boxes(axes: Axes, boxes: hv.BoxWhisker, options: Options, depth: int) -> None:
    groups = boxes.dframe().groupby("group", sort=False)["value"].agg(list)
    colours = {"box": ACCENT, "whisker": ACCENT, "cap": ACCENT, "median": WARNING}
    style: dict[str, Any] = {f"{part}props": {"color": c} for part, c in colours.items()}
    style["flierprops"] = {"markeredgecolor": MUTED}
    axes.boxplot(list(groups), tick_labels=list(groups.index), widths=0.6, zorder=depth, **style)


def _spread(axes: Axes, band: hv.Spread, options: Options, depth: int) -> None:
    x, y, reach = band.array().T
    low, high = y - reach, y + reach
    axes.fill_between(
        x, low, high, color=options["color"], alpha=options["alpha"], linewidth=0, zorder=depth
    )


def _raster(axes: Axes, image: hv.RGB, options: Options, depth: int) -> None:
    left, bottom, right, top = image.bounds.lbrt()
    axes.imshow(image.data, extent=(left, right, bottom, top), zorder=depth)


def _polygons(axes: Axes, polygons: hv.Polygons, options: Options, depth: int) -> None:
    for part in polygons.split(datatype="dictionary"):
        axes.fill(
            part["x"], part["y"], color=part["fill"], alpha=options["alpha"], lw=0, zorder=depth
        )


def _labels(axes: Axes, labels: hv.Labels, options: Options, depth: int) -> None:
    for text in labels.dframe().itertuples():
        axes.text(
            text.x,
            text.y,
            text.words,
            color=text.colour,
            # Matplotlib's own font runs wider than a browser's.
            size=0.9 * float(text.size.removesuffix("px")) * POINTS_PER_PIXEL,
            rotation=text.angle,
            ha=text.align,
            va="center",
            zorder=depth,
        )


_PAINTERS: dict[type, Any] = {
    hv.Curve: _curve,
    hv.Scatter: _scatter,
    hv.HLine: _rule,
    hv.BoxWhisker: _boxes,
    hv.Spread: _spread,
    hv.RGB: _raster,
    hv.Polygons: _polygons,
    hv.Labels: _labels,
}
