from dataclasses import replace

import numpy as np
import pytest

from cardiotrack.image.sequence import make_sequence
from cardiotrack.io.store import open_result, save_result
from cardiotrack.result.dataset import build_result, contour_of, deformation_of


@pytest.mark.parametrize("more_wall", [(), (9,), (9, 10)])
def test_a_saved_result_keeps_every_label_of_the_wall(small_result, tmp_path, more_wall):
    contour, count = contour_of(small_result), small_result.sizes["phase"]
    labels = replace(contour.labels, more_wall=more_wall)
    result = build_result(
        make_sequence(np.zeros((count, *labels.grid.shape), np.uint8), labels.grid.affine),
        replace(contour, labels=labels),
        deformation_of(small_result),
        ed_phase=0,
        modality="echo",
        method="joint",
        full_cycle=True,
        confidence=np.ones(len(contour.endo)),
        parameters={},
    )
    save_result(result, tmp_path / "result.nc")
    assert contour_of(open_result(tmp_path / "result.nc")).labels.wall == (2, *more_wall)
