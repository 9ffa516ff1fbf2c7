import numpy as np
import pytest

from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import Case
from cardiotrack.simulate.echo import simulate_echo


@pytest.fixture(scope="module")
def echo():
    patient = simulate_echo(size="plane", phases=4)
    return Case(patient.sequence), patient.contour.labels


def start_from(case, values, grid, **roles):
    return case.contour({"contour": fit_mask(values.astype(np.uint8), grid, **roles)})


def test_a_bare_cavity_passes_and_one_with_its_wall_does_not(echo):
    case, labels = echo
    assert start_from(case, labels.values == 1, labels.grid).epi is None
    with pytest.raises(InputError, match="wall together with its cavity"):
        start_from(case, labels.values > 0, labels.grid)


def test_a_label_beside_the_ventricle_is_refused_and_the_right_one_named(echo):
    case, labels = echo
    cavity = labels.values == 1
    beside = np.roll(cavity, -cavity.any(axis=1).sum() - 2, axis=2)
    with pytest.raises(InputError, match="Label 7 looks like the cavity"):
        start_from(case, 7 * cavity + 5 * beside, labels.grid, cavity=5)


def test_a_real_right_ventricle_alone_is_refused(real_data):
    folder = real_data / "acdc" / "patient090"
    sequence = open_sequence(folder)[[3, 10]]
    mask = open_contour(folder / "patient090_frame04_gt.nii.gz", sequence, phase=0).labels.values
    sequence.attrs["ed_phase"] = 0
    with pytest.raises(InputError, match="in the right ventricle"):
        start_from(Case(sequence), mask == 1, grid_of(sequence))


def test_a_ventricle_and_its_atrium_as_one_label_are_refused(real_data):
    stem = real_data / "camus" / "patient0003" / "patient0003_4CH"
    sequence = open_sequence(f"{stem}_half_sequence.nii.gz")[[0, 20]]
    mask = open_contour(f"{stem}_ED_gt.nii.gz", sequence, phase=0).labels.values
    with pytest.raises(InputError, match="the left atrium as well"):
        start_from(Case(sequence), np.isin(mask, [1, 3]), grid_of(sequence))
