"""A result keeps the choices that it was measured with, and so reopens with the same numbers."""

import json
from collections.abc import Iterable
from typing import Any

import xarray as xr


def with_choices(
    result: xr.Dataset, *, excluded: Iterable[int], bsa_m2: float | None
) -> xr.Dataset:
    choices = {"excluded": list(excluded), "bsa_m2": bsa_m2}
    return result.assign_attrs(measured_with=json.dumps(choices))


def measured_with(result: xr.Dataset) -> dict[str, Any]:
    """The keywords for ``measure``."""
    return {"excluded": [], "bsa_m2": None} | json.loads(result.attrs.get("measured_with", "{}"))
