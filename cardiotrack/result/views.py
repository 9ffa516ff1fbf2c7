"""An echo exam's result: that of its first view, with every view's own inside it."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

VIEW_NAMES = {"4ch": "4-chamber", "2ch": "2-chamber", "3ch": "3-chamber", "3d": "3-D"}
"""In the order in which they lead an exam."""


def with_views(views: Mapping[str, xr.Dataset], loops: list[dict[str, Any]]) -> xr.Dataset:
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

    >>> views_of(ct.track("exam.zip"))["2ch"]  # doctest: +SKIP
    """
    views = {}
    for role in result.attrs.get("views", "").split():
        prefix = f"view_{role}_"
        own = result.drop_vars([n for n in result.variables if not str(n).startswith(prefix)])
        own = own.rename({n: str(n).removeprefix(prefix) for n in {*own.variables, *own.dims}})
        views[role] = own.drop_vars("attrs")
        views[role].attrs = dict(own["attrs"].attrs)
    return views


def loops_of(result: xr.Dataset) -> list[dict[str, Any]]:
    """A row for each of the exam's loops, with its ``role`` and the ``reason`` for that."""
    return json.loads(result.attrs.get("loops", "[]"))
