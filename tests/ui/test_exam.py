import json

import pandas as pd
import pytest

from cardiotrack.pipeline import batch
from cardiotrack.pipeline.case_list import read_cohort
from tests.exams import camus_frames, write_exam, write_loop
from tests.ui.conftest import run_batch

CASES = """case,input,patient,visit,group,sex
exam,exam,p0,,a,
four,exam/one/A,p1,1,b,F
two,exam/two/C,p1,1,b,
later,exam/one/B,p1,2,b,
stranger,stranger.dcm,p1,2,b,
nameless,missing.dcm,#N/A,,,
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory, real_data):
    data = tmp_path_factory.mktemp("data")
    write_exam(data / "exam", real_data)
    write_loop(data / "stranger.dcm", camus_frames(real_data, "2CH"), PatientID="another")
    (data / "cases.csv").write_text(CASES)
    run_batch(data)
    return data


def patients(data):
    return pd.read_csv(data / "out/by-patient/patients.csv")


def review(open_explorer, study, case):
    result = f"data:out/{case}/result.nc"
    return open_explorer(
        study[0], study=f"data:{study[1]}", contour=result, case=f"data:out/{case}"
    )


def widen(explorer, drag):
    analysis = explorer.display.analysis
    phase = analysis.measures["es_phase"]
    wall = analysis.result["positions"].values[phase]
    drag(explorer, "endo", phase, wall[8], 0.4 * (wall[8] - wall.mean(axis=0)))


def test_a_batch_gives_a_row_for_each_patient_and_visit(data):
    exam, files, mixed = patients(data).to_dict("records")
    assert files["views"] == "four as 4ch, two as 2ch" and files["group"] == "b"
    assert files["sex"] == "female"
    assert files["ef_percent"] == pytest.approx(exam["ef_percent"], abs=0.06)
    assert mixed["status"] == "failed" and "PatientID differs" in mixed["reason"]
    assert len(pd.read_csv(data / "out/cohort.csv")) == 6


def test_each_view_of_an_exam_is_corrected_and_saved(data, open_explorer, drag, settle):
    explorer, before = (
        review(open_explorer, (data, "exam"), "exam"),
        patients(data)["ef_percent"][0],
    )
    assert list(explorer.display.beside) == ["2ch"]
    assert explorer.display.whole.measures["ef_percent"] == pytest.approx(before, abs=0.06)
    efs = [before]
    for view in ("2ch", "4ch"):
        explorer.choices.view = view
        settle()
        assert explorer.display.whole.measures["ef_percent"] == pytest.approx(efs[-1], abs=0.06)
        widen(explorer, drag)
        efs.append(explorer.display.whole.measures["ef_percent"])
        assert efs[-1] < efs[-2] - 0.5
    explorer.bar.save()
    settle()
    summary = json.loads((data / "out/exam/summary.json").read_text())
    assert summary["review"] == "corrected" and "C: Dragged" in summary["review_changes"]
    assert patients(data)["ef_percent"][0] == pytest.approx(efs[-1], abs=0.06)

    (data / "exam.csv").write_text("case,input\nexam,exam")
    listed = read_cohort(data / "exam.csv", {}, out=data / "out")[0]
    assert batch._run(listed, out=data / "out", overwrite=True) == ""
    rerun = json.loads((data / "out/exam/summary.json").read_text())
    assert (rerun["review"], rerun["ef_percent"]) == ("corrected", summary["ef_percent"])

    explorer._series.set_role("B", "4ch")
    settle()
    whole = explorer.display.whole
    assert whole.summary["views"] == "B as 4ch, C as 2ch" and list(whole.record["per_loop"]) == [
        "C"
    ]


def test_a_patients_row_follows_the_review_of_its_cases(data, open_explorer, drag, settle):
    explorer, before = review(open_explorer, (data, "exam/two/C"), "two"), patients(data)
    widen(explorer, drag)
    explorer.bar.save()
    settle()
    assert patients(data)["ef_percent"][1] < before["ef_percent"][1] - 0.5
    (data / "out/by-patient/patients.csv").write_text("mine")
    explorer.bar.reason.value = "Foreshortened"
    explorer.bar._give("rejected")
    settle()
    row = patients(data).iloc[1]
    assert row["volume_method"].startswith("single-plane") and "rejected" in row["reason"]
    assert not (data / "out/by-patient/p1 1").exists()
    assert [path.read_text() for path in data.glob("out/by-patient/*-edited-*")] == ["mine"]
