"""Every public set opens as its documentation describes it."""

import numpy as np
import pytest

from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.study import open_study
from cardiotrack.pipeline.beats import find_beats


@pytest.mark.parametrize(
    ("name", "shape", "spacing"),
    [
        ("tee-4d", (11, 38, 35, 38), (5.565, 5.529, 4.844)),
        ("cmac-v1", (30, 14, 256, 256), (1.25, 1.25, 8)),
        ("acdc/patient090", (12, 7, 224, 154), (1.786, 1.786, 10)),
        ("bivme/study.zip", (25, 6, 208, 256), (1.406, 1.406, 17.7)),
        ("amrg-tagged/study.zip", (20, 15, 256, 208), (1.328, 1.328, 8)),
    ],
)
def test_sequences(real_data, name, shape, spacing):
    sequence = open_sequence(real_data / name).compute()
    assert sequence.shape == shape
    assert grid_of(sequence).spacing == pytest.approx(spacing, abs=0.002)
    assert find_beats(sequence.chunk(phase=1)) == [range(shape[0])]


def test_camus(real_data):
    paths = sorted(real_data.glob("camus/*/*half_sequence.nii.gz"))
    assert len(paths) == 10
    for path in paths:
        sequence = open_sequence(path)
        contour = open_contour(str(path).replace("half_sequence", "ED_gt"), sequence)
        runs_backwards = path.name.startswith("patient0009_4CH")
        assert contour.phase == (sequence.sizes["phase"] - 1) * runs_backwards
        assert (contour.template.geometry, contour.labels.cavity) == ("apical", 1)
        assert 10 < times_of(sequence)[1] < 30


def test_acdc_folders_are_pairs_or_cines_in_true_millimetres(real_data):
    folders = sorted(real_data.glob("acdc/patient*"))
    assert len(folders) == 30
    assert all(grid_of(open_sequence(folder)).spacing[2] >= 5 for folder in folders)
    cine = open_sequence(real_data / "acdc/patient090")
    contour = open_contour(real_data / "acdc/patient090/patient090_frame04_gt.nii.gz", cine)
    assert (contour.phase, cine.orientation) == (3, "unknown")
    assert enclosed_volume(contour.endo) / 1000 == pytest.approx(77.55, abs=0.1)


@pytest.mark.parametrize(("name", "ed_phase"), [("SCD0000101", 18), ("SCD0000201", 19)])
def test_sunnybrook(real_data, name, ed_phase):
    sequence = open_sequence(real_data / f"sunnybrook/{name}.zip")
    contour = open_contour(real_data / f"sunnybrook/{name}-contours.zip", sequence)
    assert (sequence.sizes["phase"], contour.phase) == (20, ed_phase)
    frame, labels = sequence[ed_phase].values, contour.labels.values
    assert np.median(frame[labels == 1]) > 2 * np.median(frame[labels == 2])


@pytest.mark.parametrize(
    ("name", "slices", "phases", "cycles_ms"),
    [("bivme/study.zip", 11, 25, (776, 975)), ("mvnet/long-axis.zip", 2, 30, (1356, 1372))],
)
def test_studies(real_data, name, slices, phases, cycles_ms):
    series = open_study(real_data / name).series
    assert [one.sizes["phase"] for one in series] == [phases] * slices
    cycles = [one.cycle_ms for one in series]
    assert (min(cycles), max(cycles)) == cycles_ms
