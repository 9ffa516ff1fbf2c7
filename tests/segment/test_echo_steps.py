import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.segment.echo_images import find_beam, is_fan
from cardiotrack.segment.shape_fit import anneal
from cardiotrack.segment.shape_model import GaussianPrior
from cardiotrack.segment.wall_profiles import phase_of_contour

CUBE = Grid.from_axes((48, 48, 48), 3 * np.eye(3), np.full(3, -70.5))


def test_annealing_gives_a_gaussian_posterior_and_its_evidence():
    centre, inverse_temperature = np.array([1.5, -1.0, 0.5]), 9.0
    particles = anneal(
        lambda rows: -0.5 * ((rows - centre) ** 2).sum(axis=1),
        GaussianPrior(np.zeros(3), np.eye(3)),
        inverse_temperature=inverse_temperature,
        size=3000,
        steps=30,
    )
    share = inverse_temperature / (1 + inverse_temperature)
    assert particles.shapes.mean(axis=0) == pytest.approx(share * centre, abs=0.05)
    assert particles.shapes.var(axis=0) == pytest.approx(1 - share, rel=0.15)
    exact = 1.5 * np.log(1 - share) - 0.5 * share * centre @ centre
    assert particles.log_evidence == pytest.approx(exact, abs=0.15)


@pytest.mark.parametrize("turn", [(0, 0), (180, 0), (0, 90), (35, 25)])
def test_the_beam_is_found_whichever_way_the_sector_points(turn):
    direction = Rotation.from_euler("xy", turn, degrees=True).apply([0, 0, 1])
    rays = CUBE.centres() + 55 * direction
    distance = np.linalg.norm(rays, axis=-1)
    beam = find_beam((rays @ direction > 0.85 * distance) & (distance < 100), CUBE)
    assert beam.is_known
    assert beam.axes[2] @ direction > 0.99
    assert beam.probe == pytest.approx(-55 * direction, abs=6)
    assert beam.depth_mm == pytest.approx(100, abs=7)


def test_a_wide_pyramid_that_its_box_cuts_off_still_shows_the_beam():
    rays = CUBE.centres() + np.array([0, 0, 95])
    sector = (np.abs(rays[..., :2]).max(axis=-1) < rays[..., 2]) & (
        np.linalg.norm(rays, axis=-1) < 168
    )
    beam = find_beam(sector, CUBE)
    assert beam.is_known
    assert beam.axes[2] == pytest.approx([0, 0, 1])


def test_only_a_cone_is_a_fan(small_echo):
    ball = np.linalg.norm(CUBE.centres(), axis=-1) < 60
    frames = ball * np.random.default_rng(0).uniform(1, 2, (3, *CUBE.shape))
    assert not is_fan(make_sequence(frames, CUBE.affine))
    assert is_fan(small_echo.sequence)


@pytest.mark.parametrize("dark_blood", [True, False])
@pytest.mark.parametrize("ed_phase", [0, 6, 14])
def test_a_contour_is_given_the_phase_that_it_fits(small_echo, ed_phase, dark_blood):
    sequence = small_echo.sequence if dark_blood else 255 - small_echo.sequence
    rolled = sequence.roll(phase=ed_phase)
    found = phase_of_contour(rolled, small_echo.contour.endo, dark_blood=dark_blood)
    assert found == ed_phase
