import numpy as np
import pytest

from cardiotrack.io.nifti import write_nifti
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.reference import open_reference
from cardiotrack.pipeline.samples import sample
from cardiotrack.result.dataset import image_grid_of
from cardiotrack.result.motion import move_labels


def reference_on(study, path):
    return open_reference(path, Case(study).images({}), labels=None, root=path.parent)


def test_a_reference_has_its_own_numbers_at_the_phases_that_it_holds(tmp_path):
    patient = sample("plane")
    analysis = patient.case.analyse({"contour": patient.contour})
    es, masks = analysis.measures["es_phase"], move_labels(analysis.result).values
    masks[[n for n in range(len(masks)) if n not in (0, es)]] = 0
    write_nifti(tmp_path / "two.nii", masks, image_grid_of(analysis.result))
    reference = reference_on(analysis.sequence, tmp_path / "two.nii")
    assert reference.phases.tolist() == [0, es]
    own = reference.summary(analysis.result, analysis.measures)
    assert own["ef_percent"] == pytest.approx(analysis.measures["ef_percent"], abs=2)
    assert own[f"dice_{es}"] > 0.97


def test_an_es_mask_lies_at_es_and_another_patients_is_refused(real_data):
    study = real_data / "camus/patient0001/patient0001_4CH_half_sequence.nii.gz"
    reference = reference_on(study, study.with_name("patient0001_4CH_ES_gt.nii.gz"))
    assert reference.phases.tolist() == [len(reference.positions) - 1]
    with pytest.raises(InputError, match="patient0005"):
        reference_on(study, real_data / "camus/patient0005/patient0005_4CH_ES_gt.nii.gz")


def test_sunnybrooks_contours_lie_at_both_phases_and_on_their_own_patient_only(real_data):
    folder = real_data / "sunnybrook"
    reference = reference_on(folder / "SCD0000101.zip", folder / "SCD0000101-contours.zip")
    np.testing.assert_array_equal(reference.phases, [7, 18])
    with pytest.raises(InputError, match="SCD0000201"):
        reference_on(folder / "SCD0000101.zip", folder / "SCD0000201-contours.zip")


def test_an_experts_mask_of_a_poor_image_is_shown_with_a_warning(real_data):
    study = real_data / "camus/patient0009/patient0009_2CH_half_sequence.nii.gz"
    assert reference_on(study, study.with_name("patient0009_2CH_ES_gt.nii.gz")).is_doubtful
