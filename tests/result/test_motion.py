import numpy as np
import pytest

from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.sequence import grid_of
from cardiotrack.measures.measure import measure
from cardiotrack.result.dataset import image_grid_of
from cardiotrack.result.motion import motion_field, move_labels, move_points
from tests.shapes import centred_grid, half_ellipsoid, result_of, scaled, squeeze


@pytest.mark.parametrize("has_mask", [True, False])
def test_labels_follow_the_surfaces(small_result, has_mask):
    result = small_result if has_mask else small_result.drop_vars("ed_labels")
    labels = move_labels(result)
    assert labels.chunks[0] == (1,) * result.sizes["phase"]
    assert grid_of(labels).matches(image_grid_of(result))
    some = labels[::4].values
    volumes = (some == 1).sum(axis=(1, 2, 3)) * grid_of(labels).voxel_volume
    assert volumes == pytest.approx(enclosed_volume(result["positions"].values[::4]), rel=0.02)
    assert np.unique(some).tolist() == [0, 1, 2]


def test_a_label_keeps_its_value_or_is_left_out_with_a_note(small_result):
    mask = np.array([0, 500, 200], np.uint16)[small_result["ed_labels"].values]
    mask[40:46][mask[40:46] == 200] = 9
    centre = np.argwhere(mask == 500).mean(axis=0).astype(int)
    mask[tuple(slice(n - 3, n + 3) for n in centre)] = 8
    tracked = mask.copy()
    mask[40:50, 28:36, 2:6] = 7
    stored = small_result["ed_labels"].copy(data=mask).assign_attrs(cavity=500, myocardium=200)
    result = small_result.assign(ed_labels=stored)
    assert np.array_equal(move_labels(result)[0].values, tracked)
    assert np.unique(move_labels(result)[7].values).tolist() == [0, 8, 9, 200, 500]
    assert "The masks leave out label 7, which could not be tracked." in measure(result).notes


@pytest.mark.parametrize("has_mask", [True, False])
def test_thick_slices_hold_the_tables_volume_as_the_valve_passes_through_them(has_mask):
    grid = centred_grid((1.5, 1.5, 10), (90, 90, 200))
    beat = squeeze(12)
    result = result_of(scaled(half_ellipsoid(), beat), scaled(half_ellipsoid(33, 88), beat, 0.1))
    result.attrs |= {"image_shape": grid.shape, "image_index_to_lps": grid.affine.ravel()}
    if has_mask:  # The deformation is zero, so all the change must come from the surfaces.
        mask = move_labels(result)[0].values
        result["ed_labels"] = (("z", "y", "x"), mask, {"cavity": 1, "myocardium": 2})
    counted = (move_labels(result).values == 1).sum(axis=(1, 2, 3)) * grid.voxel_volume / 1000
    assert counted == pytest.approx(measure(result).curves["volume_ml"].values, rel=0.02)


def test_labels_and_points_stay_on_the_slices_as_acquired(small_result):
    """A heart at rest in the aligned frame does not move in the acquired slices either."""
    shifts = np.random.default_rng(0).normal(0, 2, (small_result.sizes["z"], 3)) * [1, 1, 0]
    still = small_result.assign(slice_shifts=(("z", "xyz"), shifts))
    assert np.array_equal(move_labels(still)[0].values, still["ed_labels"].values)
    points = still["positions"].values[0, ::100]
    assert move_points(still, points).values[:, 0] == pytest.approx(points, abs=1e-4)

    shifted = small_result.assign(slice_shifts=(("z", "xyz"), np.full(shifts.shape, 3.0)))
    expected = move_points(small_result, points).values - 3
    assert move_points(shifted, points - 3).values == pytest.approx(expected)


def test_the_field_holds_each_voxels_displacement(small_result):
    grid = image_grid_of(small_result)
    voxels = np.round(grid.to_index(small_result["positions"].values[0, ::100])).astype(int)
    tracks = move_points(small_result, grid.to_lps(voxels)).values
    field = motion_field(small_result)[7].values[tuple(voxels.T[::-1])]
    assert np.abs(field).max() > 3
    assert field == pytest.approx(tracks[:, 7] - tracks[:, 0], abs=1e-4)
