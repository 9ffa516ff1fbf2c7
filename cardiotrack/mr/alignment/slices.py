"""A cine slice near the heart, at the few phases on which its alignment rests."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.timing import frame_positions, frames_at


@dataclass(frozen=True, eq=False)
class Glimpse:
    frames: Floats
    """``(phase, z, y, x)``."""
    grid: Grid


def glimpse(
    series: xr.DataArray, reference: xr.DataArray, phases: Array, around: Points, *, whole: bool
) -> Glimpse:
    """The box of ``series`` that holds ``around``, at those of the reference's ``phases``."""
    box = series.isel(grid_of(series).box_around(around, 0.0))
    positions = frame_positions(series, reference, whole=whole)[phases]
    return Glimpse(frames_at(np.asarray(box.values, np.float32), positions), grid_of(box))
