"""The cardiac cycle: which phase is ED, and whether a cycle, or at least its systole, is whole.

What the user or a header states comes first. The images answer only where neither does.
"""

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, name_of, times_of
from cardiotrack.messages import InputError

_WHOLE = 0.9  # Prospective gating misses about a tenth of the cycle.
_FEWEST_IN_CYCLE = 4
_BRIEF_MS, _USUAL_MS = 190.0, 260.0
"""An adult's systole is never as brief as the first, and at rest outlasts the second."""
_BRIEF_SHARE = 0.22  # Of a cycle whose length is known.
_NEARLY_STILL, _SLOWED, _UNABATED = 0.4, 0.55, 0.75  # Of the size's fastest change.
_TURNED = 0.05  # Of the stroke. A curve that comes back so far has passed its extreme.
_REFILLED = 0.95
_SLIGHT = 0.2  # Of the size at ED.
_FEWEST_FOR_SLOPE = 5


def known_ed_phase(sequence: xr.DataArray, ed_phase: int | None = None) -> int | None:
    """The user's ``ed_phase``, else the header's, or None if the images must show it."""
    if ed_phase is None:
        ed_phase = sequence.attrs.get("ed_phase")
    if ed_phase is None:
        # Tags are laid down at the R wave.
        return 0 if sequence.attrs.get("modality") == "tagged" else None
    if ed_phase not in range(count := sequence.sizes["phase"]):
        name = name_of(sequence)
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


def missing_ends(
    sizes: Floats,
    ed_phase: int,
    times: Floats | None = None,
    *,
    cycle_ms: float | None = None,
    scale: float = 1.0,
    is_gated: bool = False,
) -> tuple[bool, bool]:
    """Whether part of a cycle misses ED, and whether it misses ES, by the cavity's ``sizes``.

    The cavity comes to rest at both. So an extreme that the curve does not pass is a true one only
    if the curve slows down towards it, and had the time to get there. Two phases are taken as ED
    and ES. ``scale`` is the heart's size over an adult's, and a gated series starts on the R wave.

    >>> sizes = 70 + 30 * np.cos(np.linspace(0, np.pi, 20))
    >>> missing_ends(sizes, 0), missing_ends(sizes[:10], 0), missing_ends(sizes[8:], 0)
    ((False, False), (False, True), (True, False))
    """
    if len(sizes) < 3:
        return False, False
    clock = np.full(len(sizes), np.nan) if times is None else times
    brief = min(_BRIEF_MS * min(scale, 1), _BRIEF_SHARE * (cycle_ms or np.inf))
    empties_later = sizes.argmin() >= ed_phase
    if not empties_later:  # A loop from ES to ED is judged backwards, as if it were a systole.
        sizes, clock, ed_phase = sizes[::-1], -clock[::-1], len(sizes) - 1 - ed_phase
    es_phase = ed_phase + int(sizes[ed_phase:].argmin())
    stroke = sizes[ed_phase] - sizes[es_phase]
    if stroke <= 0:
        return False, bool(np.ptp(clock) < brief)
    refilled = (sizes[es_phase:].max() - sizes[es_phase]) / stroke
    passes_es = refilled > _TURNED
    passes_ed = sizes[: ed_phase + 1].min() < sizes[ed_phase] - _TURNED * stroke
    # What follows the least size by chance counts too, as a part of the flat end.
    last = es_phase if passes_es else len(sizes) - 1
    span = max(round(0.1 * last), 1)
    falls = sizes[: last + 1 - span] - sizes[span : last + 1]
    at_start, at_end = falls[[0, -1]] / max(falls.max(), 1e-9)
    elapsed = clock[last] - clock[0]
    is_brief, is_long = elapsed < brief, elapsed >= brief * _USUAL_MS / _BRIEF_MS
    if is_long and last < _FEWEST_FOR_SLOPE:
        return False, False

    # A pause or a flicker early in systole looks like its end, but comes too soon.
    is_slight = stroke < _SLIGHT * sizes[ed_phase]
    if times is None:
        too_soon = is_slight and len(sizes) - es_phase <= _FEWEST_FOR_SLOPE and refilled < 0.5
    else:
        too_soon = np.ptp(clock) < brief and (is_slight or refilled < 0.5)
    steepest = _SLOWED if is_long or times is None else _NEARLY_STILL
    no_es = bool(too_soon or (not passes_es and at_end > steepest))
    starts_full = empties_later or refilled > 0.7
    if passes_ed or (is_gated and starts_full and (no_es or not is_brief)):
        return False, no_es
    if refilled > (0.5 if empties_later else 2 * _TURNED):
        # Diastasis looks like ED, so it takes a whole diastole to show that none fills further.
        filling = elapsed if not empties_later else clock[-1] - clock[es_phase]
        is_unfilled = refilled < _REFILLED and not filling >= 2 * brief
        is_late = at_start > _UNABATED and times is not None if empties_later else True
        return bool((is_late and is_unfilled) or (is_brief and at_start > _SLOWED)), no_es
    # The atrium's contraction ends filling abruptly, so only systole must start slowly. Frames
    # that lie far apart cannot show that it does.
    if (is_long and not empties_later) or (no_es and elapsed > last * brief / 3):
        return False, no_es
    steepest = _UNABATED if no_es or is_long or times is None else _SLOWED
    return bool(at_start > steepest), no_es
