from dataclasses import replace

import numpy as np
import pytest

from benchmarks.mr_cases import acdc_cases, sunnybrook_cases, wall_points
from benchmarks.truths import labels_at
from cardiotrack.anatomy.contour import Contour, LabelMap
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.messages import InputError
from cardiotrack.mr.alignment import align_views, to_acquired, to_aligned
from cardiotrack.mr.analysis import analyse_mr
from cardiotrack.mr.slice_registration import outline_shifts
from cardiotrack.mr.sorting import views_of_sequence
from cardiotrack.mr.tag_images import deformed_grid
from cardiotrack.mr.tracking import least_volume_ratio
from cardiotrack.mr.weights import wall_of
from cardiotrack.result.dataset import deformation_of, notes_of, warnings_of
from cardiotrack.simulate.mr import simulate_mr


def es_error(simulated, result):
    """The median error at end-systole, and that of no motion at all."""
    es = int(enclosed_volume(simulated.positions).argmin())
    points = wall_points(simulated.heart)
    truth = simulated.heart.move(points, es / len(simulated.positions))
    found = deformation_of(result).ed_to_phase(points, es)
    return np.median(length(found - truth)), np.median(length(points - truth))


def ef_percent(positions):
    volumes = enclosed_volume(np.asarray(positions))
    return 100 * (1 - volumes.min() / volumes.max())


def true_shifts(simulated, views):
    return np.array([simulated.shift_of(p) for p in (*views.short_axis, *views.long_axis.values())])


def middle_slice(simulated, views):
    labels = simulated.contour.labels
    z = len(labels.values) // 2
    piece = views.reference[:, [z]]
    return piece, fit_mask(labels.values[[z]], grid_of(piece), geometry="ring")


def test_cine_with_tags_follows_the_tissue_without_folding(tracked_study, full_analysis):
    simulated, result = tracked_study[0], full_analysis.result
    assert es_error(simulated, result)[0] < 0.7
    assert ef_percent(result["positions"]) == pytest.approx(ef_percent(simulated.positions), abs=5)
    assert least_volume_ratio(deformation_of(result), wall_of(simulated.contour)) > 0.6
    assert result.attrs["long_axis_seen"] and result.attrs["tags_seen"]
    assert "3 tagged stacks" in " ".join(notes_of(result))


def test_tagging_gives_back_each_slices_shift(tracked_study, full_analysis):
    truth = true_shifts(*tracked_study)
    assert np.median(length(full_analysis.alignment.shifts - truth)) < 0.4 * np.median(
        length(truth)
    )


def test_intersections_give_back_the_shifts_within_the_slices(tracked_study):
    simulated, views = tracked_study
    alignment = align_views(replace(views, tagged=()), wall_of(simulated.contour))
    normal, count = grid_of(views.reference).normal, len(views.short_axis)
    truth = across(true_shifts(simulated, views), normal)[1 : count - 2]
    misses = across(alignment.shifts, normal)[1 : count - 2] - truth
    assert alignment.method == "intersections"
    assert np.median(length(misses - misses.mean(0))) < 0.5 * np.median(
        length(truth - truth.mean(0))
    )


def test_hinges_go_to_the_aligned_frame_and_back(tracked_study, full_analysis):
    views, alignment = tracked_study[1], full_analysis.alignment
    shown = full_analysis.result["valve_points"]
    names = np.repeat(shown.attrs["views"].split(), 2)
    for name, hinge in zip(names, shown.values[0], strict=True):
        assert grid_of(views.long_axis[name]).to_index(hinge)[2] == pytest.approx(0, abs=0.01)
    aligned = to_aligned(shown.values[0], views, alignment)
    assert aligned == pytest.approx(full_analysis.valve.points[0])
    assert to_acquired(aligned, names, alignment) == pytest.approx(shown.values[0])


@pytest.mark.parametrize(
    ("left_out", "method", "share"),
    [({"tagged": ()}, None, 0.3), ({"tagged": (), "long_axis": {}}, None, 0.5), ({}, "paper", 0.3)],
    ids=["cine", "short axis", "paper"],
)
def test_recovers_most_of_the_motion(tracked_study, left_out, method, share):
    simulated, views = tracked_study
    result = analyse_mr(replace(views, **left_out), simulated.contour, method=method).result
    error, motion = es_error(simulated, result)
    assert error < share * motion
    assert result.attrs["long_axis_seen"] == ("long_axis" not in left_out)


def test_one_slice_is_tracked_alike_from_any_ed_phase_and_at_any_size(tracked_study):
    piece, contour = middle_slice(*tracked_study)
    affine = grid_of(piece).affine
    plain = analyse_mr(views_of_sequence(make_sequence(piece.values, affine), "mr"), contour).result
    small = np.diag([0.3, 0.3, 0.3, 1]) @ affine
    rolled = make_sequence(np.roll(piece.values, 5, axis=0), small)
    child = Contour(0.3 * contour.endo, 0.3 * contour.epi)
    other = analyse_mr(views_of_sequence(rolled, "mr"), child, ed_phase=5).result
    moved = np.roll(other["positions"].values, -5, axis=0) / 0.3
    assert plain.attrs["full_cycle"] and other.attrs["full_cycle"]
    assert length(plain["positions"].values - contour.endo).mean(axis=1).max() > 4
    assert length(moved - plain["positions"].values).mean() < 0.5


def test_a_track_passes_through_a_correction_and_leaves_ed_alone(tracked_study):
    piece, contour = middle_slice(*tracked_study)
    views = views_of_sequence(piece, "mr")
    before = analyse_mr(views, contour).result["positions"].values
    wanted = before[4] + 0.15 * (before[4] - before[4].mean(axis=0))
    after = analyse_mr(views, contour, corrections={4: wanted}).result
    assert after["positions"].values[4] == pytest.approx(wanted)
    assert after["positions"].values[0] == pytest.approx(contour.endo)
    assert after["positions"].values[2] - before[2] == pytest.approx((wanted - before[4]) / 2)
    assert length(deformation_of(after).ed_to_phase(contour.endo, 4) - wanted).max() < 0.3


def test_a_stack_that_ends_inside_the_ventricle_keeps_its_last_slice(tracked_study):
    simulated, views = tracked_study
    labels = simulated.contour.labels
    grid = labels.grid
    base_is_first = grid.affine[:3, 2] @ wall_of(simulated.contour).towards_apex > 0
    kept, end = (slice(4, None), 0) if base_is_first else (slice(None, -4), -1)
    es = int(enclosed_volume(simulated.positions).argmin())
    pair = views.reference[[0, es], kept]
    result = analyse_mr(
        views_of_sequence(pair, "mr"), fit_mask(labels.values[kept], grid_of(pair))
    ).result
    areas = [np.sum(labels_at(result, phase)[end] == labels.cavity) for phase in (0, 1)]
    assert 0.25 < areas[1] / areas[0] < 0.8
    assert len(set(result["basal_slice"].values)) == 1


def test_the_grid_stays_on_the_fading_tags_of_one_slice():
    simulated = simulate_mr(series=("tags2d",), phases=16, shift_mm=0)
    piece = simulated.study.series[2]
    grid, frames = grid_of(piece), piece.values
    cavity, muscle = wall_of(simulated.contour).masks(grid)
    views = views_of_sequence(piece, "tagged")
    result = analyse_mr(views, fit_mask(cavity + 2 * muscle, grid, geometry="ring")).result
    lines = deformed_grid(result, grid, waves=views.tagged[0].waves, ed_image=frames[0])
    lines = lines[:, np.isfinite(lines[0, :, 0])]
    assert not result.attrs["full_cycle"]
    assert length(lines[5] - lines[0]).mean() > 2
    assert sample(frames[5], grid, lines[5]).mean() < 0.8 * sample(frames[5], grid, lines[0]).mean()


def test_a_ring_on_a_stack_is_followed_in_its_own_slice(tracked_study):
    simulated, views = tracked_study
    piece, contour = middle_slice(simulated, views)
    alone, in_stack = (
        analyse_mr(views_of_sequence(images, "mr"), replace(contour, labels=None), segmentations={})
        .result["positions"]
        .values
        for images in (piece, views.reference)
    )
    assert in_stack == pytest.approx(alone, abs=0.05)


def test_a_surface_from_two_slices_is_doubted(tracked_study):
    simulated, views = tracked_study
    pair = views.reference[[0, 4], 4:6]
    result = analyse_mr(
        views_of_sequence(pair, "mr"), replace(simulated.contour, labels=None)
    ).result
    assert "Only 2 of the slices" in " ".join(map(str, warnings_of(result)))


def test_a_lone_stack_has_its_stray_slice_put_back():
    grid = Grid((9, 40, 40), np.diag([1.5, 1.5, 8.0, 1.0]))
    centres = 30 + np.outer(np.arange(9), [0.75, 0, 0]) * [1, 1, 0]
    centres[4, 1] += 4.5
    discs = length((grid.centres() - centres[:, None, None])[..., :2]) < 18
    shifts = outline_shifts(LabelMap(discs.astype(int), grid), scale=1.0)
    assert shifts[4] == pytest.approx([0, -4.5, 0], abs=0.5)
    assert not np.delete(shifts, 4, axis=0).any()


def test_progress_can_cancel(tracked_study):
    piece, contour = middle_slice(*tracked_study)

    def cancel(step, done):
        if done > 0.6:
            raise InterruptedError(step)

    with pytest.raises(InterruptedError, match="Tracking the wall"):
        analyse_mr(views_of_sequence(piece, "mr"), contour, progress=cancel)


def test_refuses_an_unknown_method_and_a_contour_off_the_images(tracked_study):
    simulated, views = tracked_study
    with pytest.raises(InputError, match="patchwise, paper"):
        analyse_mr(views, simulated.contour, method="local")
    with pytest.raises(InputError, match="cuts the contour's wall"):
        analyse_mr(replace(views, long_axis={}, tagged=()), Contour(simulated.contour.endo + 900))


def test_expert_labels_are_carried_to_end_systole(real_data):
    for case, least in ((next(acdc_cases(for_tuning=False)), 0.9), (sunnybrook_cases()[0], 0.92)):
        result = analyse_mr(views_of_sequence(case.sequence, "mr"), case.contour).result
        assert case.overlap(labels_at(result, case.es_phase))[0] > least


def test_the_analysis_and_its_parts_print_in_a_line(full_analysis):
    shown = {
        full_analysis: ("patchwise", "3 tagged stacks", "3-D tagging"),
        full_analysis.views: ("4ch", "tagged stacks: 3"),
        full_analysis.valve: ("4ch", "warnings: none"),
    }
    for part, words in shown.items():
        assert len(repr(part)) < 200 and all(word in repr(part) for word in words)
    assert full_analysis.valve.doubts == ()
