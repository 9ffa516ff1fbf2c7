"""The other chambers, from segmentations whose shapes are known in closed form."""

from types import SimpleNamespace

import numpy as np
import pytest

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.io.store import open_result, save_result
from cardiotrack.measures.apical_views import combine_apical_views
from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.chambers import with_chambers
from cardiotrack.pipeline.images import Images
from cardiotrack.result.motion import move_labels
from cardiotrack.segment.phases import Segmentation
from tests.measures.test_measure import beat_with_waves
from tests.shapes import half_ellipse, half_ellipsoid, result_of, scaled, squeeze

BEAT = beat_with_waves(0.4, phases=24)
NETWORK = SimpleNamespace(label_values=np.array([0, 1, 3, 4]), views=("sax", "4ch"))
STACK = Grid.from_axes((12, 60, 90), np.diag([1.5, 1.5, 10]), np.array([-90, -45, -15.0]))
PLANE = Grid.from_axes(
    (1, 150, 90), np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0.0]]), np.array([-45, 0, -60.0])
)


def analysed(positions, grid, depths, *, mask=None):
    """``depths`` are by phase and class: how far each pixel lies within the cavity, RV and LA."""
    count = len(positions)
    result = result_of(positions, modality="mr", frame_ms=1000 / count)
    result.attrs |= {"image_shape": grid.shape, "image_index_to_lps": grid.affine.ravel()}
    if mask is not None:
        result["ed_labels"] = (("z", "y", "x"), mask, {"cavity": 3, "myocardium": 0})
    logits = np.insert(4 * np.array(depths, np.float32), 0, 0, axis=1)
    views = np.tile(np.eye(2)[int(grid.is_plane)], (count, grid.shape[0], 1))
    images = Images("mr", make_sequence(np.zeros((count, *grid.shape)), grid.affine))
    seen = {"reference": Segmentation(NETWORK, grid, logits, views)}
    return with_chambers(result, images, seen, own_labels=mask is not None)


def right_heart(beat):
    """A cylinder of five slices."""
    x, y, z = np.moveaxis(STACK.centres(), -1, 0)
    spans = (z > 0) & (z < 50)
    return [
        [0 * x - 9, np.where(spans, 25 - 5 * b - np.hypot(x + 55, y), -9), 0 * x - 9] for b in beat
    ]


def test_the_right_ventricle_is_in_the_table_the_masks_and_the_saved_result(tmp_path):
    beat = squeeze(4)
    result = analysed(scaled(half_ellipsoid(), beat, 0.3, 0), STACK, right_heart(beat))
    save_result(result, tmp_path / "result.nc")
    result = open_result(tmp_path / "result.nc")
    found = measure(result)
    assert found["rv_edv_ml"] == pytest.approx(np.pi * 25**2 * 50 / 1000, rel=0.01)
    assert found["rv_ef_percent"] == pytest.approx(36, abs=0.3)
    counted = (move_labels(result).values == 3).sum(axis=(1, 2, 3)) * STACK.voxel_volume / 1000
    assert counted == pytest.approx(found.curves["rv_volume_ml"].values, rel=0.02)
    assert "left atrium" in found.absent["la_max_ml"]


def test_a_users_right_ventricle_keeps_its_value_and_its_voxels_and_beats():
    beat = squeeze(4)
    positions, depths = scaled(half_ellipsoid(), beat, 0.3, 0), right_heart(beat)
    cavity = move_labels(analysed(positions, STACK, depths))[0].values == 1
    mask = np.select([cavity, depths[0][1] > 1], [3, 1]).astype(np.uint8)
    result = analysed(positions, STACK, depths, mask=mask)
    labels = move_labels(result).values
    assert np.array_equal(labels[0], mask)
    assert (labels[2] == 1).sum() == pytest.approx((depths[2][1] > 1).sum(), rel=0.02)
    drawn_ml = (mask == 1).sum() * STACK.voxel_volume / 1000
    assert measure(result)["rv_edv_ml"] == pytest.approx(drawn_ml, rel=0.01)
    assert measure(result)["rv_ef_percent"] == pytest.approx(100 * (1 - (19 / 24) ** 2), abs=1)

    beyond = mask.copy()
    beyond[7] = np.maximum(mask[7], mask[6] == 1)
    assert "rv_ef_percent" in measure(analysed(positions, STACK, depths, mask=beyond)).absent

    unlabelled = analysed(positions, STACK, depths, mask=mask * cavity)
    assert np.unique(move_labels(unlabelled)).tolist() == [0, 3]
    assert "rv_ef_percent" in measure(unlabelled)


def with_atrium(radii):
    """A hemisphere of each radius on the mitral plane."""
    x, _, z = np.moveaxis(PLANE.centres(), -1, 0)
    depths = []
    for radius, beat in zip(radii, BEAT, strict=True):
        cavity = np.minimum(z + 0.5, 70 - 20 * beat - z)
        atrium = np.minimum(radius - np.hypot(x, z + 0.5), -0.5 - z)
        depths.append([cavity, 0 * x - 9, atrium])
    return analysed(scaled(half_ellipse(), BEAT), PLANE, depths)


def test_the_atriums_volumes_and_its_three_strains():
    found = measure(with_atrium(30 * (1 + 0.25 * BEAT)))
    assert found["la_min_ml"] == pytest.approx(2 / 3 * np.pi * 30**3 / 1000, rel=0.03)
    assert found["la_ef_percent"] == pytest.approx(100 * (1 - 1.25**-3), abs=2)
    strains = [found[f"la_{name}_percent"] for name in ("reservoir", "conduit", "contractile")]
    assert strains == pytest.approx([25, -15, -10], abs=2)
    assert found["la_volume_method"] == "single-plane method of discs, 4ch"


def test_two_apical_views_give_the_atriums_biplane_volume():
    views = {"4ch": with_atrium(30 + 6 * BEAT), "2ch": with_atrium(24 + 6 * BEAT)}
    found = combine_apical_views(views).summary
    assert found["la_max_ml"] == pytest.approx(2 / 3 * np.pi * 36 * 30 * 36 / 1000, rel=0.03)


@pytest.mark.parametrize(
    "radii",
    [52 + 12 * BEAT, 30 + 7 * BEAT + 6 * (np.arange(24) == 15), 37 - 7 * BEAT],
    ids=["cut off", "jumping", "beating with the ventricle"],
)
def test_a_doubtful_atrium_is_not_measured(radii):
    found = measure(with_atrium(radii))
    assert "whole left atrium" in found.absent["la_max_ml"]
    assert "la_volume_ml" not in found.curves
