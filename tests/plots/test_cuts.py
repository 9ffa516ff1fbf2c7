import numpy as np
import pytest

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.plots.cuts import (
    acquired_cut,
    cut_images,
    cut_on_slice,
    heart_cuts,
    images_of,
    to_grey,
)
from tests.shapes import SEPTUM, centred_grid, circle, half_ellipsoid, result_of, turn

GRID = centred_grid(2, extent=200)


def wall_at(degrees):
    return np.array([25 * np.cos(np.radians(degrees)), 25 * np.sin(np.radians(degrees)), 0])


def cuts_by_name(rotation, **options):
    vertices, septum = half_ellipsoid() @ rotation.T, rotation @ SEPTUM
    return {cut.name: cut for cut in heart_cuts(vertices, GRID, septum=septum, **options)}


@pytest.mark.parametrize(
    ("view", "left", "right"),
    [("4-chamber", 210, 30), ("2-chamber", 270, 90), ("3-chamber", 330, 150)],
)
def test_long_axis_cuts_pass_through_their_walls_with_the_apex_up(view, left, right):
    rotation = turn(3)
    cut = cuts_by_name(rotation, walls="all")[view]
    points = np.array([wall_at(left), wall_at(right), [0, 0, 80]]) @ rotation.T
    xy = cut.to_plane(points)
    np.testing.assert_allclose(cut.to_lps(xy), points, atol=1e-6)
    np.testing.assert_allclose(xy - xy[2], [[-25, -80], [25, -80], [0, 0]], atol=1e-6)


@pytest.mark.parametrize(("mirrored", "anterior"), [(False, 90), (True, 270)])
def test_the_short_axis_is_turned_like_the_bullseye(mirrored, anterior):
    rotation = turn(4)
    cuts = cuts_by_name(rotation, walls="all", mirrored=mirrored)
    points = np.array([wall_at(180), wall_at(anterior)]) @ rotation.T
    np.testing.assert_allclose(
        cuts["Short axis, mid"].to_plane(points), [[-25, 0], [0, 25]], atol=1e-6
    )
    assert cuts["2-chamber"].to_plane(points[1])[0] == pytest.approx(25)


def test_without_a_septum_no_cut_claims_a_view_or_a_wall():
    cuts = heart_cuts(half_ellipsoid(), GRID)
    assert not any("chamber" in cut.name or any(cut.sides) for cut in cuts)


def test_an_outline_lies_on_the_border_in_the_image():
    x, y, z = np.moveaxis(GRID.centres() @ turn(5), -1, 0)
    level = np.sqrt((x**2 + y**2) / 25**2 + z**2 / 80**2)
    cut = cuts_by_name(turn(5), walls="all")["Short axis, mid"]
    image = cut_images(make_sequence(level[np.newaxis], GRID.affine), [cut])[0, 0]
    outline = cut.outline(half_ellipsoid() @ turn(5).T)[:-1]
    columns, rows = ((outline * (1, -1) / cut.side_mm + 0.5) * cut.pixels).astype(int).T
    np.testing.assert_allclose(image[rows, columns], 1, atol=0.025)


def test_a_thick_stack_is_cut_on_its_own_slices():
    stack = centred_grid((1.5, 1.5, 12), extent=200)
    cuts = heart_cuts(half_ellipsoid(), stack, levels=("basal", "mid", "apical"))[3:]
    depths = np.array([stack.to_index(cut.points)[..., 2] for cut in cuts])
    np.testing.assert_allclose(depths, depths.round(), atol=1e-9)
    assert len(np.unique(depths.round())) == 3


def test_a_2d_view_is_shown_as_stored_and_black_beyond_its_edge():
    grid = Grid.from_axes((1, 60, 60), np.eye(3), np.array([-29.5, -29.5, 0]))
    voxels = np.ones((1, 1, 60, 60))
    voxels[..., :30, 30:] = 2
    cut = acquired_cut(grid, circle())
    grey = to_grey(cut_images(make_sequence(voxels, grid.affine), [cut])[0, 0], (0, 2))
    assert [grey[70, 120], grey[70, 70], grey[120, 120], grey[0, 0]] == [255, 127, 127, 0]


def test_an_acquired_slice_keeps_its_plane_and_gets_the_apex_on_top():
    upside_down = np.array([[0, 0, 1], [-1, 0, 0], [0, 1, 0.0]])
    grid = Grid.from_axes((1, 99, 99), upside_down, np.array([3.0, 50, -10]))
    cut = cut_on_slice(result_of(half_ellipsoid()[np.newaxis]), grid, "2ch")
    np.testing.assert_allclose(cut.points[..., 0], 3)
    np.testing.assert_allclose([cut.right, cut.up], [[0, 1, 0], [0, 0, 1]], atol=1e-9)
    assert cut.sides[1] == "anterior"


def test_slices_are_shown_where_the_alignment_put_them():
    stack = centred_grid((2, 2, 10), extent=120)
    sequence = make_sequence(stack.centres()[np.newaxis, ..., 0], stack.affine)
    shifts = np.tile([4.0, 0, 0], (stack.shape[0], 1))
    result = result_of(half_ellipsoid()[np.newaxis], modality="mr")
    cut = heart_cuts(half_ellipsoid(), stack, septum=SEPTUM)[3]
    image = images_of(result.assign(slice_shifts=(("z", "xyz"), shifts)), sequence, [cut])[0, 0]
    np.testing.assert_allclose(image[96, 60:130], cut.points[96, 60:130, 0] - 4, atol=1e-3)
