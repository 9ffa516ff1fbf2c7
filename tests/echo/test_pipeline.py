from dataclasses import replace

import dask
import numpy as np
import pytest

from benchmarks.camus import CAVITY, camus_cases
from benchmarks.truths import labels_at
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import (
    enclosed_area,
    enclosed_volume,
    outward_normals,
    surface_distance,
)
from cardiotrack.echo.pipeline import METHODS, track_echo
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.messages import InputError
from cardiotrack.pipeline.run import track
from cardiotrack.result.dataset import deformation_of, warnings_of
from cardiotrack.simulate.echo import simulate_echo
from tests.shapes import centred_grid, circle, turn

ES = 8


def ef(positions):
    volumes = enclosed_volume(np.asarray(positions))
    return 100 * (1 - volumes.min() / volumes.max())


def without_header_facts(sequence):
    return make_sequence(sequence.data, grid_of(sequence).affine)


def test_the_default_tracker_follows_a_simulated_heart(small_echo, small_result):
    positions = small_result["positions"].values
    assert np.allclose(positions[0], small_echo.contour.endo)
    assert surface_distance(positions[ES], small_echo.positions[ES]) < 0.6
    assert ef(positions) == pytest.approx(ef(small_echo.positions), abs=2)
    assert (
        surface_distance(small_result["epi_positions"].values[ES], small_echo.epi_positions[ES])
        < 0.8
    )


def test_the_deformation_moves_the_wall_as_tracked_and_does_not_fold_it(small_echo, small_result):
    deformation, contour = deformation_of(small_result), small_echo.contour
    wall = contour.template.is_wall
    moved = deformation.ed_to_phase(contour.endo[wall], ES)
    assert np.linalg.norm(moved - small_result["positions"].values[ES, wall], axis=-1).mean() < 0.05
    swelling = np.linalg.det(deformation.gradient((contour.endo + contour.epi)[wall] / 2, ES))
    assert swelling.min() > 0.4
    muscle = enclosed_volume(small_result["epi_positions"].values) - enclosed_volume(
        small_result["positions"].values
    )
    assert muscle[ES] == pytest.approx(muscle[0], rel=0.1)


def test_confidence_is_lower_in_the_drop_out(small_echo, small_result):
    confidence = small_result["confidence"].values
    assert (
        confidence[small_echo.dropout > 0.7].mean()
        < confidence[small_echo.dropout < 0.1].mean() - 0.05
    )


@pytest.mark.parametrize(
    ("phases", "is_full"),
    [
        (np.roll(np.arange(0, 20, 2), 3), True),
        (np.arange(ES, -1, -2), False),
        (np.r_[18, 0:10:2], False),
        (np.array([0, ES]), False),
    ],
    ids=["ED in the middle", "ES to ED", "partial", "ED and ES"],
)
@pytest.mark.parametrize(("method", "bound_mm"), [("joint", 0.8), ("combined", 2.2)])
def test_any_run_of_phases_is_tracked(small_echo, phases, is_full, method, bound_mm):
    sequence = without_header_facts(small_echo.sequence.isel(phase=phases))
    ed, es = (phases.tolist().index(phase) for phase in (0, ES))
    result = track_echo(sequence, small_echo.contour, ed_phase=ed, method=method)
    assert result.attrs["full_cycle"] == is_full
    assert np.allclose(result["positions"].values[ed], small_echo.contour.endo)
    assert surface_distance(result["positions"].values[es], small_echo.positions[ES]) < bound_mm


@pytest.mark.parametrize("method", ["joint", "combined"])
def test_size_pose_chunks_and_scheduler_change_nothing(small_echo, method):
    sequence = without_header_facts(small_echo.sequence.isel(phase=slice(0, None, 4)))
    endo, move = small_echo.contour.endo, np.eye(4)
    move[:3, :3] = 0.125 * turn(5)
    expected = track_echo(sequence, Contour(endo), ed_phase=0, method=method)["positions"].values
    tiny = make_sequence(sequence.data, move @ grid_of(sequence).affine).chunk(phase=2, x=20)
    with dask.config.set(scheduler="synchronous"):
        result = track_echo(tiny, Contour(endo @ move[:3, :3].T), ed_phase=0, method=method)
    moved_back = result["positions"].values @ np.linalg.inv(move[:3, :3]).T
    assert np.abs(moved_back - expected).max() < 0.02


@pytest.mark.parametrize("method", METHODS)
def test_a_correction_is_met_and_carried_to_its_neighbours(small_echo, method):
    sequence = without_header_facts(small_echo.sequence.isel(phase=slice(0, None, 2)))
    truth = small_echo.positions[ES]
    corrected = truth + 4 * outward_normals(truth)
    plain, through = (
        track_echo(sequence, small_echo.contour, ed_phase=0, method=method, corrections=known)[
            "positions"
        ].values
        for known in (None, {4: corrected})
    )
    wall = small_echo.contour.template.is_wall
    assert np.allclose(through[4, wall], corrected[wall], atol=1e-3)
    assert np.allclose(through[0], plain[0])
    assert (enclosed_volume(through[[3, 5]]) > 1.02 * enclosed_volume(plain[[3, 5]])).all()


@pytest.mark.parametrize(("method", "bound_mm"), [("joint", 0.5), ("combined", 1.0)])
def test_an_apical_view_is_tracked_within_its_plane(method, bound_mm):
    echo = simulate_echo(size="plane", phases=12)
    positions = track_echo(echo.sequence, echo.contour, ed_phase=0, method=method)[
        "positions"
    ].values
    assert surface_distance(positions, echo.positions).mean() < bound_mm
    assert np.abs(positions @ grid_of(echo.sequence).normal).max() < 1e-3


@pytest.mark.parametrize("method", ["joint", "combined"])
def test_a_short_axis_ring_is_tracked(small_echo, method):
    grid = centred_grid([0.6, 0.6, 130])
    radii = np.linalg.norm(grid.centres(), axis=-1, keepdims=True) + 1e-6
    source, frames = grid_of(small_echo.sequence), []
    for lost_area in np.linspace(0, 0.4, 6) * 25**2:
        ed_radii = np.sqrt(radii**2 + lost_area)
        speckle = sample(
            small_echo.sequence.values[0], source, grid.centres() * ed_radii / radii + [0, 0, 110]
        )
        frames.append(5 + speckle + 80 * (abs(ed_radii[..., 0] - 30) < 5))
    result = track_echo(
        make_sequence(np.array(frames), grid.affine), Contour(circle()), ed_phase=0, method=method
    )
    areas = enclosed_area(result["positions"].values)
    assert areas[-1] / areas[0] == pytest.approx(0.6, abs=0.06)


def test_a_pair_that_does_not_match_is_doubted(small_echo):
    frames = small_echo.sequence.values[[0, ES]]
    frames[1] = frames[1, ::-1]
    pair = make_sequence(frames, grid_of(small_echo.sequence).affine)
    assert (
        "differ too much" in warnings_of(track_echo(pair, small_echo.contour, ed_phase=0))[0].cause
    )


def test_a_wall_that_loses_volume_is_not_over_read(small_echo):
    grid, endo = grid_of(small_echo.sequence), small_echo.contour.endo
    first, centre, scales = small_echo.sequence.values[0], endo.mean(axis=0), np.linspace(1, 0.8, 5)
    frames = [sample(first, grid, centre + (grid.centres() - centre) / scale) for scale in scales]
    result = track_echo(make_sequence(np.array(frames), grid.affine), Contour(endo), ed_phase=0)
    assert ef(result["positions"]) == pytest.approx(100 * (1 - 0.8**3), abs=2.5)


def test_a_frozen_loop_shows_no_motion(small_echo):
    frozen = without_header_facts(small_echo.sequence.isel(phase=[0] * 4))
    positions = track_echo(frozen, replace(small_echo.contour, epi=None), ed_phase=0)["positions"]
    assert np.abs(positions.values - small_echo.contour.endo).max() < 0.01


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "best"}, "no method 'best'"),
        ({"balance": 1.5}, "`balance` must lie"),
        ({"exponent": -1}, "`exponent` must"),
        ({"method": "joint", "balance": 0.2}, "takes no motion model or weights"),
        ({"correction": {0: np.zeros((1298, 3))}}, "other than ED"),
    ],
)
def test_wrong_settings_are_named(small_echo, settings, cause):
    with pytest.raises(InputError, match=cause):
        track(small_echo.sequence, small_echo.contour, ed_phase=0, **settings)


@pytest.mark.parametrize(("method", "least_dice"), [("joint", 0.93), ("combined", 0.91)])
def test_camus_end_systole_agrees_with_the_experts(real_data, method, least_dice):
    scores, ef_errors = [], []
    for case in camus_cases(real_data):
        result = track_echo(case.sequence, case.ed, ed_phase=case.ed_phase, method=method)
        scores.append(case.dice(labels_at(result, case.es_phase), CAVITY))
        ef_errors.append(ef(result["positions"][[case.ed_phase, case.es_phase]]) - case.ef_percent)
    assert len(scores) == 10
    assert np.mean(scores) >= least_dice
    assert abs(np.mean(ef_errors)) < 5
