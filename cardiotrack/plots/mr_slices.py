"""An MR study's acquired slices, turned like the standard cuts and at the result's phases."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import VIEW_NAMES
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.timing import cine_positions, frames_at
from cardiotrack.mr.alignment import placed
from cardiotrack.plots.cuts import Cut, cut_images, cut_on_slice, to_grey
from cardiotrack.result.dataset import placement_of
from cardiotrack.segment.views import Views


@dataclass(frozen=True, eq=False)
class AcquiredSlice:
    cut: Cut
    images: Floats
    """``(phase, row, column)``, NaN at phases that the series does not reach."""

    def grey(self, phase: int) -> Array:
        return to_grey(self.images)[phase]


def positions_in(series: xr.DataArray, result: xr.Dataset, *, tagged: bool = False) -> Floats:
    """The series' fractional frame at each phase of a result."""
    clock = xr.DataArray(result["phase"].values, {"time_ms": result["time_ms"].variable}, "phase")
    if np.isfinite(cycle_ms := result.attrs["cycle_ms"]):
        clock.attrs["cycle_ms"] = cycle_ms
    return cine_positions(series, clock, full_cycle=bool(result.attrs["full_cycle"]) and not tagged)


def slice_of(
    series: xr.DataArray, result: xr.Dataset, name: str, *, tagged: bool = False
) -> AcquiredSlice:
    """The slice of a series that is nearest to the ventricle's centre."""
    return slice_in(cut_on_slice(result, grid_of(series), name), series, result, tagged=tagged)


def slice_in(
    cut: Cut, series: xr.DataArray, result: xr.Dataset, *, tagged: bool = False
) -> AcquiredSlice:
    """A series in a cut, by its nearest frame to each phase: blending would double the tags."""
    positions = positions_in(series, result, tagged=tagged)
    images = frames_at(cut_images(series, [cut])[0], positions, blend=False)
    images[np.isnan(positions)] = np.nan
    return AcquiredSlice(cut, images)


def cine_series(views: Views) -> dict[str, xr.DataArray]:
    short_axis = {"Short axis": views.reference} if views.short_axis else {}
    long_axis = {name: views.long_axis[v] for v, name in VIEW_NAMES.items() if v in views.long_axis}
    return short_axis | long_axis


def cine_slices(views: Views, result: xr.Dataset) -> list[AcquiredSlice]:
    return [slice_of(series, result, name) for name, series in cine_series(views).items()]


def tagged_slices(views: Views, result: xr.Dataset) -> list[AcquiredSlice]:
    return [
        slice_of(stack.sequence, result, f"Tagged {number}", tagged=True)
        for number, stack in enumerate(views.tagged, start=1)
    ]


def long_axis_slices(
    acquired: Mapping[str, xr.DataArray], result: xr.Dataset
) -> list[AcquiredSlice]:
    """The long-axis cines, where the tracker's alignment put them."""
    return [
        slice_of(placed(acquired[view], placement_of(result, view)), result, name)
        for view, name in VIEW_NAMES.items()
        if view in acquired
    ]
