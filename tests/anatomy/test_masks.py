import numpy as np
import pytest

from cardiotrack.anatomy.masks import identify_labels
from cardiotrack.image.grid import Grid
from cardiotrack.messages import InputError
from tests.shapes import bullet_labels, centred_grid

GRID = centred_grid((2, 2, 10))
MASK = bullet_labels(GRID)
X, Y, _ = np.moveaxis(GRID.centres(), -1, 0)
ANGLE, RADIUS = np.arctan2(Y, X), np.hypot(X, Y)


@pytest.mark.parametrize(
    "scar",
    [abs(ANGLE) < 1, abs(ANGLE) < 2.2, RADIUS < 27, (abs(ANGLE) < 0.6) & (RADIUS > 29)],
    ids=["transmural", "most of the wall", "all round the cavity", "epicardial"],
)
@pytest.mark.parametrize("named", [{}, {"cavity": 3, "myocardium": 2}])
def test_scar_is_part_of_the_wall_and_the_right_ventricle_is_not(scar, named):
    labels = identify_labels(np.where(scar & (MASK == 2), 9, MASK), GRID, **named)
    assert (labels.cavity, set(labels.wall)) == (3, {2, 9})


def test_a_wall_in_segments():
    segments = 10 + ((ANGLE + np.pi) // 1.05).astype(int)
    labels = identify_labels(np.where(MASK == 2, segments, MASK), GRID)
    assert (labels.cavity, set(labels.wall)) == (3, set(range(10, 16)))


@pytest.mark.parametrize("depth", [8, 40])
def test_an_atrium_is_neither_wall_nor_cavity_even_if_it_is_cut_short(depth):
    y, x = np.mgrid[-90:50, -50:50]
    cavity, outer = ((np.hypot(x / a, y / b) < 1) & (y < 0) for a, b in ((22, 75), (31, 84)))
    mask = np.select([cavity, outer, (y >= 0) & (y < depth) & (abs(x) < 22)], [1, 2, 3])[None]
    grid = Grid(mask.shape, np.eye(4))
    assert identify_labels(mask, grid).wall == (2,)
    with pytest.raises(InputError, match="Label 1 looks like the cavity"):
        identify_labels(mask, grid, cavity=3)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"cavity": 1, "myocardium": 2}, "Label 3 looks like the cavity"),
        ({"cavity": 2, "myocardium": 3}, "Label 3 looks like the cavity"),
        ({"cavity": 3, "myocardium": 1}, "Label 2 looks like the myocardium"),
    ],
)
def test_names_that_the_shapes_contradict_are_refused(named, message):
    with pytest.raises(InputError, match=message):
        identify_labels(MASK, GRID, **named)
