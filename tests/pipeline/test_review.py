import numpy as np

from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import dot
from cardiotrack.io.nifti import write_nifti
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.reference import open_reference
from cardiotrack.pipeline.review import redraw_contour
from cardiotrack.result.edits import pushed_clear


def test_a_dragged_layer_pushes_the_other_only_where_they_would_cross(small_echo):
    endo, epi = small_echo.contour.endo, small_echo.contour.epi
    normals, is_dragged = outward_normals(endo), np.arange(len(endo)) < 300
    dragged = endo + 20 * is_dragged[:, None] * normals
    pushed = pushed_clear(epi, dragged, endo, outwards=True)
    assert dot(pushed - dragged, normals)[is_dragged].min() > 1
    np.testing.assert_allclose(pushed[~is_dragged], epi[~is_dragged])


def test_an_edited_contour_no_longer_carries_its_mask(small_echo):
    contour = small_echo.contour
    assert contour.labels is not None
    assert redraw_contour(contour, 0, contour.endo + 1, None)["contour"].labels is None


def test_a_reference_shows_at_the_phases_that_its_file_holds(small_echo, tmp_path):
    labels, images = small_echo.contour.labels, Case(small_echo.sequence[:3]).images({})
    for name, masks in (("one.nii", labels.values), ("all.nii", np.stack([labels.values] * 3))):
        write_nifti(tmp_path / name, masks, labels.grid)
        track = open_reference(tmp_path / name, images, labels=None, root=tmp_path)
        assert np.isfinite(track[:, 0, 0]).tolist() == [True, *[name == "all.nii"] * 2]
