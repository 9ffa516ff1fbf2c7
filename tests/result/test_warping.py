import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.registration.bspline import Deformation
from cardiotrack.result.warping import MaskWarper

TURN = Rotation.from_euler("xyz", [20, -35, 50], degrees=True).as_matrix()
SHAPES = {
    "volume": ((40, 50, 44), [1.3, 1.0, 1.2]),
    "thick slices": ((7, 50, 44), [1.3, 1.0, 8.0]),
    "plane": ((1, 110, 120), [0.4, -0.5, 1.0]),
}


def centred_grid(shape, spacing):
    steps = TURN * spacing
    return Grid.from_axes(shape, steps, -steps @ (np.array(shape[::-1]) - 1) / 2)


def nested_balls(grid):
    radius = np.linalg.norm(grid.centres(), axis=-1)
    return np.select([radius < 13, radius < 19], [300, 7]).astype(np.int16)


def deformation_from(displacement):
    lattice = centred_grid((13, 13, 13), [8.0, 8.0, 8.0])
    moved = displacement(lattice.centres())
    return Deformation(np.stack([np.zeros_like(moved), moved]), lattice)


def pull_naively(mask, grid, ed_points):
    index = np.moveaxis(grid.to_index(ed_points), -1, 0)[::-1]
    values = np.unique(mask)
    shares = [map_coordinates(1.0 * (mask == v), index, order=1, mode="nearest") for v in values]
    return values[np.argmax(shares, axis=0)]


@pytest.mark.parametrize("name", SHAPES)
def test_no_motion_returns_the_mask(name):
    grid = centred_grid(*SHAPES[name])
    mask = np.random.default_rng(0).integers(0, 4, grid.shape, dtype=np.uint8)
    same = MaskWarper(mask, grid, deformation_from(np.zeros_like)).at(0)
    assert same.dtype == mask.dtype
    assert np.array_equal(same, mask)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("scale", [0.15, 0.7, 2.2])
def test_pushing_equals_pulling_through_the_known_inverse(name, scale):
    grid = centred_grid(*SHAPES[name])
    mask = nested_balls(grid)
    matrix = TURN @ np.array([[scale, 0.1, 0], [-0.2, 0.9, 0], [0, 0, 0.83]]) @ TURN.T
    shift = TURN @ [1.37, -2.11, 0]
    deformation = deformation_from(lambda points: points @ matrix.T + shift - points)
    expected = pull_naively(mask, grid, (grid.centres() - shift) @ np.linalg.inv(matrix).T)
    assert np.count_nonzero(MaskWarper(mask, grid, deformation).at(1) != expected) <= 2


def test_curved_motion_agrees_with_an_iterated_inverse():
    grid = centred_grid(*SHAPES["volume"])
    mask = nested_balls(grid)
    deformation = deformation_from(lambda points: 3 * np.sin(points[..., ::-1] / 8))
    ed_points = centres = grid.centres()
    for _ in range(12):
        ed_points = centres - deformation.displacement(ed_points, 1)
    wrong = MaskWarper(mask, grid, deformation).at(1) != pull_naively(mask, grid, ed_points)
    assert wrong.sum() < 0.005 * np.count_nonzero(mask)
