"""An echo exam's result: that of its first view, with every view's own inside it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import VIEW_NAMES
from cardiotrack.arrays import Floats

Table = list[dict[str, Any]]
"""A row for each loop, as ``inspect`` prints it."""

EXAM_VIEWS = VIEW_NAMES | {"3d": "3-D"}
"""In the order in which they lead an exam."""


def with_views(views: Mapping[str, xr.Dataset], loops: Table) -> xr.Dataset:
    """One result from those of the ``views``, with the table of the exam's ``loops``."""
    nested = [
        view.assign(attrs=((), 0, view.attrs)).rename(
            {name: f"view_{role}_{name}" for name in {*view.variables, *view.dims, "attrs"}}
        )
        for role, view in views.items()
    ]
    whole = xr.merge([next(iter(views.values())), *nested], combine_attrs="override")
    return whole.assign_attrs(views=" ".join(views), loops=json.dumps(loops))


def views_of(result: xr.Dataset) -> dict[str, xr.Dataset]:
    """By view, the results that an echo exam's holds. Any other result holds none.

    The keys are ``"4ch"``, ``"2ch"`` and so on, and each value is a result like any other.
    """
    views = {}
    for role in result.attrs.get("views", "").split():
        prefix = f"view_{role}_"
        own = result.drop_vars([n for n in result.variables if not str(n).startswith(prefix)])
        own = own.rename({n: str(n).removeprefix(prefix) for n in {*own.variables, *own.dims}})
        views[role] = own.drop_vars("attrs")
        views[role].attrs = dict(own["attrs"].attrs)
    return views


def loops_of(result: xr.Dataset) -> Table:
    """A row for each of the exam's loops, with its ``role`` and the ``reason`` for that."""
    return json.loads(result.attrs.get("loops", "[]"))


def chosen_in(table: Table) -> dict[str, str]:
    """By view, the name of its loop."""
    names = {row["role"]: row["series"] for row in table}
    return {view: names[view] for view in EXAM_VIEWS if view in names}


def matching_phases(lead: xr.Dataset, other: xr.Dataset, lead_es: int, other_es: int) -> Floats:
    """For each of one view's phases, the other's at the same share of systole or diastole.

    They are fractional, and NaN where the other view does not hold that part of the beat.
    """

    def from_ed(view: xr.Dataset, phases: Any) -> Any:
        steps = phases - view.attrs["ed_phase"]
        return steps % view.sizes["phase"] if view.attrs["full_cycle"] else steps

    steps, count = from_ed(lead, np.arange(lead.sizes["phase"])), other.sizes["phase"]
    systole, other_systole = from_ed(lead, lead_es), from_ed(other, other_es)
    if lead.attrs["full_cycle"] and other.attrs["full_cycle"]:
        matched = np.interp(steps, [0, systole, len(steps)], [0, other_systole, count])
    else:
        matched = steps * other_systole / (systole or 1)
    if systole * other_systole <= 0:  # One runs from ES to ED, so they share only those two.
        matched[~np.isin(steps, (0, systole))] = np.nan
    phases = matched + other.attrs["ed_phase"]
    if other.attrs["full_cycle"]:
        return phases % count
    return np.where((phases >= 0) & (phases <= count - 1), phases, np.nan)
