import numpy as np
import pytest

from cardiotrack.anatomy.geometry import enclosed_volume, ventricle_size
from cardiotrack.echo.motion_model import (
    END_SYSTOLE,
    KIND,
    default_model,
    load_model,
    model_times,
    save_model,
    train_motion_model,
)
from cardiotrack.image.cycle import sizes_recur
from cardiotrack.io.store import save_arrays
from cardiotrack.messages import InputError
from tests.shapes import half_ellipse, half_ellipsoid, turn

SQUEEZES = np.linspace(0.15, 0.35, 7)


def beat(squeeze, *, phases=20, es=8, shape=half_ellipsoid):
    contraction = np.interp(np.arange(phases), [0, es, phases], [0, 1, 0])
    return shape() * (1 - squeeze * contraction[:, None, None] * [1, 1, 0.5])


def ejection_fraction(trajectory):
    volumes = enclosed_volume(trajectory)
    return 1 - volumes.min() / volumes[0]


@pytest.mark.parametrize("shape", [half_ellipsoid, half_ellipse])
def test_one_way_of_varying_gives_one_mode_whatever_the_pose_size_and_timing(shape):
    beats = [
        (1 + n) * beat(squeeze, phases=14 + 2 * n, es=9 - n % 3, shape=shape) @ turn(n) + 30 * n
        for n, squeeze in enumerate(SQUEEZES)
    ]
    model = train_motion_model(beats)
    assert len(model.modes) == 1
    mean_beat = model.trajectory([])
    assert enclosed_volume(mean_beat).argmin() == END_SYSTOLE * len(mean_beat)
    assert ejection_fraction(mean_beat) == pytest.approx(ejection_fraction(beat(0.25)), abs=0.01)
    extremes = sorted(ejection_fraction(model.trajectory([sd])) for sd in (-1, 1))
    expected = [ejection_fraction(beat(0.25 + sd * SQUEEZES.std(ddof=1))) for sd in (-1, 1)]
    assert extremes == pytest.approx(expected, abs=0.015)


def test_half_cycles_train_the_same_systole():
    whole = train_motion_model([beat(squeeze) for squeeze in SQUEEZES])
    half = train_motion_model([beat(squeeze)[:9] for squeeze in SQUEEZES])
    assert np.allclose(half.trajectory([]), whole.trajectory([]))


def test_phases_map_onto_the_model_cycle_from_any_end_diastole():
    rolled = np.roll(beat(0.3, phases=10, es=5), 3, axis=0)
    assert model_times(rolled, 3, full_cycle=True)[[3, 8, 2]] == pytest.approx([0, 0.4, 0.88])
    filling = beat(0.3)[8::-1]
    assert model_times(filling, 8, full_cycle=False)[[0, 4, 8]] == pytest.approx([0.4, 0.7, 0])


def test_a_partial_cycle_is_not_taken_for_a_whole_one():
    assert sizes_recur(ventricle_size(beat(0.3) + np.arange(20)[:, None, None]))
    assert not sizes_recur(ventricle_size(beat(0.3)[:9]))
    assert not sizes_recur(ventricle_size(beat(0.3)[:15]))


@pytest.mark.parametrize(
    ("beats", "cause"),
    [
        ([beat(0.2)] * 2, "3 hearts"),
        ([beat(0.2)] * 3, "move alike"),
        ([beat(0.2), beat(0.3), beat(0.1, shape=half_ellipse)], "cannot mix"),
    ],
)
def test_unusable_training_sets_are_refused(beats, cause):
    with pytest.raises(InputError, match=cause):
        train_motion_model(beats)


def test_the_shipped_model_keeps_95_percent_and_survives_saving(tmp_path):
    model = default_model()
    assert model.variance_shares[:-1].sum() < 0.95 <= model.variance_shares.sum()
    save_model(model, tmp_path / "model.npz")
    reopened = load_model(tmp_path / "model.npz")
    assert np.array_equal(reopened.trajectory([1, -2]), model.trajectory([1, -2]))
    assert "simulated" in reopened.description


def test_an_incomplete_model_file_is_named(tmp_path):
    save_arrays(tmp_path / "part.npz", KIND, {"modes": np.zeros(3)})
    with pytest.raises(InputError, match=r"part\.npz lacks"):
        load_model(tmp_path / "part.npz")
