import numpy as np
import pytest
from scipy import ndimage

from cardiotrack.image.grid import Grid
from cardiotrack.image.pyramid import build_pyramid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import make_sequence
from cardiotrack.registration.optical_flow import lucas_kanade
from tests.shapes import turn

SCALES = [(3.0, 2.0), (1.5, 1.0), (0.6, 1.0)]


def flow_between(grid, first, second):
    levels = build_pyramid(make_sequence(np.stack([first, second]), grid.affine), SCALES)
    z, y, x = (int(n) + 1 for n in ((grid.size - 1) * grid.spacing / 4)[::-1])
    lattice = Grid.from_axes((z, y, x), grid.directions * 4, grid.affine[:3, 3])
    return lucas_kanade(levels, (0, 1), lattice, window_mm=4)


def texture(shape):
    return ndimage.gaussian_filter(np.random.default_rng(0).random(shape), 1.5)


@pytest.mark.parametrize("depth", [1, 40])
def test_a_known_warp_of_several_voxels_is_recovered(depth):
    grid = Grid.from_axes((depth, 60, 50), turn(3) * [1.0, 0.8, 1.2], np.array([5.0, 0, -9]))
    centre = grid.corners().mean(axis=0)

    def true_flow(points):
        return grid.directions @ [2.5, -1.5, 1.0 * (depth > 1)] - 0.04 * (points - centre)

    second = texture(grid.shape)
    first = sample(second, grid, grid.centres() + true_flow(grid.centres()))
    flow = flow_between(grid, first, second)
    points = centre + 0.5 * (grid.centres()[::3, ::3, ::3] - centre)
    assert np.linalg.norm(flow.at(points) - true_flow(points), axis=-1).mean() < 0.15
    assert np.allclose(flow.backwards(flow.forwards(points)), points, atol=0.02)


def test_a_blank_region_has_no_confidence():
    grid = Grid((1, 60, 120), np.eye(4))
    image = texture(grid.shape)
    image[..., 60:] = image.mean()
    confidence = flow_between(grid, image, image).confidence[0]
    assert confidence[3:-3, 2:10].min() > 0.7
    assert confidence[:, -6:].max() < 0.01
