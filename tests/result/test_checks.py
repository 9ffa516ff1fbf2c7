import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.image.sequence import make_sequence
from cardiotrack.measures.measure import measure
from cardiotrack.plots.report import render_report
from cardiotrack.result.checks import with_checks, with_image_evidence
from tests.shapes import centred_grid, half_ellipsoid, result_of, scaled, squeeze


@pytest.mark.parametrize("level", [0, 300])
def test_noise_and_blank_images_give_no_motion(small_echo, small_result, level):
    noise = np.random.default_rng(0).standard_normal(small_echo.sequence.shape, np.float32)
    images = small_echo.sequence.copy(data=100 + level * gaussian_filter(noise, (0, 1, 1, 1)))
    result = with_image_evidence(small_result, images)
    found = measure(result)
    for key in ("ef_percent", "esv_ml", "gls_percent", "twist_deg", "mapse_mm"):
        assert "no wall" in found.absent[key]
    assert set(found.maps) == {"confidence"}
    assert found.curves["size_percent"].count() == 1
    assert found["edv_ml"] > 0
    assert not found["reliable"]
    assert "no wall to follow" in render_report(result, found, images)


def test_a_wall_keeps_its_motion(small_echo, small_result):
    assert "ef_percent" in measure(with_image_evidence(small_result, small_echo.sequence))


def test_a_track_that_still_falls_outweighs_borders_that_have_levelled(small_echo, small_result):
    systole = {"phase": slice(measure(small_result)["es_phase"] + 1)}
    result, images = small_result.isel(systole), small_echo.sequence.isel(systole)
    images.attrs = {k: v for k, v in small_echo.sequence.attrs.items() if "cycle" not in k}
    result = result.assign_coords(time_ms=result["time_ms"] * np.nan).assign_attrs(full_cycle=0)
    assert "ef_percent" in measure(with_checks(result, images))
    falling = 100 - np.arange(len(images)) ** 2
    cut = with_checks(result.assign(tracked_size=("phase", falling)), images)
    assert "still emptying" in measure(cut).absent["ef_percent"]


@pytest.mark.parametrize(("blood", "is_bright"), [(400, True), (20, False)])
def test_papillary_muscle_is_what_is_dark_in_bright_blood(blood, is_bright):
    grid, endo, epi = (
        centred_grid((1, 1, 10), (80, 80, 200)),
        half_ellipsoid(),
        half_ellipsoid(33, 88),
    )
    x, y, z = np.moveaxis(grid.centres(), -1, 0)
    muscle = (np.hypot(x - 10, y) < 6) & (z > 10) & (z < 40)
    frame = np.where(voxelise(endo, grid) & ~muscle, blood, 100) * np.exp(x / 40)  # A near coil.
    result = result_of(*(scaled(one, squeeze(2), 0.01, 0) for one in (endo, epi)), modality="mr")
    result.attrs |= {"image_shape": grid.shape, "image_index_to_lps": grid.affine.ravel()}
    found = measure(with_image_evidence(result, make_sequence(np.stack([frame] * 2), grid.affine)))
    if is_bright:
        added = found["mass_with_papillary_g"] - found["mass_g"]
        assert added == pytest.approx(1.05 * np.pi * 6**2 * 30 / 1000, rel=0.03)
    else:
        assert "bright-blood" in found.absent["mass_with_papillary_g"]
