"""Between the slices as acquired, where masks and points lie, and the frame that was tracked."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.result.dataset import image_grid_of


@dataclass(frozen=True, eq=False)
class SliceShifts:
    """What undid each slice's breath-hold, as ``(z, xyz)`` mm. None if nothing was shifted."""

    grid: Grid
    by_slice: Floats | None = None

    def acquired_to_aligned(self, points: Points) -> Points:
        return points + self._shift_at(points, aligned=False)

    def aligned_to_acquired(self, points: Points) -> Points:
        return points - self._shift_at(points, aligned=True)

    def _shift_at(self, points: Points, *, aligned: bool) -> Floats:
        if self.by_slice is None:
            return np.zeros(3)
        slices = self.grid.to_lps(np.outer(np.arange(self.grid.shape[0]), [0, 0, 1]))
        heights = self.grid.to_index(slices + aligned * self.by_slice)[:, 2]
        z, order = self.grid.to_index(points)[..., 2], np.argsort(heights)
        return np.stack([np.interp(z, heights[order], mm) for mm in self.by_slice[order].T], -1)


def shifts_of(result: xr.Dataset) -> SliceShifts:
    by_slice = result["slice_shifts"].values if "slice_shifts" in result else None
    return SliceShifts(image_grid_of(result), by_slice)
