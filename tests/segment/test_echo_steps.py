import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.sector import is_fan
from cardiotrack.image.sequence import make_sequence
from cardiotrack.segment.wall_profiles import phase_of_contour

CUBE = Grid.from_axes((48, 48, 48), 3 * np.eye(3), np.full(3, -70.5))


@pytest.mark.parametrize("turn", [(0, 0), (180, 0), (0, 90), (35, 25)])
def test_a_fan_is_found_whichever_way_it_points(turn):
    direction = Rotation.from_euler("xy", turn, degrees=True).apply([0, 0, 1])
    rays = CUBE.centres() + 55 * direction
    distance = np.linalg.norm(rays, axis=-1)
    assert is_fan(speckled((rays @ direction > 0.85 * distance) & (distance < 100)))


def test_a_wide_pyramid_that_its_box_cuts_off_is_a_fan():
    rays = CUBE.centres() + np.array([0, 0, 95])
    within = np.abs(rays[..., :2]).max(axis=-1) < rays[..., 2]
    assert is_fan(speckled(within & (np.linalg.norm(rays, axis=-1) < 168)))


def speckled(sector):
    return make_sequence(
        sector * np.random.default_rng(0).uniform(1, 2, (3, *CUBE.shape)), CUBE.affine
    )


def test_only_a_cone_is_a_fan(small_echo):
    ball = np.linalg.norm(CUBE.centres(), axis=-1) < 60
    assert not is_fan(speckled(ball))
    assert is_fan(small_echo.sequence)


@pytest.mark.parametrize("dark_blood", [True, False])
@pytest.mark.parametrize("ed_phase", [0, 6, 14])
def test_a_contour_is_given_the_phase_that_it_fits(small_echo, ed_phase, dark_blood):
    sequence = small_echo.sequence if dark_blood else 255 - small_echo.sequence
    rolled = sequence.roll(phase=ed_phase)
    found = phase_of_contour(rolled, small_echo.contour.endo, dark_blood=dark_blood)
    assert found == ed_phase
