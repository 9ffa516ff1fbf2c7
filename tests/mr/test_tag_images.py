import numpy as np
import pytest

from cardiotrack.image.grid import Grid
from cardiotrack.mr.tag_images import pseudo_anatomical, remove_tags

GRID = Grid((1, 96, 96), np.diag([1.2, 1.2, 8.0, 1.0]))


@pytest.mark.parametrize("waves", [[[0.14, 0, 0]], [[0.1, 0.1, 0], [0.1, -0.1, 0]]])
def test_removes_stripes_and_grids_and_keeps_the_anatomy(waves):
    points, waves = GRID.centres(), np.array(waves)
    anatomy = np.exp(-np.sum((points - [57, 57, 0]) ** 2, axis=-1) / 600)
    tags = np.prod(1 + np.cos(2 * np.pi * points @ waves.T), axis=-1)
    assert remove_tags(anatomy * tags, GRID, waves) == pytest.approx(anatomy, abs=0.02)


def test_each_volume_counts_only_where_it_exists():
    left = GRID.crop({"x": slice(0, 48), "y": slice(0, 96), "z": slice(0, 1)})
    mean = pseudo_anatomical([(np.ones(GRID.shape), GRID), (np.full(left.shape, 3), left)], GRID)
    assert mean[0, 5, [10, 80]].tolist() == [2, 1]
