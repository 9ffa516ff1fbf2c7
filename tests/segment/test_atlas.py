from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.messages import InputError
from cardiotrack.segment.atlas import (
    GRID,
    LENGTH_MM,
    OTHER,
    RADIUS_MM,
    STAGES,
    AtlasWarp,
    default_atlas,
    load_atlas,
    priors_at,
    propagate,
    save_atlas,
)
from cardiotrack.segment.atlas_em import fit_mixture
from cardiotrack.training.atlas import phantom_tissues

# The first shipped atlas, with rounded probabilities and zeros for its network.
VERSION_1 = Path(__file__).parents[1] / "io" / "stored" / "atlas_v1.npz"
UPRIGHT = AtlasWarp.from_axis(np.zeros(3), np.array([0, 0, -LENGTH_MM]), np.eye(3)[0], RADIUS_MM)


def test_the_shipped_atlas_is_what_training_gives():
    tissues = default_atlas().tissues
    assert np.allclose(tissues, phantom_tissues(np.random.default_rng(0))[0], atol=2e-3)
    across = np.array([[x, 0, -30.0] for x in (-80, -30, 0, 45)])
    assert priors_at(tissues, across).argmax(axis=1).tolist() == [
        OTHER,
        MYOCARDIUM,
        CAVITY,
        RIGHT_VENTRICLE,
    ]


def test_an_atlas_reopens_whole_and_a_damaged_one_is_refused(tmp_path):
    atlas, path = default_atlas(), tmp_path / "atlas.npz"
    save_atlas(atlas, path)
    reopened = load_atlas(path)
    assert reopened.trained_on == atlas.trained_on
    assert np.array_equal(reopened.tissues, atlas.tissues)
    save_atlas(replace(atlas, tissues=atlas.tissues[:2]), path)
    with pytest.raises(InputError, match=r"atlas\.npz is not a whole atlas"):
        load_atlas(path)


def test_an_atlas_of_version_1_still_opens():
    atlas = load_atlas(VERSION_1)
    assert atlas.trained_on == "simulated phantoms"
    assert priors_at(atlas.tissues, np.array([0, 0, -30.0])).argmax() == CAVITY


def test_each_stage_of_registration_recovers_more_of_a_known_warp():
    tissues, points = load_atlas(VERSION_1).tissues, GRID.centres()[4::4].reshape(-1, 3)
    slices = np.indices(GRID.centres()[4::4].shape[:3])[0].ravel()
    bent = points * [1.1, 0.9, 1] + [3, -2, 0] + 3 * np.sin(points[:, [1, 0, 0]] / 14) * [1, 1, 0]
    bent[slices == 5] += [5, 0, 0]
    labels = priors_at(tissues, bent).argmax(axis=1)
    evidence, agreement = np.eye(4)[labels], []
    for count in range(len(STAGES) + 1):
        warp, shifts = propagate(
            tissues,
            UPRIGHT,
            points,
            slices,
            lambda _: evidence,
            pixel_weight=0.1,
            stages=STAGES[:count],
        )
        found = priors_at(tissues, warp.patient_to_atlas(points) + shifts[slices]).argmax(axis=1)
        agreement.append(np.mean((found == labels)[labels != OTHER]))
    assert agreement == sorted(agreement)
    assert 1 - agreement[-1] < 0.4 * (1 - agreement[0])
    assert shifts[5, 0] - shifts[[4, 6], 0].mean() == pytest.approx(5, abs=1.5)


def test_em_learns_several_components_from_a_vague_prior():
    rng = np.random.default_rng(0)
    labels = rng.choice([OTHER, CAVITY, MYOCARDIUM], 4000)
    levels = np.where(labels == OTHER, rng.choice([0.0, 1.6], 4000), np.array([0, 1, 0.3])[labels])
    intensities = levels + rng.normal(0, 0.04, 4000)
    priors = 0.15 + 0.4 * np.eye(4)[labels]
    likelihoods = fit_mixture(intensities, priors).likelihoods(intensities)
    assert np.mean(likelihoods.argmax(axis=1) == labels) > 0.97
