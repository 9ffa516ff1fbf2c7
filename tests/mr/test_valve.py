from dataclasses import replace

import numpy as np
import pytest

from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.vectors import length
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import open_study
from cardiotrack.messages import InputError
from cardiotrack.mr.sorting import sort_study
from cardiotrack.mr.valve import detection_offsets, find_valve
from cardiotrack.mr.valve_detection import default_detector, resample_to_box
from cardiotrack.segment.mr import segment_ed
from cardiotrack.segment.views import Views
from cardiotrack.simulate.mr import simulate_mr

NAMES = ("4ch", "2ch", "3ch")
PHASES = 10


def simulate(**keywords):
    return simulate_mr("infarcted", seed=7, size="small", series=("sa", *NAMES), **keywords)


def views_of(simulated, names=NAMES, change=lambda series: series):
    series = dict(zip(simulated.names, map(change, simulated.study.series), strict=True))
    return Views(series["sa"], long_axis={name: series[name] for name in names})


def truth_of(simulated, names=NAMES):
    times = np.arange(PHASES) / PHASES
    return np.concatenate([simulated.valve_points(name, times) for name in names], axis=1)


@pytest.fixture(scope="module")
def simulated():
    return simulate(phases=PHASES)


@pytest.fixture(scope="module")
def valve(simulated):
    return find_valve(views_of(simulated), simulated.contour, ed_phase=0)


def test_six_hinges_are_followed_on_the_references_phases(simulated, valve):
    errors = length(valve.points - truth_of(simulated))
    assert errors.shape == (PHASES, 6)
    assert np.median(errors) < 1.5
    assert errors.max() < 4
    assert valve.warnings == ()


def test_the_surface_spans_the_hinges_and_faces_the_atrium(simulated, valve):
    points, faces = valve.surface(4)
    assert set(faces.ravel()) == set(range(6))
    assert np.abs((valve.samples[4] - points.mean(axis=0)) @ valve.normals[4]).max() < 5
    assert (valve.normals @ simulated.heart.towards_base > 0.9).all()


@pytest.mark.parametrize("error_mm", [-12, 12])
def test_a_contour_that_ends_a_slice_too_high_or_low_does_not_matter(simulated, error_mm):
    moved = simulated.contour.endo + error_mm * simulated.heart.towards_base
    valve = find_valve(views_of(simulated), replace(simulated.contour, endo=moved), ed_phase=0)
    assert np.median(length(valve.points - truth_of(simulated))) < 1.5


def test_the_review_measures_a_tracks_offset(simulated, valve):
    cine, box = views_of(simulated).long_axis["2ch"], valve.detections["2ch"].box
    movie = np.stack([resample_to_box(frame, grid_of(cine), box) for frame in cine.values])
    track = box.to_index(simulated.valve_points("2ch", np.arange(len(cine)) / len(cine)))[..., :2]
    offsets, margins = detection_offsets(
        {"2ch": movie}, track + np.array([0, 5]), default_detector(), ed_frame=0
    )
    assert offsets == pytest.approx(np.array([[0, -5], [0, -5]]), abs=1.5)
    assert margins[0] > 0


def test_storage_order_and_brightness_do_not_matter(simulated, valve):
    views = views_of(simulated, change=lambda s: s.isel(x=slice(None, None, -1)) * np.float32(7))
    mirrored = find_valve(views, simulated.contour, ed_phase=0)
    assert mirrored.points == pytest.approx(valve.points, abs=0.3)


def test_ed_may_be_any_phase(simulated):
    views = views_of(simulated, change=lambda s: s.copy(data=np.roll(s.values, len(s) // 2, 0)))
    valve = find_valve(views, simulated.contour, ed_phase=PHASES // 2)
    assert np.median(length(valve.points - np.roll(truth_of(simulated), PHASES // 2, 0))) < 1.5


def test_half_a_cycle_is_not_closed(simulated):
    views = views_of(simulated, change=lambda series: series[: len(series) // 2])
    valve = find_valve(views, simulated.contour, ed_phase=0)
    assert length(valve.points - truth_of(simulated)[: PHASES // 2])[-1].mean() < 2


def test_a_small_heart_is_found_alike():
    small = simulate(phases=PHASES, scale=0.3)
    valve = find_valve(views_of(small), small.contour, ed_phase=0)
    assert np.median(length(valve.points - truth_of(small))) < 0.3 * 1.5


def test_one_view_gives_a_line(simulated):
    valve = find_valve(views_of(simulated, ["2ch"]), simulated.contour, ed_phase=0)
    assert np.median(length(valve.points - truth_of(simulated, ["2ch"]))) < 1.5
    assert len(valve.faces) == 0
    assert (valve.normals @ simulated.heart.towards_base > 0.9).all()


def test_without_a_long_axis_view_or_a_base_there_is_no_valve(simulated):
    assert find_valve(views_of(simulated, []), simulated.contour, ed_phase=0) is None
    ring = replace(simulated.contour, endo=simulated.contour.endo[SURFACE.rings[12]])
    assert find_valve(views_of(simulated), ring, ed_phase=0) is None
    with pytest.raises(InputError, match="long-axis"):
        find_valve(views_of(simulated, []), simulated.contour, ed_phase=0, points=np.zeros((1, 3)))


def test_a_users_points_replace_their_own_hinges_in_any_order(simulated, valve):
    given = truth_of(simulated)[0, [5, 0, 3]]
    edited = find_valve(views_of(simulated), simulated.contour, ed_phase=0, points=given)
    assert edited.points[0, [5, 0, 3]] == pytest.approx(given, abs=0.01)
    assert edited.points[0, [1, 2, 4]] == pytest.approx(valve.points[0, [1, 2, 4]], abs=0.7)


@pytest.mark.parametrize(("count", "cause"), [(2, "not near"), (7, "only 6 hinges")])
def test_points_that_cannot_be_hinges_are_refused(simulated, count, cause):
    with pytest.raises(InputError, match=cause):
        find_valve(
            views_of(simulated), simulated.contour, ed_phase=0, points=np.full((count, 3), 300)
        )


@pytest.mark.parametrize("spoil", [np.zeros_like, np.random.default_rng(0).permuted])
def test_a_view_that_shows_no_valve_is_doubted(simulated, spoil):
    views = views_of(simulated)
    spoiled = views.long_axis["2ch"].copy(data=spoil(views.long_axis["2ch"].values))
    views = replace(views, long_axis={**views.long_axis, "2ch": spoiled})
    valve = find_valve(views, simulated.contour, ed_phase=0)
    assert np.isfinite(valve.points).all()
    assert valve.warnings
    assert all("2ch" in doubt.cause for doubt in valve.warnings)


def test_the_real_studys_valve_agrees_with_its_guide_points(real_data):
    from benchmarks.valve import guide_points

    views = sort_study(open_study(real_data / "bivme" / "study.zip"))
    valve = find_valve(views, segment_ed(views), ed_phase=0)
    assert np.median(length(valve.points - guide_points(views, valve))) < 3


def test_a_valve_beyond_the_search_box_is_doubted(simulated):
    moved = simulated.contour.endo - 40 * simulated.heart.towards_base
    valve = find_valve(views_of(simulated), replace(simulated.contour, endo=moved), ed_phase=0)
    assert any("not found surely" in doubt.cause for doubt in valve.warnings)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda trees: replace(trees, features=trees.features + 10**6),
        lambda trees: replace(trees, features=trees.features - 10**6),
        lambda trees: replace(trees, votes=trees.votes[:, :1]),
        lambda trees: replace(trees, thresholds=trees.thresholds[1:]),
    ],
)
def test_damaged_trees_are_refused(spoil):
    trees = default_detector()["4ch"].hinge
    samples = np.zeros((3, trees.features.max() + 1))
    assert np.abs(trees.margin(samples)).max() <= 1
    with pytest.raises(InputError, match="damaged"):
        spoil(replace(trees, features=trees.features.astype(int))).margin(samples)
