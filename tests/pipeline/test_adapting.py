import pytest

import cardiotrack as ct
from cardiotrack.cli.main import main
from cardiotrack.io.nifti import write_nifti


def test_a_network_adapts_to_a_mask_and_a_result_and_is_kept_in_later_results(tmp_path):
    echo = ct.simulate_echo(size="plane", phases=6)
    ct.write_sequence(tmp_path / "echo.nii", echo.sequence)
    write_nifti(tmp_path / "ed.nii", echo.contour.labels.values, echo.contour.labels.grid)
    ct.save_result(ct.track(tmp_path / "echo.nii", echo.contour), tmp_path / "checked.nc")
    (tmp_path / "cases.csv").write_text(
        "case,input,contour\na,echo.nii,ed.nii\nb,echo.nii,checked.nc"
    )
    command = f"train network echo {tmp_path}/cases.csv --steps 2 --out {tmp_path}/mine.onnx"
    assert main(command.split()) == 0

    summary = ct.run_case(tmp_path / "echo.nii", tmp_path / "out", network=tmp_path / "mine.onnx")
    assert all(word in summary["model_terms"] for word in ("mine", "non-commercial", "CAMUS"))
    assert "Leclerc" in (tmp_path / "out" / "report.html").read_text("utf-8")
    (tmp_path / "mine.onnx").unlink()
    kept = ct.record_of(ct.open_result(tmp_path / "out" / "result.nc"))["network"]
    assert kept.metadata["training_sets"].endswith(",3 user images")


def test_building_anew_needs_its_data_named(tmp_path):
    with pytest.raises(ct.InputError, match="`data` or `open_only`"):
        ct.train_network("mr", tmp_path / "mr.onnx")
