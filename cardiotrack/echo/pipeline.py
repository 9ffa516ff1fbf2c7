"""Track an echo sequence from its end-diastolic contour, by any of the methods."""

from collections.abc import Sequence

import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.echo.combination import Combination, Weighting
from cardiotrack.echo.joint.tracker import track_jointly
from cardiotrack.echo.motion_model import MotionModel
from cardiotrack.echo.region import prepare_region
from cardiotrack.image.parallel import serial_algebra
from cardiotrack.messages import InputError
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
    method: str | None = None,
    models: Sequence[MotionModel] = (),
    balance: float = Weighting.balance,
    exponent: float = Weighting.exponent,
    backward: bool = Weighting.backward,
    phase_weighting: float = Weighting.phase_weighting,
    corrections: Corrections | None = None,
    progress: Progress = silent,
) -> xr.Dataset:
    """Track a 3-D or 2-D sequence.

    ``models`` and the fields of ``Weighting`` belong to the paper's trackers. Setting one without
    a ``method`` chooses the combined tracker.
    """
    is_weighted = (
        bool(models) or Weighting(balance, exponent, backward, phase_weighting) != Weighting()
    )
    method = method or ("combined" if is_weighted else "joint")
    if method not in METHODS:
        raise InputError(f"Echo has no method {method!r}. Choose from {', '.join(METHODS)}.")
    if method == "joint" and is_weighted:
        raise InputError(
            "The joint tracker takes no motion model or weights. Use the method 'combined'."
        )
    progress("Reading the heart", 0.0)
    region = prepare_region(sequence, contour, ed_phase, corrections)
    progress("Tracking the wall", 0.3)
    if method == "joint":
        return track_jointly(region, progress)
    combination = Combination(region, models)
    progress("Combining the trackers", 0.7)
    return combination.result(
        balance={"local": 1.0, "global": 0.0}.get(method, balance),
        exponent=exponent,
        backward=backward,
        phase_weighting=phase_weighting,
    )
