import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.registration.rigid import BINS, mutual_information, register_rigidly


def test_gradients_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, BINS, 3000)
    values = np.clip(rows + rng.normal(0, 3, 3000), 0.1, BINS - 1.1)
    nudge = 1e-4 * rng.normal(size=3000)
    above, below = (mutual_information(rows, values + sign * nudge)[0] for sign in (1, -1))
    assert mutual_information(rows, values)[1] @ nudge == pytest.approx(
        (above - below) / 2, rel=1e-3
    )


def test_places_a_slice_of_unlike_contrast_in_three_dimensions():
    grid = Grid((40, 40, 40), np.diag([2.0, 2.0, 2.0, 1.0]))
    volume = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=grid.shape), 3)
    points = grid.centres()[20, 4:-4, 4:-4].reshape(-1, 3)
    turn = Rotation.from_euler("xyz", [2, -1.5, 3], degrees=True)
    truth = turn.apply(points - 40) + 40 + [2.0, -1.5, 2.5]
    values = np.cos(sample(volume, grid, truth) / volume.std() + 1)

    matrix = register_rigidly(points, values[None], volume[None], grid, penalty=(0, 0))

    assert np.linalg.norm(points @ matrix[:3, :3].T + matrix[:3, 3] - truth, axis=1).mean() < 0.3
