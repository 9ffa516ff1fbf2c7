"""The right ventricle and the left atrium, which a result holds as outlines in each slice."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import APICAL
from cardiotrack.anatomy.geometry import enclosed_area
from cardiotrack.arrays import Floats, Points
from cardiotrack.result.dataset import image_grid_of, placement_of, shifts_of

RIGHT, ATRIUM = "right ventricle", "left atrium"
ATRIAL_WALL = APICAL.vertex_count
"""An atrium's outline starts with so many points from hinge to hinge, and returns by the valve."""


@dataclass(frozen=True, eq=False)
class Chamber:
    """One chamber in one series."""

    name: str
    view: str
    """ "sa", "2ch", "3ch", "4ch", or "apical" where that is all that is known."""
    outlines: Points
    """``(phase, outline, point, 3)`` on the slices as acquired, and NaN where there is none."""
    label: int = 0
    """Its value in the masks, or 0 if they do not show it."""
    is_whole: bool = False
    """Whether the series holds enough of it to measure."""

    def outlines_at(self, phase: int) -> Points:
        return self.outlines[phase][np.isfinite(self.outlines[phase, :, 0, 0])]


def with_chamber(result: xr.Dataset, chamber: Chamber) -> xr.Dataset:
    name = f"{chamber.name.replace(' ', '_')}_{chamber.view}"
    dims = ("phase", f"{name}_outline", f"{name}_point", "xyz")
    facts = {"chamber": chamber.name, "view": chamber.view, "label": chamber.label}
    facts |= {"is_whole": int(chamber.is_whole), "units": "mm"}
    return result.assign({name: (dims, chamber.outlines.astype(np.float32), facts)})


def chambers_of(result: xr.Dataset) -> list[Chamber]:
    return [
        Chamber(
            facts["chamber"],
            facts["view"],
            one.values,
            int(facts["label"]),
            bool(facts["is_whole"]),
        )
        for one in result.data_vars.values()
        if "chamber" in (facts := one.attrs) and "phase" in one.dims  # Not those of nested views.
    ]


def aligned_chambers(result: xr.Dataset) -> list[Chamber]:
    """The chambers in the tracked frame, where the left ventricle's positions lie."""
    moved = []
    for one in chambers_of(result):
        placement = placement_of(result, one.view)
        outlines: Points = one.outlines @ placement[:3, :3].T + placement[:3, 3]
        if one.view == "sa":
            outlines = shifts_of(result).acquired_to_aligned(outlines)
        moved.append(replace(one, outlines=outlines))
    return moved


def right_ventricle_volumes(result: xr.Dataset) -> Floats | None:
    """Each phase's volume in mm3, summed over the slices of a short-axis stack."""
    grid = image_grid_of(result)
    for one in chambers_of(result):
        if one.name == RIGHT and one.is_whole:
            areas = np.nansum(enclosed_area(one.outlines.astype(float)), axis=1)
            return areas * abs(grid.affine[:3, 2] @ grid.normal)
    return None


def atrial_walls(result: xr.Dataset) -> dict[str, Points]:
    """By view, the wall of a whole atrium, laid out as an apical curve whose apex is the roof."""
    return {
        one.view: one.outlines[:, 0, :ATRIAL_WALL].astype(float)
        for one in chambers_of(result)
        if one.name == ATRIUM and one.is_whole
    }
