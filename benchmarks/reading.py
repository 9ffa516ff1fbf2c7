"""Time and memory of reading and writing, beside the usual library for each form.

Each measurement has its own process. Times are processor seconds, without imports.
"""

import multiprocessing
import os
import resource
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import process_time

import dask.array as da
import nibabel
import nrrd
import numpy as np
import pydicom
import SimpleITK as sitk

from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.nifti import write_nifti
from cardiotrack.io.study import open_study
from cardiotrack.pipeline.opening import open_sequence

RUNS = 3
BEATS = 18  # 1.7 GB at the paper's size.


def read_all(path: Path) -> None:
    open_sequence(path).compute()


def shuffled(count: int) -> list[int]:
    """Dask asks for frames in no fixed order."""
    return np.random.default_rng(0).permutation(count).tolist()


def read_frames(path: Path) -> None:
    sequence = open_sequence(path)
    for phase in shuffled(len(sequence)):
        sequence[phase].compute()


def read_one_beat(path: Path) -> None:
    open_sequence(path, beat=BEATS // 2).compute()


def read_study(path: Path) -> None:
    da.compute(*(one.data for one in open_study(path).series))


def write_masks(path: Path) -> None:
    masks = np.load(path)
    write_nifti(path.with_suffix(".nii.gz"), masks, Grid(masks.shape[1:], np.eye(4)))


def nibabel_read(path: Path) -> None:
    np.asarray(nibabel.load(path, mmap=False).dataobj)


def nibabel_read_frames(path: Path) -> None:
    proxy = nibabel.load(path, mmap=False, keep_file_open=True).dataobj
    for phase in shuffled(proxy.shape[3]):
        np.asarray(proxy[..., phase])


def itk_read(path: Path) -> None:
    sitk.GetArrayFromImage(sitk.ReadImage(path))


def nibabel_write(path: Path) -> None:
    nibabel.Nifti1Image(np.load(path).T, np.eye(4)).to_filename(path.with_suffix(".nii.gz"))


def pydicom_read(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        np.concatenate(
            [pydicom.dcmread(archive.open(name)).pixel_array.ravel() for name in archive.namelist()]
        )


def _measured(work: Callable[[Path], None], path: Path) -> tuple[float, float]:
    da.zeros(1).compute()  # Dask imports its schedulers on first use.
    began = process_time()
    work(path)
    return process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(work: Callable[[Path], None], path: Path) -> tuple[float, float]:
    """Seconds and peak MB of the fastest run."""
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return min(pool.map(_measured, [work] * RUNS, [path] * RUNS))


def compare(
    title: str,
    work: Callable[[Path], None],
    peer_name: str,
    peer: Callable[[Path], None],
    path: Path,
) -> tuple[str, ...]:
    (seconds, memory), (peer_seconds, peer_memory) = measure(work, path), measure(peer, path)
    ratios = f"{seconds / peer_seconds:.2f}", f"{memory / peer_memory:.2f}"
    return title, f"{seconds:.2f}", f"{memory:.0f}", peer_name, *ratios


def write_inputs(folder: Path) -> None:
    echo = cached_echo(size="paper")
    frames, grid = echo.sequence.values, grid_of(echo.sequence)
    write_nifti(folder / "echo.nii.gz", frames, grid)
    write_nifti(
        folder / "long.nii", da.concatenate([da.from_array(frames, name=False)] * BEATS), grid
    )
    volumes = sitk.JoinSeries([sitk.GetImageFromArray(frame) for frame in frames])
    sitk.WriteImage(volumes, folder / "echo.mha", useCompression=True)
    header = {"kinds": ["list", *["domain"] * 3], "encoding": "raw"}
    nrrd.write(str(folder / "echo.seq.nrrd"), np.moveaxis(frames.T, 3, 0), header)
    np.save(folder / "masks.npy", np.stack([echo.contour.labels.values] * len(frames)))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        study = Path(os.environ["CARDIOTRACK_DATA"], "bivme", "study.zip")
        echo, long, masks = folder / "echo.nii.gz", folder / "long.nii", folder / "masks.npy"
        mha, sequence = folder / "echo.mha", folder / "echo.seq.nrrd"
        rows = [
            ("Read 160x144x208x20 `.nii.gz`", read_all, "nibabel", nibabel_read, echo),
            ("The same, frames in any order", read_frames, "nibabel", nibabel_read_frames, echo),
            ("The same as compressed `.mha`", read_all, "SimpleITK", itk_read, mha),
            ("The same as `.seq.nrrd`, time first", read_all, "SimpleITK", itk_read, sequence),
            ("Write as many masks, `.nii.gz`", write_masks, "nibabel", nibabel_write, masks),
            (
                "Find and read one beat of 1.7 GB",
                read_one_beat,
                "nibabel, whole",
                nibabel_read,
                long,
            ),
            ("Sort and read the `bivme` zip", read_study, "pydicom, unsorted", pydicom_read, study),
        ]
        header = ("Work", "Seconds", "Peak MB", "Peer", "Time / peer's", "Memory / peer's")
        print_table(header, [compare(*row) for row in rows])


if __name__ == "__main__":
    main()
