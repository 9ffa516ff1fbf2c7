import numpy as np
import openpyxl
import pandas as pd
import pytest

from cardiotrack.io.tables import write_table
from cardiotrack.messages import InputError
from cardiotrack.pipeline.cohort import Cohort, cells_of, table_columns
from cardiotrack.pipeline.cohort_files import update_tables

NAMES = ["007", "=1+1", "#N/A", "d", "e", "lost"]


@pytest.fixture
def out(tmp_path):
    """A batch's output, in which each case's segments hold its number."""
    table = {
        "case": NAMES,
        "status": ["ok", "ok", "ok", "ok", "rejected", "failed"],
        "ef_percent": [60.0, 50.0, 20.0, 30.0, 99.0, None],
        "walls_known": ["all", "all", "all", "septum", "all", None],
        "folder": [*"01234", None],
        "site": ["01", "01", "02", "02", "02", "02"],
        "reference_gls": ["-18.5", "-17", None, None, None, None],
    }
    write_table(pd.DataFrame(table), tmp_path / "cohort.csv")
    for number in range(5):
        segments = pd.DataFrame({"segment": range(1, 17), "ed_thickness_mm": number + 1.00001})
        segments["excluded"] = (segments["segment"] == 1) & (number == 3)
        write_table(segments, tmp_path / str(number) / "segments.csv")
        curves = pd.DataFrame({"phase": [0, 1], "volume_ml": [100 / 3, 0.012345]})
        write_table(curves, tmp_path / str(number) / "curves.csv")
    return tmp_path


def test_the_workbook_keeps_text_and_defines_every_column(out):
    assert update_tables(out) == []
    book = openpyxl.load_workbook(out / "cohort.xlsx")
    assert [(cell.value, cell.data_type) for cell in book["cohort"]["A"][1:]] == [
        (name, "s") for name in NAMES
    ]
    assert list(book["curves"].values)[1:3] == [
        ("007", "ok", "01", -18.5, 0, 33.33),
        ("007", "ok", "01", -18.5, 1, 0.0123),
    ]
    units = {(sheet, key): unit for sheet, key, _, unit, text in book["definitions"].values if text}
    columns = {(name, cell.value) for name in book.sheetnames[:3] for cell in book[name][1]}
    assert columns <= set(units)
    assert units["segments", "ed_thickness_mm"] == "mm"
    assert len(pd.read_csv(out / "segments.csv")) == 5 * 16


def test_an_edited_table_is_kept_beside_the_new_one(out):
    (out / "cohort.xlsx").write_text("saved by hand")
    assert [path.read_text() for path in update_tables(out)] == ["saved by hand"]
    (out / "curves.csv").write_text("mine")
    assert update_tables(out) == [out / "curves-edited-1.csv"]
    assert "volume_ml" in (out / "curves.csv").read_text()
    (out / "cohort.csv").write_text((out / "cohort.csv").read_text().replace("60.0", "61.0"))
    assert update_tables(out) == []
    assert pd.read_excel(out / "cohort.xlsx")["ef_percent"][0] == 61


def test_groups_leave_out_rejected_cases_and_excluded_segments(out):
    cohort = Cohort(out)
    assert cohort.compare("site").round(3).to_numpy().tolist() == [
        ["ef_percent", "01", 2, 55, 7.071],
        ["ef_percent", "02", 2, 25, 7.071],
    ]
    first, second = cohort.bullseyes("site")
    assert [part["value"] for part in second.Polygons.I.data[:2]] == ["3.0 mm", "3.5 mm"]
    words = [set(one.Labels.I["words"]) for one in (first, second)]
    assert ["anterior" in one for one in words] == [True, False]
    assert "3" in words[0]  # A tick of the shared scale, beyond this group's own values.
    assert np.array_equal(cohort.plot("site").Scatter.I["y"], [60, 50, 20, 30])
    with pytest.raises(InputError, match="diagnosis"):
        cohort.compare("diagnosis")


def test_a_case_without_segments_leaves_the_others_theirs(out):
    (out / "0/segments.csv").write_text("segment,ed_thickness_mm,excluded\n")
    assert Cohort(out).segment_keys() == ["ed_thickness_mm"]


def test_long_numbers_stay_apart_as_groups():
    table = pd.DataFrame({"status": "ok", "date": [20240101, 20240102, None]})
    assert list(Cohort(table).groups("date")) == ["20240101", "20240102"]


def test_an_empty_cell_and_a_main_measure_get_their_reason():
    lists = {key: [] for key in ("warnings", "notes")}  # As version 0.1 wrote them.
    absent = dict.fromkeys(["mass_g", "twist_deg", "torsion_deg_cm"], "Not shown.")
    cells = cells_of({"ef_percent": 55.5555, "absent": absent, **lists})
    assert (cells["ef_percent"], cells["mass_g_absent"]) == (55.56, "Not shown.")
    kept = table_columns([*cells, "twist_deg", "days_absent"])
    assert kept[-3:] == ["days_absent", "mass_g_absent", "twist_deg_absent"]
