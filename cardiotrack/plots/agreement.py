"""How well measured values agree with a reference."""

from collections.abc import Mapping

import holoviews as hv
import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.measures.agreement import agreement
from cardiotrack.plots.chart import Chart, Series
from cardiotrack.plots.drawing import joined
from cardiotrack.plots.figure import plot, side_by_side
from cardiotrack.plots.palette import ACCENT, MUTED, WARNING


def regression(
    measured: ArrayLike, reference: ArrayLike, *, label: str = "value", size: int = 280
) -> hv.Overlay:
    """Measured against reference values, with the fitted line and, dashed, the line of identity."""
    fit = agreement(measured, reference)
    y, x = np.ravel(measured).astype(float), np.ravel(reference).astype(float)
    ends = np.array([np.nanmin([x, y]), np.nanmax([x, y])])
    series = [
        Series(ends, ends, MUTED, style="dashed"),
        Series(ends, fit.slope * ends + fit.intercept, WARNING),
        Series(x, y, ACCENT, style="dots"),
    ]
    title = f"y = {fit.slope:.2f} x {fit.intercept:+.1f}, r = {fit.r:.3f}, n = {fit.count}"
    chart = Chart(series, f"Reference {label}", f"Measured {label}", title)
    return plot(chart, width=size, height=size)


def bland_altman(
    measured: ArrayLike, reference: ArrayLike, *, label: str = "value", size: int = 280
) -> hv.Overlay:
    """Differences against means, with the bias and the 95 % limits of agreement."""
    fit = agreement(measured, reference)
    y, x = np.ravel(measured).astype(float), np.ravel(reference).astype(float)
    low, high = fit.limits
    chart = Chart(
        [Series((x + y) / 2, y - x, ACCENT, style="dots")],
        f"Mean {label}",
        "Measured minus reference",
        f"Bias {fit.bias:+.1f}, limits {low:+.1f} to {high:+.1f}",
        levels={"+1.96 SD": high, "bias": fit.bias, "-1.96 SD": low},
    )
    return plot(chart, width=size, height=size)


def agreement_plots(
    measured: ArrayLike, reference: ArrayLike, *, label: str = "value", size: int = 280
) -> hv.Layout:
    """The regression beside the Bland-Altman plot. ``label`` is such as "EF (%)"."""
    return side_by_side(
        figure(measured, reference, label=label, size=size) for figure in (regression, bland_altman)
    )


def box_plot(groups: Mapping[str, ArrayLike], *, x_label: str, y_label: str) -> hv.Overlay:
    """Each group's quartiles and median, as in the MR paper's figure 4.

    Whiskers reach the last values within 1.5 times the box's height; the rest are dots.
    """
    series = []
    for place, group in enumerate(groups.values()):
        values = np.ma.masked_invalid(group).compressed()
        if not values.size:
            continue
        low, median, high = np.percentile(values, [25, 50, 75])
        reach = 1.5 * (high - low)
        is_near = (values >= low - reach) & (values <= high + reach)
        left, right, near = place - 0.3, place + 0.3, values[is_near]
        box = [(left, low), (right, low), (right, high), (left, high), (left, low)]
        whiskers = [(place, near.min()), (place, low)], [(place, high), (place, near.max())]
        x, y = joined([np.array(line) for line in (box, *whiskers)]).T
        series += [
            Series(x, y, ACCENT),
            Series(np.array([left, right]), np.full(2, median), WARNING),
            Series(np.full((~is_near).sum(), place), values[~is_near], MUTED, style="dots"),
        ]
    chart = Chart(series, x_label, y_label, levels={"": 0.0}, categories=tuple(groups))
    return plot(chart, width=max(280, 45 * len(groups)), height=280)
