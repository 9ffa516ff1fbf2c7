import numpy as np
import pytest

from cardiotrack.anatomy.axes import (
    bullseye_coordinates,
    heart_frame,
    long_axis,
    segment_shares,
    septum_from_patient_axes,
)
from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.geometry import enclosed_volume, vertex_lengths
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.messages import InputError
from cardiotrack.simulate.echo import cohort
from cardiotrack.simulate.heart import KINDS, TRAITS, make_heart
from cardiotrack.simulate.tissue import TissueType
from tests.shapes import tissue_at

TIMES = np.arange(40) / 40


def ejection_fraction(heart):
    volumes = enclosed_volume(heart.trajectories(heart.endo, TIMES))
    return 1 - volumes.min() / volumes[0]


def wall_volume_ratios(heart, time):
    layers = [heart.endo + depth * (heart.epi - heart.endo) for depth in (0.1, 0.5, 0.9)]
    wall = np.concatenate([layer[SURFACE.is_wall] for layer in layers])
    columns = [heart.move(wall + d, time) - heart.move(wall - d, time) for d in np.eye(3) / 1e6]
    return np.linalg.det(np.stack(columns, axis=-1) * 5e5)


def strains(heart, regions, lines=SURFACE.meridians):
    """At end-systole in per cent, of regions given as ``(vertex, region)`` weights."""
    both = heart.trajectories(heart.endo, [0, heart.end_systole])
    ed, es = vertex_lengths(both, lines, closed=lines is SURFACE.rings) @ regions
    return 100 * (es / ed - 1)


@pytest.mark.parametrize(
    ("kind", "traits"), [*((kind, []) for kind in KINDS), ("infarcted", ["tethered"])]
)
def test_the_wall_keeps_its_volume_at_every_point(kind, traits):
    heart = make_heart(kind, seed=1, traits=traits)
    for time in (0.15, heart.end_systole, 0.7):
        assert wall_volume_ratios(heart, time) == pytest.approx(1, abs=1e-5)


def test_a_compressible_wall_loses_volume():
    heart = make_heart(traits=["compressible"])
    assert wall_volume_ratios(heart, heart.end_systole) == pytest.approx(0.88, abs=0.03)


@pytest.mark.parametrize(
    ("kind", "traits"), [*((kind, []) for kind in KINDS), ("infarcted", list(TRAITS))]
)
def test_move_back_undoes_move_everywhere(kind, traits):
    heart = make_heart(kind, seed=2, traits=traits)
    points = heart.centre + np.random.default_rng(0).normal(0, 40, (2000, 3))
    for time in (0.2, 0.4, 0.9):
        assert heart.move_back(heart.move(points, time), time) == pytest.approx(points, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_normal_heart_shortens_evenly(seed):
    heart = make_heart(seed=seed)
    segments = strains(heart, segment_shares(*bullseye_coordinates(heart.endo, heart.septum)))
    assert -22 < segments.mean() < -18
    assert np.abs(segments[:16] - segments.mean()).max() < 5
    assert -6 < segments[12:16].mean() - segments[:6].mean() < 0


def test_a_tethered_scar_moves_inwards_but_hardly_shortens():
    plain, tethered = (make_heart("infarcted", traits=traits) for traits in ([], ["tethered"]))
    core = plain.scar(plain.endo) == 1
    inward = [
        (plain.endo - heart.move(plain.endo, plain.end_systole))[core].mean(axis=0)
        @ across(plain.endo[core].mean(axis=0) - plain.centre, plain.towards_base)
        / plain.shape.radii_mm[0]
        for heart in (plain, tethered)
    ]
    assert inward[1] > inward[0] + 2
    assert strains(tethered, core, SURFACE.rings) > -5


def test_a_small_lesion_covers_less_than_half_as_much():
    plain, small = (make_heart("infarcted", traits=traits) for traits in ([], ["small-lesion"]))
    assert 0 < small.scar(small.endo).sum() < plain.scar(plain.endo).sum() / 2
    assert not make_heart().scar(plain.endo).any()


def test_the_right_ventricle_empties_and_the_left_atrium_fills():
    heart = make_heart()
    points = heart.centre + np.random.default_rng(0).uniform(-90, 90, (40_000, 3))
    ed, es = (tissue_at(heart, heart.move_back(points, t)) for t in (0, heart.end_systole))
    right, atrium = (
        np.sum(es == chamber) / np.sum(ed == chamber)
        for chamber in (TissueType.RIGHT_VENTRICLE, TissueType.LEFT_ATRIUM)
    )
    assert 0.35 < right < 0.52
    assert atrium > 1.6


def test_the_cycle_starts_and_ends_at_rest():
    heart = make_heart("dyssynchronous")
    for time in (0, 0.9999, 1):
        assert heart.move(heart.epi, time) == pytest.approx(heart.epi, abs=0.001)


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("normal", 0.54, 0.67), ("dilated", 0.19, 0.37), ("infarcted", 0.35, 0.52)],
)
def test_each_kind_ejects_as_its_name_says(kind, low, high):
    assert all(low < ejection_fraction(make_heart(kind, seed=seed)) < high for seed in range(4))


def test_no_affine_map_explains_the_motion():
    heart = make_heart()
    ed = np.column_stack([heart.endo, np.ones(len(heart.endo))])
    es = heart.move(heart.endo, heart.end_systole)
    assert length(ed @ np.linalg.lstsq(ed, es)[0] - es).mean() > 1


def test_the_base_descends_and_the_apex_turns_counter_clockwise():
    heart = make_heart()
    frame, es = heart_frame(heart.endo, heart.septum), heart.move(heart.endo, heart.end_systole)
    assert 10 < (long_axis(es)[0] - frame.base) @ frame.towards_apex < 16
    assert length(heart.move(heart.epi[0], heart.end_systole) - heart.epi[0]) < 5
    turned = heart_frame(es, heart.septum).degrees(es) - frame.degrees(heart.endo)
    apical, basal = ((turned[SURFACE.rings[[5, -1]]] + 180) % 360 - 180).mean(axis=1)
    assert apical > 3
    assert basal < -2


def test_a_dyssynchronous_septum_contracts_before_the_lateral_wall():
    heart = make_heart("dyssynchronous", seed=3)
    ring = heart.trajectories(heart.endo[SURFACE.rings[14]], TIMES)
    septal, lateral = (length(ring[:, n + 2] - ring[:, n - 2]).argmin() for n in (24, 0))
    assert TIMES[lateral] - TIMES[septal] > 0.1


def test_vertices_and_chambers_lie_as_in_a_patient():
    heart = make_heart(seed=4)
    frame = heart_frame(heart.endo)
    assert frame.septum @ heart.septum > 0.99
    assert frame.anterior @ heart.axes[:, 1] > 0.99
    assert septum_from_patient_axes(heart.endo) @ heart.septum > 0.9
    places = frame.to_lps(np.array([[0, 0, 35], [-45, 0, 25], [5, -5, -20], [150, 0, 0]]))
    expected = [
        TissueType.CAVITY,
        TissueType.RIGHT_VENTRICLE,
        TissueType.LEFT_ATRIUM,
        TissueType.OUTSIDE,
    ]
    assert tissue_at(heart, places).tolist() == expected


def test_scale_changes_size_and_nothing_else():
    adult, small = make_heart(seed=5), make_heart(seed=5, scale=0.2)
    assert small.move(small.endo, 0.3) == pytest.approx(0.2 * adult.move(adult.endo, 0.3))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"kind": "broken"}, "Choose from"),
        ({"scale": 0}, "scale"),
        ({"seed": -1}, "seed"),
        ({"traits": ["tethered"]}, "infarcted"),
    ],
)
def test_impossible_hearts_are_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        make_heart(**keywords)


def test_a_cohort_has_every_kind_with_both_windows():
    patients = cohort(15, first_seed=30)
    assert sum(patient["window"] == "poor" for patient in patients) == 5
    assert len({(patient["kind"], patient["window"]) for patient in patients}) == 2 * len(KINDS)
