import numpy as np
import pytest

from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.echo.combination import Combination, Weighting, prepare_combination
from cardiotrack.pipeline.run import track
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.training.motion import simulated_motion_model


@pytest.fixture(scope="module")
def echo():
    return simulate_echo(size="small", window="poor", seed=1)


@pytest.fixture(scope="module")
def combination(echo):
    return prepare_combination(echo.sequence, echo.contour, ed_phase=0)


def errors(echo, positions):
    across_wall = np.sum((positions - echo.positions) * outward_normals(echo.positions), axis=-1)
    return np.abs(across_wall).mean(axis=0)


def test_the_model_repairs_the_drop_out(echo, combination):
    hidden = echo.dropout > 0.7
    combined, local = (
        errors(echo, p) for p in (combination.positions(), combination.local_positions)
    )
    assert combined[hidden].mean() < 0.75 * local[hidden].mean()
    weights = combination.weight_at(echo.contour.endo, 0)
    assert weights[hidden].mean() < 0.5 * weights[echo.dropout < 0.1].mean()


def test_reweighting_equals_a_fresh_run(echo, combination):
    combination.result(balance=0.2)
    fresh = track(echo.sequence, echo.contour, ed_phase=0, balance=0.7, exponent=1.0)
    reweighted = combination.result(balance=0.7, exponent=1.0)
    assert reweighted.equals(fresh[list(reweighted)])


def test_the_global_tracker_is_affine_and_the_blend_is_stepwise(echo, combination):
    wall = echo.contour.template.is_wall
    ed = np.column_stack([echo.contour.endo[wall], np.ones(wall.sum())])
    assert np.linalg.lstsq(ed, combination.global_positions[8, wall])[1].max() < 1e-6
    first = combination.positions(backward=False)[1, wall]
    weights = combination.weight_at(ed[:, :3], 0)[:, np.newaxis]
    local, modelled = (combination.positions(balance=b, backward=False)[1, wall] for b in (1, 0))
    assert np.allclose(first, weights * local + (1 - weights) * modelled, atol=1e-4)


def test_backward_tracking_removes_drift_at_the_end_of_the_cycle(echo, combination):
    def last_error(**weighting):
        return np.abs(combination.positions(balance=1, **weighting)[-1] - echo.positions[-1]).mean()

    assert last_error() < 0.7 * last_error(backward=False)


def test_weights_follow_equation_14_and_fade_with_phase():
    magnitude = np.array([0.0, 0.5, 1.0])
    assert Weighting().local_share(magnitude, 0.9) == pytest.approx([0, 0.25, 1])
    assert Weighting(phase_weighting=1).local_share(magnitude, 0.6) == pytest.approx([0, 0.1, 0.4])
    assert Weighting(balance=0.75).local_share(magnitude)[1] == pytest.approx(0.5)


def test_the_model_of_the_right_pathology_wins(combination):
    models = [simulated_motion_model(8, kinds=[kind]) for kind in ("dilated", "normal")]
    assert Combination(combination.region, models).global_motion.model is models[1]
