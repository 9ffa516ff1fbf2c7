import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from cardiotrack.anatomy.vectors import unit
from cardiotrack.segment.surface import gaussian_process


def test_a_scalar_field_equals_scikit_learns():
    rng = np.random.default_rng(0)
    at, places = rng.normal(0, 20, (2, 30, 3))
    values, noise = rng.normal(size=30), rng.uniform(0.1, 1, 30)
    expected = GaussianProcessRegressor(RBF(15), alpha=noise, optimizer=None).fit(places, values)
    found = gaussian_process(at, places, values, length_mm=15, noise=noise)
    assert found[:, 0] == pytest.approx(expected.predict(at))


def test_a_translation_is_recovered_from_its_projections():
    rng = np.random.default_rng(0)
    places, directions = rng.normal(0, 5, (60, 3)), unit(rng.normal(size=(60, 3)))
    shift = np.array([1.0, -2.0, 0.5])
    found = gaussian_process(
        places, places, directions @ shift, length_mm=500, noise=1e-4, directions=directions
    )
    assert np.allclose(found, shift, atol=0.02)
