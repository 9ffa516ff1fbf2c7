import numpy as np
import pytest

from cardiotrack.image.beats import beats_of_r_waves, beats_of_sizes, from_anchor
from cardiotrack.image.cycle import missing_ends
from cardiotrack.image.sequence import make_sequence


def sizes_of(*lengths, strokes=None, systole=14):
    """Systole takes the same time in every beat, and a long beat rests in diastasis."""
    beats = []
    for length, stroke in zip(lengths, strokes or [50] * len(lengths), strict=True):
        turn = np.interp(range(length), [0, systole, min(1.8 * systole, length)], [0, 1, 2])
        beats.append(100 - stroke * np.sin(np.pi / 2 * turn) ** 2)
    sizes = np.concatenate(beats)
    return sizes + np.random.default_rng(0).normal(0, 1, len(sizes))


def bounds(beats):
    return [beats[0].frames.start, *(beat.frames.stop for beat in beats)]


@pytest.mark.parametrize("drift", [0, -25])
@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ((40, 40, 40, 40), {}),
        ((28, 52, 34, 60), {}),
        ((40, 40, 26, 54, 40), {"strokes": [50, 50, 22, 58, 50]}),
        ((12, 12), {"systole": 5}),
    ],
    ids=["steady", "irregular", "ectopic", "few frames"],
)
def test_every_beat_is_found_from_the_sizes(lengths, options, drift):
    sizes = sizes_of(*lengths, **options)
    found = beats_of_sizes(sizes + np.linspace(0, drift * len(lengths) / 5, len(sizes)))
    expected = np.cumsum([0, *lengths])
    assert bounds(found) == pytest.approx(expected, abs=4 if "strokes" in options else 2)


@pytest.mark.parametrize("start", [6, 14, 22])
def test_broken_beats_are_left_out(start):
    found = beats_of_sizes(sizes_of(40, 40, 40, 40)[start:135])
    assert bounds(found) == pytest.approx(np.array([40, 80, 120]) - start, abs=3)


def test_a_beat_and_a_half_with_one_ed_gives_the_cycle_around_it():
    (beat,) = beats_of_sizes(sizes_of(40, 40)[7:65])
    assert (beat.length, beat.ed) == pytest.approx((40, 33), abs=3)
    assert {beat.ed, 47} <= set(beat.frames)


def test_one_cycle_or_less_is_left_whole_wherever_it_starts():
    cycle = sizes_of(30, systole=11)
    assert not any(beats_of_sizes(np.roll(cycle, shift)) for shift in range(30))
    assert beats_of_sizes(cycle[:12]) == []


def test_a_pause_in_systole_starts_no_beat():
    sizes = np.array([345, 346, 345, 346, 320, 310, 309, 300, 311, 314, 288, 276])
    assert beats_of_sizes(sizes) == []


def test_beats_move_to_the_users_ed():
    beats = beats_of_sizes(sizes_of(40, 40, 40, 40)[:130])
    assert bounds(from_anchor(beats, 42, 130)) == pytest.approx([2, 42, 82, 122], abs=1)
    last = from_anchor(beats, 120, 130)[-1]
    assert (last.ed, last.frames) == (120, range(90, 130))


@pytest.mark.parametrize(
    ("waves", "expected"), [((0, 720), [0, 18, 36]), ((200, 900), [5, 23]), ((0,), None)]
)
def test_r_waves_bound_the_beats(waves, expected):
    times = 40 * np.arange(36)
    loop = make_sequence(np.zeros((36, 1, 2, 2)), np.eye(4), time_ms=times, r_waves_ms=waves)
    found = beats_of_r_waves(loop)
    assert (found and bounds(found)) == expected


@pytest.mark.parametrize(
    ("frames", "missing"),
    [
        (slice(0, 19), (False, False)),
        (slice(18, None, -1), (False, False)),
        (slice(0, 26), (False, False)),
        (slice(0, 19, 18), (False, False)),
        (slice(0, 19, 9), (False, False)),
        (slice(0, 4), (False, True)),
        (slice(0, 10), (False, True)),
        (slice(0, 13), (False, True)),
        (slice(7, 19), (True, False)),
        (slice(9, 28), (True, False)),
        (slice(18, 28), (True, True)),
    ],
)
def test_a_cut_cycle_misses_the_end_that_it_does_not_reach(frames, missing):
    sizes = (70 + 30 * np.cos(np.pi * np.arange(36) / 18))[frames]
    times = 19.0 * abs(frames.step or 1) * np.arange(len(sizes))
    assert missing_ends(sizes, int(sizes.argmax()), times) == missing
