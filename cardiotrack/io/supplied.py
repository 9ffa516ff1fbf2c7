"""Apply the spacing and frame time that a user supplies, and say how to supply what is unknown."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from cardiotrack.image.sequence import grid_of, make_sequence, times_of, with_notes
from cardiotrack.messages import InputError

Spacing = float | Sequence[float]


def with_supplied(
    sequence: xr.DataArray, spacing: Spacing | None, frame_ms: float | None
) -> xr.DataArray:
    if spacing is not None:
        sequence = _with_spacing(sequence, spacing)
    if frame_ms is not None:
        sequence = _with_frame_time(sequence, frame_ms)
    if not sequence.attrs["spacing_known"]:
        sequence = with_notes(
            sequence,
            "The input states no spacing, so positions are in pixels, and volumes and lengths "
            "are left out. Supply it with `spacing`, in mm.",
        )
    if times_of(sequence) is None:
        sequence = with_notes(
            sequence,
            "The input states no usable frame time, so times and rates are left out. "
            "Supply it with `frame_ms`, in ms.",
        )
    return sequence


def _with_spacing(sequence: xr.DataArray, spacing: Spacing) -> xr.DataArray:
    """Keeps the stated grid as an attribute, since masks that go with the file lie on that."""
    grid = grid_of(sequence)
    given = np.atleast_1d(np.asarray(spacing, float))
    axes = 2 if grid.is_plane else 3
    if len(given) not in (1, axes, 3) or not np.all(np.isfinite(given) & (given > 0)):
        raise InputError(f"The spacing must be 1 or {axes} positive numbers in mm, not {spacing}.")
    sizes = grid.spacing
    sizes[: max(axes, len(given))] = given
    affine = grid.affine @ np.diag([*(sizes / grid.spacing), 1])
    facts = {**sequence.attrs, "spacing_known": True, "stated_affine": grid.affine}
    respaced = make_sequence(sequence.data, affine, time_ms=times_of(sequence), **facts)
    text = " x ".join(f"{size:g}" for size in sizes[:axes])
    return with_notes(respaced, f"The spacing of {text} mm was supplied by the user.")


def _with_frame_time(sequence: xr.DataArray, frame_ms: float) -> xr.DataArray:
    if not 0 < frame_ms < np.inf:
        raise InputError(f"The frame time must be a positive number of ms, not {frame_ms}.")
    counts = np.array(sequence.attrs.get("frame_numbers", range(sequence.sizes["phase"])))
    steps = (counts - counts[0]) / (np.diff(counts).min() if len(counts) > 2 else 1)
    timed = sequence.assign_coords(time_ms=("phase", steps * frame_ms))
    return with_notes(timed, f"The frame time of {frame_ms:g} ms was supplied by the user.")
