import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cardiotrack as ct
from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.cli.main import main
from cardiotrack.io.nifti import write_nifti
from cardiotrack.pipeline import case as stages
from cardiotrack.pipeline import tracking
from cardiotrack.pipeline.record import OPTIONS

STORED = Path(__file__).parents[1] / "io" / "stored"


@pytest.fixture(scope="module")
def echo():
    return ct.simulate_echo(size="plane", phases=10)


@pytest.fixture(scope="module")
def tracked(echo, tmp_path_factory):
    """A run with many options, whose contour files and model are then deleted."""
    folder, grid = tmp_path_factory.mktemp("case"), ct.grid_of(echo.sequence)
    (files := folder / "files").mkdir()
    ct.write_sequence(folder / "echo.nii", echo.sequence)
    write_nifti(files / "ed.nii", echo.contour.labels.values, grid)
    write_nifti(files / "at4.nii", voxelise(echo.positions[2], grid).astype(np.uint8), grid)
    shutil.copy(STORED / "motion_model_v1.npz", files / "model.npz")
    options = f"--contour {files}/ed.nii --correction 4={files}/at4.nii --model {files}/model.npz "
    options += "--exclude 3 --bsa 1.9 --frame-ms 50 --septum -1,0,0 --no-mirrored --balance 0.7"
    assert main(["track", f"{folder}/echo.nii", "--out", f"{folder}/out", *options.split()]) == 0
    shutil.rmtree(files)
    return folder


def numbers(summary):
    return {k: v for k, v in summary.items() if isinstance(v, float) and k != "track_seconds"}


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_result_as_the_contour_gives_the_same_numbers(tracked, tmp_path):
    again = ct.run_case(tracked / "echo.nii", tmp_path, contour=tracked / "out" / "result.nc")
    first = summary_in(tracked / "out")
    assert numbers(again) == pytest.approx(numbers(first))
    assert (again["method"], again["notes"]) == ("combined", first["notes"])


def test_a_reopened_result_measures_as_its_summary_and_names_no_path(tracked):
    result = ct.open_result(tracked / "out" / "result.nc")
    expected = numbers(summary_in(tracked / "out"))
    assert {key: ct.measure(result)[key] for key in expected} == pytest.approx(expected)
    assert str(tracked) not in str(result.attrs)


def test_what_is_said_now_goes_before_what_was_saved(tracked):
    saved = tracked / "out" / "result.nc"
    result = ct.track(tracked / "echo.nii", saved, frame_ms=25, exclude=[], method="joint")
    assert (result["time_ms"].values[1], result.attrs["method"]) == (25, "joint")
    record = ct.record_of(result)
    assert (record["exclude"], record["bsa"], list(record["correction"])) == ((), 1.9, [4])


def test_a_result_of_other_images_is_refused(echo, tracked):
    other = echo.sequence.copy(data=echo.sequence.data[:, :, :, ::-1])
    with pytest.raises(ct.InputError, match="other images"):
        ct.track(other, tracked / "out" / "result.nc")
    with pytest.raises(ct.InputError, match="another spacing"):
        ct.track(tracked / "echo.nii", tracked / "out" / "result.nc", spacing=0.9)


def test_one_real_view_is_no_contour_for_another(real_data):
    views = [
        real_data / f"camus/patient0005/patient0005_{n}CH_half_sequence.nii.gz" for n in (4, 2)
    ]
    with pytest.raises(ct.InputError, match="other images"):
        ct.track(views[1], ct.track(views[0]))


def test_a_result_of_version_1_brings_back_its_choices(echo, tmp_path):
    result = ct.track(echo.sequence, echo.contour, correction={4: echo.positions[2]}, exclude=[3])
    old = result.drop_vars([name for name in result.data_vars if name.startswith("record_")])
    for name in ("record", "pixel_digest", "warnings"):
        del old.attrs[name]
    old.assign_attrs(
        format="result",
        format_version=1,
        doubts=json.dumps(["It is doubtful. Check --ed-phase."]),
        measured_with=json.dumps({"excluded": [3], "bsa_m2": None}),
    ).to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    [warning] = ct.measure(ct.open_result(tmp_path / "old.nc")).quality.warnings
    assert warning.cause == "It is doubtful. Check `ed_phase`."
    again, expected = ct.measure(ct.track(echo.sequence, tmp_path / "old.nc")), ct.measure(result)
    for key in ("ef_percent", "gls_percent"):
        assert again[key] == pytest.approx(expected[key], abs=0.05)


def test_a_change_runs_only_the_stages_that_depend_on_it(echo, monkeypatch):
    calls = []

    def counted(function):
        return lambda *args, **keywords: (
            calls.append(function.__name__) or function(*args, **keywords)
        )

    monkeypatch.setattr(stages, "starting_contour", counted(stages.starting_contour))
    for name in ("track_echo", "prepare_combination"):
        monkeypatch.setattr(tracking, name, counted(getattr(tracking, name)))
    case, record = ct.Case(echo.sequence), {"contour": echo.contour}
    changes = [{}, {"bsa": 2}, {"frame_ms": 20}, {"balance": 0.2}, {"balance": 0.8}, {}]
    results = [case.analyse(record | change).result for change in changes]
    assert calls == ["starting_contour", "track_echo", "prepare_combination"]
    assert results[2]["time_ms"].values[1] == 20 != results[5]["time_ms"].values[1]
    assert "20 ms" in results[2].attrs["notes"] and "20 ms" not in results[5].attrs["notes"]


def test_no_file_is_read_outside_the_roots(tracked, tmp_path):
    (tmp_path / "points.csv").write_text("x,y,z\n0,0,0\n")
    case = ct.Case(tracked / "echo.nii", roots=[tracked])
    for option in ("contour", "points", "model"):
        with pytest.raises(ct.InputError, match="outside"):
            case.analyse({option: tmp_path / "points.csv"})


def test_every_option_is_a_documented_keyword_and_a_slip_is_named(echo):
    assert set(OPTIONS) < set(inspect.signature(ct.track).parameters)
    assert "square metres" in ct.track.__doc__
    with pytest.raises(TypeError, match="Is it 'septum'"):
        ct.track(echo.sequence, septm=(1, 0, 0))
