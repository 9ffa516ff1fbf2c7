import tracemalloc

import numpy as np
import pytest

from cardiotrack.image.cycle import is_whole_cycle, known_ed_phase
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence, times_of
from cardiotrack.io import voxels
from cardiotrack.messages import InputError
from cardiotrack.pipeline.beats import find_beats
from cardiotrack.pipeline.opening import open_sequence
from tests.io import writers
from tests.io.writers import beating, has_note
from tests.shapes import centred_grid, half_ellipsoid


def recording(*lengths, first=0):
    frames = np.concatenate([beating(length) for length in lengths])[first:]
    noise = np.random.default_rng(0).normal(0, 3, frames.shape)
    return make_sequence(frames + noise, np.eye(4))


def bounds(beats):
    return [beats[0].start, *(beat.stop for beat in beats)]


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [((30,), [0, 30]), ((20, 20), [0, 20, 40]), ((20, 23, 18, 20), [0, 20, 43, 61, 81])],
)
def test_beats_of_equal_and_unequal_length(lengths, expected):
    assert bounds(find_beats(recording(*lengths))) == pytest.approx(expected, abs=1)


def test_beats_start_at_the_anchor_and_broken_ones_are_left_out():
    beats = find_beats(recording(20, 20, 20, 20, first=8).isel(phase=slice(65)), anchor=32)
    assert bounds(beats) == pytest.approx([12, 32, 52], abs=1)


def test_a_simulated_beat_is_found_once_and_three_of_them_thrice(small_echo):
    one = small_echo.sequence
    phases = one.sizes["phase"]
    assert find_beats(one) == [range(phases)]
    three = make_sequence(np.concatenate([one.values] * 3), np.eye(4))
    assert bounds(find_beats(three)) == [0, phases, 2 * phases, 3 * phases]


@pytest.mark.parametrize("name", ["long.nii", "long.nii.gz", "long.seq.nrrd"])
def test_one_beat_of_a_long_recording_is_read_without_holding_the_rest(tmp_path, monkeypatch, name):
    monkeypatch.setattr(voxels, "HELD_BYTES", 10**6)
    beat = np.repeat(beating(20, 96), 24, axis=1)
    values, grid = np.tile(beat, (20, 1, 1, 1)), Grid(beat.shape[1:], np.eye(4))
    if name.endswith("nrrd"):
        writers.write_slicer_nrrd(tmp_path / name, values, grid, time_first=True, encoding="raw")
    else:
        writers.write_nifti(tmp_path / name, values, grid)
    tracemalloc.start()
    chosen = open_sequence(tmp_path / name, beat=17, frame_ms=40).compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4
    np.testing.assert_array_equal(chosen, beat)
    assert (chosen.first_phase, chosen.cycle_ms, times_of(chosen)[0], chosen.phase[0]) == (
        340,
        800,
        0,
        0,
    )
    assert has_note(chosen, "frames 340 to 359")


def test_a_beat_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match="no beat 2: it holds 2"):
        open_sequence(writers.write_nifti(tmp_path / "a.nii", beating(40, period=20)), beat=2)


@pytest.mark.parametrize(
    ("facts", "given", "expected"),
    [
        ({}, None, None),
        ({"ed_phase": 2}, None, 2),
        ({"ed_phase": 2}, 0, 0),
        ({"modality": "tagged"}, None, 0),
        ({"modality": "tagged", "ed_phase": 1}, None, 1),
    ],
)
def test_the_users_ed_comes_before_the_headers(facts, given, expected):
    sequence = make_sequence(np.zeros((4, 1, 2, 2)), np.eye(4), **facts)
    assert known_ed_phase(sequence, given) == expected
    with pytest.raises(InputError, match="no phase 4"):
        known_ed_phase(sequence, 4)


@pytest.mark.parametrize(
    ("phases", "facts", "is_whole"),
    [
        (20, {}, True),
        (11, {}, False),
        (11, {"full_cycle": True}, True),
        (20, {"cycle_ms": 2000}, False),
        (20, {"modality": "tagged"}, False),
        (20, {"modality": "tagged", "cycle_ms": 1000}, True),
    ],
)
def test_a_cycle_is_whole_by_its_header_or_else_its_images(phases, facts, is_whole):
    grid = centred_grid(8.0, 200.0)
    radius = np.linalg.norm(grid.centres() / [25, 25, 80], axis=-1)
    sizes = 0.85 + 0.15 * np.cos(np.pi * np.arange(phases) / 10)
    frames = np.array([np.tanh(4 * (radius - size)) for size in sizes])
    sequence = make_sequence(frames, grid.affine, time_ms=50 * np.arange(phases), **facts)
    assert is_whole_cycle(sequence, half_ellipsoid()) == is_whole
