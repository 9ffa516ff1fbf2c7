"""Track an echo sequence from its end-diastolic contour, by any of the methods."""

import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.echo.combination import BALANCES, Combination, Weighting
from cardiotrack.echo.joint.tracker import track_jointly
from cardiotrack.echo.region import prepare_region
from cardiotrack.image.parallel import serial_algebra
from cardiotrack.progress import Progress, silent
from cardiotrack.result.corrections import Corrections

METHODS = ("joint", "combined", "local", "global")
"""The first is the most accurate. The others are the paper's."""


@serial_algebra
def track_echo(
    sequence: xr.DataArray,
    contour: Contour,
    *,
    ed_phase: int,
    method: str = "joint",
    corrections: Corrections | None = None,
    progress: Progress = silent,
) -> xr.Dataset:
    """Track a 3-D or 2-D sequence by one of ``METHODS``, with its usual settings."""
    progress("Reading the heart", 0.0)
    region = prepare_region(sequence, contour, ed_phase, corrections)
    progress("Tracking the wall", 0.3)
    if method == "joint":
        return track_jointly(region, progress)
    return Combination(region).result(balance=BALANCES.get(method, Weighting.balance))
