import numpy as np
import pytest

from cardiotrack.image.grid import Grid
from cardiotrack.mr.weights import neighbourhood_weights, tagged_weights, untagged_weights

GRID = Grid((1, 101, 101), np.eye(4))
RADIUS = np.linalg.norm(GRID.centres() - [50, 50, 0], axis=-1)
WALL = (RADIUS > 20) & (RADIUS < 32)
IMAGE = np.where(WALL, 0.2, 1.0)


def test_cine_counts_at_the_borders_and_tags_between_them():
    cine = untagged_weights(IMAGE, WALL, GRID, sigma_mm=2)
    tags = tagged_weights(WALL, GRID, (cine, GRID))
    centre, endo, middle, epi, outside = 50 + np.array([0, 20, 26, 32, 48])
    assert cine[0, 50, [endo, epi]].min() > 0.7
    assert cine[0, 50, [centre, middle, outside]].max() < 0.05
    assert (cine + tags)[WALL] == pytest.approx(1)
    assert not tags[~WALL].any()


def test_the_neighbourhood_is_the_ventricle_and_a_margin():
    weights = neighbourhood_weights(RADIUS < 32, GRID, margin_mm=9)
    assert weights[RADIUS < 39].all()
    assert not weights[RADIUS > 42].any()
