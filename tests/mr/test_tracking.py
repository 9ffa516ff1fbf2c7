import numpy as np
import pytest
from scipy import ndimage

from benchmarks.tag_crossings import COPIES, TUNING, errors_and_least_area, tagged_slices
from cardiotrack.anatomy.contour import SURFACE, Contour
from cardiotrack.anatomy.geometry import vertex_lengths
from cardiotrack.mr.analysis import analyse_mr
from cardiotrack.mr.priors import EvenStrain
from cardiotrack.mr.sorting import sort_study, views_of_sequence
from cardiotrack.mr.weights import wall_of
from cardiotrack.registration.bspline import lattice_around
from cardiotrack.simulate.heart import make_heart
from cardiotrack.simulate.mr import simulate_mr


@pytest.fixture(scope="module")
def real_slice(real_data):
    return next(tagged_slices(TUNING[2:]))


@pytest.mark.parametrize("copy", COPIES)
def test_real_tags_are_followed_without_a_fold(real_slice, copy):
    errors, least_area = errors_and_least_area(COPIES[copy](real_slice))
    assert np.nanmean(errors[1:]) < 1.2
    assert least_area > 0.3


@pytest.mark.parametrize("blur", [0, 3.5], ids=["tagged", "untagged"])
def test_a_first_frame_is_the_template_only_if_it_has_tags(real_slice, blur):
    frames = real_slice.sequence.values.copy()
    frames[0] = ndimage.gaussian_filter(frames[0], blur)
    views = views_of_sequence(real_slice.sequence.copy(data=frames), "tagged")
    present = analyse_mr(views, real_slice.contour).images[0].present
    assert present.tolist() == [not blur] + [True] * (len(frames) - 1)


def test_even_strain_spares_a_uniform_contraction_and_has_the_right_gradient():
    heart, rng = make_heart(), np.random.default_rng(0)
    lattice = lattice_around(heart.epi, np.eye(3), 12.0, plane=False)
    cost = EvenStrain(lattice, wall_of(Contour(heart.endo, heart.epi)), 1.0)
    uniform, gradient, unused = np.zeros((3, *lattice.shape, 3), np.float32)
    uniform -= 0.2 * lattice.centres()
    assert cost(uniform, unused) == pytest.approx(0, abs=1e-8)
    uneven = uniform + rng.normal(size=uniform.shape).astype(np.float32)
    cost(uneven, gradient)
    nudge = 0.001 * gradient / gradient.std()
    difference = (cost(uneven + nudge, unused) - cost(uneven - nudge, unused)) / 2
    assert np.vdot(gradient, nudge) == pytest.approx(difference, rel=0.02)


def test_cine_shows_that_a_scar_shortens_less_in_both_directions():
    simulated = simulate_mr("infarcted", seed=7, size="small", series=("sa", "2ch", "4ch"))
    result = analyse_mr(sort_study(simulated.study), simulated.contour, segmentations={}).result
    scar = simulated.heart.scar(simulated.heart.endo)
    es_phase = round(simulated.heart.end_systole * result.sizes["phase"])
    for lines, closed in ((SURFACE.rings, True), (SURFACE.meridians, False)):
        ed, es = vertex_lengths(result["positions"].values[[0, es_phase]], lines, closed=closed)
        in_scar, remote = (es[part].sum() / ed[part].sum() for part in (scar > 0.5, scar < 0.1))
        assert in_scar - remote > 0.05
