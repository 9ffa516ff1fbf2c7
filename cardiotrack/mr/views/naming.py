"""Name long-axis views by the angle at which they cut the ventricle."""

from collections.abc import Collection, Sequence

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from cardiotrack.anatomy.axes import VIEW_DEGREES, HeartFrame
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.views.bearings import Bearings
from cardiotrack.mr.views.model import Unused

_LARGEST_TURN_DEGREES = 45.0


def name_long_axis(
    slices: Sequence[xr.DataArray], bearings: Bearings, *, taken: Collection[str]
) -> tuple[dict[str, xr.DataArray], list[Unused]]:
    """Give each view that is not ``taken`` to the slice that suits it best."""
    unused = [Unused(piece, reason) for piece in slices if (reason := bearings.objection(piece))]
    # Of slices that suit equally the first is chosen, and that should be the latest.
    fitting = [piece for piece in slices if not bearings.objection(piece)][::-1]
    names = [name for name in VIEW_DEGREES if name not in taken]
    angles = np.array([_cut_degrees(piece, bearings) for piece in fitting])
    wanted = np.array([VIEW_DEGREES[name][0] for name in names])
    turns = abs((angles[:, np.newaxis] - wanted + 90) % 180 - 90) / _LARGEST_TURN_DEGREES
    misses = np.array([bearings.miss(piece) for piece in fitting])[:, np.newaxis]
    # A mapping series has few frames, and is planned on the cine's plane.
    phases = np.array([len(piece) for piece in fitting])[:, np.newaxis]
    costs = turns**2 + misses**2 + 0.5 * (phases < 0.5 * phases.max(initial=0))
    rows, columns = linear_sum_assignment(np.where(turns < 1, costs, 2))
    chosen = {row: names[n] for row, n in zip(rows, columns, strict=True) if turns[row, n] < 1}
    unused += [
        Unused(piece, "another series is closer to the standard long-axis view")
        for row, piece in enumerate(fitting)
        if row not in chosen
    ]
    return {name: fitting[row] for row, name in chosen.items()}, unused


def _cut_degrees(piece: xr.DataArray, bearings: Bearings) -> float:
    frame = HeartFrame(np.zeros(3), np.zeros(3), -bearings.towards_base, bearings.septum)
    return float(frame.degrees(np.cross(grid_of(piece).normal, bearings.towards_base)))
