import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample


@pytest.mark.parametrize("shape", [(5, 9, 13), (1, 9, 13), (4, 1, 1)])
def test_several_volumes_are_interpolated_as_scipy_does_each(shape):
    rng = np.random.default_rng(0)
    steps = Rotation.from_rotvec([0.3, -0.5, 1.0]).as_matrix() * [0.7, 1.1, 8.0]
    grid, volumes = Grid.from_axes(shape, steps, [5, -40, 12]), rng.random((2, *shape))
    between = rng.uniform(-2, grid.size + 1, (1500, 3))
    index = np.stack([between, np.c_[between[:, :2], between[:, 2].round()]])
    places, points = np.moveaxis(index, -1, 0)[::-1], grid.to_lps(index)
    expected = np.array(
        [ndimage.map_coordinates(v, places, order=1, mode="nearest") for v in volumes]
    )
    np.testing.assert_allclose(sample(volumes, grid, points), expected, atol=1e-5)
    bounded = np.where(grid.contains(points), expected, -1)
    np.testing.assert_allclose(sample(volumes, grid, points, outside=-1), bounded, atol=1e-5)
