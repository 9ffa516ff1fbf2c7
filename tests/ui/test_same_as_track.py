"""The explorer and ``track`` give the same numbers and files, and reopen each other's results."""

import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from cardiotrack.echo.motion_model import default_model, save_model
from cardiotrack.io.nifti import write_sequence
from cardiotrack.io.store import open_result, save_result
from cardiotrack.messages import InputError
from cardiotrack.mr.valve_detection import default_detector, save_detector
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.run import run_case, track
from cardiotrack.pipeline.saved import record_of
from cardiotrack.segment.atlas import default_atlas, save_atlas
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.ui.explorer.controls import DOWNLOADS

ECHO = "data:echo.nii"


@pytest.fixture(scope="module")
def patient():
    return simulate_echo(size="plane", phases=12)


@pytest.fixture
def data(patient, tmp_path):
    """``other.nii`` differs in its pixels alone, as a patient's second view may."""
    write_sequence(tmp_path / "echo.nii", patient.sequence)
    other = patient.sequence.copy(data=patient.sequence.values[..., ::-1])
    write_sequence(tmp_path / "other.nii", other)
    return tmp_path


def summary_of(explorer):
    assert explorer.session.review.is_tracked, explorer.session.error
    return explorer.display.analysis.measures.summary


def upload(explorer, field, path):
    folder = explorer.session.library.uploads / field
    folder.mkdir()
    shutil.copy(path, folder)
    explorer.session.upload(field, folder)


@pytest.mark.parametrize(("saved_ms", "typed_ms"), [(31, ""), (None, "31"), (31, "45")])
def test_a_result_reopens_whole_whatever_the_frame_time(
    open_explorer, settle, patient, data, saved_ms, typed_ms
):
    drawn = patient.positions[5] + [1.5, 0, 0]
    said = {"contour": patient.contour, "correction": {5: drawn}, "exclude": [3], "bsa": 1.8}
    case = Case(data / "echo.nii")
    save_result(case.analyse(said | {"frame_ms": saved_ms}).result, data / "result.nc")
    explorer = open_explorer(data, study=ECHO, frame_ms=typed_ms)
    upload(explorer, "study", data / "result.nc")
    settle()
    expected = case.analyse(said | {"frame_ms": typed_ms or saved_ms})
    assert summary_of(explorer) == pytest.approx(expected.measures.summary)
    assert (explorer.choices.study, explorer.choices.exclude) == (ECHO, "3")
    assert "corrected" in explorer.viewer.timing["events"][5]

    explorer.choices.param.update(frame_ms="", bsa="")
    settle()
    expected = case.analyse(said | {"bsa": None})
    assert summary_of(explorer) == pytest.approx(expected.measures.summary)


def test_another_views_result_is_neither_contour_nor_reference(open_explorer, patient, data):
    save_result(track(data / "echo.nii", patient.contour), data / "result.nc")
    explorer = open_explorer(data, study="data:other.nii", contour="data:result.nc")
    assert "other images" in explorer.session.error
    assert explorer.display.analysis is None
    explorer = open_explorer(data, study="data:other.nii", reference="data:result.nc")
    assert "other images" in explorer.session.error


def test_a_result_of_version_1_opens_alone_and_measures_anew(open_explorer, settle):
    explorer = open_explorer(Path(__file__).parents[1] / "io/stored", study="data:result_v1.nc")
    edv = summary_of(explorer)["edv_ml"]
    explorer.choices.bsa = "2"
    settle()
    assert summary_of(explorer)["edv_ml_m2"] == pytest.approx(edv / 2)


def check_downloads(explorer, out, labels):
    """All but the time that tracking took is the same."""
    seconds = json.loads((out / "summary.json").read_bytes())["track_seconds"]
    analysis = explorer.display.analysis
    analysis = replace(analysis, result=analysis.result.assign_attrs(track_seconds=seconds))
    for name in map(DOWNLOADS.get, labels):
        content = analysis.export(name)
        if name.endswith(".zip"):
            archive = zipfile.ZipFile(io.BytesIO(content))
            folder = out / "surfaces" if name == "surfaces.zip" else out
            assert len(archive.namelist()) >= 3
            for member in archive.namelist():
                assert archive.read(member) == (folder / member).read_bytes(), member
        elif name.endswith(".nc"):
            (out / "downloaded.nc").write_bytes(content)
            downloaded, written = open_result(out / "downloaded.nc"), open_result(out / name)
            xr.testing.assert_equal(downloaded, written)
            assert json.loads(downloaded.attrs["record"]) == json.loads(written.attrs["record"])
        else:
            is_same = content == (out / name).read_bytes()
            assert is_same, name


def test_every_download_is_what_track_writes(open_explorer, settle, data):
    run_case(data / "echo.nii", data / "out", bsa=1.8, exclude=[3], movie=True)
    explorer = open_explorer(data, study=ECHO, bsa=1.8)
    explorer.choices.exclude = "3"
    settle()
    check_downloads(explorer, data / "out", DOWNLOADS.keys() - {"DICOM"})
    with pytest.raises(InputError, match="the input holds none"):
        explorer.display.analysis.export(DOWNLOADS["DICOM"])


def test_bivmes_report_has_its_name_and_its_long_axis_cines(open_explorer, real_data, tmp_path):
    run_case(real_data / "bivme" / "study.zip", tmp_path / "out")
    explorer = open_explorer(real_data / "bivme", study="data:study.zip")
    check_downloads(explorer, tmp_path / "out", ["Report", "Tables"])
    assert "study.zip" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert set(explorer.display.analysis.long_axis) == {"2ch", "3ch", "4ch"}


def test_a_trained_motion_model_steers_the_combined_tracker(open_explorer, settle, data):
    model = default_model()
    save_model(replace(model, mean_steps=model.mean_steps / 2), data / "weak.npz")
    explorer = open_explorer(data, study=ECHO, balance=0.1)
    built_in = summary_of(explorer)["ef_percent"]
    assert "weak.npz" in explorer._controls._models["model"].widget.groups["Data"]
    upload(explorer, "model", data / "weak.npz")
    settle()
    expected = track(data / "echo.nii", model=data / "weak.npz", balance=0.1)
    np.testing.assert_array_equal(explorer.display.analysis.result.positions, expected.positions)
    assert summary_of(explorer)["ef_percent"] != built_in

    explorer.choices.method = "joint"
    settle()
    assert (explorer.session.review.method, explorer.session.error) == ("joint", "")


def test_a_trained_atlas_and_valve_detector_reach_the_result(open_explorer, tmp_path):
    save_atlas(replace(default_atlas(), trained_on="our clinic"), tmp_path / "atlas.npz")
    detector = default_detector()
    save_detector(detector | {"3ch": detector["2ch"]}, tmp_path / "valve.npz")
    files = {"atlas": "data:atlas.npz", "valve_model": "data:valve.npz"}
    explorer = open_explorer(tmp_path, study="sample:mr", contour="automatic", **files)
    assert explorer.session.error == ""
    record = record_of(explorer.display.analysis.result)
    assert record["atlas"].trained_on == "our clinic"
    used, replaced = record["valve_model"]["3ch"], detector["2ch"]
    np.testing.assert_array_equal(used.hinge.features, replaced.hinge.features)


@pytest.mark.parametrize("key", ["data:../model.npz", "data:link.npz"])
def test_a_model_outside_the_data_folder_is_refused(open_explorer, tmp_path, key):
    save_model(default_model(), tmp_path / "model.npz")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "link.npz").symlink_to(tmp_path / "model.npz")
    explorer = open_explorer(tmp_path / "data", study="sample:plane", model=key)
    assert "outside" in explorer.session.error
    assert explorer.display.analysis is None
