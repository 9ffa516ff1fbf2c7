import json
import shlex
from typing import get_args

import pandas as pd
import pytest

from cardiotrack.cli.main import main
from cardiotrack.cli.simulate import Kind
from cardiotrack.io.contour import open_contour, open_contour_sequence
from cardiotrack.io.sequence import open_sequence
from cardiotrack.pipeline.case_list import read_cohort
from cardiotrack.simulate.heart import KINDS

QUICK = ["--size", "small", "--phases", "3"]


def read_json(path):
    return json.loads(path.read_text())


def test_the_printed_command_tracks_the_simulated_echo(tmp_path, capsys):
    out = tmp_path / "my patient"
    assert main(["simulate", "echo", "--out", str(out), "--size", "small"]) == 0
    _, *command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert main([*command, "--points", str(out / "ed_points.csv")]) == 0
    true, found = (read_json(out / name / "summary.json") for name in ("truth", "tracked"))
    assert found["edv_ml"] == pytest.approx(true["edv_ml"], rel=0.02)
    assert found["ef_percent"] == pytest.approx(true["ef_percent"], abs=6)
    true, found = (pd.read_csv(out / name / "points.csv") for name in ("truth", "tracked"))
    assert found[["point", "phase"]].equals(true[["point", "phase"]])
    assert (found - true)[["x", "y", "z"]].abs().mean().max() < 1.5
    assert len(list((out / "truth" / "surfaces").glob("*.vtk"))) == 2 * 20


def test_a_cohort_comes_with_a_case_list(tmp_path):
    assert main(["simulate", "echo", "--out", str(tmp_path), "--count", "3", *QUICK]) == 0
    cases = read_cohort(tmp_path / "cases.csv", {}, out=tmp_path / "out")
    assert [case.columns["acoustic_window"] for case in cases] == ["good", "good", "poor"]
    assert all(case.input.exists() and case.record["contour"].exists() for case in cases)
    assert len(open_contour_sequence(tmp_path / cases[0].columns["reference"])) == 3
    true = read_json(cases[0].input.parent / "truth" / "summary.json")
    assert list(cases[0].record["septum"]) == true["septum"]


def test_mr_is_written_as_dicom_with_its_mask_and_truth(tmp_path):
    assert main(["simulate", "mr", "--out", str(tmp_path), "--series", "sa, 2ch", *QUICK]) == 0
    stack = open_sequence(tmp_path / "dicom")
    assert open_contour(tmp_path / "ed_labels.nii.gz", stack).epi is not None
    shifts = pd.read_csv(tmp_path / "truth" / "shifts.csv")
    assert shifts["name"].value_counts().to_dict() == {"sa": stack.sizes["z"], "2ch": 1}
    assert len(pd.read_csv(tmp_path / "truth" / "valve.csv")) == 2 * 4


def test_an_earlier_run_is_replaced_only_when_asked(tmp_path):
    command = ["simulate", "echo", "--out", str(tmp_path), *QUICK]
    assert main(command) == 0
    assert main([*command, "--seed", "1"]) == 2
    assert read_json(tmp_path / "truth" / "summary.json")["seed"] == 0
    assert main([*command, "--seed", "1", "--overwrite"]) == 0
    assert read_json(tmp_path / "truth" / "summary.json")["seed"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["echo", "--phases", "1"], "phases"),
        (["echo", "--count", "0"], "at least one"),
        (["echo", "--scale", "nan"], "scale"),
        (["mr", "--series", "sa,5ch"], "5ch"),
    ],
)
def test_a_mistake_gets_one_message_and_no_files(tmp_path, capsys, arguments, cause):
    assert main(["simulate", *arguments, "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_command_offers_every_kind_of_heart():
    assert get_args(Kind) == KINDS
