import copy
import pickle
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.study import open_study
from cardiotrack.messages import InputError
from tests.io import writers
from tests.io.writers import OBLIQUE, PATIENT, assert_same, has_note, mr_images, save_all, voxels

VALUES = voxels(dtype=np.uint16)
UPRIGHT = Grid((1, 10, 12), np.diag([1.25, 1.5, 8.0, 1.0]))


def test_one_series_with_repeated_positions_is_slices_by_phases(tmp_path):
    values = voxels(25, dtype=np.uint16)
    folder = save_all(mr_images(values), tmp_path)
    study = open_study(folder)
    assert [one.shape for one in study.series] == [(25, 1, 10, 12)] * 4
    assert [times_of(one)[1] for one in study.series] == [40, 41, 42, 43]
    assert [one.cycle_ms for one in study.series] == [1000, 1025, 1050, 1075]
    sequence = open_sequence(folder)
    assert_same(sequence, values, OBLIQUE)
    assert times_of(sequence)[1] == 41.5


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(order=st.permutations(range(20)), images_a_series=st.sampled_from([1, 5, 20]))
def test_names_numbers_and_series_do_not_change_the_sorting(order, images_a_series):
    images = mr_images(VALUES)
    for position, (image, number) in enumerate(zip(images, order, strict=True)):
        image.InstanceNumber = number
        image.SeriesNumber = 20 - position // images_a_series
        image.SeriesInstanceUID = f"1.2.{image.SeriesNumber}"
    with tempfile.TemporaryDirectory() as folder:
        assert_same(
            open_sequence(save_all([images[n] for n in order], Path(folder))), VALUES, OBLIQUE
        )


@pytest.mark.parametrize(
    "trigger", [lambda n: 0, lambda n: None, lambda n: 9000 * n, lambda n: n % 2, lambda n: n]
)
def test_unusable_trigger_times_give_the_right_order_and_no_time_base(tmp_path, trigger):
    values = writers.beating(12).astype(np.uint16)
    images = mr_images(values, UPRIGHT)
    for phase, image in enumerate(images):
        image.TriggerTime = trigger(phase)
    shuffled = [images[n] for n in np.random.default_rng(0).permutation(12)]
    sequence = open_sequence(save_all(shuffled, tmp_path))
    np.testing.assert_array_equal(sequence, values)
    assert times_of(sequence) is None
    assert "cycle_ms" not in sequence.attrs
    assert has_note(sequence, "trigger times")


@pytest.mark.parametrize("as_new_series", [False, True])
def test_copies_are_dropped(tmp_path, as_new_series):
    images = mr_images(VALUES)
    copies = copy.deepcopy(images[5:15])
    for image in copies:
        image.SOPInstanceUID = uid.generate_uid()
        image.SeriesNumber += as_new_series
    sequence = open_sequence(save_all(images + copies, tmp_path))
    assert_same(sequence, VALUES, OBLIQUE)
    assert has_note(sequence, "10 images were copies")


@pytest.mark.parametrize(("series_number", "frame_ms"), [(3, 40), (3, 43), (4, 40)])
def test_of_a_slice_that_was_acquired_again_the_last_counts(tmp_path, series_number, frame_ms):
    again = mr_images(VALUES[:, :1] + 1, frame_ms=frame_ms, SeriesNumber=series_number)
    images = mr_images(VALUES)
    for image in again:
        image.InstanceNumber += 100
        image.SeriesInstanceUID = images[0].SeriesInstanceUID
    sequence = open_sequence(save_all(again + images, tmp_path))
    np.testing.assert_array_equal(sequence[:, 0], VALUES[:, 0] + 1)
    assert has_note(sequence, "more than once")


def test_a_missing_slice_keeps_its_place_and_is_named(tmp_path):
    images = mr_images(VALUES)
    sequence = open_sequence(save_all(images[:10] + images[15:], tmp_path))
    expected = VALUES.copy()
    expected[:, 2] = (VALUES[:, 1] + VALUES[:, 3]) // 2
    assert_same(sequence, expected, OBLIQUE)
    assert has_note(sequence, "Slice 2 (from 0) is missing")


def test_a_missing_image_takes_its_neighbour_in_time(tmp_path):
    images = mr_images(VALUES)
    sequence = open_sequence(save_all(images[:7] + images[8:], tmp_path))
    np.testing.assert_array_equal(sequence[[0, 1, 3, 4]], VALUES[[0, 1, 3, 4]])
    assert has_note(sequence, "resampled to 5 phases")


def test_rounded_positions_and_directions_give_a_regular_stack(tmp_path):
    images = mr_images(VALUES)
    for number, image in enumerate(images):
        image.ImagePositionPatient = writers.rounded(
            np.array(image.ImagePositionPatient), number % 2 + 1
        )
        image.ImageOrientationPatient = writers.rounded(np.array(image.ImageOrientationPatient), 2)
    sequence = open_sequence(save_all(images, tmp_path))
    np.testing.assert_array_equal(sequence, VALUES)
    np.testing.assert_allclose(grid_of(sequence).spacing, OBLIQUE.spacing, rtol=0.004)


def test_a_slice_with_a_shifted_field_of_view_is_moved_onto_the_stack(tmp_path):
    images = mr_images(VALUES)
    for image in images[:5]:
        image.ImagePositionPatient = writers.rounded(OBLIQUE.to_lps([2, 0, 0]))
    sequence = open_sequence(save_all(images, tmp_path))
    np.testing.assert_allclose(sequence[:, 0, :, 2:], VALUES[:, 0, :, :-2], atol=1)
    assert grid_of(sequence).matches(OBLIQUE)


def test_an_enhanced_file_with_several_stacks_is_split_by_geometry(tmp_path):
    images = mr_images(VALUES) + mr_images(VALUES[:, :1] + 1, UPRIGHT)
    shuffled = [images[n] for n in np.random.default_rng(0).permutation(25)]
    path = writers.save(writers.enhanced_mr(shuffled), tmp_path / "IM_0001")
    assert len(open_study(path).series) == 5
    assert_same(open_sequence(path), VALUES, OBLIQUE)


def test_a_zip_with_stray_files_localisers_and_phase_images(tmp_path):
    localiser = mr_images(VALUES[:1, :1], UPRIGHT)
    flow = mr_images(VALUES + 1, ImageType=["ORIGINAL", "PRIMARY", "P"], SeriesNumber=9)
    folder = save_all(mr_images(VALUES) + localiser + flow, tmp_path / "in" / "Étude 心")
    (folder / "3.dcm").rename(folder / "IM0003")
    (folder / "4.dcm").rename(folder / "Ж.DCM")
    report = writers.elements(
        SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2", PatientID="other"
    )
    report.save_as(folder / "report.dcm", enforce_file_format=True, implicit_vr=True)
    (folder.parent / "__MACOSX").mkdir()
    for stray in ("DICOMDIR", ".DS_Store", "report.pdf", "../__MACOSX/1.dcm"):
        (folder / stray).write_bytes(b"stray")
    sequence = open_sequence(writers.write_zip(tmp_path / "study.zip", folder.parent))
    assert_same(pickle.loads(pickle.dumps(sequence)), VALUES, OBLIQUE)
    assert has_note(sequence, "no time series")


def compress_by_itk(image, path, compressor):
    sitk.WriteImage(
        sitk.GetImageFromArray(image.pixel_array), path, True, -1, compressor=compressor
    )
    packed = pydicom.dcmread(path)
    image.file_meta.TransferSyntaxUID = packed.file_meta.TransferSyntaxUID
    image["PixelData"] = packed["PixelData"]


@pytest.mark.parametrize("syntax", ["RLE", "JPEG", "JPEG2000", "deflated", "implicit"])
def test_transfer_syntaxes(tmp_path, syntax):
    values = voxels(2, (1, 40, 48), np.uint16) * 20
    images = mr_images(values, UPRIGHT, RescaleSlope=2, RescaleIntercept=-1)
    plain = {"deflated": uid.DeflatedExplicitVRLittleEndian, "implicit": uid.ImplicitVRLittleEndian}
    for image in images:
        if syntax == "RLE":
            image.compress(uid.RLELossless)
        elif syntax in plain:
            image.file_meta.TransferSyntaxUID = plain[syntax]
        else:
            compress_by_itk(image, tmp_path / "packed.dcm", syntax)
    assert images[0].file_meta.TransferSyntaxUID.is_compressed == (syntax not in plain)
    np.testing.assert_array_equal(
        open_sequence(save_all(images, tmp_path / "in")), values * 2.0 - 1
    )


@pytest.mark.parametrize("keyword", PATIENT)
def test_two_examinations_are_refused_without_naming_the_patient(tmp_path, keyword):
    images = mr_images(VALUES) + mr_images(VALUES[:, :1], UPRIGHT, **{keyword: "20010101"})
    with pytest.raises(InputError, match=r"series from 2 (patients|study dates)") as raised:
        open_study(save_all(images, tmp_path))
    assert not any(value in str(raised.value) for value in ("20010101", *PATIENT.values()))


def test_no_identity_leaves_the_header(tmp_path):
    study = open_study(save_all(mr_images(VALUES), tmp_path))
    told = str([study.notes, *(one.attrs for one in study.series)])
    assert not any(value in told for value in PATIENT.values())


def test_a_study_without_a_time_series(tmp_path):
    with pytest.raises(InputError, match="no time series of the heart"):
        open_study(save_all(mr_images(VALUES[:1]), tmp_path))


@pytest.mark.parametrize("kept", [0, 140, 420, -30])
def test_a_truncated_image_is_named_rather_than_left_out(tmp_path, kept):
    path = save_all(mr_images(VALUES), tmp_path) / "7.dcm"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"7\.dcm"):
        open_study(tmp_path)


def test_linked_folders_are_read_once(tmp_path):
    images = mr_images(VALUES)
    folder = save_all(images[:15], tmp_path / "study")
    (folder / "apex").symlink_to(save_all(images[15:], tmp_path / "elsewhere"))
    (folder / "loop").symlink_to(folder)
    sequence = open_sequence(folder)
    assert_same(sequence, VALUES, OBLIQUE)
    assert not sequence.notes


def test_a_damaged_member_of_a_zip_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for file in save_all(mr_images(VALUES), tmp_path / "in").iterdir():
            archive.write(file, file.name)
    pixels = VALUES[2, 1].tobytes()
    path.write_bytes(path.read_bytes().replace(pixels, pixels[::-1]))
    with pytest.raises(InputError, match=r"7.dcm in a.zip.*CRC"):
        open_study(path)


def test_a_study_s_repr_is_one_line(tmp_path):
    study = open_study(save_all(mr_images(voxels()), tmp_path))
    assert repr(study) == "Study(slices=4, orientations=1, phases=5)"
