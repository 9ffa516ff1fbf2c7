from dataclasses import replace

import numpy as np
import pytest

from benchmarks.truths import labels_at
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import write_outputs
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.run import track
from cardiotrack.result.dataset import notes_of
from cardiotrack.result.motion import motion_field
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.simulate.mr import simulate_mr
from tests.io import writers


@pytest.fixture(scope="module")
def echo():
    simulated = simulate_echo(size="plane", phases=12)
    return replace(simulated, contour=replace(simulated.contour, phase=None))


@pytest.fixture(scope="module")
def ef(echo):
    return measure(track(echo.sequence, echo.contour))["ef_percent"]


@pytest.fixture(scope="module")
def mr():
    return simulate_mr(size="small", series=("sa",), phases=8, shift_mm=0.0)


def understand(source, contour=None):
    case = Case(source)
    return case.images(case.complete({"contour": contour}))


def start_of(source, contour, **options):
    case = Case(source)
    return case.contour(case.complete({"contour": contour, **options}))


def bare(sequence):
    return make_sequence(sequence.data, grid_of(sequence).affine)


def test_a_contour_is_placed_at_the_phase_that_the_images_show(echo, ef):
    result = track(echo.sequence.roll(phase=5), echo.contour)
    assert result.attrs["ed_phase"] == 5
    assert any("belong to phase 5" in note for note in notes_of(result))
    assert measure(result)["ef_percent"] == pytest.approx(ef, abs=0.5)


def test_the_users_phase_goes_before_the_contours_and_that_before_the_files(echo):
    sequence, contour = echo.sequence.assign_attrs(ed_phase=3), replace(echo.contour, phase=2)
    assert start_of(sequence, echo.contour).phase == 3
    assert start_of(sequence, contour).phase == 2
    assert start_of(sequence, contour, ed_phase=0).phase == 0


def test_one_beat_of_a_long_recording_is_tracked_from_the_contours_phase(echo, ef):
    frames = np.roll(np.tile(echo.sequence.values, (4, 1, 1, 1)), 3, axis=0)
    recording = make_sequence(frames, grid_of(echo.sequence).affine, modality="echo")
    result = track(recording, echo.contour, ed_phase=15)
    assert (result.attrs["ed_phase"], result.sizes["phase"]) == (0, 12)
    assert measure(result)["ef_percent"] == pytest.approx(ef, abs=0.5)
    corrected = track(recording, result, correction={19: echo.positions[4]})
    assert corrected["positions"].values[4] == pytest.approx(echo.positions[4], abs=0.3)


def test_a_sequence_may_be_cropped_after_its_contour_was_opened(echo):
    crop = {"x": slice(40, -30), "y": slice(10, None)}
    result = track(echo.sequence.isel(crop), echo.contour)
    assert np.array_equal(labels_at(result, 0), echo.contour.labels.values[:, 10:, 40:-30])


def test_a_study_is_tracked_with_no_contour(mr):
    result = track(mr.study, septum=mr.contour.septum)
    assert result.attrs["modality"] == "mr"
    assert result["septum"].values @ mr.contour.septum > 0.98
    assert "epi_positions" in result


def test_the_images_show_their_modality(echo, small_echo, mr):
    stack = understand(mr.study).sequence
    middle = len(stack.z) // 2
    assert understand(bare(echo.sequence)).modality == "echo"
    assert understand(bare(small_echo.sequence)).modality == "echo"
    assert understand(bare(stack)).modality == "mr"
    pixels = np.diag([0.3, 0.3, 1, 1])
    assert understand(make_sequence(stack.data[:, [middle]], pixels)).modality == "mr"
    noise = np.random.default_rng(0).random((4, 1, 96, 96))
    with pytest.raises(InputError, match="`modality`"):
        understand(make_sequence(noise, pixels))


def test_without_a_fan_the_contour_shows_the_modality(echo):
    box = echo.sequence.isel(x=slice(130, 260), y=slice(110, 270))
    assert understand(bare(box), echo.contour).modality == "echo"
    assert understand(bare(255 - box), echo.contour).modality == "mr"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ed_phase": 12}, "no phase 12"),
        ({"modality": "ct"}, "echo, mr, tagged, not 'ct'"),
        ({"method": "magic"}, "no method 'magic'"),
        ({"valve_points": np.zeros((6, 3))}, "does not apply to echo"),
        ({"clicks": np.zeros((3, 3))}, "already given"),
        ({"septum": (0, 0, 0)}, "not all zero"),
        ({"series": {"1": "sa"}}, "single sequence"),
    ],
)
def test_options_that_cannot_hold_are_refused(echo, options, message):
    with pytest.raises(InputError, match=message):
        track(echo.sequence, echo.contour, **options)


def test_a_single_frame_and_a_contour_off_the_image_are_refused(echo):
    for frame in (echo.sequence[:1], echo.sequence[0]):
        with pytest.raises(InputError, match="single frame"):
            track(frame, echo.contour)
    with pytest.raises(InputError, match="off the image"):
        track(echo.sequence, replace(echo.contour, endo=echo.contour.endo + 400))


def test_an_mr_stacks_storage_order_changes_only_that_of_the_outputs(mr, tmp_path):
    usual = bare(understand(mr.study).sequence)
    flipped = usual[:, ::-1, ::-1]
    stored = make_sequence(flipped.data.swapaxes(1, 3), grid_of(flipped).affine[:, [2, 1, 0, 3]])
    expected, result = (track(one, mr.contour, modality="mr") for one in (usual, stored))
    np.testing.assert_allclose(result["positions"], expected["positions"], atol=0.01)
    write_outputs(result, tmp_path)
    labels = open_sequence(tmp_path / "labels.nii.gz")
    assert grid_of(labels).matches(grid_of(stored))
    np.testing.assert_array_equal(labels[0], mr.contour.labels.values[::-1, ::-1].T)
    np.testing.assert_array_equal(labels[2], labels_at(result, 2))
    field = motion_field(expected)[2].values[::-1, ::-1].swapaxes(0, 2)
    np.testing.assert_allclose(motion_field(result)[2], field, atol=0.02)


def test_turning_a_real_stack_leaves_its_ef(real_data):
    folder = real_data / "acdc" / "patient030"
    sequence = open_sequence(folder)
    labels = open_contour(folder / "patient030_frame01_gt.nii.gz", sequence).labels.values
    efs = []
    for signs in ([1, 1, 1, 1], [-1, -1, 1, 1], [1, -1, -1, 1]):
        turned = make_sequence(sequence.data, np.diag(signs) @ grid_of(sequence).affine)
        result = track(turned, fit_mask(labels, grid_of(turned)), modality="mr", ed_phase=0)
        efs.append(measure(result)["ef_percent"])
    assert np.ptp(efs) < 0.5


def test_a_mask_is_read_anew_once_the_voxels_behind_its_header_change(echo, tmp_path):
    header, labels = tmp_path / "ed.mhd", echo.contour.labels
    writers.write_itk(header, labels.values, labels.grid)
    case = Case(echo.sequence)
    first = case.complete({"contour": header})["contour"]
    assert case.complete({"contour": header})["contour"] is first
    np.roll(labels.values, 10, axis=2).tofile(tmp_path / "ed.raw")
    moved = case.complete({"contour": header})["contour"].endo - first.endo
    assert np.linalg.norm(moved.mean(axis=0)) == pytest.approx(10 * labels.grid.spacing[0], abs=0.2)
