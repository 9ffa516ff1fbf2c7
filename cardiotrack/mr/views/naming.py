"""Name long-axis views by the angle at which they cut the ventricle."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from cardiotrack.arrays import Floats
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.views.model import LONG_AXIS_DEGREES, Unused

_LARGEST_TURN_DEGREES = 45.0


def cut_degrees(normal: Floats, towards_base: Floats, septum: Floats) -> float:
    """The angle on the bull's-eye, from 0 to 180, at which a plane cuts the ventricle."""
    cut = np.cross(normal, towards_base)
    anterior = np.cross(towards_base, septum)
    return float(np.degrees(np.arctan2(cut @ anterior, -cut @ septum)) % 180)


def name_long_axis(
    slices: Sequence[xr.DataArray],
    towards_base: Floats,
    septum: Floats,
    *,
    chosen: Mapping[str, xr.DataArray],
) -> tuple[dict[str, xr.DataArray], list[Unused]]:
    """Give each view that the user has not ``chosen`` to the slice that suits it best."""
    names = [name for name in LONG_AXIS_DEGREES if name not in chosen]
    angles = np.array([cut_degrees(grid_of(s).normal, towards_base, septum) for s in slices])
    wanted = np.array([LONG_AXIS_DEGREES[name] for name in names])
    turns = abs((angles[:, np.newaxis] - wanted + 90) % 180 - 90)
    rows, columns = linear_sum_assignment(np.minimum(turns, _LARGEST_TURN_DEGREES) ** 2)
    pairs = {
        r: c for r, c in zip(rows, columns, strict=True) if turns[r, c] < _LARGEST_TURN_DEGREES
    }
    named = {**chosen, **{names[column]: slices[row] for row, column in pairs.items()}}
    unused = [
        Unused(piece, "another series lies closer to this long-axis view")
        for row, piece in enumerate(slices)
        if row not in pairs
    ]
    return {name: named[name].assign_attrs(view=name) for name in sorted(named)}, unused
