"""Figures that compare a cohort's groups. Each group is its rows of the cohort's table."""

from collections.abc import Mapping

import holoviews as hv
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cardiotrack.measures.glossary import describe
from cardiotrack.messages import InputError
from cardiotrack.plots.bullseye import bullseye
from cardiotrack.plots.bullseye_layout import LIMITS
from cardiotrack.plots.charts import case_dots
from cardiotrack.plots.elements import as_chart, line_element, side_by_side
from cardiotrack.plots.style import INK, ColourScale, PlotLine, joined, padded_range

_SPREAD = 0.2  # Of the distance between groups, to either side.


def group_plot(
    groups: Mapping[str, pd.DataFrame], key: str, *, x_label: str, title: str, size: int
) -> hv.Overlay:
    """A dot for each case, and lines at each group's mean and at one SD to either side."""
    groups = _with_rows({name: rows.dropna(subset=key) for name, rows in groups.items()}, key)
    places, bars = list[float](), list[ArrayLike]()
    for x, rows in enumerate(groups.values()):
        places += list(x + np.linspace(-_SPREAD, _SPREAD, len(rows) + 2)[1:-1])
        mean, sd = rows[key].mean(), np.nan_to_num(rows[key].std())
        bars += [[(x - _SPREAD, mean), (x + _SPREAD, mean)], [(x, mean - sd), (x, mean + sd)]]
    cases = pd.concat(groups.values()).reindex(columns=["case", "reliable", key])
    xy, lines = np.column_stack([places, cases[key]]), joined(bars)
    dots = case_dots(xy, cases["case"].tolist(), cases["reliable"].eq(False).tolist())
    return as_chart(
        [dots, line_element(PlotLine(lines, INK, 1.5))],
        title=title,
        xlabel=x_label,
        ylabel="Cases, mean and SD",
        xticks=list(enumerate(groups)),
        xlim=(-0.5, len(groups) - 0.5),
        ylim=padded_range([*xy[:, 1], *lines[:, 1]], 0.08),
        width=round(1.4 * size),
        height=size,
    )


def mean_bullseyes(
    groups: Mapping[str, pd.DataFrame],
    segments: pd.DataFrame,
    key: str,
    *,
    width: int,
    columns: int,
) -> hv.Layout:
    """A bull's-eye for each group, of the mean of ``key`` in the cohort's long ``segments``.

    Walls are named only as far as every case of the group tells them apart.
    """
    groups = {name: rows[rows["case"].isin(segments["case"])] for name, rows in groups.items()}
    means = {
        name: segments[segments["case"].isin(rows["case"])].groupby("segment")[key].mean()
        for name, rows in _with_rows(groups, key).items()
    }
    scale, quantity = ColourScale.for_values(pd.concat(means), LIMITS.get(key)), describe(key)
    figures = []
    for name, values in means.items():
        known = set(groups[name].reindex(columns=["walls_known"])["walls_known"])
        walls = "all" if known == {"all"} else "septum" if known <= {"all", "septum"} else "none"
        label = quantity.label.replace(", ", ",\n")
        figures.append(
            bullseye(
                values.to_dict(),
                title=f"{name}, n = {len(groups[name])}\n{label}",
                units=quantity.unit,
                limits=(scale.low, scale.high),
                walls=walls,
                width=width,
            )
        )
    return side_by_side(figures, columns=columns)


def _with_rows(groups: Mapping[str, pd.DataFrame], key: str) -> dict[str, pd.DataFrame]:
    if not (filled := {name: rows for name, rows in groups.items() if len(rows)}):
        raise InputError(f"No case of any group has a value of {key!r}.")
    return filled
