"""Bring series of unequal timing onto the phases of the reference (paper, section 2.1).

Cines of whole heartbeats are matched by fraction of the cycle, since the heart rate changes between
breath-holds. A series that stops early, as tagging does, counts only where it exists.
"""

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.cycle import covers_cycle, duration_ms
from cardiotrack.image.sequence import times_of


def frame_positions(series: xr.DataArray, reference: xr.DataArray, *, whole: bool) -> Floats:
    """For each phase of ``reference``, the fractional frame of ``series`` at the same moment.

    ``whole`` says that both hold a whole heartbeat; a position past the last frame then lies
    between it and the first. Otherwise phases that the series does not reach are NaN.
    """
    own, wanted = times_of(series), times_of(reference)
    count, phases = len(series), np.arange(len(reference), dtype=float)
    if own is None or wanted is None:
        return phases * count / len(phases) if whole or count == len(phases) else phases * np.nan
    if whole:
        cycle = duration_ms(own)
        wanted = own[0] + (wanted * cycle / duration_ms(wanted) - own[0]) % cycle
        return np.interp(wanted, [*own, own[0] + cycle], np.arange(count + 1)) % count
    if "cycle_ms" in series.attrs and "cycle_ms" in reference.attrs:
        wanted = wanted * series.attrs["cycle_ms"] / reference.attrs["cycle_ms"]
    half_frame = duration_ms(own) / count / 2
    reached = (wanted >= own[0] - half_frame) & (wanted <= own[-1] + half_frame)
    return np.where(reached, np.interp(wanted, own, np.arange(count)), np.nan)


def cine_positions(cine: xr.DataArray, reference: xr.DataArray, *, full_cycle: bool) -> Floats:
    """``frame_positions`` of a cine, which is whole if the reference is and its header agrees."""
    return frame_positions(cine, reference, whole=full_cycle and covers_cycle(cine) is not False)


def frames_at(frames: Array, positions: Floats, *, blend: bool = True) -> Floats:
    """The frames at ``frame_positions``, blended or the nearest. Absent phases are zero."""
    resampled = np.zeros((len(positions), *frames.shape[1:]), np.float32)
    for phase in np.flatnonzero(np.isfinite(positions)):
        before, share = divmod(positions[phase] if blend else np.rint(positions[phase]), 1)
        first, second = (frames[int(before + step) % len(frames)] for step in (0, 1))
        resampled[phase] = (1 - share) * first + share * second
    return resampled
