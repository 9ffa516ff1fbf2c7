from io import BytesIO

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import times_of
from cardiotrack.io.sequence import open_sequence
from cardiotrack.messages import InputError
from tests.io import writers
from tests.io.writers import assert_same, beating, elements, has_note, save, ultrasound_loop, voxels

LOOP = beating()
PLANE = Grid((1, 48, 48), np.diag([0.3, 0.4, 1, 1]))
SPACING = np.array([0.8, 0.9, 0.6])
VOLUME = Grid((4, 10, 12), np.diag([*SPACING, 1]))


def test_a_loop_takes_its_spacing_from_the_region_in_centimetres(tmp_path):
    sequence = open_sequence(save(ultrasound_loop(LOOP[:, 0]), tmp_path / "loop"))
    assert_same(sequence, LOOP, PLANE)
    assert (sequence.modality, times_of(sequence)[1]) == ("echo", 20)


@pytest.mark.parametrize("planar", [0, 1])
def test_a_loop_in_jpeg_and_ybr(tmp_path, planar):
    colours = np.repeat(LOOP[:, 0, ..., np.newaxis], 3, axis=-1)
    loop = ultrasound_loop(colours, interpretation="RGB", FrameTimeVector=[0] + [30] * 7)
    pictures = [BytesIO() for _ in colours]
    for picture, frame in zip(pictures, colours, strict=True):
        Image.fromarray(frame).save(picture, "JPEG", quality=98, subsampling="4:2:2")
    loop.PixelData = encapsulate([picture.getvalue() for picture in pictures])
    loop.PhotometricInterpretation, loop.PlanarConfiguration = "YBR_FULL_422", planar
    loop.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    sequence = open_sequence(save(loop, tmp_path / "loop.dcm"))
    np.testing.assert_allclose(sequence.values.astype(int), LOOP, atol=3)
    assert times_of(sequence)[2] == 60


@pytest.mark.parametrize(
    ("bits", "entry", "step"), [(16, "<u2", 257), (16, ">u2", 256), (8, "<u2", 1), (8, "u1", 1)]
)
def test_a_palette_is_applied(tmp_path, bits, entry, step):
    loop = ultrasound_loop(255 - LOOP[:, 0], interpretation="PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        setattr(loop, f"{colour}PaletteColorLookupTableDescriptor", [256, 0, bits])
        table = (np.arange(256)[::-1] * step).astype(entry).tobytes()
        setattr(loop, f"{colour}PaletteColorLookupTableData", table)
    if entry == ">u2":
        loop.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    assert_same(open_sequence(save(loop, tmp_path / "loop.dcm")), LOOP, PLANE)


def test_a_loop_that_holds_a_video(tmp_path):
    writers.write_video(tmp_path / "a.mp4", LOOP, "libx264")
    loop = ultrasound_loop(LOOP[:, 0])
    loop.PixelData = encapsulate([(tmp_path / "a.mp4").read_bytes()], fragments_per_frame=2)
    loop.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    sequence = open_sequence(save(loop, tmp_path / "loop.dcm"))
    np.testing.assert_allclose(sequence.values.astype(int), LOOP, atol=3)


def test_a_screen_capture_with_oblong_pixels_and_an_unused_time_vector(tmp_path):
    loop = writers.dicom(
        LOOP[:, 0],
        uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
        Modality="OT",
        PixelSpacing=[1, 1],
        PixelAspectRatio=[1, 2],
        FrameTime=20,
        FrameTimeVector=[0] * len(LOOP),
    )
    sequence = open_sequence(save(loop, tmp_path / "loop.dcm"))
    assert_same(sequence, LOOP, Grid(PLANE.shape, np.diag([2, 1, 1, 1])))
    assert (sequence.spacing_known, times_of(sequence)[1]) == (False, 20)


@pytest.mark.parametrize("waves", [{"RWaveTimeVector": [20, 120]}, {"RWavePointer": [2, 7]}])
def test_r_waves_and_heart_rate_come_from_the_header(tmp_path, waves):
    path = save(ultrasound_loop(LOOP[:, 0], HeartRate=72, **waves), tmp_path / "loop.dcm")
    sequence = open_sequence(path)
    assert (sequence.r_waves_ms, sequence.heart_rate_bpm) == ((20, 120), 72)
    assert open_sequence(path, frame_ms=40).r_waves_ms == (40, 240)


@pytest.mark.parametrize("suffix", ["nrrd", "mha", "nii.gz"])
def test_a_colour_loop_that_itk_converted_is_a_plane_in_time(tmp_path, suffix):
    image = sitk.GetImageFromArray(np.stack([LOOP[:, 0]] * 3, axis=-1), isVector=True)
    sitk.WriteImage(image, tmp_path / f"loop.{suffix}", True)
    np.testing.assert_array_equal(open_sequence(tmp_path / f"loop.{suffix}"), LOOP)


def test_a_region_that_is_wider_than_its_image_gives_no_spacing():
    sequence = open_sequence(pydicom.examples.get_path("ybr_color"))
    assert sequence.values.shape == (30, 1, 240, 320)
    assert not sequence.spacing_known
    assert has_note(sequence, "region is larger than the picture")


def test_stills_beside_a_loop_are_ignored_and_a_second_loop_is_not(tmp_path):
    writers.save_all([ultrasound_loop(LOOP[:1, 0]), ultrasound_loop(LOOP[:, 0])], tmp_path)
    assert_same(open_sequence(tmp_path), LOOP, PLANE)
    with pytest.raises(InputError, match=r"0.dcm holds a single frame"):
        open_sequence(tmp_path / "0.dcm")
    save(ultrasound_loop(LOOP[:, 0]), tmp_path / "2.dcm")
    with pytest.raises(InputError, match="2 sequences"):
        open_sequence(tmp_path)


def test_enhanced_volumes_are_sorted_by_time_position_and_data_type(tmp_path):
    sequence = open_sequence(
        save(writers.ultrasound_volumes(voxels(), SPACING), tmp_path / "a.dcm")
    )
    assert_same(sequence, voxels(), VOLUME)
    assert times_of(sequence)[1] == 40


@pytest.mark.parametrize("implicit", [False, True])
def test_philips_cartesian_export(tmp_path, implicit):
    sequence = open_sequence(
        writers.write_qlab(tmp_path / "a.dcm", voxels(), SPACING, implicit=implicit)
    )
    assert_same(sequence, voxels(), VOLUME)
    assert times_of(sequence)[1] == 40


def with_private(dataset, tag, vr, value):
    dataset.add_new(tag >> 16 << 16 | tag >> 8 & 0xFF, "LO", "Vendor")
    dataset.add_new(tag, vr, value)
    return dataset


def ge_movies(kind):
    return 0x7FE1_1001, "SQ", [with_private(elements(), 0x7FE1_1002, "LO", kind)]


@pytest.mark.parametrize(
    ("element", "vendor"),
    [
        ((0x200D_3CF5, "OB", bytes(5000)), "Philips"),
        ((0x200D_3016, "SQ", [with_private(elements(), 0x200D_3CF5, "OB", bytes(8))]), "Philips"),
        ((0x7FE1_1101, "OB", bytes(5000)), "GE"),
        (ge_movies("2D+Trace+3D"), "GE"),
    ],
)
def test_the_preview_of_a_native_volume_is_never_tracked(tmp_path, element, vendor):
    path = save(with_private(ultrasound_loop(LOOP[:, 0]), *element), tmp_path / "a.dcm")
    with pytest.raises(InputError, match=f"a.dcm.*{vendor}'s own format.*Export"):
        open_sequence(path)


def test_a_plane_loop_with_raw_data_attached_is_read(tmp_path):
    loop = with_private(ultrasound_loop(LOOP[:, 0]), *ge_movies("2D+Trace"))
    assert_same(open_sequence(save(loop, tmp_path / "a.dcm")), LOOP, PLANE)
