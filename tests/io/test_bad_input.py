import gzip
import tracemalloc
import zipfile

import nibabel
import numpy as np
import pytest

from cardiotrack.image.grid import Grid
from cardiotrack.io import source
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.study import open_study
from cardiotrack.messages import InputError
from tests.io import writers
from tests.io.writers import OBLIQUE, beating, voxels

WRITERS = {
    "a.nii": lambda path: writers.write_nifti(path, voxels()),
    "a.nii.gz": lambda path: writers.write_nifti(path, voxels()),
    "a.nrrd": lambda path: writers.write_slicer_nrrd(path, voxels()),
    "raw.nrrd": lambda path: writers.write_itk(path, voxels()),
    "a.mha": lambda path: writers.write_itk(path, voxels()),
    "packed.mha": lambda path: writers.write_itk(path, voxels(), compress=True),
    "a.mp4": lambda path: writers.write_video(path, beating(), "mpeg4"),
    "a.avi": lambda path: writers.write_video(path, beating(60), "mjpeg"),
    "loop.dcm": lambda path: writers.save(writers.ultrasound_loop(beating()[:, 0]), path),
    "qlab.dcm": lambda path: writers.write_qlab(path, voxels(), (1, 1, 1)),
    "mr.dcm": lambda path: writers.save(writers.enhanced_mr(writers.mr_images(voxels())), path),
}
DAMAGE = {
    "empty": lambda content: b"",
    "cut in the header": lambda content: content[:150],
    "cut in half": lambda content: content[: len(content) // 2],
    "cut near the end": lambda content: content[: len(content) * 9 // 10],
    "text": lambda content: b"<html>Not found</html>\n" * 40,
    "noise": lambda content: np.random.default_rng(0).bytes(4000),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_gets_one_line_that_names_it(tmp_path, name, damage):
    path = WRITERS[name](tmp_path / name)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(InputError, match=name) as raised:
        open_sequence(path).compute()
    assert "\n" not in str(raised.value)


def test_a_cut_gzip_file_is_refused_on_opening(tmp_path):
    path = writers.write_nifti(tmp_path / "a.nii.gz", voxels(50))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"a.nii.gz is truncated"):
        open_sequence(path)


def test_a_changed_byte_in_gzip_fails_each_time_it_is_read(tmp_path):
    content = bytearray(
        gzip.compress(writers.write_nifti(tmp_path / "a.nii", voxels(2000)).read_bytes(), 0)
    )
    content[-500] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    last = open_sequence(tmp_path / "a.nii.gz")[-1]
    for _ in range(2):
        with pytest.raises(InputError, match=r"a.nii.gz.*CRC"):
            last.compute()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.where(voxels() == 7, np.nan, voxels()), "NaN"),
        (np.full((5, 4, 10, 12), 3, np.uint8), "constant"),
        (voxels(1), "single frame"),
        (voxels().astype(np.complex64), "not grey values"),
    ],
)
def test_unusable_voxels(tmp_path, values, cause):
    with pytest.raises(InputError, match=f"a.nii.*{cause}"):
        open_sequence(writers.write_nifti(tmp_path / "a.nii", values))


def test_nan_in_a_later_phase_is_named_when_it_is_read(tmp_path):
    values = voxels(dtype=np.float32)
    values[3, 0, 0, 0] = np.nan
    with pytest.raises(InputError, match=r"a.nii has 1 NaN or infinite voxels in phase 3"):
        open_sequence(writers.write_nifti(tmp_path / "a.nii", values)).compute()


@pytest.mark.parametrize(
    ("frame", "grid", "cause"),
    [
        (voxels()[1, :3], OBLIQUE, "differ in size"),
        (voxels()[1], Grid(OBLIQUE.shape, np.eye(4)), "spacing or position"),
    ],
)
def test_unequal_frames(tmp_path, frame, grid, cause):
    writers.write_nifti(tmp_path / "t0.nii", voxels()[0])
    writers.write_nifti(tmp_path / "t1.nii", frame, grid)
    with pytest.raises(InputError, match=cause) as raised:
        open_sequence(tmp_path)
    assert "t1.nii" in str(raised.value)


def test_what_is_no_image(tmp_path):
    (tmp_path / "notes.docx").write_text("text")
    writers.write_itk(tmp_path / "a.mhd", voxels())
    (tmp_path / "a.raw").unlink()
    (tmp_path / "void").mkdir()
    causes = {
        "notes.docx": "no form",
        "a.mhd": "'a.raw', which is missing",
        "void": "no images",
        "gone.nii": "no file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            open_sequence(tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "unit"),
    [
        ((9000, 9000, 9000, 2), "voxels a frame"),
        ((2, 2, 2, 30000), "phases"),
        ((500, 500, 500, 9000), "bytes"),
    ],
)
def test_a_header_past_the_limits_takes_no_memory(tmp_path, shape, unit):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    tracemalloc.start()
    with pytest.raises(InputError, match=f"a.nii.gz is too large.*{unit}"):
        open_sequence(tmp_path / "a.nii.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


@pytest.mark.parametrize(("limit", "unit"), [("FILES", "files"), ("UNPACKED_BYTES", "unpacked")])
def test_a_zip_past_the_limits(tmp_path, monkeypatch, limit, unit):
    path = writers.write_zip(
        tmp_path / "a.zip", writers.save_all(writers.mr_images(voxels()), tmp_path / "in")
    )
    monkeypatch.setattr(source, limit, 10)
    with pytest.raises(InputError, match=f"a.zip is too large.*{unit}"):
        open_study(path)


def test_a_root_confines_links_and_data_files(tmp_path):
    (root := tmp_path / "root").mkdir()
    outside = writers.write_itk(tmp_path / "a.mhd", voxels())
    detached = writers.write_itk(tmp_path / "b.nhdr", voxels())
    (root / "up.mhd").write_text(outside.read_text().replace("a.raw", "../a.raw"))
    (root / "up.nhdr").write_text(detached.read_text().replace("b.raw", str(tmp_path / "b.raw")))
    (root / "folder").mkdir()
    (root / "folder" / "link.nii").symlink_to(writers.write_nifti(tmp_path / "c.nii", voxels()))
    for name in ("up.mhd", "up.nhdr", "folder", "folder/link.nii", "../c.nii"):
        assert open_sequence(root / name).shape[0] == 5
        with pytest.raises(InputError, match="outside the folder"):
            open_sequence(root / name, root=root)


def test_a_zip_s_member_reaches_nothing_outside_the_zip(tmp_path):
    header = writers.write_itk(tmp_path / "a.mhd", voxels()).read_text()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../b.mhd", header.replace("a.raw", str(tmp_path / "a.raw")))
    with pytest.raises(InputError, match="missing"):
        open_sequence(tmp_path / "a.zip")


def test_a_playlist_that_is_named_as_a_video_is_not_followed(tmp_path):
    writers.write_video(tmp_path / "other.avi", beating(), "mjpeg")
    (tmp_path / "a.avi").write_text("ffconcat version 1.0\nfile other.avi\n")
    with pytest.raises(InputError, match=r"a.avi cannot be read as a video"):
        open_sequence(tmp_path / "a.avi")
