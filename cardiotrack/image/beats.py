"""Split a recording into heartbeats: by its R waves, the cavity's size, or how its frames recur.

Each way gives the whole beats, and none for a recording that holds no more than one cycle.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.sequence import times_of

THUMBNAIL_VALUES = 1500
FEWEST_PHASES = 5
RECURRENCE = 0.5
"""A beat later, frames must have lost this share of their largest difference."""
IRREGULARITY = 0.25
"""How much one beat may differ in length from the usual one, if only recurrence finds it."""
_SLACK = 0.1  # Of a beat: what a loop may lack or repeat, and still count as whole.

# Sizes are shares of the usual stroke.
_LEAST_STROKE = 0.25  # An ectopic beat empties more, and the dip at diastasis less.
_CLEAR_STROKE = 0.6
_FULL, _NEARLY_FULL, _REFILLED = 0.02, 0.08, 0.18  # How far below its peak the size may then lie.
_MOST_NOISE = 0.15
_SHORTEST_BEAT = 0.35  # Of the usual one. The muscle is refractory for longer.


class Beat(NamedTuple):
    """One heartbeat, in the recording's frames."""

    frames: range
    length: float
    """In frames, and finer than they are."""
    ed: int | None
    """None where only recurrence found the beat."""
    closes: bool = True
    """Whether the cavity ends as it began. Around a premature beat it does not."""


def beats_of_r_waves(sequence: xr.DataArray) -> list[Beat] | None:
    """The beats between the header's R waves, or None unless it lists them throughout."""
    times, count = times_of(sequence), len(sequence)
    if times is None:
        return None
    waves = np.array(sequence.attrs.get("r_waves_ms", ()))
    onsets = (waves - times[0]) / np.diff(times).mean()
    onsets = onsets[(onsets > -1) & (onsets < count + 1)]
    if len(onsets) < 2 or np.diff(onsets).min() < FEWEST_PHASES:
        return None
    usual = float(np.median(np.diff(onsets)))
    head, tail = onsets[0] / usual, (count - onsets[-1]) / usual
    if max(head, tail) > 1.5:
        return None
    # A loop is cut at two R waves, which the header may leave out.
    first, last = [0] * int(abs(head - 1) < _SLACK), [count] * int(abs(tail - 1) < _SLACK)
    return _between([*first, *onsets, *last], count)


def beats_of_sizes(sizes: Floats) -> list[Beat] | None:
    """The beats from one ED to the next, or None if the cavity's sizes are mostly noise.

    The cavity is nearly full for much of diastole, so its peaks time a beat poorly. Each systole is
    timed where the size falls steeply, and ED is taken to lead that by the same time in all.

    >>> sizes = np.concatenate([np.interp(range(n), [0, 6, 12], [9, 4, 9]) for n in (16, 25, 14)])
    >>> [beat.frames for beat in beats_of_sizes(sizes)]
    [range(0, 16), range(16, 41), range(41, 55)]
    """
    count = len(sizes)
    curve, stroke = _smoothed(sizes)
    if not np.median(np.abs(sizes - curve)) < _MOST_NOISE * stroke / 2:
        return None
    curve = curve / stroke
    onsets, lead = _onsets(curve)
    # Within one systole, flicker can look like the start of another, but never refills the cavity.
    if not len(onsets) or (curve - np.minimum.accumulate(curve)).max() < _CLEAR_STROKE:
        return []
    lengths = np.diff(onsets)
    usual = np.median(lengths) if len(lengths) else _repeat(curve)
    if usual is None:
        return []
    last = max(round(onsets[-1]), 0)
    emptiest = last + int(curve[last:].argmin())
    fullest = curve[emptiest:].max()
    # With few frames, the last may come before the atrium contracts.
    lack = _LEAST_STROKE if count - onsets[-1] < usual - 1 else _CLEAR_STROKE
    if fullest - curve[emptiest] > _LEAST_STROKE and fullest > curve[last] - lack:
        # The next systole may just have begun, with a fall that grows as the square of time.
        fallen = np.clip((fullest - curve[-1] - _FULL) / _LEAST_STROKE, 0, 1)
        length = count - onsets[-1] - lead * np.sqrt(fallen)
        if abs(length - usual) <= max(lead, _SLACK * usual):
            length = min(usual, count - onsets[-1])
        scatter = np.ptp(lengths) if len(lengths) else 0
        if length >= (1 - _SLACK / 2) * usual - scatter - 1:
            onsets = np.append(onsets, onsets[-1] + length)
    if len(onsets) == 1:
        return [_around(last, float(usual), count)]
    beats = [
        one._replace(closes=_closes(curve, one, float(usual))) for one in _between(onsets, count)
    ]
    is_clear = any(np.ptp(curve[beat.frames]) > _CLEAR_STROKE for beat in beats)
    return beats if is_clear else []


def _closes(curve: Floats, beat: Beat, usual: float) -> bool:
    """Whether the cavity's size at the next ED is about that at this beat's.

    The next ED may lie beyond the recording. A beat of the usual length then counts as closed.
    """
    start, stop = beat.frames.start, beat.frames.stop
    if stop == len(curve) and abs(beat.length - usual) <= _SLACK * usual:
        return True
    return bool(abs(curve[min(stop, len(curve) - 1)] - curve[start]) < _REFILLED)


def _smoothed(sizes: Floats) -> tuple[Floats, float]:
    """The sizes without flicker, and their usual range within a period of the spectrum's peak."""
    count, frames = len(sizes), np.arange(len(sizes))
    level = sizes - np.polyval(np.polyfit(frames, sizes, 1), frames)
    spectrum = np.abs(np.fft.rfft(level, 4 * count))[4:]
    period = 4 * count / (4 + spectrum.argmax())
    # A drifting probe can set the spectrum's peak, so the median stays narrow.
    width = 1 if period < 12 else 3 if period < 40 else 5
    curve = ndimage.median_filter(sizes.astype(float), width, mode="nearest")
    curve = ndimage.gaussian_filter1d(curve, np.clip(period / 40, 0.3, 2), mode="nearest")
    windows = np.lib.stride_tricks.sliding_window_view(curve, min(round(1.3 * period), count))
    return curve, float(np.median(np.ptp(windows, axis=1)))


def _systoles(curve: Floats) -> list[tuple[int, float]]:
    """Each peak, and when the curve has fallen from it by ``_LEAST_STROKE``."""
    found: list[tuple[int, float]] = []
    extreme, is_filling = 0, True
    for frame, size in enumerate(curve):
        retreat = curve[extreme] - size if is_filling else size - curve[extreme]
        if retreat <= 0:
            extreme = frame
        elif retreat > _LEAST_STROKE:
            if is_filling:
                overshoot = (retreat - _LEAST_STROKE) / (curve[frame - 1] - size)
                found.append((extreme, frame - overshoot))
            extreme, is_filling = frame, not is_filling
    return found


def _onsets(curve: Floats) -> tuple[Floats, float]:
    """Each ED as a fractional frame, and the frames from ED to the fall that marks its systole."""
    systoles = _systoles(curve)
    if len(systoles) > 1:
        gaps = np.diff([fall for _, fall in systoles])
        too_soon = gaps < max(_SHORTEST_BEAT * np.median(gaps), FEWEST_PHASES)
        systoles = [one for one, skip in zip(systoles, [False, *too_soon], strict=True) if not skip]
    if not systoles:
        return np.empty(0), 0.0

    def since_full(peak: int, fall: float, lack: float) -> float:
        return float(fall - np.flatnonzero(curve[: int(fall) + 1] >= curve[peak] - lack)[-1])

    # The time since the cavity was full is too long if diastasis slopes. So it is capped at twice
    # the time since a tenth was ejected, about right for a fall that grows as the square of time.
    leads = [min(since_full(*one, _FULL), 2 * since_full(*one, 0.1)) for one in systoles]
    # The first systole may have begun before the recording did.
    lead = float(np.median(leads[1:] or leads))
    onsets = np.array([fall for _, fall in systoles]) - lead
    peaks = curve[[peak for peak, _ in systoles]]
    is_low = onsets[0] < 1 and len(peaks) > 1 and peaks[0] < peaks[1:].min() - _REFILLED
    is_fullest = len(peaks) > 1 and curve[0] >= peaks[1] - _FULL
    if is_low or (onsets[0] < -0.3 * lead - 0.5 and not is_fullest):
        onsets, systoles = onsets[1:], systoles[1:]
    elif onsets[0] < 1.5 * lead + 1 and curve[0] > peaks[0] - _NEARLY_FULL:
        # Scanners start a loop on the R wave, which then says how early ED is.
        onsets, lead = onsets - onsets[0], lead + onsets[0]
    # A premature beat starts while the cavity is still filling.
    for number, (peak, _) in enumerate(systoles):
        filling = curve[max(round(onsets[number]), 0) : peak]
        onsets[number] += np.cumprod(filling < curve[peak] - _NEARLY_FULL).sum()
    return onsets, lead


def _repeat(curve: Floats) -> float | None:
    """The lag at which the curve's end repeats a part of its start that is not flat."""
    lags = np.arange(FEWEST_PHASES, int(len(curve) / (1 + 2 * _SLACK)))
    misfits = np.array(
        [
            np.sqrt(np.mean((curve[lag:] - curve[:-lag]) ** 2))
            if min(np.ptp(curve[lag:]), np.ptp(curve[:-lag])) > _LEAST_STROKE
            else np.inf
            for lag in lags
        ]
    )
    is_late = lags > len(curve) / 2.5
    if not is_late.any() or misfits[is_late].min() > _NEARLY_FULL * 1.5:
        return None
    return float(lags[is_late][misfits[is_late].argmin()])


def _between(onsets: Sequence[float] | Floats, count: int) -> list[Beat]:
    """The beats from each onset to the next, or none if one beat fills the whole recording."""
    starts = np.clip(np.floor(np.add(onsets, 0.5)), 0, count).astype(int).tolist()
    beats = [
        Beat(range(*ends), float(length), ends[0])
        for ends, length in zip(pairwise(starts), np.diff(onsets), strict=True)
    ]
    return [] if len(beats) == 1 and count <= (1 + _SLACK) * beats[0].length else beats


def _around(ed: int, length: float, count: int) -> Beat:
    """A cycle that starts at ``ed``, or earlier if the recording ends too soon for that."""
    start = max(min(ed, count - round(length)), 0)
    return Beat(range(start, min(start + round(length), count)), length, ed)


def from_anchor(beats: Sequence[Beat], anchor: int, count: int) -> list[Beat]:
    """The beats, all moved alike so that one has its ED at the frame ``anchor``."""
    eds = [beat.frames.start if beat.ed is None else beat.ed for beat in beats]
    shift = min((anchor - ed for ed in [*eds, beats[-1].frames.stop]), key=abs)
    moved = []
    for beat, ed in zip(beats, eds, strict=True):
        start, stop = beat.frames.start + shift, beat.frames.stop + shift
        if min(start, count - stop) >= -_SLACK * beat.length:
            frames = range(max(start, 0), min(stop, count))
            moved.append(beat._replace(frames=frames, ed=max(ed + shift, 0)))
    if any(beat.ed == anchor for beat in moved):
        return moved
    own = _around(anchor, float(np.median([beat.length for beat in beats])), count)
    apart = [one for one in moved if abs(one.frames.start - own.frames.start) > own.length / 2]
    return sorted([*apart, own], key=lambda beat: beat.frames.start)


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


def recurring_beats(sequence: xr.DataArray, anchor: int = 0) -> list[Beat]:
    """The beats that start where the frames look as at ``anchor``. Each frame is read once.

    This needs no anatomy, but a steady probe, a fairly regular rhythm and about two beats.
    """
    phases = sequence.sizes["phase"]
    chunks = sequence.data.to_delayed().ravel()
    coarse = np.array(dask.compute(*(dask.delayed(thumbnail)(chunk[0]) for chunk in chunks)))
    period = _period(coarse)
    if period is None:
        return []
    distance = ((coarse - coarse[anchor]) ** 2).sum(axis=1)
    earlier = [phases - 1 - n for n in _returns(distance[::-1], phases - 1 - anchor, period)]
    starts = [*earlier[::-1], anchor, *_returns(distance, anchor, period)]
    beats = _between([start for start in starts if start >= 0], phases)
    return [beat._replace(ed=None) for beat in beats]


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


def cut_to_beat(sequence: xr.DataArray, beat: Beat, frames: Array | None = None) -> xr.DataArray:
    """The sequence within a beat, with phases and times that count from its start.

    ``frames``, shaped ``(phase, z)``, are each slice's own where the slices do not beat in step.
    """
    first = beat.frames.start
    cut = sequence.isel(phase=slice(first, beat.frames.stop))
    if frames is not None:
        slices = [sequence.data[own, z] for z, own in enumerate(frames.T)]
        cut = cut.copy(data=np.stack(slices, axis=1)).chunk(phase=1, z=-1)
    times = cut["time_ms"].values
    cut = cut.assign_coords(phase=np.arange(len(cut)), time_ms=("phase", times - times[0]))
    by_phase = ("ed_phase", "es_phase", "files", "frame_numbers", "cycle_ms", "r_waves_ms")
    cut.attrs = {name: value for name, value in cut.attrs.items() if name not in by_phase}
    cut.attrs |= {"full_cycle": beat.closes, "first_phase": first, "recorded_phases": len(sequence)}
    if beat.ed is not None:
        cut.attrs["ed_phase"] = beat.ed - first
    if times_of(cut) is not None:
        cut.attrs["cycle_ms"] = float(np.diff(times).mean() * beat.length)
    return cut
