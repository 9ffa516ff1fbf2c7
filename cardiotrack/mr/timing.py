"""Bring series of unequal timing onto the phases of the reference (paper, section 2.1).

Cines of whole heartbeats are matched by fraction of the cycle, since the heart rate changes between
breath-holds. A series that stops early, as tagging does, counts only where it exists.
"""

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.cycle import ends_where_it_began
from cardiotrack.image.sequence import grid_of, times_of

_WHOLE = 0.9  # Prospective gating misses about a tenth of the cycle.


def _duration_ms(times: Floats) -> float:
    return float(np.ptp(times) * len(times) / (len(times) - 1))


def covers_cycle(series: xr.DataArray) -> bool | None:
    """Whether the series holds a whole heartbeat, or None if its header cannot tell."""
    if "full_cycle" in series.attrs:
        return bool(series.attrs["full_cycle"])
    times = times_of(series)
    if times is None or "cycle_ms" not in series.attrs:
        return None
    return len(times) > 2 and _duration_ms(times) >= _WHOLE * series.attrs["cycle_ms"]


def holds_whole_beat(series: xr.DataArray, endo: Points, *, tagged: bool) -> bool:
    """``covers_cycle``, judged by the images around ``endo`` where the header cannot tell.

    Fading tags make the last frame unlike the first, so there only the header counts.
    """
    if (stated := covers_cycle(series)) is not None or tagged:
        return bool(stated)
    if len(series) < 4:
        return False
    box = series.isel(grid_of(series).box_around(endo, 0.2 * np.ptp(endo, axis=0).max()))
    return ends_where_it_began(box.values, grid_of(box), endo)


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
        cycle = _duration_ms(own)
        wanted = own[0] + (wanted * cycle / _duration_ms(wanted) - own[0]) % cycle
        return np.interp(wanted, [*own, own[0] + cycle], np.arange(count + 1)) % count
    if "cycle_ms" in series.attrs and "cycle_ms" in reference.attrs:
        wanted = wanted * series.attrs["cycle_ms"] / reference.attrs["cycle_ms"]
    half_frame = _duration_ms(own) / count / 2
    reached = (wanted >= own[0] - half_frame) & (wanted <= own[-1] + half_frame)
    return np.where(reached, np.interp(wanted, own, np.arange(count)), np.nan)


def frames_at(frames: Array, positions: Floats, *, blend: bool = True) -> Floats:
    """The frames at ``frame_positions``, blended or the nearest. Absent phases are zero."""
    resampled = np.zeros((len(positions), *frames.shape[1:]), np.float32)
    for phase in np.flatnonzero(np.isfinite(positions)):
        before, share = divmod(positions[phase] if blend else np.rint(positions[phase]), 1)
        first, second = (frames[int(before + step) % len(frames)] for step in (0, 1))
        resampled[phase] = (1 - share) * first + share * second
    return resampled
