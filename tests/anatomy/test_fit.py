import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardiotrack.anatomy.axes import COLUMN_DEGREES, heart_frame
from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import (
    dice,
    enclosed_area,
    enclosed_volume,
    surface_distance,
    voxelise,
)
from cardiotrack.image.grid import Grid
from cardiotrack.messages import InputError
from tests.shapes import bullet_labels, centred_grid, turn

GRID = centred_grid(2.5)
LABELS = bullet_labels(GRID)
STACK = centred_grid((1.5, 1.5, 10))
SHORT_AXIS = centred_grid((0.8, 0.8, 130))
LONG_AXIS = centred_grid((0.5, 0.5, 130), axes=np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]))


def degrees_between(first, second):
    return np.degrees(np.arccos(np.clip(first @ second, -1, 1)))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    voxel=st.sampled_from([2.5, 5.0]),
    scale=st.sampled_from([0.05, 1.0]),
    radius=st.sampled_from([22.0, 38.0]),
    cut=st.sampled_from([0.1, 0.5, 0.75]),
    mirrored=st.booleans(),
)
def test_bare_mask_in_any_pose_and_size(seed, voxel, scale, radius, cut, mirrored):
    grid = centred_grid(voxel * scale, 150 * scale, turn(seed + 1) * [1, -1 if mirrored else 1, 1])
    mask = bullet_labels(grid, turn(seed), scale=scale, radius=radius, cut=cut) == 3
    contour = fit_mask(mask, grid)
    frame = heart_frame(contour.endo)
    assert enclosed_volume(contour.endo) == pytest.approx(mask.sum() * grid.voxel_volume)
    assert degrees_between(frame.towards_apex, turn(seed)[:, 2]) < 5
    assert frame.length == pytest.approx(56 * (1 + cut) * scale, rel=0.04)
    assert dice(voxelise(contour.endo, grid), mask) > 0.97
    assert (contour.epi, contour.septum, contour.warnings) == (None, None, ())


def test_right_ventricle_puts_the_septum_at_180_degrees():
    contour = fit_mask(bullet_labels(GRID, turn(3)), GRID)
    assert (contour.labels.cavity, contour.labels.myocardium) == (3, 2)
    assert degrees_between(contour.septum, -turn(3)[:, 0]) < 3
    angles = heart_frame(contour.endo, contour.septum).degrees(contour.endo[SURFACE.rings[12]])
    np.testing.assert_allclose(angles, COLUMN_DEGREES, atol=2)


@pytest.mark.parametrize("labels", [[3], [2, 3]])
@pytest.mark.parametrize("apex_side", [1, -1])
def test_thick_slices_keep_their_volume_and_outlines(labels, apex_side):
    values = bullet_labels(STACK)[::apex_side]
    values = values * np.isin(values, labels)
    contour = fit_mask(values, STACK)
    assert enclosed_volume(contour.endo) == pytest.approx((values == 3).sum() * STACK.voxel_volume)
    assert dice(voxelise(contour.endo, STACK), values == 3) > 0.98
    assert heart_frame(contour.endo).towards_apex[2] * apex_side > 0.99
    if 2 in labels:
        assert enclosed_volume(contour.epi) == pytest.approx(
            (values > 0).sum() * STACK.voxel_volume
        )


def test_a_skipped_slice_is_bridged_and_named():
    values = bullet_labels(STACK)
    whole = enclosed_volume(fit_mask(values, STACK).endo)
    values[5] = 0
    contour = fit_mask(values, STACK)
    assert enclosed_volume(contour.endo) == pytest.approx(whole, rel=0.02)
    assert any("skips 1" in note for note in contour.notes)


def test_storage_order_changes_no_vertex():
    values = bullet_labels(GRID, turn(5))
    steps = GRID.affine[:3, [2, 1, 0]] * [1, -1, 1]
    other = Grid.from_axes(GRID.shape, steps, GRID.to_lps([0, GRID.size[1] - 1, 0]))
    stored = fit_mask(values.T[:, ::-1], other)
    np.testing.assert_allclose(stored.endo, fit_mask(values, GRID).endo, atol=0.01)


def test_resolution_hardly_matters():
    fine = centred_grid(1.2)
    first, second = fit_mask(LABELS, GRID), fit_mask(bullet_labels(fine), fine)
    assert surface_distance(first.endo, second.endo) < 0.4


@pytest.mark.parametrize("bare", [True, False])
@pytest.mark.parametrize(("grid", "geometry"), [(SHORT_AXIS, "ring"), (LONG_AXIS, "apical")])
def test_one_slice_shows_what_kind_it_is(grid, geometry, bare):
    values = bullet_labels(grid)
    contour = fit_mask(values == 3 if bare else values, grid)
    assert contour.template.geometry == geometry
    assert enclosed_area(contour.endo) == pytest.approx((values == 3).sum() * grid.spacing[0] ** 2)
    assert dice(voxelise(contour.endo, grid), values == 3) > 0.99


def test_apical_curve_runs_from_hinge_to_hinge():
    curve = fit_mask(bullet_labels(LONG_AXIS) == 3, LONG_AXIS).endo
    np.testing.assert_allclose(
        curve[[0, 24, -1]], [[-21.65, 0, -42], [0, 0, 42], [21.65, 0, -42]], atol=1
    )


def test_one_labelled_slice_of_a_stack_is_a_ring_in_that_slice():
    values = bullet_labels(STACK) * (np.arange(STACK.shape[0]) == 5)[:, None, None]
    contour = fit_mask(values, STACK, towards_base=np.array([0, 0, -2.0]))
    assert dice(voxelise(contour.endo, STACK), values == 3) > 0.98
    assert heart_frame(contour.endo).towards_apex == pytest.approx([0, 0, 1])


def test_specks_and_holes_are_repaired_with_a_note():
    mask = LABELS == 3
    damaged = mask.copy()
    damaged[1:5, 1:5, 1:5], damaged[20:24, 24:28, 24:28] = True, False
    contour = fit_mask(damaged, GRID)
    assert enclosed_volume(contour.endo) == pytest.approx(mask.sum() * GRID.voxel_volume)
    assert len(contour.notes) == 2


def test_a_large_second_piece_is_a_doubt():
    mask = LABELS == 3
    mask[:12, :12, :12] = True
    assert "left out" in fit_mask(mask, GRID).warnings[0].cause


def test_a_cavity_cut_by_the_images_edge_is_named():
    grid = centred_grid(2.5, 70.0)
    assert "edge of the image" in fit_mask(bullet_labels(grid) == 3, grid).notes[0]


def test_ends_that_look_alike_are_named():
    assert "swapped" in fit_mask(bullet_labels(GRID, cut=1) == 3, GRID).notes[-1]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (LABELS * 0, {}, "empty"),
        (LABELS, {"cavity": 7}, "no label 7"),
        (LABELS, {"cavity": 3, "myocardium": 3}, "both"),
        (LABELS * (LABELS != 2), {}, "Cannot tell"),
        (LABELS * 0.3, {}, "not a label mask"),
        (np.pad([[[1]]], (25, 26)), {}, "too small"),
        (LABELS, {"septum": np.array([0, 0, 1.0])}, "along the ventricle's long axis"),
        (LABELS == 2, {}, "shape of a left ventricle"),
    ],
)
def test_bad_masks_are_refused(values, options, message):
    with pytest.raises(InputError, match=message):
        fit_mask(values, GRID, **options)


@pytest.mark.parametrize(
    "name",
    [
        "acdc/patient035/patient035_frame01_gt",
        "acdc/patient060/patient060_frame14_gt",
        "acdc/patient090/patient090_frame04_gt",
        "camus/patient0001/patient0001_4CH_ED_gt",
        "camus/patient0009/patient0009_2CH_ED_gt",
    ],
)
def test_real_masks(real_data, name):
    import nibabel

    image = nibabel.load(real_data / f"{name}.nii.gz")
    values = np.atleast_3d(image.dataobj).T
    grid = Grid(values.shape, np.diag([*image.header["pixdim"][1:4], 1]))
    contour = fit_mask(values, grid)
    cavity, towards_apex = (1, [0, -1, 0]) if grid.is_plane else (3, [0, 0, 1])
    assert dice(voxelise(contour.endo, grid), values == cavity) > 0.96
    assert heart_frame(contour.endo).towards_apex @ towards_apex > 0.85
    assert (contour.septum is None) == grid.is_plane
