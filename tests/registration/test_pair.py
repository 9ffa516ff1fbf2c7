import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.registration.pair import register_pair


@pytest.mark.parametrize("patch_mm", [None, 20.0])
@pytest.mark.parametrize("depth", [1, 24])
def test_recovers_a_known_warp_on_an_oblique_grid(depth, patch_mm):
    axes = Rotation.from_euler("xyz", [20, 40, -30], degrees=True).as_matrix()
    grid = Grid.from_axes((depth, 48, 44), axes * [1.5, 1.5, 2.5], np.array([10.0, -40.0, 5.0]))
    noise = np.random.default_rng(0).normal(size=grid.shape)
    moving = ndimage.gaussian_filter(noise, 2)
    points = grid.centres()
    wave = np.sin(points @ axes / 20)
    truth = 3 * (wave[..., [1, 0, 0]] * [1, -1, depth > 1]) @ axes.T
    reference = 5 * sample(moving, grid, points + truth) + 100

    found = register_pair(reference, grid, moving, grid, patch_mm=patch_mm, stiffness=5)

    error = np.linalg.norm(found.displacement(points, 0) - truth, axis=-1)
    assert np.median(error) < 0.15
