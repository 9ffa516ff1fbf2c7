from dataclasses import replace

import numpy as np
import pytest

import cardiotrack as ct
from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.geometry import (
    dice,
    distance_to_contour,
    enclosed_volume,
    surface_distance,
)
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.stack import stack_slices
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError
from cardiotrack.mr.sorting import sort_study, views_of_sequence
from cardiotrack.segment.mr import segment_ed
from cardiotrack.simulate.mr import simulate_mr


def slices(simulated, *names):
    return [s for s, n in zip(simulated.study.series, simulated.names, strict=True) if n in names]


def segmented(simulated, *names):
    return segment_ed(sort_study(Study(tuple(slices(simulated, *names)))))


@pytest.fixture(scope="module")
def beating():
    return simulate_mr(size="small", series=("sa", "2ch", "3ch", "4ch"), phases=8)


@pytest.fixture(scope="module")
def stack(beating):
    return stack_slices(slices(beating, "sa"))


@pytest.fixture(scope="module")
def from_stack(stack):
    return segment_ed(views_of_sequence(stack))


@pytest.fixture(scope="module")
def truth(beating, stack):
    labels = beating.contour.labels
    return labels.values if labels.grid.matches(grid_of(stack)) else labels.values[::-1]


def test_a_stack_gives_labels_surfaces_and_septum(beating, stack, from_stack, truth):
    assert from_stack.labels.grid.matches(grid_of(stack))
    assert dice(from_stack.labels.values == 1, truth == 1) > 0.9
    assert dice(from_stack.labels.values == 2, truth == 2) > 0.8
    labelled = np.sum(from_stack.labels.values == 1) * grid_of(stack).voxel_volume
    assert enclosed_volume(from_stack.endo) == pytest.approx(labelled, rel=0.01)
    assert from_stack.septum @ beating.heart.septum > np.cos(np.radians(20))
    assert (from_stack.phase, from_stack.warnings) == (0, ())


def test_atlas_and_em_alone_find_the_cavity(stack, truth):
    contour = segment_ed(views_of_sequence(stack), ed_phase=0, refine=False)
    assert dice(contour.labels.values == 1, truth == 1) > 0.85


@pytest.mark.parametrize("names", [("sa", "2ch", "3ch", "4ch"), ("2ch", "4ch")])
def test_long_axis_views_place_base_and_apex(beating, names):
    contour = segmented(beating, *names)
    misses = np.subtract(long_axis(contour.endo), long_axis(beating.contour.endo))
    assert np.abs(misses @ beating.heart.towards_base).max() < 5
    assert surface_distance(contour.endo, beating.contour.endo) < 2
    assert not contour.warnings


def test_the_apical_cap_is_no_ring():
    series = ("sa", "2ch", "4ch")
    thick = simulate_mr(size="small", series=series, phases=3, kind="hypertrophic", seed=102)
    found, true = (
        np.subtract(*long_axis(one.endo)) for one in (segmented(thick, *series), thick.contour)
    )
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(true), abs=3)


@pytest.mark.parametrize(("phases", "ed_phase"), [([3, 0], 1), ([5, 6, 0, 2, 3, 4], 2)])
def test_ed_is_the_phase_of_the_largest_cavity(stack, phases, ed_phase):
    assert segment_ed(views_of_sequence(stack[phases])).phase == ed_phase


def test_a_long_axis_view_that_starts_later_is_read_at_the_same_moment(beating):
    views = sort_study(Study(tuple(slices(beating, "2ch", "4ch"))))
    cine = views.long_axis["2ch"]
    later = cine.roll(phase=-3).assign_coords(time_ms=cine["time_ms"] + cine["time_ms"][3].item())
    both = views, replace(views, long_axis={**views.long_axis, "2ch": later})
    first, second = (enclosed_volume(segment_ed(one, ed_phase=0).endo) for one in both)
    assert second == pytest.approx(first, rel=0.03)


def test_a_stated_ed_phase_is_kept(stack):
    views = views_of_sequence(stack.assign_attrs(ed_phase=7))
    assert segment_ed(views).phase == 7
    with pytest.raises(InputError, match="no phase 8"):
        segment_ed(views, ed_phase=8)


@pytest.mark.parametrize(("name", "geometry"), [("sa", "ring"), ("4ch", "apical")])
def test_one_slice_shows_its_own_view(beating, name, geometry):
    own = slices(beating, name)
    piece = own[len(own) // 2]
    contour = segment_ed(views_of_sequence(piece))
    assert contour.template.geometry == geometry
    moved = contour.endo + beating.shift_of(piece)
    assert distance_to_contour(moved, beating.contour.endo).mean() < 2
    assert not contour.warnings


def test_tags_alone_give_a_contour_with_a_doubt():
    beating = simulate_mr(size="small", series=("tags2d",), phases=20)
    piece = beating.study.series[2]
    contour = segment_ed(views_of_sequence(piece, "tagged"))
    moved = contour.endo + beating.shift_of(piece)
    assert distance_to_contour(moved, beating.contour.endo).mean() < 3
    assert "tags" in contour.warnings[0].cause
    measures = ct.measure(ct.track(piece, contour, modality="tagged"))
    assert "Tags alone" in measures.absent["fac_percent"]
    assert "area_mm2" not in measures.curves and measures["gcs_mid_percent"] < -10


def test_storage_order_and_gain_do_not_matter(stack, from_stack):
    flipped = (3.0 * stack[:, ::-1, ::-1]).assign_attrs(stack.attrs)
    contour = segment_ed(views_of_sequence(flipped), ed_phase=0)
    assert dice(contour.labels.values[::-1, ::-1] == 1, from_stack.labels.values == 1) > 0.97
    assert contour.septum @ from_stack.septum > 0.99


def test_a_childs_heart_is_found(stack, from_stack):
    small = make_sequence(stack.data, np.diag([0.4, 0.4, 0.4, 1]) @ grid_of(stack).affine)
    contour = segment_ed(views_of_sequence(small), ed_phase=0)
    assert dice(contour.labels.values == 1, from_stack.labels.values == 1) > 0.92


def test_a_slice_lost_to_an_artefact_is_interpolated_and_doubted(stack, from_stack):
    voxels, middle = stack.values.copy(), stack.sizes["z"] // 2
    voxels[:, middle] = 0
    contour = segment_ed(views_of_sequence(make_sequence(voxels, grid_of(stack).affine)))
    assert dice(contour.labels.values[middle] == 1, from_stack.labels.values[middle] == 1) > 0.75
    assert any("could not be read" in doubt.cause for doubt in contour.warnings)


@pytest.mark.parametrize("gain", [0, 100])
def test_images_without_a_heart_are_refused(gain):
    noise = gain * np.random.default_rng(0).random((4, 3, 96, 96))
    with pytest.raises(InputError, match="No left ventricle"):
        segment_ed(views_of_sequence(make_sequence(noise, np.diag([2.0, 2, 10, 1]))))


def test_a_long_axis_view_is_found_in_any_rotation(beating):
    [piece] = slices(beating, "4ch")
    upright = segment_ed(views_of_sequence(piece), ed_phase=0).labels.values
    turned = make_sequence(
        np.rot90(piece.values[:2], axes=(2, 3))[..., ::-1], grid_of(piece).affine
    )
    found = segment_ed(views_of_sequence(turned), ed_phase=0).labels.values
    assert dice(found == 1, np.rot90(upright, axes=(1, 2))[..., ::-1] == 1) > 0.93


def test_a_bare_cavity_gets_its_septum_from_the_right_ventricle(real_data):
    sequence = ct.open_sequence(folder := real_data / "acdc" / "patient005")
    drawn = ct.open_contour(min(folder.glob("*_gt.*")), sequence)
    bare = ct.fit_mask(drawn.labels.values == drawn.labels.cavity, drawn.labels.grid)
    assert bare.septum is None
    assert ct.track(sequence, bare)["septum"].values @ drawn.septum > np.cos(np.radians(15))
