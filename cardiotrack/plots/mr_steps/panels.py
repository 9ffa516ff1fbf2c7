"""What the steps' figures share."""

from collections.abc import Iterable

import holoviews as hv
import xarray as xr

from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.arrays import Points
from cardiotrack.plots.drawing import Drawing
from cardiotrack.plots.figure import draw, side_by_side
from cardiotrack.plots.mr_slices import VIEW_NAMES, Slice, slice_of
from cardiotrack.plots.overlays import contours_of
from cardiotrack.segment.views import Views


def in_rows(drawings: Iterable[Drawing], columns: int = 4, *, width: int = 240) -> hv.Layout:
    return side_by_side([draw(each, width=width) for each in drawings], columns=columns)


def or_end_systole(phase: int | None, result: xr.Dataset) -> int:
    return int(cavity_size(result["positions"].values).argmin()) if phase is None else phase


def contours_at(result: xr.Dataset, phase: int) -> dict[str, Points]:
    return {name: track[phase] for name, track in contours_of(result).items()}


def cine_series(views: Views) -> dict[str, xr.DataArray]:
    short_axis = {"Short axis": views.reference} if views.short_axis else {}
    long_axis = {name: views.long_axis[v] for v, name in VIEW_NAMES.items() if v in views.long_axis}
    return short_axis | long_axis


def cine_slices(views: Views, result: xr.Dataset) -> list[Slice]:
    return [slice_of(series, result, name) for name, series in cine_series(views).items()]


def tagged_slices(views: Views, result: xr.Dataset) -> list[Slice]:
    return [
        slice_of(stack.sequence, result, f"Tagged {number}", tagged=True)
        for number, stack in enumerate(views.tagged, start=1)
    ]
