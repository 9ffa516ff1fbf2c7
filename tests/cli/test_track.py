import json
import subprocess
import sys
import time

import nibabel
import numpy as np
import pandas as pd
import pytest
from numba import njit

from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.cli.display import COMPILING, show_progress
from cardiotrack.cli.main import main
from cardiotrack.image.grid import Grid
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.io.store import open_result
from cardiotrack.simulate.echo import simulate_echo

PHASES = 10


@pytest.fixture(scope="module")
def echo():
    return simulate_echo(size="small", phases=PHASES)


@pytest.fixture(scope="module")
def files(echo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("input")
    mask, grid = echo.contour.labels.values, echo.contour.labels.grid
    write_sequence(folder / "echo.nii.gz", echo.sequence)
    write_nifti(folder / "ed.nii.gz", np.array([0, 3, 2], np.uint8)[mask], grid)
    pd.DataFrame(echo.contour.endo[::380], columns=list("xyz")).to_csv(folder / "points.csv")
    clicks = echo.contour.endo[[0, *echo.contour.template.rim[[0, 24]]]]
    pd.DataFrame(clicks, columns=list("xyz")).to_csv(folder / "clicks.csv")

    write_nifti(folder / "empty.nii.gz", np.zeros_like(mask), grid)
    elsewhere = Grid.from_axes(grid.shape, grid.affine[:3, :3], np.full(3, 900.0))
    write_nifti(folder / "elsewhere.nii.gz", mask, elsewhere)
    write_nifti(folder / "frame.nii.gz", echo.sequence.values[0], grid)
    whole = (folder / "echo.nii.gz").read_bytes()
    (folder / "truncated.nii.gz").write_bytes(whole[: len(whole) * 3 // 4])
    (folder / "far.csv").write_text("x,y,z\n900,0,0\n")
    return folder


@pytest.fixture
def run(files, monkeypatch, capsys):
    monkeypatch.chdir(files)

    def run(line, *more):
        return main([*line.split(), *map(str, more)]), *capsys.readouterr()

    return run


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def test_track_writes_the_public_files(run, echo, tmp_path):
    line = (
        "track echo.nii.gz --contour ed.nii.gz --labels cavity=3,myocardium=2 --points points.csv"
    )
    status, printed, _ = run(f"{line} --septum -1,-0.5,0 --bsa 2 --field --movie --out", tmp_path)
    assert status == 0
    assert "Ejection fraction" in printed

    summary, volumes = summary_in(tmp_path), enclosed_volume(echo.positions) / 1000
    assert (summary["ed_phase"], summary["es_phase"]) == (0, volumes.argmin())
    assert summary["edv_ml"] == pytest.approx(volumes[0], rel=0.02)
    assert summary["ef_percent"] == pytest.approx(100 * (1 - volumes.min() / volumes[0]), abs=6)
    assert summary["gls_percent"] < -10
    assert summary["track_seconds"] > 0
    assert isinstance(summary["notes"], list)

    curves = pd.read_csv(tmp_path / "curves.csv")
    assert list(curves[["phase", "time_ms", "volume_ml"]].count()) == [PHASES] * 3
    labels, images = nibabel.load(tmp_path / "labels.nii.gz"), nibabel.load("echo.nii.gz")
    assert labels.shape == images.shape
    assert labels.affine == pytest.approx(images.affine)
    assert np.array_equal(labels.dataobj[..., 0], nibabel.load("ed.nii.gz").dataobj)
    assert nibabel.load(tmp_path / "motion.nii.gz").shape == (*images.shape, 3)
    assert len(list(tmp_path.glob("surfaces/e*_00?.vtk"))) == 2 * PHASES

    points = pd.read_csv(tmp_path / "points.csv")
    assert list(points) == ["point", "phase", "x", "y", "z"]
    tracks = points[list("xyz")].to_numpy().reshape(-1, PHASES, 3).swapaxes(0, 1)
    assert tracks[0] == pytest.approx(echo.contour.endo[::380], abs=1e-3)
    assert np.linalg.norm(tracks - echo.positions[:, ::380], axis=-1).mean() < 2
    assert open_result(tmp_path / "result.nc")["septum"].values[0] < -0.8
    assert (tmp_path / "report.html").stat().st_size > 10_000
    assert (tmp_path / "movie.gif").read_bytes().startswith(b"GIF")

    reopened = json.loads(run("inspect --json", tmp_path / "result.nc")[1])
    assert {key: summary[key] for key in reopened} == reopened


def test_points_belong_to_an_ed_that_was_found_and_the_notes_say_so(run, echo, tmp_path):
    write_sequence(tmp_path / "late.nii", echo.sequence.roll(phase=4))
    line = "track --contour ed.nii.gz --points points.csv"
    assert run(line, tmp_path / "late.nii", "--out", tmp_path / "out")[0] == 0
    assert "taken to lie at ED, phase 4" in " ".join(summary_in(tmp_path / "out")["notes"])


def test_an_earlier_result_is_replaced_only_when_told_to(run, tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    assert run("track echo.nii.gz --clicks clicks.csv --movie --out", tmp_path)[0] == 0
    clicked = summary_in(tmp_path)
    assert any("three clicks" in note for note in clicked["notes"])

    line = "track echo.nii.gz --contour ed.nii.gz --balance 0.8 --exponent 1 --forward-only"
    status, _, error = run(f"{line} --out", tmp_path)
    assert (status, "--overwrite" in error, summary_in(tmp_path)) == (2, True, clicked)
    assert run(f"{line} --overwrite --out", tmp_path)[0] == 0
    parameters = json.loads(open_result(tmp_path / "result.nc").attrs["parameters"])
    assert parameters.items() >= {"balance": 0.8, "exponent": 1, "backward": False}.items()
    assert (tmp_path / "mine.txt").read_text() == "kept"
    assert not (tmp_path / "movie.gif").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("echo.nii.gz --contour elsewhere.nii.gz", "off the image"),
        ("echo.nii.gz --contour empty.nii.gz", "empty"),
        ("frame.nii.gz --contour ed.nii.gz", "single frame"),
        ("truncated.nii.gz --contour ed.nii.gz", "truncated.nii.gz"),
        ("missing.nii.gz", "missing.nii.gz"),
        ("echo.nii.gz --contour ed.nii.gz --labels cavity=9", "9"),
        ("echo.nii.gz --labels cavity=3", "--contour"),
        ("echo.nii.gz --points far.csv", "--points, point 0 lies off the image"),
        ("echo.nii.gz --septum 1,2", "--septum takes 3 numbers"),
        ("echo.nii.gz --correction es.nii", "PHASE=FILE"),
        ("echo.nii.gz --ed-phase first", "--ed-phase"),
        ("echo.nii.gz --ed-phase -1", "no phase -1"),
        ("echo.nii.gz --view 4ch", "volume"),
        ("echo.nii.gz --model points.csv", "points.csv"),
        ("echo.nii.gz --speed 3", "--speed"),
    ],
)
def test_a_users_error_gets_one_message_and_leaves_nothing(run, tmp_path, arguments, cause):
    status, printed, error = run(f"track {arguments} --out", tmp_path / "out")
    [message] = [line for line in error.splitlines() if not line.startswith(COMPILING)]
    assert (status, printed) == (2, "")
    assert cause in message
    assert not list(tmp_path.iterdir())


def test_inspect_shows_the_images_and_the_contour(run, echo):
    facts = json.loads(run("inspect echo.nii.gz --contour ed.nii.gz --json")[1])
    assert facts.items() >= {"modality": "echo", "phases": PHASES, "cavity_label": 3}.items()
    assert facts["spacing_mm"] == pytest.approx(echo.contour.labels.grid.spacing)
    assert "72, 64, 80" in run("inspect echo.nii.gz")[1]


def test_inspect_shows_a_studys_sorting_and_takes_overrides(run, real_data):
    def views(line):
        facts = json.loads(run(f"inspect --json {line}", real_data / "bivme" / "study.zip")[1])
        return [row["view"] for row in facts["series"]], facts["series"]

    found, rows = views("")
    assert {"sa", "2ch", "3ch", "4ch"} <= set(found)
    assert "3ch" not in views(f"--series {rows[found.index('3ch')]['series']}=unused")[0]


def test_a_trained_model_tracks_and_is_not_overwritten(run, tmp_path):
    model = tmp_path / "model.npz"
    assert run("train motion --simulated 6 --kind dilated --out", model)[0] == 0
    assert run("train motion --simulated 6 --out", model)[0] == 2
    line = "track echo.nii.gz --contour ed.nii.gz --method global --model"
    assert run(line, model, "--out", tmp_path / "out")[0] == 0
    assert "6 simulated hearts" in " ".join(summary_in(tmp_path / "out")["notes"])


@pytest.mark.parametrize("command", ["", "track", "batch", "train motion"])
def test_help_imports_no_numerical_library(command):
    line = [sys.executable, "-X", "importtime", "-m", "cardiotrack", *command.split(), "--help"]
    done = subprocess.run(line, capture_output=True, text=True, encoding="utf-8")
    assert "Usage: cardiotrack" in done.stdout
    assert " numpy\n" not in done.stderr


def test_progress_without_a_terminal_is_a_few_plain_lines(capsys, monkeypatch):
    monkeypatch.setattr("cardiotrack.cli.display.SHORTEST_PAUSE_S", 0.05)
    with show_progress() as progress:
        for step in range(1000):
            progress("Counting", step / 1000)
        time.sleep(0.3)
        assert "Counting (100%)" in (said := capsys.readouterr().err)
        progress("Writing", 0.0)
    assert len(said.splitlines()) < 10
    assert capsys.readouterr().err.startswith("Writing, after ")


def test_tracking_imports_no_slow_library_that_it_does_not_use(files, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "cardiotrack", "track", files / "echo.nii.gz"]
    line += ["--contour", files / "ed.nii.gz", "--out", tmp_path]
    done = subprocess.run(line, capture_output=True, text=True, encoding="utf-8", check=True)
    imported = {said.split("|")[-1].strip() for said in done.stderr.splitlines()}
    assert "numba" in imported
    slow = {"distributed", "scipy.optimize", "scipy.stats", "SimpleITK", "pyvista", "holoviews"}
    assert not imported & {*slow, "sklearn", "matplotlib", "highdicom", "openpyxl"}


def test_compilation_is_announced_once(capsys):
    with show_progress():
        assert njit(lambda x: x + 1)(1) + njit(lambda x: x + 2)(1) == 5
    assert capsys.readouterr().err.count(COMPILING) == 1
