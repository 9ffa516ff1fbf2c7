"""What every echo tracker starts from: the blurred box around the heart, and the known contours."""

from dataclasses import dataclass

import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import ventricle_size
from cardiotrack.arrays import Points
from cardiotrack.image.cycle import is_whole_cycle
from cardiotrack.image.filters import PyramidLevel, build_pyramid
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.result.corrections import Corrections, check_corrections

_ADULT_SIZE_MM = {"surface": 36.0, "apical": 36.0, "ring": 25.0}
_MARGIN = 18.0
_SCALES = ((3.0, 3.0), (1.5, 1.6), (0.6, 1.0))
_PLANE_SCALES = ((3.0, 2.0), (1.3, 1.0), (0.5, 0.5))
"""The blur and voxel size of each level, in units."""


@dataclass(frozen=True, eq=False)
class HeartRegion:
    """A sequence, the pyramid of its box around the ventricle, and the contours known in it."""

    sequence: xr.DataArray
    contour: Contour
    ed_phase: int
    corrections: Corrections
    unit_mm: float
    """A millimetre of an adult's heart, scaled to this one. The trackers' lengths are in units."""
    levels: list[PyramidLevel]
    full_cycle: bool

    @property
    def phase_count(self) -> int:
        return len(self.sequence)

    @property
    def plane(self) -> Grid | None:
        """The grid of a 2-D view."""
        grid = self.levels[-1].grid
        return grid if grid.is_plane else None

    @property
    def anchors(self) -> dict[int, Points]:
        """The endocardium at each phase where it is known."""
        return {**self.corrections, self.ed_phase: self.contour.endo}

    def pairs(self, lag: int = 1) -> list[tuple[int, int]]:
        """Each phase with the one ``lag`` later, across the end of a full cycle too."""
        count = self.phase_count
        return [(p, (p + lag) % count) for p in range(count if self.full_cycle else count - lag)]


def prepare_region(
    sequence: xr.DataArray, contour: Contour, ed_phase: int, corrections: Corrections | None = None
) -> HeartRegion:
    """Read and blur the box around the heart."""
    corrections = corrections or {}
    check_corrections(corrections, contour.endo, ed_phase, len(sequence))
    grid = grid_of(sequence)
    unit = float(ventricle_size(contour.endo)) / _ADULT_SIZE_MM[contour.template.geometry]
    box = sequence.isel(grid.box_around(contour.endo, _MARGIN * unit))
    scales = _PLANE_SCALES if grid.is_plane else _SCALES
    levels = build_pyramid(box, [(blur * unit, spacing * unit) for blur, spacing in scales])
    full_cycle = is_whole_cycle(sequence, contour.endo, blurred=(levels[0].frames, levels[0].grid))
    return HeartRegion(sequence, contour, ed_phase, corrections, unit, levels, full_cycle)
