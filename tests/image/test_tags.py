import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.tags import tag_waves

AXES = Rotation.from_euler("xyz", [20, -35, 50], degrees=True).as_matrix()


def textured(grid):
    rng = np.random.default_rng(0)
    return 100 + 200 * ndimage.gaussian_filter(rng.normal(size=grid.shape), 2)


def tagged(grid, waves):
    return textured(grid) * np.prod(np.cos(np.pi * grid.centres() @ waves.T) ** 2, axis=-1)


@pytest.mark.parametrize(
    ("depth", "local"),
    [(1, [[1 / 7, 0, 0]]), (1, [[0.1, 0.1, 0], [0.1, -0.1, 0]]), (48, [[0, 0, 1 / 8]])],
    ids=["lines", "grid", "between thin slices"],
)
def test_waves_are_found_in_patient_coordinates(depth, local):
    grid = Grid.from_axes((depth, 80, 96), AXES * [1.3, 1.5, 2], np.zeros(3))
    waves = np.array(local) @ AXES.T
    found = tag_waves(tagged(grid, waves), grid)
    assert len(found) == len(waves)
    gaps = np.linalg.norm(waves[:, None] - np.vstack([found, -found]), axis=-1).min(axis=1)
    assert gaps.max() < 0.008


@pytest.mark.parametrize("gain", [0, 1])
def test_images_without_tags_have_no_waves(gain):
    grid = Grid.from_axes((1, 80, 96), AXES * [1.3, 1.5, 8], np.zeros(3))
    assert tag_waves(gain * textured(grid), grid).shape == (0, 3)
