import numpy as np
import pandas as pd
import pytest

from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.cli.main import main
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.messages import InputError
from cardiotrack.pipeline.evaluate import running
from cardiotrack.pipeline.evaluate.patients import labelled_patients, simulated_patient
from cardiotrack.pipeline.evaluate.running import evaluate_patients
from cardiotrack.pipeline.evaluate.scoring import (
    Evaluation,
    as_markdown,
    error_table,
    paired_tests,
    score,
)
from cardiotrack.simulate.echo import cohort, simulate_echo
from tests.shapes import half_ellipsoid, result_of, scaled, squeeze

SPHERE = half_ellipsoid(30, 30)


def shrinking(amount):
    return SPHERE * (1 - amount * squeeze(8))[:, None, None]


def test_errors_of_a_track_that_contracts_too_little():
    truth = np.roll(shrinking(0.3), 6, axis=0)
    found = score(result_of(np.roll(shrinking(0.2), 6, axis=0), ed_phase=6), dict(enumerate(truth)))
    assert found.phases["phase"][found.phases["is_systole"]].tolist() == [0, 1, 2, 6, 7]
    at_es = found.phases.iloc[2]
    assert at_es["cycle_fraction"] == 0.5
    assert at_es["surface_mm"] == pytest.approx(3, rel=0.07)  # Near the rim, the valve is nearer.
    assert at_es["volume_ml"] / at_es["true_volume_ml"] == pytest.approx((8 / 7) ** 3)
    assert found.case.iloc[0][["ef_percent", "true_ef_percent"]].tolist() == pytest.approx(
        [48.8, 65.7]
    )


def test_table_leaves_out_ed_and_tests_by_patient():
    ed, parts = half_ellipsoid(), {}
    truth = {phase: scaled(ed, squeeze(4))[phase] for phase in range(4)}
    for method, shortfall in (("local", 0.1), ("combined", 0.02)):
        for case in range(4):
            tracked = scaled(ed, squeeze(4), 0.3 - shortfall * (1 + case / 10))
            parts[f"{case}", "", method] = score(result_of(tracked), truth)
    evaluation = Evaluation(
        *(
            pd.concat(
                {k: getattr(v, part) for k, v in parts.items()},
                names=["case", "group", "method", "row"],
            ).reset_index()
            for part in ("phases", "case", "segments")
        ),
        notes=[],
    )
    table = error_table(evaluation).set_index(["part", "method", "error"])
    counts = [
        table["count"][part, "local", "volume_ml"] for part in ("overall", "systole", "diastole")
    ]
    assert counts == [12, 8, 4]
    lost = 85 * (0.7**2 - (0.8 + np.arange(4) / 100) ** 2)
    assert table["mean"]["overall", "local", "ef_points"] == pytest.approx(lost.mean())
    assert (paired_tests(evaluation)["smaller"] == "combined").all()
    rows = [line for line in as_markdown(evaluation).splitlines() if line.startswith("| overall")]
    assert [row.count("*") for row in rows] == [0, 3]


def test_no_patient_trains_their_own_model(monkeypatch):
    patients = [
        simulated_patient("echo", one | {"size": "plane", "phases": 8}) for one in cohort(4)
    ]
    train, seen = running.train_motion_model, []

    def spy(trajectories):
        seen.append(
            [n for n, p in enumerate(patients) if any(p.trajectory is t for t in trajectories)]
        )
        return train(trajectories)

    monkeypatch.setattr(running, "train_motion_model", spy)
    evaluation = evaluate_patients(patients, "echo", methods=["global"])
    assert seen[:4] == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert len(evaluation.phases) == 32


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder, simulated = tmp_path_factory.mktemp("cohort"), simulate_echo(size="plane", phases=10)
    grid = grid_of(simulated.sequence)
    masks = np.stack([voxelise(curve, grid) for curve in simulated.positions]).astype(np.uint8)
    write_sequence(folder / "echo.nii", simulated.sequence)
    write_nifti(folder / "all.nii", masks, grid)
    for phase in (0, 4):
        write_nifti(folder / f"at{phase}.nii", masks[phase], grid)
    return folder


def case_list(folder, text):
    (folder / "cases.csv").write_text(text)
    return folder / "cases.csv"


def test_a_users_cohort_with_all_or_some_phases(labelled, tmp_path):
    rows = "case,input,reference\nall,echo.nii,all.nii\nsome,echo.nii,0=at0.nii;4=at4.nii\n"
    arguments = [f"{case_list(labelled, rows)}", "--method", "joint", "--out", f"{tmp_path}"]
    assert main(["evaluate", "echo", *arguments]) == 0
    phases = pd.read_csv(tmp_path / "phases.csv").set_index(["case", "phase"])
    assert phases.loc["some"].index.tolist() == [0, 4]
    assert phases["surface_mm"]["some", 4] == pytest.approx(
        phases["surface_mm"]["all", 4], abs=0.05
    )
    assert phases["surface_mm"].max() < 2
    assert {path.name[6] for path in tmp_path.glob("figure*.png")} == set("234567")
    assert "shipped motion model" in (tmp_path / "errors.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("input\necho.nii", "under 'reference'"),
        ("input,reference\necho.nii,0=at0.nii", "at least one other phase"),
        ("input,reference\necho.nii,at0.nii", "has 1 phases"),
        ("input,reference\necho.nii,0=at0.nii;12=at4.nii", "no phase 12"),
        ("input,reference,balance\necho.nii,all.nii,1", "balance does not apply"),
    ],
)
def test_faults_in_a_case_list_name_the_case(labelled, rows, message):
    with pytest.raises(InputError, match=f"Case 'echo.nii'.*{message}"):
        labelled_patients(case_list(labelled, rows), modality="echo")


@pytest.mark.parametrize(
    "options", [["--count", "0"], ["--count", "1", "--method", "best"], ["a.csv", "--seed", "3"]]
)
def test_bad_options_leave_nothing(options, tmp_path):
    assert main(["evaluate", "echo", *options, "--out", f"{tmp_path}/out"]) == 2
    assert not (tmp_path / "out").exists()


def test_a_simulated_study_gives_the_mr_papers_figures(tmp_path):
    assert main(["evaluate", "mr", "--count", "1", "--size", "small", "--out", f"{tmp_path}"]) == 0
    assert {path.name[6] for path in tmp_path.glob("figure*.svg")} == set("1456")
    assert pd.read_csv(tmp_path / "cases.csv")["surface_mm"][0] < 1
