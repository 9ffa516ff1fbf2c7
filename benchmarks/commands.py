"""What a user waits for, by the wall clock: whole commands, a batch's cases, and edits.

python -m benchmarks.commands [RELEASE]

RELEASE is a checkout of another version, whose commands are timed in turn with these. Run it on
an otherwise idle machine, with the data sets under CARDIOTRACK_DATA.
"""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd

from benchmarks.running import CARDIOTRACK, run, write_case
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.pipeline.batch import run_batch
from cardiotrack.pipeline.case import Case
from cardiotrack.simulate.echo import cohort

DATA = Path(os.environ["CARDIOTRACK_DATA"]).absolute()
VIEW = DATA / "camus/patient0001/patient0001_4CH_half_sequence.nii.gz"
MASK = DATA / "camus/patient0001/patient0001_4CH_ED_gt.nii.gz"
STACK = DATA / "sunnybrook/SCD0000101.zip"
STUDY = DATA / "bivme/study.zip"
IMPORTS = (sys.executable, "-c", "import dask.array, nibabel, numba, scipy.ndimage, xarray")
RUNS, WORKERS = 3, 2


def timed(command: tuple[object, ...], folder: str | None) -> float:
    """Unlike ``run``, it does not watch the process, which would take time from it."""
    began = perf_counter()
    subprocess.run([str(part) for part in command], cwd=folder, capture_output=True, check=True)
    return perf_counter() - began


def command_rows(volume: Path, out: Path, release: str | None) -> list[list[object]]:
    track = (*CARDIOTRACK, "track", "--out", out, "--overwrite")
    commands = {
        "Importing numba, dask, xarray, SciPy and nibabel": (IMPORTS, ""),
        "`track --help`": ((*CARDIOTRACK, "track", "--help"), ""),
        "`track`, 2-D echo": ((*track, VIEW), 1.7),
        "`track`, 2-D echo with a mask": ((*track, VIEW, "--contour", MASK), ""),
        "`track`, 3-D echo": ((*track, volume), 2.5),
        "`track`, `tee-4d`": ((*track, DATA / "tee-4d/img4d_11f.nii.gz"), ""),
        "`track`, MR stack": ((*track, STACK), 3),
        "`track`, MR study": ((*track, STUDY), 3.5),
        "`track`, `amrg-tagged`": ((*track, DATA / "amrg-tagged/study.zip"), ""),
    }
    peaks = {label: run(*line).peak_mb for label, (line, _) in commands.items()}  # And compiles.
    # ``python -m`` takes the package from the working folder.
    runs = {(label, cwd): [] for label in commands for cwd in dict.fromkeys([None, release])}
    for _ in range(RUNS):
        for (label, cwd), own in runs.items():
            own.append(timed(commands[label][0], cwd))
    unit, rows = min(next(iter(runs.values()))), []
    for label, (_, target) in commands.items():
        seconds = min(runs[label, None])
        row = [label, f"{seconds:.2f}", f"{seconds / unit:.1f}", target, f"{peaks[label]:.0f}"]
        rows.append([*row, f"{min(runs[label, release]):.2f}"] if release else row)
    return rows


def seconds_a_case(folder: Path, inputs: list[Path]) -> float:
    """From when each worker has finished its first case, and so has its imports behind it."""
    folder.mkdir()
    pd.DataFrame({"case": range(len(inputs)), "input": inputs}).to_csv(
        folder / "cases.csv", index=False
    )
    finished = {}

    def note(_: str, done: float) -> None:
        finished.setdefault(round(done * len(inputs)), perf_counter())

    table = run_batch(folder / "cases.csv", folder / "out", workers=WORKERS, progress=note)
    assert (table["status"] == "ok").all()
    return (finished[len(inputs)] - finished[WORKERS]) / (len(inputs) - WORKERS)


def seconds_an_edit(images: Path) -> float:
    """Tracking and measuring again once the ED contour has moved, as after a drag in the app."""
    case = Case(images)
    found, waits = case.contour(case.analyse({}).record), []
    for scale in (0.98, 0.96):
        centre = found.endo.mean(axis=0)
        moved = replace(found, endo=centre + scale * (found.endo - centre), labels=None)
        began = perf_counter()
        case.analyse({"contour": moved})
        waits.append(perf_counter() - began)
    return min(waits)


def main(release: str | None = None) -> None:
    with TemporaryDirectory() as name:
        folder, volume = Path(name), Path(name, "volume.nii.gz")
        write_case(cached_echo(**cohort(1)[0], size="paper"), volume)
        header = ["Command", "Seconds", "Times the imports", "Target", "Peak MB"]
        header += ["The other version's seconds"] if release else []
        print_table(header, command_rows(volume, folder / "out", release))
        views = sorted(DATA.glob("camus/*/*_half_sequence.nii.gz")) * 2
        stacks = sorted(DATA.glob("sunnybrook/SCD???????.zip")) * 4
        waits = [
            ("A 2-D echo in a batch", seconds_a_case(folder / "echo", views), 0.4),
            ("An MR stack in a batch", seconds_a_case(folder / "mr", stacks), 1.5),
            ("An edit in 2-D echo", seconds_an_edit(VIEW), 1),
            ("An edit in 3-D echo", seconds_an_edit(volume), 2),
            ("An edit in an MR stack", seconds_an_edit(STACK), 2),
            ("An edit in an MR study", seconds_an_edit(STUDY), 2),
        ]
        print_table(["Work", "Seconds", "Target"], [(a, f"{b:.2f}", c) for a, b, c in waits])


if __name__ == "__main__":
    main(*sys.argv[1:])
