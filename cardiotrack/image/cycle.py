"""The cardiac cycle: a recording's beats, which phase is ED, and whether a cycle is whole.

What the user or a header states comes first. The images answer only where neither does.
"""

from itertools import pairwise

import dask
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, times_of, with_notes
from cardiotrack.messages import InputError

THUMBNAIL_VALUES = 1500
FEWEST_PHASES = 5
RECURRENCE = 0.5
"""A beat later, frames must have lost this share of their largest difference."""
IRREGULARITY = 0.25
"""How much one beat may differ in length from the usual one."""
_WHOLE = 0.9  # Prospective gating misses about a tenth of the cycle.
_FEWEST_IN_CYCLE = 4


def thumbnail(frame: Array) -> Floats:
    """A ``(z, y, x)`` frame's means over coarse blocks, which speckle and tags hardly change."""
    blocks_along = THUMBNAIL_VALUES ** (1 / max(sum(count > 16 for count in frame.shape), 2))
    coarse = frame
    for axis, count in enumerate(frame.shape):
        size = max(int(count / blocks_along), 1)
        whole = np.moveaxis(coarse, axis, 0)[: count // size * size]
        blocks = whole.reshape(-1, size, *whole.shape[1:])
        coarse = np.moveaxis(blocks.mean(axis=1, dtype=np.float32), 0, axis)
    return coarse.ravel()


def find_beats(sequence: xr.DataArray, *, anchor: int = 0) -> list[range]:
    """Split a recording into heartbeats, by how its frames recur. Each frame is read once.

    Parameters
    ----------
    sequence
        The recording, as ``open_sequence`` gives it.
    anchor
        A phase. Each beat starts where the heart is as it is there, so ED is the usual choice.

    Returns
    -------
    list of range
        The phases of each whole beat. A recording that does not repeat itself is one beat.
    """
    phases = sequence.sizes["phase"]
    if phases < 2 * FEWEST_PHASES:
        return [range(phases)]
    chunks = sequence.data.to_delayed().ravel()
    coarse = np.array(dask.compute(*(dask.delayed(thumbnail)(chunk[0]) for chunk in chunks)))
    period = _period(coarse)
    if period is None:
        return [range(phases)]
    distance = ((coarse - coarse[anchor]) ** 2).sum(axis=1)
    earlier = [phases - 1 - n for n in _returns(distance[::-1], phases - 1 - anchor, period)]
    starts = [*earlier[::-1], anchor, *_returns(distance, anchor, period)]
    starts = [start for start in starts if start >= 0]
    return [range(*ends) for ends in pairwise(starts)] or [range(phases)]


def _period(coarse: Floats) -> int | None:
    """The first lag at which frames are much alike again."""
    products = coarse.astype(float) - coarse.mean(axis=0)
    products = products @ products.T
    energy = np.diag(products)
    # A third of the recording must overlap, lest the ends of a single cycle pass as a repeat.
    lags = range(1, 2 * len(coarse) // 3 + 1)
    apart = np.array([(energy[n:] + energy[:-n] - 2 * np.diag(products, n)).mean() for n in lags])
    lost = (np.maximum.accumulate(apart) - apart) / (np.ptp(apart) or 1)
    is_dip = np.r_[False, (apart[1:-1] <= apart[:-2]) & (apart[1:-1] < apart[2:]), False]
    deep = is_dip & (lost > max(RECURRENCE, 0.8 * lost.max())) & (np.array(lags) >= FEWEST_PHASES)
    return lags[deep.argmax()] if deep.any() and apart.max() > 1.5 * apart.min() else None


def _returns(distance: Floats, start: int, period: int) -> list[int]:
    """The later frames that are most like the start, about a period apart.

    The last may be the frame that would follow the recording's end.
    """
    slack = max(round(IRREGULARITY * period), 1)
    found: list[int] = []
    while start + period <= len(distance):
        if start + period == len(distance):
            return [*found, len(distance)]
        first = start + period - slack
        window = distance[first : start + period + slack + 1]
        # Of equally good frames, as in diastasis, the nearest to the usual period wins.
        penalty = 0.01 * np.ptp(distance) * (np.abs(np.arange(len(window)) - slack) / slack)
        start = first + int(np.argmin(window + penalty))
        found.append(start)
    return found


def select_beat(sequence: xr.DataArray, beat: int, *, anchor: int = 0) -> xr.DataArray:
    """Cut a recording to one of its heartbeats.

    Parameters
    ----------
    sequence
        The recording, as ``open_sequence`` gives it.
    beat
        Which of ``find_beats``'s beats to keep, counted from 0.
    anchor
        A phase of the recording. Each beat starts where the heart is as it is there.

    Returns
    -------
    xarray.DataArray
        The beat, with phases and times that count from its start. Its attribute ``first_phase``
        says where that was in the recording.
    """
    beats = find_beats(sequence, anchor=anchor)
    if not 0 <= beat < len(beats):
        name = sequence.attrs.get("source", "The recording")
        raise InputError(f"{name} has no beat {beat}: it holds {len(beats)}, counted from 0.")
    return cut_to_beat(sequence, beats[beat], of=len(beats))


def cut_to_beat(sequence: xr.DataArray, beat: range, *, of: int) -> xr.DataArray:
    """The sequence within one of ``of`` beats, with phases and times that count from its start."""
    if len(beat) == sequence.sizes["phase"]:
        return sequence
    cut = sequence.isel(phase=slice(beat.start, beat.stop))
    cut = cut.assign_coords(
        phase=np.arange(len(beat)), time_ms=("phase", cut.time_ms.values - cut.time_ms.values[0])
    )
    by_phase = ("ed_phase", "es_phase", "files", "frame_numbers", "cycle_ms")
    cut.attrs = {name: value for name, value in cut.attrs.items() if name not in by_phase}
    cut.attrs |= {
        "full_cycle": True,
        "first_phase": beat.start,
        "recorded_phases": sequence.sizes["phase"],
    }
    if (times := times_of(cut)) is not None:
        cut.attrs["cycle_ms"] = float(np.diff(times).mean() * len(beat))
    return with_notes(
        cut,
        f"Of {of} whole beats, the one in frames {beat.start} to {beat.stop - 1} was used, and "
        "phases count from its start. Choose another with `beat`.",
    )


def known_ed_phase(sequence: xr.DataArray, ed_phase: int | None = None) -> int | None:
    """The user's ``ed_phase``, else the header's, or None if the images must show it."""
    if ed_phase is None:
        ed_phase = sequence.attrs.get("ed_phase")
    if ed_phase is None:
        # Tags are laid down at the R wave.
        return 0 if sequence.attrs.get("modality") == "tagged" else None
    if ed_phase not in range(count := sequence.sizes["phase"]):
        name = sequence.attrs.get("source", "The sequence")
        raise InputError(f"There is no phase {ed_phase}: {name} has phases 0 to {count - 1}.")
    return int(ed_phase)


def choose_ed(sizes: Floats, *, tolerance: float, plateau: float = 0.0) -> int:
    """End-diastole from the cavity's size in each phase, measured to within ``tolerance``.

    Scanners start a loop on the R wave, so ED is phase 0 unless another is clearly larger. It is
    then the last phase that stays within ``plateau`` of the peak, when the mitral valve has closed.

    >>> choose_ed(np.array([97, 60, 80, 100]), tolerance=5)
    0
    >>> choose_ed(np.array([60, 100, 99, 80]), tolerance=5, plateau=2)
    2
    """
    peak = int(sizes.argmax())
    if sizes[0] >= sizes[peak] - tolerance:
        return 0
    return peak + int(np.cumprod(sizes[peak + 1 :] > sizes[peak] - plateau).sum())


def duration_ms(times: Floats) -> float:
    """The time that frames at ``times`` cover, with the last frame's own interval."""
    return float(np.ptp(times) * len(times) / (len(times) - 1))


def covers_cycle(series: xr.DataArray) -> bool | None:
    """Whether the header shows a whole heartbeat, or None if it cannot tell."""
    if "full_cycle" in series.attrs:
        return bool(series.attrs["full_cycle"])
    times = times_of(series)
    if times is None or "cycle_ms" not in series.attrs:
        return None
    return len(times) > 2 and duration_ms(times) >= _WHOLE * series.attrs["cycle_ms"]


def is_whole_cycle(
    sequence: xr.DataArray, endo: Points, *, blurred: tuple[Array, Grid] | None = None
) -> bool:
    """Whether a sequence holds a whole heartbeat, so that its first phase follows its last.

    Where the header cannot tell, the last frame must be about as like the first, around the
    contour ``endo``, as neighbouring frames are alike. Echo passes its ``blurred`` frames and
    their grid, since speckle does not recur. Tags fade, so for them only the header counts.
    """
    if (stated := covers_cycle(sequence)) is not None:
        return stated
    if sequence.attrs.get("modality") == "tagged" or len(sequence) < _FEWEST_IN_CYCLE:
        return False
    if blurred is None:
        box = sequence.isel(grid_of(sequence).box_around(endo, 0.2 * np.ptp(endo, axis=0).max()))
        blurred = box.values, grid_of(box)
    frames, grid = blurred
    centre = endo.mean(axis=0)
    around = np.concatenate([centre + reach * (endo - centre) for reach in (0.6, 0.8, 1.0, 1.2)])
    intensities = np.array([sample(frame, grid, around) for frame in frames])
    from_first = (intensities - intensities[0]).std(axis=1)
    steps = np.diff(intensities, axis=0).std(axis=1)
    return bool(from_first[-1] <= min(1.6 * steps.max(), 0.8 * from_first.max()))


def sizes_recur(sizes: Floats) -> bool:
    """Whether one more ordinary step would take the ventricle's last size to its first.

    This is the test for contours, whose size is blind to breathing and to the probe's movement. It
    also confirms ``is_whole_cycle`` once an echo is tracked: of six simulated loops of 20 phases,
    the images passed all that were cut to 17, and the true sizes none that was cut to 18.
    """
    if len(sizes) < _FEWEST_IN_CYCLE:
        return False
    end_step = np.abs(np.diff(sizes))[[0, -1]].max()
    return bool(abs(sizes[-1] - sizes[0]) <= max(0.18 * np.ptp(sizes), 1.3 * end_step))
