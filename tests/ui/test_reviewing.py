"""From a batch, through the explorer, back into the cohort."""

import json
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest

from cardiotrack.ui.cohort import open_cohort
from cardiotrack.ui.library import Library
from tests.ui.conftest import run_batch


@pytest.fixture
def data(cohort_data):
    return cohort_data


@pytest.fixture
def open_first(open_explorer, data):
    links = open_cohort(Library(data), "data:out/cohort.csv")["link"]
    return lambda: open_explorer(data, **dict(parse_qsl(urlsplit(links.iloc[1]).query)))


def table_in(data):
    return pd.read_csv(data / "out/cohort.csv", dtype={"note": str}).set_index("case")


def rounded(value):
    """As in the cohort's table."""
    return round(value, 2)


def correct(explorer, drag):
    grip = explorer.display.analysis.result["positions"].values[3, 10]
    drag(explorer, "endo", 3, grip, (5, 0, 0))
    return explorer.display.analysis.measures["ef_percent"]


def test_a_correction_reaches_every_file_and_outlives_reruns(open_first, data, drag, settle):
    explorer, before = open_first(), table_in(data)
    name, ef = explorer.session.title, correct(explorer, drag)
    explorer._on_key("s")
    settle()
    row = table_in(data).loc[name]
    assert (row["review"], row["ef_percent"]) == ("corrected", rounded(ef))
    assert row["automatic_ef_percent"] == before.loc[name, "ef_percent"] != rounded(ef)
    assert row["corrected_by"] == row["reviewer"]
    assert table_in(data)["note"].equals(before["note"])
    assert json.loads((data / "out" / name / "summary.json").read_text())["ef_percent"] == ef
    for page in (f"{name}/report.html", "index.html"):
        text = (data / "out" / page).read_text("utf-8")
        assert "Dragged the endocardium by 5.0 mm at phase 3" in text
        assert f"automatic: {row['automatic_ef_percent']:.1f}" in text

    sheets = pd.read_excel(data / "out/cohort.xlsx", sheet_name=None, index_col=0)
    assert sheets["cohort"].loc[name, "ef_percent"] == rounded(ef)
    assert sheets["curves"].loc[name, "size_percent"].min() == pytest.approx(100 - ef, abs=0.01)

    for options in ({}, {"overwrite": True, "bsa": 2}):
        again = run_batch(data, **options).loc[name]
        assert (again["review"], again["ef_percent"]) == ("corrected", rounded(ef))
    assert again["edv_ml_m2"] == pytest.approx(again["edv_ml"] / 2, abs=0.01)
    assert run_batch(data, method="global").loc[name, "review"] == "recheck"


def test_keys_accept_and_go_to_a_prefetched_case_with_its_own_options(open_first, data, settle):
    explorer = open_first()
    first, ahead = explorer.session.title, explorer.bar._next.opened.result()[0]
    explorer._on_key("a")
    explorer._on_key("a")  # The next case is not on show yet, so this is no verdict on it.
    settle()
    assert explorer.session.review is ahead
    assert table_in(data)["review"].count() == 1
    second = explorer.session.title
    explorer.bar.reject()
    assert "reason" in explorer.session.error
    explorer.bar.reason.value = "=foreshortened"
    explorer.bar.reject()
    settle()
    table = table_in(data)
    assert table.loc[[first, second], "review"].tolist() == ["accepted", "rejected"]
    assert table.loc[second, ["status", "review_reason"]].tolist() == [
        "rejected",
        "'=foreshortened",
    ]
    assert set(pd.read_csv(data / "out/segments.csv", index_col=0)["status"][second]) == {
        "rejected"
    }
    for name in (second, first):
        assert table["edv_ml"][name] == rounded(explorer.display.analysis.measures["edv_ml"])
        assert (explorer.choices.frame_ms, explorer.session.error) == ("31" * (name == "b"), "")
        explorer._on_key("p")
        settle()


def test_a_second_reviewer_is_told_before_replacing_a_verdict(open_first, data, drag, settle):
    one, other = open_first(), open_first()
    name, ef = one.session.title, correct(one, drag)
    one.bar.save()
    other.bar.save()  # While the first is still being written.
    settle()
    assert "was not saved" in one.bar._failure.html + other.bar._failure.html
    loser = one if one.bar._failure.html else other
    loser.bar.save()
    assert "after you opened it" in loser.session.error
    assert (table_in(data)["ef_percent"][name] == rounded(ef)) == (loser is other)
    loser.bar.save()
    settle()
    assert (table_in(data)["ef_percent"][name] == rounded(ef)) == (loser is one)
    assert len(json.loads((data / "out" / name / "review.json").read_text())) == 2
