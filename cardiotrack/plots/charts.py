"""Figures with axes: curves over the heartbeat, and agreement with a reference."""

from collections.abc import Collection, Mapping, Sequence

import holoviews as hv
import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.arrays import Floats
from cardiotrack.measures.agreement import agreement
from cardiotrack.measures.measure import Measures
from cardiotrack.plots.curve_layout import (
    LABEL_PIXELS,
    MOST_FULL_NAMES,
    CurveLayout,
    axis_label,
    global_curve_layout,
    named_curve_layout,
    segment_curve_layout,
    size_key,
)
from cardiotrack.plots.elements import (
    as_chart,
    labels_element,
    line_element,
    line_elements,
    side_by_side,
)
from cardiotrack.plots.style import (
    ACCENT,
    MUTED,
    WARNING,
    PlotLabel,
    PlotLine,
    joined,
    padded_range,
)

MOST_NAMES = 8
"""More would cover the points."""
CURVE_TOOLTIP = "@y{0.0} at @x{0.[0]}"


def curves(
    measures: Measures, *keys: str, title: str = "", width: int = 360, height: int = 240
) -> hv.Overlay:
    """Curves over the heartbeat, with ED and ES marked.

    ``keys`` are columns of ``measures.curves`` that share a unit; by default the cavity's volume,
    or its area in a short-axis slice. ``width`` and ``height`` are pixels inside the axes.

    >>> figure = ct.curves(measures, "gls_percent", "gls_mid_percent")
    """
    layout = global_curve_layout(measures, keys or [size_key(measures)], title=title)
    return curve_figure(layout, width, height)


def segment_curves(
    measures: Measures,
    key: str = "longitudinal_percent",
    *,
    segments: Collection[int] = (),
    width: int = 360,
    height: int = 240,
) -> hv.Overlay:
    """The curve of the measure ``key`` in each segment. Unreliable segments are dashed.

    ``segments`` are AHA numbers; by default all but the apex. ``width`` and
    ``height`` are pixels inside the axes.
    """
    return curve_figure(segment_curve_layout(measures, key, segments), width, height)


def compared_curves(
    measures: Mapping[str, Measures],
    key: str = "volume_ml",
    *,
    title: str = "",
    width: int = 360,
    height: int = 240,
) -> hv.Overlay:
    """The curve ``key`` from each of several named analyses of one sequence.

    The first analysis marks ED and ES. ``width`` and ``height`` are pixels inside the axes.
    """
    first = next(iter(measures.values()))
    lines = {name: each.curves[key] for name, each in measures.items()}
    return curve_figure(
        named_curve_layout(first, lines, axis_label(key), title=title), width, height
    )


def curve_figure(layout: CurveLayout, width: int = 360, height: int = 240) -> hv.Overlay:
    left, bottom, right, top = layout.bounds
    marks, labels = layout.event_marks()
    layers = line_elements(map(layout.as_in_legend, layout.lines), hover_tooltips=CURVE_TOOLTIP)
    if layout.events:
        layers = [line_element(marks), *layers, labels_element(labels)]
    return as_chart(
        layers,
        title=layout.title,
        xlabel=layout.x_label,
        ylabel=layout.y_label,
        xlim=(left, right),
        ylim=(bottom, top),
        width=width,
        height=height,
        legend_cols=1 + (len(layout.lines) > MOST_FULL_NAMES),
    )


def agreement_plots(
    measured: ArrayLike, reference: ArrayLike, *, label: str = "value", size: int = 280
) -> hv.Layout:
    """The regression beside the Bland-Altman plot.

    ``measured`` and ``reference`` are paired values in one unit; a pair with NaN is left out.
    ``label`` names the quantity on the axes, and ``size`` is each plot's side in pixels.

    >>> figure = agreement_plots([52, 61, 38], [55, 60, 35], label="EF (%)")
    """
    return side_by_side(
        figure(measured, reference, label=label, size=size) for figure in (regression, bland_altman)
    )


def regression(
    measured: ArrayLike,
    reference: ArrayLike,
    *,
    label: str = "value",
    size: int = 280,
    names: Sequence[str] = (),
    doubtful: Sequence[bool] = (),
) -> hv.Overlay:
    """Measured against reference values, with the fitted line and, dashed, the line of identity.

    Points may have ``names``, which show on hovering, and beside the ``doubtful`` ones.
    """
    fit = agreement(measured, reference)
    y, x = np.ravel(measured).astype(float), np.ravel(reference).astype(float)
    ends = np.array([np.nanmin([x, y]), np.nanmax([x, y])])
    identity, fitted = np.c_[ends, ends], np.c_[ends, fit.slope * ends + fit.intercept]
    lines = [PlotLine(identity, MUTED, 2.0, dashed=True), PlotLine(fitted, WARNING, 2.0)]
    return as_chart(
        [*map(line_element, lines), *_labelled_dots(np.c_[x, y], names, doubtful, ends.mean())],
        title=f"y = {fit.slope:.2f} x {fit.intercept:+.1f}\nr = {fit.r:.3f}, n = {fit.count}",
        xlabel=f"Reference {label}",
        ylabel=f"Measured {label}",
        xlim=padded_range(ends, 0.04),
        ylim=padded_range([*ends, *fitted[:, 1]], 0.08),
        width=size,
        height=size,
    )


def bland_altman(
    measured: ArrayLike,
    reference: ArrayLike,
    *,
    label: str = "value",
    size: int = 280,
    names: Sequence[str] = (),
    doubtful: Sequence[bool] = (),
) -> hv.Overlay:
    """Differences against means, with the bias and the 95 % limits of agreement.

    ``names`` and ``doubtful`` are as for ``regression``.
    """
    fit = agreement(measured, reference)
    y, x = np.ravel(measured).astype(float), np.ravel(reference).astype(float)
    low, high = fit.limits
    levels = {"+1.96 SD": high, "bias": fit.bias, "-1.96 SD": low}
    left, right = padded_range((x + y) / 2, 0.04)
    bottom, top = padded_range([*(y - x), low, high], 0.08)
    rules = joined([(left, level), (right, level)] for level in levels.values())
    inset, above = right - 0.01 * (right - left), 0.035 * (top - bottom)
    labels = [
        PlotLabel(inset, level + above, name, LABEL_PIXELS, MUTED, "right")
        for name, level in levels.items()
    ]
    return as_chart(
        [
            line_element(PlotLine(rules, MUTED, 1.0, dashed=True)),
            *_labelled_dots(np.c_[(x + y) / 2, y - x], names, doubtful, (left + right) / 2),
            labels_element(labels),
        ],
        title=f"Bias {fit.bias:+.1f}\nLimits {low:+.1f} to {high:+.1f}",
        xlabel=f"Mean {label}",
        ylabel="Measured minus reference",
        xlim=(left, right),
        ylim=(bottom, top),
        width=size,
        height=size,
    )


def box_plot(groups: Mapping[str, ArrayLike], *, x_label: str, y_label: str) -> hv.Overlay:
    """Each group's quartiles and median, as in the MR paper's figure 4.

    Whiskers reach the last values within 1.5 times the box's height; the rest are dots.
    """
    rows = [(name, value) for name, group in groups.items() for value in np.ravel(group)]
    # Bokeh would draw a group of NaN as a box at zero.
    boxes = hv.BoxWhisker([row for row in rows if np.isfinite(row[1])], "group", "value").opts(
        box_fill_alpha=0,
        box_line_width=2,
        box_line_color=ACCENT,
        whisker_color=ACCENT,
        outlier_color=MUTED,
    )
    return as_chart(
        [boxes, hv.HLine(0).opts(color=MUTED, line_width=1, line_dash="dashed")],
        xlabel=x_label,
        ylabel=y_label,
        ylim=padded_range([0, *boxes["value"]], 0.08),
        width=max(280, 45 * len(groups)),
        height=280,
    )


def _labelled_dots(
    xy: Floats, names: Sequence[str], doubtful: Sequence[bool], middle: float
) -> list[hv.Element]:
    """Names lie towards the ``middle`` of the x axis, where there is room."""
    if not len(names):
        return [dots_element(xy)]
    is_doubtful = np.array(doubtful if len(doubtful) else [False] * len(names))
    dots = case_dots(xy, names, is_doubtful.tolist())
    written = np.flatnonzero(is_doubtful | (len(names) <= MOST_NAMES))[:MOST_NAMES]
    labels = [
        PlotLabel(
            xy[n, 0],
            xy[n, 1],
            f"  {names[n]}  ",
            LABEL_PIXELS,
            MUTED,
            "left" if xy[n, 0] < middle else "right",
        )
        for n in written
    ]
    return [dots, labels_element(labels)] if labels else [dots]


def case_dots(xy: Floats, names: Sequence[str], doubtful: Sequence[bool]) -> hv.Scatter:
    """Dots that show their ``names`` on hovering, of which the ``doubtful`` ones are orange."""
    colours = np.where(doubtful, WARNING, ACCENT)
    return hv.Scatter((*xy.T, list(names), colours), "x", ["y", "case", "colour"]).opts(
        color="colour", size=8, alpha=0.8, tools=["tap"], hover_tooltips="@case"
    )


def dots_element(xy: Floats, name: str = "") -> hv.Scatter:
    return hv.Scatter(xy, label=name).opts(color=ACCENT, size=6, alpha=0.7)
