import numpy as np
import pytest
from scipy import ndimage

from cardiotrack.anatomy.geometry import dice
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.io.stack import stack_slices
from cardiotrack.messages import InputError
from cardiotrack.mr.sorting import views_of_sequence
from cardiotrack.segment.atlas import default_atlas, load_atlas
from cardiotrack.segment.mr import segment_ed
from cardiotrack.simulate.mr import simulate_mr
from cardiotrack.simulate.tissue import TissueType
from cardiotrack.training.atlas import train_atlas
from tests.shapes import tissue_at


@pytest.fixture(scope="module")
def case():
    simulated = simulate_mr(size="small", series=("sa",), phases=2, shift_mm=0)
    cine = stack_slices(simulated.study.series)
    tissue = tissue_at(simulated.heart, grid_of(cine).centres())
    is_cavity = np.isin(tissue, [TissueType.CAVITY, TissueType.PAPILLARY])
    masks = [is_cavity, tissue == TissueType.MYOCARDIUM, tissue == TissueType.RIGHT_VENTRICLE]
    return cine, np.select(masks, [3, 2, 1]).astype(np.uint8)


def listed(folder, cine, labels, text="input,contour,ed_phase\ncine.nii,ed.nii,0\n"):
    write_sequence(folder / "cine.nii", cine)
    write_nifti(folder / "ed.nii", labels, grid_of(cine))
    (folder / "cases.csv").write_text(text)
    return folder / "cases.csv"


def test_training_moves_the_atlas_towards_the_users_labels(tmp_path, case):
    cine, labels = case
    # This user's walls are thicker.
    labels = np.where(
        ndimage.binary_dilation(labels == 2, np.ones((1, 5, 5))) & (labels < 2), 2, labels
    )
    train_atlas(listed(tmp_path, cine, labels), tmp_path / "atlas.npz")
    atlas = load_atlas(tmp_path / "atlas.npz")
    assert "1 labelled" in atlas.trained_on
    assert atlas.tissues[2].sum() > 1.05 * default_atlas().tissues[2].sum()
    found = segment_ed(views_of_sequence(cine), atlas=atlas).labels.values
    assert dice(found == 1, labels == 3) > 0.9


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input,contour\n", "no rows"),
        ("input\ncine.nii\n", "needs both an input and a contour"),
        ("input,contour,ed_phase\ncine.nii,ed.nii,first\n", "not a whole number"),
        ("input,contour\ncine.nii,ed.nii\n", "no label for the right ventricle"),
    ],
)
def test_a_bad_case_list_names_its_cause_and_writes_nothing(tmp_path, case, text, cause):
    cine, labels = case
    with pytest.raises(InputError, match=cause):
        train_atlas(listed(tmp_path, cine, labels * (labels > 1), text), tmp_path / "atlas.npz")
    assert not (tmp_path / "atlas.npz").exists()
