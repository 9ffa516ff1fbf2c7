from pathlib import Path

import numpy as np
import pydicom
import pytest

from cardiotrack.io.dicom import DicomFile
from cardiotrack.io.source import file_source
from tests.io import writers

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def first_frame(name):
    return DicomFile(file_source(SAMPLES / name)).frames([0])[0]


@pytest.mark.parametrize(
    "syntax", ["jpeg_ls_lossless", "jp2klossless", "RLE", "bigendian", "implicit"]
)
def test_pydicom_s_mr_sample_in_each_lossless_syntax(syntax):
    expected = pydicom.dcmread(SAMPLES / "MR_small.dcm").pixel_array
    np.testing.assert_array_equal(first_frame(f"MR_small_{syntax}.dcm"), expected)


def test_twelve_bit_jpeg():
    frame = first_frame("JPGExtended.dcm")
    assert frame.shape == (1024, 256)
    assert 255 < frame.max() < 4096


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_monochrome1_is_inverted_whatever_its_sign(tmp_path, dtype):
    stored = np.array([[0, 1], [900, 4095]], dtype)
    image = writers.dicom(stored, pydicom.uid.MRImageStorage, interpretation="MONOCHROME1")
    [frame] = DicomFile(file_source(writers.save(image, tmp_path / "a.dcm"))).frames([0])
    np.testing.assert_array_equal(frame[0, 0] - frame, stored)
