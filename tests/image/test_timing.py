import numpy as np
import pytest

from cardiotrack.image.cycle import covers_cycle
from cardiotrack.image.sequence import make_sequence
from cardiotrack.image.timing import frame_positions, frames_at


def series(count, first=None, step=None, **facts):
    times = None if step is None else first + step * np.arange(count)
    return make_sequence(np.zeros((count, 1, 2, 2)), np.eye(4), time_ms=times, **facts)


def test_whole_cines_meet_by_fraction_of_the_cycle():
    positions = frame_positions(series(30, 0, 25), series(20, 0, 50), whole=True)
    assert positions == pytest.approx(1.5 * np.arange(20))


def test_a_whole_cine_that_starts_late_wraps_round():
    positions = frame_positions(series(10, 50, 100), series(10, 0, 100), whole=True)
    assert positions[:2] == pytest.approx([9.5, 0.5])
    assert frames_at(np.arange(10.0), positions)[:2] == pytest.approx([4.5, 0.5])


def test_a_partial_series_counts_only_where_it_exists():
    positions = frame_positions(series(10, 60, 40), series(20, 0, 50), whole=False)
    assert np.flatnonzero(np.isfinite(positions)).tolist() == list(range(1, 9))
    assert positions[2] == pytest.approx(1)


def test_a_partial_series_follows_its_own_heart_rate():
    tags, cine = series(10, 0, 40, cycle_ms=800), series(20, 0, 50, cycle_ms=1000)
    assert frame_positions(tags, cine, whole=False)[:10] == pytest.approx(np.arange(10))


def test_without_times_nothing_is_guessed_for_a_partial_series():
    assert np.isnan(frame_positions(series(10), series(20), whole=False)).all()
    assert frame_positions(series(10), series(20), whole=True)[2] == 1


def test_the_nearest_frame_is_not_blended():
    assert frames_at(np.arange(5.0), np.array([1.4, 1.6]), blend=False).tolist() == [1, 2]


def test_the_header_tells_a_whole_cycle_only_with_its_length():
    assert covers_cycle(series(20, 0, 50, cycle_ms=1000))
    assert covers_cycle(series(20, 42, 37, cycle_ms=1000)) is False
    assert covers_cycle(series(20, 0, 50)) is None
