"""The cardiac cycle: a recording's beats, which phase is ED, and whether a cycle is whole."""

from itertools import pairwise

import dask
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import times_of, with_notes
from cardiotrack.messages import InputError

THUMBNAIL_VALUES = 1500
FEWEST_PHASES = 5
RECURRENCE = 0.5
"""A beat later, frames must have lost this share of their largest difference."""
IRREGULARITY = 0.25
"""How much one beat may differ in length from the usual one."""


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
    """The phases of each whole beat, which starts where the heart is as it is at ``anchor``.

    A recording that does not repeat itself is one beat. Each frame is read once and let go.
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
    """One of ``find_beats``'s beats as a sequence. Its ``first_phase`` says where it began."""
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


def ends_where_it_began(frames: Array, grid: Grid, endo: Points) -> bool:
    """Whether the last frame is about as like the first as neighbouring frames are alike."""
    if len(frames) < 4:
        return False
    centre = endo.mean(axis=0)
    around = np.concatenate([centre + reach * (endo - centre) for reach in (0.6, 0.8, 1.0, 1.2)])
    looks = np.array([sample(frame, grid, around) for frame in frames])
    from_first = (looks - looks[0]).std(axis=1)
    steps = np.diff(looks, axis=0).std(axis=1)
    return bool(from_first[-1] <= min(1.6 * steps.max(), 0.8 * from_first.max()))
