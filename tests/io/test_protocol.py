import numpy as np
import pytest

from cardiotrack.cli.main import main
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.study import open_study
from tests.io.writers import elements, enhanced_mr, mr_images, save, save_all, voxels

VALUES = voxels(dtype=np.uint16)


def later_scan(**fields):
    return mr_images(VALUES[:, :1] + 1, SeriesNumber=9, **fields)


def with_private(creator, group, offset, vr, value):
    images = later_scan()
    for image in images:
        image.private_block(group, creator, create=True).add_new(offset, vr, value)
    return images


def varying(keyword):
    images = later_scan()
    for n, image in enumerate(images):
        setattr(image, keyword, 20 * (n + 1))
    return images


def with_velocities_in_its_series():
    anatomy = later_scan(ImageType=["ORIGINAL", "PRIMARY", "M_FFE", "M", "FFE"])
    velocities = later_scan(ImageType=["ORIGINAL", "PRIMARY", "PHASE CONTRAST M", "P", "PCA"])
    for image in velocities:
        image.SeriesInstanceUID = anatomy[0].SeriesInstanceUID
    return anatomy + velocities


@pytest.mark.parametrize(
    ("images", "reason"),
    [
        (later_scan(SequenceName="*fl2d1_v150in"), "flow"),
        (later_scan(ImageType=["DERIVED", "PRIMARY", "MAG"]), "flow"),
        (with_private("GEMS_ACQU_01", 0x19, 0xCC, "SS", 1500), "flow"),
        (with_private("Philips Imaging DD 001", 0x2001, 0x1A, "FL", [0, 0, 150]), "flow"),
        (with_velocities_in_its_series(), "flow"),
        (later_scan(ScanningSequence=["GR", "IR"]), "inversion"),
        (varying("InversionTime"), "inversion time"),
        (varying("EchoTime"), "echo time"),
    ],
)
def test_headers_show_what_is_no_cine(tmp_path, images, reason):
    folder = save_all(mr_images(VALUES) + images, tmp_path)
    *cines, other = open_study(folder).series
    assert reason in other.attrs["no_cine"]
    assert not any("no_cine" in cine.attrs for cine in cines)
    np.testing.assert_array_equal(open_sequence(folder), VALUES)


def test_a_cine_may_state_that_it_encodes_no_velocity(tmp_path):
    images = with_private("Philips Imaging DD 001", 0x2001, 0x1A, "FL", [0, 0, 0])
    [cine] = open_study(save_all(images, tmp_path)).series
    assert "no_cine" not in cine.attrs


def test_an_enhanced_file_names_its_contrast_in_its_groups(tmp_path):
    file = enhanced_mr(later_scan())
    kind = elements(AcquisitionContrast="PERFUSION")
    file.SharedFunctionalGroupsSequence[0].MRImageFrameTypeSequence = [kind]
    assert "perfusion" in open_study(save(file, tmp_path / "IM1")).series[0].attrs["no_cine"]


@pytest.mark.parametrize("has_map", [False, True])
def test_inspect_lists_the_series_of_an_exam_without_a_cine(tmp_path, capsys, has_map):
    scouts = mr_images(VALUES[:1], SeriesNumber=101, SeriesDescription="scout")
    assert main(["inspect", str(save_all(scouts + has_map * varying("EchoTime"), tmp_path))]) == 2
    printed = capsys.readouterr()
    assert "no time series" in printed.err
    assert "101" in printed.out
    assert ("echo time" in " ".join(printed.out.split())) == has_map
