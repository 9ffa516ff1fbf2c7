import gzip
import pickle

import dask.array as da
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.sequence import open_sequence
from cardiotrack.messages import InputError
from tests.io import writers
from tests.io.writers import OBLIQUE, RAS, assert_same, beating, has_note, voxels

FORMS = {
    "a.nii": writers.write_nifti,
    "ÉCHO 心臓.NII.GZ": writers.write_nifti,
    "two.nii.gz": lambda path, values: writers.write_nifti(path, values, kind=nibabel.Nifti2Image),
    "itk.nii.gz": writers.write_itk,
    "itk.nrrd": writers.write_itk,
    "itk.nhdr": writers.write_itk,
    "itk.mha": writers.write_itk,
    "itk.mhd": writers.write_itk,
    "packed.mha": lambda path, values: writers.write_itk(path, values, compress=True),
    "packed.mhd": lambda path, values: writers.write_itk(path, values, compress=True),
    "packed.nhdr": lambda path, values: writers.write_itk(path, values, compress=True),
    "components.nrrd": lambda path, values: writers.write_itk(path, values, components=True),
    "components.mha": lambda path, values: writers.write_itk(path, values, components=True),
    "components.nii": lambda path, values: writers.write_itk(path, values, components=True),
    "last.seq.nrrd": writers.write_slicer_nrrd,
    "first.seq.nrrd": lambda path, values: writers.write_slicer_nrrd(path, values, time_first=True),
    "bzip.nrrd": lambda path, values: writers.write_slicer_nrrd(path, values, encoding="bzip2"),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_voxels_in_the_same_place(tmp_path, name, dtype):
    values = voxels(dtype=dtype)
    sequence = open_sequence(FORMS[name](tmp_path / name, values))
    assert isinstance(sequence.data, da.Array)
    assert sequence.chunks[0] == (1,) * 5
    assert sequence.dtype == dtype
    np.testing.assert_array_equal(sequence[3], values[3])
    assert_same(sequence, values, OBLIQUE)


@pytest.mark.parametrize("name", ["a.nii", "itk.nii.gz", "packed.mhd", "first.seq.nrrd"])
def test_a_zipped_file_is_read_in_place_and_can_go_to_another_process(tmp_path, name):
    (folder := tmp_path / "in").mkdir()
    FORMS[name](folder / name, voxels())
    sequence = open_sequence(writers.write_zip(tmp_path / "one.ZIP", folder))
    assert_same(pickle.loads(pickle.dumps(sequence)), voxels(), OBLIQUE)


@pytest.mark.parametrize("pattern", ["f{}.nii.gz", "F_{:03}.nii", "Patient7_{}.mhd"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_file_a_frame_is_ordered_by_number_among_stray_files(tmp_path, pattern, first):
    values = voxels(12)
    for number, frame in enumerate(values, first):
        writers.write_itk(tmp_path / pattern.format(number), frame)
    writers.write_itk(tmp_path / "Patient7_1_gt.mhd", values[0] // 100)
    for stray in (".DS_Store", "._f1.nii.gz", "report.pdf"):
        (tmp_path / stray).write_bytes(b"stray")
    assert_same(open_sequence(tmp_path), values, OBLIQUE)


def test_a_missing_frame_is_named_and_leaves_its_gap_in_time(tmp_path):
    for number, frame in zip((1, 2, 3, 5, 6), voxels(), strict=True):
        writers.write_nifti(tmp_path / f"t{number}.nii", frame)
    sequence = open_sequence(tmp_path, frame_ms=10)
    assert has_note(sequence, "missing after the file numbered 3")
    assert times_of(sequence).tolist() == [0, 10, 20, 40, 50]


def test_frames_of_two_patients_are_not_joined(tmp_path):
    for name in ("p1_t1", "p1_t2", "p2_t1", "p2_t2"):
        writers.write_nifti(tmp_path / f"{name}.nii", voxels()[0])
    with pytest.raises(InputError, match=r"2 sequences \(p1_t1.nii, p2_t1.nii\)"):
        open_sequence(tmp_path)


def test_metres_become_millimetres(tmp_path):
    in_metres = Grid(OBLIQUE.shape, np.diag([1e-3, 1e-3, 1e-3, 1]) @ OBLIQUE.affine)
    unstated = open_sequence(writers.write_itk(tmp_path / "cetus.mhd", voxels(), in_metres))
    stated = writers.write_nifti(tmp_path / "a.nii", voxels(), in_metres, units=("meter", "sec"))
    assert_same(unstated, voxels(), OBLIQUE)
    assert_same(open_sequence(stated), voxels(), OBLIQUE)
    assert has_note(unstated, "metres")


def test_an_sform_of_unit_spacing_yields_to_pixdim(tmp_path):
    image = nibabel.Nifti1Image(voxels().T, None)
    image.header.set_sform(RAS, "aligned")
    image.header.set_zooms((1.5, 1.5, 10, 1))
    nibabel.save(image, tmp_path / "acdc.nii.gz")
    sequence = open_sequence(tmp_path / "acdc.nii.gz")
    assert grid_of(sequence).spacing.tolist() == [1.5, 1.5, 10]
    assert sequence.orientation == "unknown"
    assert has_note(sequence, "pixdim was used")


def test_directions_that_are_not_quite_orthonormal_are_repaired(tmp_path):
    skewed = Grid.from_axes(
        OBLIQUE.shape, OBLIQUE.directions.round(2) * OBLIQUE.spacing, np.ones(3)
    )
    sequence = open_sequence(writers.write_nifti(tmp_path / "a.nii", voxels(), skewed))
    grid = grid_of(sequence)
    np.testing.assert_allclose(grid.directions.T @ grid.directions, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(grid.spacing, OBLIQUE.spacing, rtol=0.005)
    assert has_note(sequence, "orthonormal")


def test_big_endian_scaled_nifti_in_several_gzip_members(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    image = nibabel.Nifti1Image(
        voxels().T * 0.5 + 1000.25, RAS @ OBLIQUE.affine, header, dtype=">i2"
    )
    content = image.to_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content[:999]) + gzip.compress(content[999:]))
    np.testing.assert_allclose(
        open_sequence(tmp_path / "a.nii.gz"), voxels() * 0.5 + 1000.25, atol=0.02
    )


@pytest.mark.parametrize("thickness", [1.0, 8.0])
def test_the_third_axis_of_a_single_slice_cine_is_time(tmp_path, thickness):
    grid = Grid((1, 48, 48), np.diag([1.4, 1.4, thickness, 1]))
    sequence = open_sequence(writers.write_nifti(tmp_path / "a.nii.gz", beating()[:, 0], grid))
    assert_same(sequence, beating(), grid)
    assert times_of(sequence) is None


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.8, 0.8, 1), (2, 2, 2)])
def test_the_third_axis_of_a_volume_is_not_time(tmp_path, small_echo, spacing):
    volume = small_echo.sequence[0].values
    path = writers.write_nifti(
        tmp_path / "a.nii", volume, Grid(volume.shape, np.diag([*spacing, 1.0]))
    )
    with pytest.raises(InputError, match=r"a.nii holds a single frame"):
        open_sequence(path)


@pytest.mark.parametrize(
    ("step", "unit", "frame_ms"),
    [
        (40, "msec", 40),
        (0.04, "sec", 40),
        (1, "sec", None),
        (1, "msec", None),
        (40, "unknown", 40),
        (0.04, "unknown", 40),
        (3, "unknown", None),
        (40, "sec", None),
        (0, "msec", None),
    ],
)
def test_nifti_has_a_time_base_only_where_it_states_a_credible_one(tmp_path, step, unit, frame_ms):
    sequence = open_sequence(
        writers.write_nifti(tmp_path / "a.nii", voxels(), step=step, units=("mm", unit))
    )
    if frame_ms is None:
        assert times_of(sequence) is None
        assert has_note(sequence, "`frame_ms`")
    else:
        np.testing.assert_allclose(times_of(sequence), np.arange(5) * frame_ms, rtol=1e-6)


@pytest.mark.parametrize(
    ("listed", "label", "unit", "expected"),
    [
        ("0 50 100 160 200", "time", "ms", [0, 50, 100, 160, 200]),
        ("0 0.05 0.1 0.16 0.2", "time", "s", [0, 50, 100, 160, 200]),
        ("0 0.05 0.1 0.16 0.2", "time", "", [0, 50, 100, 160, 200]),
        ("0 1 2 3 4", "time", "s", None),
        ("0 50 100 150 200", "frame", "", None),
        ("0 20 40 60 80", "", "", None),
    ],
)
def test_slicer_index_values_are_times_only_if_they_can_be(tmp_path, listed, label, unit, expected):
    fields = {
        "axis 0 index values": listed,
        "labels": [label, "", "", ""],
        "units": [unit, "", "", ""],
    }
    path = writers.write_slicer_nrrd(tmp_path / "a.seq.nrrd", voxels(), time_first=True, **fields)
    times = times_of(open_sequence(path))
    assert times is None if expected is None else times == pytest.approx(expected)


def test_nrrd_in_ras(tmp_path):
    in_ras = Grid(OBLIQUE.shape, RAS @ OBLIQUE.affine)
    path = writers.write_slicer_nrrd(
        tmp_path / "a.nrrd", voxels(), in_ras, space="right-anterior-superior"
    )
    assert_same(open_sequence(path), voxels(), OBLIQUE)


def test_spacing_is_unknown_until_it_is_supplied(tmp_path):
    nrrd.write(str(path := tmp_path / "bare.nrrd"), voxels().T)
    assert not open_sequence(path).spacing_known
    assert has_note(open_sequence(path), "`spacing`")
    supplied = open_sequence(path, spacing=(0.5, 0.6, 0.7))
    assert supplied.spacing_known
    assert grid_of(supplied).spacing.tolist() == [0.5, 0.6, 0.7]


@pytest.mark.parametrize(
    "options", [{"spacing": 0}, {"spacing": (1, 2)}, {"spacing": np.nan}, {"frame_ms": -1}]
)
def test_supplied_values_must_be_positive(tmp_path, options):
    with pytest.raises(InputError, match="positive"):
        open_sequence(writers.write_nifti(tmp_path / "a.nii", voxels()), **options)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("b.MP4", "mpeg4"), ("c.avi", "mjpeg")]
)
def test_video(tmp_path, name, codec):
    values = beating(12)
    path = writers.write_video(tmp_path / name, values, codec)
    assert not open_sequence(path).spacing_known
    sequence = open_sequence(path, spacing=0.4)
    assert np.abs(sequence.values.astype(int) - values).mean(axis=(1, 2, 3)).max() < 1
    assert grid_of(sequence).spacing[:2].tolist() == [0.4, 0.4]
    assert times_of(sequence)[:2].tolist() == [0, 40]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mjpeg")])
def test_frames_that_a_video_dropped_leave_their_gap_in_time(tmp_path, name, codec):
    path = writers.write_video(tmp_path / name, beating(5), codec, stamps=[0, 1, 2, 6, 7])
    assert times_of(open_sequence(path).compute()) == pytest.approx([0, 40, 80, 240, 280])


def test_the_info_file_gives_view_frame_rate_and_ed(tmp_path):
    grid = Grid((1, 48, 48), np.diag([0.3, 0.3, 1, 1]))
    path = writers.write_nifti(tmp_path / "p_4CH_half_sequence.nii.gz", beating()[:, 0], grid)
    (tmp_path / "Info_4CH.cfg").write_text("ED: 8\nES: 1\nNbFrame: 8\nFrameRate: 50\n")
    sequence = open_sequence(path)
    assert (sequence.ed_phase, sequence.attrs["view"], sequence.modality) == (7, "4ch", "echo")
    assert times_of(sequence)[1] == 20


@pytest.mark.parametrize("name", ["a.mha", "a.nrrd"])
def test_itk_s_fourth_spacing_is_the_frame_time(tmp_path, name):
    image = sitk.JoinSeries([writers.itk_image(frame, OBLIQUE) for frame in voxels()], 0.0, 0.05)
    sitk.WriteImage(image, tmp_path / name)
    assert times_of(open_sequence(tmp_path / name)) == pytest.approx([0, 50, 100, 150, 200])


@pytest.mark.parametrize("shape", [(10, 1, 12), (10, 12, 1)])
def test_a_slice_that_is_stored_across_x_or_y_is_a_plane(tmp_path, shape):
    grid = Grid(shape, OBLIQUE.affine)
    sequence = open_sequence(writers.write_nifti(tmp_path / "a.nii", voxels(5, shape), grid))
    np.testing.assert_array_equal(sequence, voxels(5, shape).reshape(5, 1, 10, 12))
    np.testing.assert_allclose(
        grid_of(sequence).centres().ravel(), grid.centres().ravel(), atol=1e-3
    )


def test_numbered_cines_are_not_taken_for_the_frames_of_one(tmp_path):
    for number, cine in enumerate([beating(), beating()[..., ::-1]]):
        writers.write_nifti(tmp_path / f"patient{number}.nii", cine[:, 0])
    with pytest.raises(InputError, match="2 sequences"):
        open_sequence(tmp_path)


def test_a_mask_by_any_name_does_not_displace_the_frames(tmp_path):
    for number, frame in enumerate(voxels()):
        writers.write_nifti(tmp_path / f"t{number}.nii", frame)
    writers.write_nifti(tmp_path / "lv.nii", np.repeat(voxels()[0, :1] // 100, 4, axis=0))
    assert_same(open_sequence(tmp_path), voxels(), OBLIQUE)


def test_changing_a_computed_frame_leaves_the_sequence_as_it_was(tmp_path):
    sequence = open_sequence(writers.write_nifti(tmp_path / "a.nii.gz", voxels()))
    sequence[1].values[:] = 0
    np.testing.assert_array_equal(sequence, voxels())


@pytest.mark.parametrize("zooms", [(1, 1, 1), (0, 0, 0)])
def test_a_nifti_header_that_was_never_filled_in_states_no_spacing(tmp_path, zooms):
    content = bytearray(nibabel.Nifti1Image(voxels().T, None).to_bytes())
    content[80:92] = np.array(zooms, "<f4").tobytes()
    (tmp_path / "a.nii").write_bytes(content)
    sequence = open_sequence(tmp_path / "a.nii")
    assert (sequence.spacing_known, sequence.orientation) == (False, "unknown")


@pytest.mark.parametrize("name", ["itk.nii.gz", "packed.mha", "bzip.nrrd", "components.mha"])
@pytest.mark.parametrize("held_bytes", [0, 10**6])
def test_frames_decoded_in_many_pieces_come_in_any_order(tmp_path, monkeypatch, name, held_bytes):
    monkeypatch.setattr("cardiotrack.io.voxels.PIECE_BYTES", 70)
    monkeypatch.setattr("cardiotrack.io.voxels.HELD_BYTES", held_bytes)
    values = voxels(dtype=np.int16)
    sequence = open_sequence(FORMS[name](tmp_path / name, values))
    for phase in (3, 1, 4, 0, 2):
        np.testing.assert_array_equal(sequence[phase], values[phase])


@pytest.mark.parametrize("dtype", [">i2", ">f8", "<u4", "i1"])
def test_nrrd_types_and_byte_orders(tmp_path, dtype):
    values = (voxels() // 2).astype(dtype)
    assert_same(
        open_sequence(writers.write_slicer_nrrd(tmp_path / "a.nrrd", values)), values, OBLIQUE
    )
