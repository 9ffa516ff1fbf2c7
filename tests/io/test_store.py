import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from cardiotrack.echo.motion_model import load_model
from cardiotrack.io.store import open_arrays, open_result, save_arrays, save_result
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.result.dataset import contour_of, deformation_of

STORED = Path(__file__).with_name("stored")
"""A file of each format version, from simulated hearts. They are never written anew."""


def test_a_result_of_version_1_can_be_measured_and_still_moves_points():
    result = open_result(STORED / "result_v1.nc")
    assert measure(result).summary["ef_percent"] == pytest.approx(62.0, abs=0.5)
    moved = deformation_of(result).trajectories(contour_of(result).endo)
    np.testing.assert_allclose(moved, result["positions"], atol=0.5)


def test_a_motion_model_of_version_1():
    model = load_model(STORED / "motion_model_v1.npz")
    assert model.variance_shares == pytest.approx([0.911, 0.089], abs=0.001)


@pytest.fixture
def stored(tmp_path, small_result):
    save_result(small_result, tmp_path / "result.nc")
    return tmp_path / "result.nc"


def test_a_result_reopens_whole_and_can_be_saved_over_itself(stored, small_result):
    save_result(open_result(stored), stored)
    reopened = open_result(stored)
    stored.unlink()
    xr.testing.assert_identical(reopened, small_result)
    points = contour_of(reopened).endo
    np.testing.assert_array_equal(
        deformation_of(reopened).trajectories(points),
        deformation_of(small_result).trajectories(points),
    )


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    arrays.arrays(
        arrays.scalar_dtypes() | arrays.unicode_string_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_any_array_survives(array):
    with tempfile.TemporaryDirectory() as folder:
        save_arrays(path := Path(folder, "model"), "model", {"values": array})
        reopened = open_arrays(path, "model")
    assert list(reopened) == ["values"]
    np.testing.assert_array_equal(reopened["values"], array, strict=True)


def test_pickles_are_neither_written_nor_read(tmp_path):
    objects = np.array([{"a": 1}])
    with pytest.raises(ValueError, match="pickle"):
        save_arrays(tmp_path / "a.npz", "model", {"values": objects})
    assert not list(tmp_path.iterdir())
    np.savez(tmp_path / "a.npz", format="model", format_version=1, values=objects)
    with pytest.raises(InputError, match=r"a.npz cannot be read"):
        open_arrays(tmp_path / "a.npz", "model")


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ({}, "not a cardiotrack model"),
        ({"format": "atlas", "format_version": 1}, "holds a cardiotrack atlas"),
        ({"format": "model", "format_version": 99}, "version 99.*Upgrade"),
    ],
)
def test_another_kind_or_a_later_version(tmp_path, marks, cause):
    np.savez(tmp_path / "a.npz", values=1, **marks)
    with pytest.raises(InputError, match=cause):
        open_arrays(tmp_path / "a.npz", "model")


def test_a_cut_result(stored):
    stored.write_bytes(stored.read_bytes()[:-2000])
    with pytest.raises(InputError, match=r"result.nc cannot be read"):
        open_result(stored)


def test_a_result_past_the_limit(stored, monkeypatch):
    monkeypatch.setattr("cardiotrack.io.store.WHOLE_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="too large"):
        open_result(stored)


def test_a_result_draws_on_no_other_file(stored, tmp_path):
    (tmp_path / "other").write_bytes(b"1234")
    with h5py.File(stored, "a") as file:
        file.create_dataset("more", (4,), "u1", external=[(str(tmp_path / "other"), 0, 4)])
    with pytest.raises(InputError, match="refers to other files"):
        open_result(stored)
