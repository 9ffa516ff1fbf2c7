"""One heart, saved in any form, unit or axis order, gives the same numbers."""

import gzip

import numpy as np
import pytest

from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.pipeline.run import run_case, track
from cardiotrack.simulate.echo import simulate_echo
from tests.io import writers


def as_nifti(folder, values, mask, grid):
    return writers.write_nifti(folder / "a.nii", values, grid), writers.write_nifti(
        folder / "m.nii", mask, grid
    )


def with_axes_turned_and_mirrored(folder, values, mask, grid):
    steps = grid.affine[:3, [2, 0, 1]] * [-1, 1, 1]
    origin = grid.to_lps([0, 0, grid.shape[0] - 1])
    values, mask = (np.moveaxis(array, -3, -1)[..., ::-1] for array in (values, mask))
    return as_nifti(folder, values, mask, Grid.from_axes(mask.shape, steps, origin))


def as_frames_in_metres(folder, values, mask, grid):
    in_metres = Grid(grid.shape, np.diag([1e-3, 1e-3, 1e-3, 1]) @ grid.affine)
    for number, frame in enumerate(values, 1):
        writers.write_itk(folder / f"Patient1_{number}.mhd", frame.astype(np.float32), in_metres)
    return folder, writers.write_itk(folder / "Patient1_1_gt.mhd", mask, in_metres)


def as_slicer_sequence(folder, values, mask, grid):
    path = writers.write_slicer_nrrd(
        folder / "a.seq.nrrd", values, grid, time_first=True, encoding="raw"
    )
    return path, writers.write_itk(folder / "m.nrrd", mask, grid)


def mask_at_the_origin(folder, mask, grid):
    return writers.write_itk(folder / "m.mha", mask, Grid(grid.shape, np.diag([*grid.spacing, 1])))


def as_qlab(folder, values, mask, grid):
    return writers.write_qlab(folder / "a.dcm", values, grid.spacing), mask_at_the_origin(
        folder, mask, grid
    )


def as_ultrasound_loop(folder, values, mask, grid):
    loop = writers.ultrasound_loop(values[:, 0], cm=grid.spacing / 10)
    return writers.save(loop, folder / "a.dcm"), mask_at_the_origin(folder, mask, grid)


def as_video(folder, values, mask, grid):
    path = writers.write_video(folder / "a.mp4", values, "libx264")
    return path, writers.write_nifti(folder / "m.nii", mask, Grid(grid.shape, np.eye(4)))


def volumes_ml(form, folder, echo):
    grid = grid_of(echo.sequence)
    images, contour = form(folder, echo.sequence.values, echo.contour.labels.values, grid)
    sequence = open_sequence(images, spacing=grid.spacing[:2] if form is as_video else None)
    result = track(sequence, open_contour(contour, sequence), modality="echo", ed_phase=0)
    volumes = enclosed_volume(result["positions"].values) / 1000
    return volumes[0], volumes.min()


@pytest.fixture(scope="module")
def hearts(small_echo, tmp_path_factory):
    echoes = {"volume": small_echo, "plane": simulate_echo(size="plane", phases=12)}
    return {
        kind: (echo, volumes_ml(as_nifti, tmp_path_factory.mktemp(kind), echo))
        for kind, echo in echoes.items()
    }


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("volume", with_axes_turned_and_mirrored),
        ("volume", as_frames_in_metres),
        ("volume", as_slicer_sequence),
        ("volume", as_qlab),
        ("plane", as_ultrasound_loop),
        ("plane", as_video),
    ],
)
def test_volumes_agree_to_one_per_cent_and_ef_to_half_a_point(tmp_path, hearts, kind, form):
    echo, (edv, esv) = hearts[kind]
    found = volumes_ml(form, tmp_path, echo)
    assert found == pytest.approx((edv, esv), rel=0.01)
    assert 100 * found[1] / found[0] == pytest.approx(100 * esv / edv, abs=0.5)


def test_no_output_holds_the_patient_s_identity(tmp_path, hearts):
    echo, _ = hearts["plane"]
    values, mask = echo.sequence.values, echo.contour.labels.values
    images, contour = as_ultrasound_loop(tmp_path, values, mask, grid_of(echo.sequence))
    run_case(images, tmp_path / "out", contour=contour)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert {"report.html", "result.nc", "labels.nii.gz"} <= {path.name for path in files}
    for path in files:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for value in ("Quixote", *writers.PATIENT.values()):
            assert value.encode() not in content
