import numpy as np
import pytest

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import APICAL, SURFACE
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.simulate.ultrasound import AcousticWindow, Probe


@pytest.fixture(scope="module")
def poor():
    return simulate_echo(size="small", window="poor", phases=4)


def mid_wall(echo):
    return (echo.positions + echo.epi_positions) / 2


def grey(echo, phase, points):
    return sample(echo.sequence[phase].values, grid_of(echo.sequence), points)


def test_the_wall_is_bright_where_the_truth_puts_it(small_echo):
    visible = SURFACE.is_wall & (small_echo.dropout < 0.1)
    for phase in (0, 8, 14):
        endo = small_echo.positions[phase]
        blood = grey(small_echo, phase, (endo + endo.mean(axis=0)) / 2)
        wall = grey(small_echo, phase, mid_wall(small_echo)[phase])
        assert wall[visible].mean() > 1.5 * blood.mean()


def test_speckle_follows_the_tissue_and_decorrelates(small_echo):
    points = mid_wall(small_echo)[:, SURFACE.is_wall & (small_echo.dropout < 0.1)]

    def likeness(phase, at):
        return np.corrcoef(grey(small_echo, 3, points[3]), grey(small_echo, phase, at))[0, 1]

    assert likeness(5, points[5]) > likeness(5, points[3]) + 0.1
    assert 0.95 > likeness(4, points[4]) > likeness(8, points[8])


def test_the_shadow_is_anterior_and_darkens_the_wall(small_echo, poor):
    assert poor.dropout.mean() > small_echo.dropout.mean()
    hidden, visible = (SURFACE.is_wall & test for test in (poor.dropout > 0.9, poor.dropout < 0.1))
    frame = heart_frame(poor.contour.endo, poor.contour.septum)
    assert 60 < frame.degrees(poor.contour.endo[hidden]).mean() < 120
    wall = grey(poor, 0, mid_wall(poor)[0])
    assert wall[hidden].mean() < 0.7 * wall[visible].mean()


def test_near_field_clutter_stands_still_while_noise_does_not(poor):
    probe = Probe(
        grid_of(poor.sequence), np.array([0, 0, -16]), 17, 140, (0.6, 0.6), 0.03, 1.3, 1.5
    )
    rng = np.random.default_rng(0)
    window = AcousticWindow("poor", poor.heart, probe, rng)
    frames = np.array([window.picture(0, rng)[:, 27:37, 31:41] for _ in range(2)])
    near, far = frames[:, 4:12].reshape(2, -1), frames[:, 60:70].reshape(2, -1)
    assert near.mean() > 1.3 * far.mean()
    assert np.corrcoef(near)[0, 1] > 0.9 > 0.5 > np.corrcoef(far)[0, 1]


def test_the_mask_holds_the_true_volumes(small_echo):
    contour = small_echo.contour
    counts = np.bincount(contour.labels.values.ravel()) * contour.labels.grid.voxel_volume
    assert counts[1] == pytest.approx(enclosed_volume(contour.endo), rel=0.02)
    assert counts[1:].sum() == pytest.approx(enclosed_volume(contour.epi), rel=0.02)


def test_outside_the_sector_is_black_and_the_ventricle_is_inside(small_echo):
    assert not small_echo.sequence.values[:, :10, 0, 0].any()
    assert grey(small_echo, 0, small_echo.positions[0]).min() > 0


def test_a_plane_has_curves_that_stay_on_the_moving_wall():
    echo = simulate_echo(size="plane", phases=5)
    assert echo.contour.template is APICAL
    assert grid_of(echo.sequence).contains(echo.positions).all()
    heart = echo.heart
    at_ed = heart.lps_to_unit(heart.move_back(echo.positions[2], 0.4))
    assert heart.shape.onto_wall(at_ed) == pytest.approx(at_ed, abs=0.01)


def test_a_seed_gives_the_same_images_again(poor):
    again = simulate_echo(size="small", window="poor", phases=4)
    assert np.array_equal(again.sequence.values, poor.sequence.values)


def test_many_scatterers_give_rayleigh_speckle():
    grid = Grid((8, 8, 8), np.eye(4))
    probe = Probe(grid, np.zeros(3), 50, 30, (0.2, 0.2), 0.015, 0.5, 0.6)
    rng = np.random.default_rng(0)
    polar = probe.beams.to_lps(rng.random((200_000, 3)) * probe.beams.size).astype(np.float32)
    signal = probe.blur(probe.echo(probe.to_lps(polar), np.ones(len(polar), np.float32)))
    envelope = np.linalg.norm(signal[4:-4, 4:-4, 4:-4], axis=-1)
    assert envelope.mean() / envelope.std() == pytest.approx(1.91, abs=0.1)


@pytest.mark.parametrize("keywords", [{"size": "huge"}, {"window": "shut"}, {"phases": 1}])
def test_impossible_settings_are_refused(keywords):
    with pytest.raises(InputError, match=str(*keywords.values())):
        simulate_echo(**keywords)


def test_a_patient_and_its_parts_print_as_one_line(small_echo):
    assert repr(small_echo) == "SimulatedEcho(Heart('normal', seed=0, scale=1), 20 phases)"
    assert repr(small_echo.contour) == "Contour(surface: endo, epi, labels, septum, phase 0)"
    assert repr(small_echo.contour.labels) == "LabelMap((80, 64, 72), cavity=1, myocardium=2)"
