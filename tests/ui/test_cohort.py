import json
from io import BytesIO

import pandas as pd
import pytest

from cardiotrack.io.tables import write_table
from cardiotrack.ui.cohort import CohortPage

SEGMENTS = {"segment": [1, 2], "radial_percent": [30.0, 40.0], "excluded": False}


@pytest.fixture
def page(tmp_path, settle):
    data = tmp_path / "data"
    inputs = {"a": "../../a.nii", "b": "../../../elsewhere.nii", "c": "../../c.nii"}
    for folder, path in inputs.items():
        (data / "out" / folder).mkdir(parents=True)
        (data / "out" / folder / "result.nc").write_bytes(b"unread")
        (data / "out" / folder / "case.json").write_text(json.dumps({"input": path}))
        write_table(pd.DataFrame(SEGMENTS), data / "out" / folder / "segments.csv")
    table = {
        "case": ["007", "<b>bold</b>", "c", "lost"],
        "status": ["ok", "ok", "ok", "failed"],
        "reason": [None, None, None, "lost.nii is empty."],
        "warnings": ["Give it with --frame-ms.", None, "Check `ed_phase`.", None],
        "confidence": [0.9, 0.3, 0.6, None],
        "ef_percent": [60.0, 41.0, 52.0, None],
        "reference_ef": [58, "45,5", 50, "NA"],
        "group": ["<i>A</i>", "<i>A</i>", "B", "B"],
        "edv_ml": [100, 120, 140, None],
        "expert_edv": [101, 119, 150, 90],
        "folder": [*inputs, None],
    }
    write_table(pd.DataFrame(table), data / "out" / "cohort.csv")
    page = CohortPage(data)
    settle()
    yield page
    page.close()


def test_failures_come_first_and_names_stay_text(page):
    html = page._rows.html
    places = [html.index(text) for text in ("lost.nii is empty", "&lt;b&gt;bold", ">c<", ">007<")]
    assert places == sorted(places)
    assert "<b>Failed</b>" in html


def test_stored_warnings_name_controls_and_not_flags(page):
    assert "Give it with “Frame time”." in page._rows.html
    assert "Check “ED phase”." in page._rows.html


def test_a_case_opens_on_its_images_only_if_they_are_in_the_data_folder(page):
    assert (
        "explorer?study=data:a.nii&amp;contour=data:out/a/result.nc&amp;case=data:out/a"
        in page._rows.html
    )
    assert '"explorer?study=data:out/b/result.nc&amp;' in page._rows.html


def test_agreement_finds_the_reference_column_or_says_how_to_add_one(page):
    assert len(page._plots) == 2
    dots = page._plots[0].object.Scatter.I
    assert dict(zip(dots["case"], dots["x"], strict=True))["<b>bold</b>"] == 45.5
    page.choices.reference = "reference_ef"
    page.choices.measure = "edv_ml"
    assert sorted(page._plots[0].object.Scatter.I["x"]) == [101, 119, 150]
    page.choices.measure = "confidence"
    assert len(page._plots) == 0
    assert "reference values" in page._hint.html


def test_groups_are_compared_by_the_users_column_and_tables_download(page, settle, monkeypatch):
    page.choices.view = "Groups"
    settle()
    html = page._groups._table.html
    assert ("&lt;i&gt;A" in html, "50.5 ± 13.4" in html) == (True, True)
    assert sorted(page._groups._figures[0].object.Scatter.I["y"]) == [41, 52, 60]
    assert len(page._groups._figures) == 3  # The plot, and each group's bull's-eye.
    page.choices.compared = "expert_edv"
    assert "110.00 ± 12.73" in page._groups._table.html

    saved = {}
    monkeypatch.setattr(type(page._tab), "download", lambda _, *file: saved.update([file]))
    page.download("cohort.xlsx")
    settle()
    assert pd.read_excel(BytesIO(saved["cohort.xlsx"]), dtype=str)["case"][0] == "007"
