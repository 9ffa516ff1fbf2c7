import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from benchmarks.contour_finding import like_a_fetus
from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.geometry import (
    dice,
    distance_to_contour,
    enclosed_volume,
    surface_distance,
    voxelise,
)
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.messages import InputError
from cardiotrack.pipeline.run import track
from cardiotrack.segment.echo import contour_from_clicks, find_contour
from cardiotrack.simulate.echo import simulate_echo
from tests.segment.phantom import make_phantom


@pytest.fixture(scope="module")
def plane():
    return simulate_echo(size="plane")


def assert_found(contour, truth, *, within_mm):
    assert surface_distance(contour.endo, truth) < within_mm
    assert enclosed_volume(contour.endo) == pytest.approx(enclosed_volume(truth), rel=0.2)
    assert np.linalg.norm(long_axis(contour.endo)[1] - long_axis(truth)[1]) < 8
    assert not contour.warnings


def test_finds_ed_and_the_wall_in_a_loop_that_starts_in_systole(small_echo):
    found = find_contour(small_echo.sequence.roll(phase=13))
    assert abs(found.phase - 13) <= 1
    truth = small_echo.contour
    assert_found(found, truth.endo, within_mm=1)
    assert enclosed_volume(found.endo) == pytest.approx(enclosed_volume(truth.endo), rel=0.1)
    assert surface_distance(found.epi, truth.epi) < 1.5
    assert found.septum @ truth.septum > np.cos(np.radians(25))


def test_a_pair_of_volumes_from_a_poor_window_gets_its_volumes():
    echo = simulate_echo(size="small", window="poor", seed=5, phases=3)  # The app's sample.
    pair = echo.sequence[:2]
    result = track(pair.assign_attrs(full_cycle=False))
    found, true = enclosed_volume(result["positions"].values), enclosed_volume(echo.positions[:2])
    assert found[0] == pytest.approx(true[0], rel=0.1)
    assert found[1] / found[0] == pytest.approx(true[1] / true[0], abs=0.07)


def test_a_small_turned_and_cropped_volume_with_no_sector(small_echo):
    sequence, truth = like_a_fetus(small_echo.sequence[:1], small_echo.contour, seed=0)
    found, grid = find_contour(sequence), grid_of(sequence)
    assert dice(voxelise(found.endo, grid), voxelise(truth.endo, grid)) > 0.92


def test_a_volume_that_cuts_off_the_apex_is_doubted(small_echo):
    [warning] = find_contour(small_echo.sequence[:1].isel(z=slice(25, None))).warnings
    assert "outside the scan" in warning.cause


def test_speckle_is_refused_and_clicks_in_it_give_a_standard_shape(small_echo):
    grid, truth = grid_of(small_echo.sequence), small_echo.contour.endo
    noise = gaussian_filter(np.random.default_rng(0).rayleigh(size=(1, *grid.shape)), 1)
    sequence = make_sequence(noise, grid.affine)
    with pytest.raises(InputError, match="No left ventricle was found"):
        find_contour(sequence)
    clicks = truth[[SURFACE.apex, SURFACE.rim[0], SURFACE.rim[24]]]
    clicked = contour_from_clicks(sequence, None, *clicks)
    assert "standard shape" in clicked.warnings[0].cause
    assert distance_to_contour(clicks, clicked.endo).max() < 0.5
    assert enclosed_volume(clicked.endo) == pytest.approx(enclosed_volume(truth), rel=0.4)


@pytest.mark.parametrize(
    "heart",
    [
        {"base": "open", "turn": (28, 12, 0), "centre": (0, 0, 68)},
        {"base": "tissue", "length": 45.0, "centre": (2, 2, 40)},
        {"turn": (175, 5, 0), "length": 70.0, "centre": (0, 0, 85)},
        {"turn": (85, 0, 20), "length": 60.0, "centre": (0, 0, 80)},
    ],
    ids=["tilted, no valve", "small", "from the atrium", "crosswise"],
)
def test_finds_hearts_unlike_the_simulators(heart):
    phantom = make_phantom(**heart)
    found = find_contour(phantom.sequence)
    assert found.phase == 0
    assert_found(found, phantom.endo, within_mm=1.5)
    assert found.septum is None  # It has no right ventricle.


def test_storage_order_and_scale_do_not_matter(plane):
    found = find_contour(plane.sequence)
    assert_found(found, plane.contour.endo, within_mm=2)
    flipped = plane.sequence.isel(x=slice(None, None, -1), y=slice(None, None, -1))
    tiny = make_sequence(flipped.values, np.diag([0.2, 0.2, 0.2, 1]) @ grid_of(flipped).affine)
    assert surface_distance(find_contour(tiny).endo / 0.2, found.endo) < 0.6


def test_blank_images_and_a_missing_phase_are_refused(plane):
    with pytest.raises(InputError, match="no phase 20"):
        find_contour(plane.sequence, ed_phase=20)
    with pytest.raises(InputError, match="No left ventricle was found"):
        find_contour(make_sequence(np.zeros((4, 20, 20, 20), np.uint8), np.eye(4)))


@pytest.mark.parametrize("name", ["plane", "small_echo"])
def test_a_clicked_contour_passes_through_its_clicks(name, request):
    echo = request.getfixturevalue(name)
    truth, template = echo.contour.endo, echo.contour.template
    clicks = truth[[template.apex, template.rim[0], template.rim[len(template.rim) // 2]]]
    clicked = contour_from_clicks(echo.sequence, None, *clicks)
    assert clicked.phase == 0
    assert distance_to_contour(clicks, clicked.endo).max() < 0.5
    assert_found(clicked, truth, within_mm=2)


def test_clicks_that_span_no_ventricle_are_refused(plane):
    first, apex, second = plane.contour.endo[[0, 24, 48]]
    with pytest.raises(InputError, match="apex first"):
        contour_from_clicks(plane.sequence, 0, first, apex, second)
    with pytest.raises(InputError, match="apex first"):
        contour_from_clicks(plane.sequence, 0, apex, first, first)
    with pytest.raises(InputError, match="outside the image"):
        contour_from_clicks(plane.sequence, 0, apex + 500, first, second)


@pytest.mark.parametrize(("patient", "ed_phase"), [("patient0005", 0), ("patient0009", 18)])
def test_real_four_chamber_views(real_data, patient, ed_phase):
    """The first is dark beside a clear right ventricle, and the second runs from ES to ED."""
    folder = real_data / "camus" / patient
    sequence = open_sequence(folder / f"{patient}_4CH_half_sequence.nii.gz")
    experts = open_contour(folder / f"{patient}_4CH_ED_gt.nii.gz", sequence).labels.values == 1
    del sequence.attrs["ed_phase"]
    found = find_contour(sequence)
    assert abs(found.phase - ed_phase) <= 1
    assert dice(voxelise(found.endo, grid_of(sequence)), experts) > 0.85


def test_real_transoesophageal_volume(real_data):
    sequence = open_sequence(real_data / "tee-4d" / "img4d_11f.nii.gz")
    found = find_contour(sequence)
    base, apex = grid_of(sequence).to_index(np.array(long_axis(found.endo)))
    assert (base[2], apex[2]) == pytest.approx((12, 31), abs=2)
    assert not found.warnings
