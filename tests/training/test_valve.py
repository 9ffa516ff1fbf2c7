import numpy as np
import pytest

from cardiotrack.anatomy.vectors import length
from cardiotrack.io.store import save_arrays
from cardiotrack.messages import InputError
from cardiotrack.mr.valve import find_valve
from cardiotrack.mr.valve_detection import classify_tissue, load_detector, save_detector
from cardiotrack.segment.views import Views
from cardiotrack.simulate.mr import simulate_mr
from cardiotrack.training.valve import boost, simulated_examples, train_detector


def test_boosting_learns_a_rare_class_that_no_single_split_separates():
    samples = np.random.default_rng(0).normal(size=(3000, 14)).astype(np.float32)
    is_positive = np.hypot(samples[:, 3], samples[:, 8]) < 0.5
    margins = boost(samples[:2000], is_positive[:2000], rounds=30).margin(samples[2000:])
    assert np.mean((margins > 0) == is_positive[2000:]) > 0.97
    assert np.abs(margins).max() <= 1 + 1e-6


def test_the_mixture_tells_air_from_muscle_from_blood():
    true = np.repeat([0, 1, 2], [20, 30, 50])[:, np.newaxis] * np.ones(100, int)
    picture = np.array([0.06, 0.4, 0.9])[true] + np.random.default_rng(0).normal(
        0, 0.04, true.shape
    )
    assert np.mean(classify_tissue(picture) == true) > 0.99


def test_a_freshly_trained_detector_finds_another_hearts_valve(tmp_path):
    detector = train_detector([list(simulated_examples(2))], pictures=30, rounds=25)
    save_detector(detector, tmp_path / "valve.npz")
    other = simulate_mr(seed=3, size="small", series=("4ch", "2ch"), phases=3)
    cines = dict(zip(other.names, other.study.series, strict=True))
    views, reopened = Views(cines["4ch"], long_axis=cines), load_detector(tmp_path / "valve.npz")
    valve = find_valve(views, other.contour, ed_phase=0, detector=reopened)
    true = np.concatenate([other.valve_points(view, [0])[0] for view in valve.views])
    assert np.median(length(valve.points[0] - true)) < 3


def test_training_needs_every_view():
    with pytest.raises(InputError, match="no labelled 4ch"):
        train_detector([[]])


def test_an_incomplete_detector_is_refused(tmp_path):
    save_arrays(tmp_path / "part.npz", "valve detector", {})
    with pytest.raises(InputError, match="not a whole valve detector"):
        load_detector(tmp_path / "part.npz")
