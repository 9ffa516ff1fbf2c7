import numpy as np
import pandas as pd
import pytest

from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.mr.valve_detection import SHIPPED
from cardiotrack.simulate.mr import simulate_mr, write_dicom
from cardiotrack.training.valve import read_examples, train_valve

COLUMNS = [f"{point}_{axis}" for point in ("first", "second", "apex") for axis in "xyz"]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """A study as DICOM, and a row that labels phase 1 of its 2-chamber view."""
    simulated = simulate_mr(size="small", series=("4ch", "2ch"), phases=3, shift_mm=0)
    folder = tmp_path_factory.mktemp("study")
    write_dicom(simulated, folder)
    cine = simulated.study.series[simulated.names.index("2ch")]
    apex = grid_of(cine).to_lps(grid_of(cine).to_index(simulated.heart.endo[0]) * [1, 1, 0])
    points = np.append(simulated.valve_points("2ch", [0.25]), apex)
    row = {"input": folder, "view": "2ch", "phase": 1, **dict(zip(COLUMNS, points, strict=True))}
    return cine, row


def table_of(row, folder):
    pd.DataFrame([row]).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def test_a_row_finds_its_slice_by_the_points(labelled, tmp_path):
    cine, row = labelled
    (example,) = read_examples(table_of(row, tmp_path))
    assert np.array_equal(example.frame, cine[1].values)
    assert example.hinges[1, 2] == pytest.approx(row["second_z"])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"view": "5ch"}, "view must be"),
        ({"phase": 9}, "not 9"),
        ({"apex_x": ""}, "apex_x"),
        ({"first_y": "left"}, "left"),
        ({"first_x": 900}, "no slice"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(labelled, tmp_path, cells, cause):
    with pytest.raises(InputError, match=f"labels.csv, row 1: .*{cause}"):
        train_valve([table_of(labelled[1] | cells, tmp_path)], tmp_path / "valve.npz")
    assert not (tmp_path / "valve.npz").exists()


def test_the_shipped_labels_fit_their_public_study(real_data):
    examples = read_examples(
        SHIPPED.parents[1] / "training" / "mvnet_valve_labels.csv", data=real_data
    )
    assert [example.view for example in examples] == 6 * ["2ch"] + 6 * ["4ch"]
