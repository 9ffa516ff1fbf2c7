"""How batches and recordings scale: with workers, with cases, and with phases.

python -m benchmarks.scale [workers] [cases] [phases]
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from distributed import LocalCluster

from benchmarks.running import CARDIOTRACK, Run, run, write_case
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.pipeline.batch import run_batch
from cardiotrack.simulate.echo import cohort

Row = list[object]


def case_list(folder: Path, count: int, **echo: object) -> Path:
    """The same simulated patient ``count`` times over."""
    images = folder / "echo.nii.gz"
    mask = write_case(cached_echo(**cohort(1)[0], **echo), images)
    cases = pd.DataFrame({"case": range(count), "input": images, "contour": mask})
    cases.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def compared(what: str, one: float, other: float, target: str) -> Row:
    return [what, f"{one:.1f}", f"{other:.1f}", f"{other / one:.2f}", target]


def workers(folder: Path) -> list[Row]:
    """On workers that have each tracked a case before, so that start-up does not count."""
    rates = []
    for count in (1, 2):
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
        with LocalCluster(n_workers=count, **local) as cluster:
            for cases in (count, 20):
                listed = case_list(folder, cases, size="small")
                began = perf_counter()
                table = run_batch(
                    listed, folder / "out", scheduler=cluster.scheduler_address, overwrite=True
                )
            assert (table["status"] == "ok").all()
            rates.append(60 * cases / (perf_counter() - began))
    return [compared("Small 3-D cases a minute, on 1 and 2 workers", *rates, "1.7 or more")]


def cases(folder: Path) -> list[Row]:
    peaks = []
    for count in (20, 200):
        listed = case_list(folder, count, size="plane", phases=8)
        out = folder / f"out{count}"
        peaks.append(run(*CARDIOTRACK, "batch", listed, "--out", out, "--workers", 2).peak_mb)
    return [compared("Peak MB of all processes, for 20 and 200 2-D cases", *peaks, "about 1")]


def phases(folder: Path) -> list[Row]:
    """From 20 to 200 phases at the paper's size, which makes a file of 960 MB."""
    echo = cached_echo(**cohort(1)[0], size="paper")
    frames, affine = echo.sequence.data, grid_of(echo.sequence).affine

    def tracked(order: np.ndarray) -> Run:
        recording = make_sequence(frames[order], affine, modality="echo")
        mask = write_case(replace(echo, sequence=recording), images := folder / "echo.nii")
        return run(
            *CARDIOTRACK, "track", images, "--contour", mask, "--out", folder / "out", "--overwrite"
        )

    once = np.arange(len(frames))
    short, rows = tracked(once), []
    for what, order in (("ten beats", np.tile(once, 10)), ("one slow beat", np.repeat(once, 10))):
        long = tracked(order)
        rows += [
            compared(
                f"Seconds, for 20 phases and 200 of {what}",
                short.seconds,
                long.seconds,
                "11 or less",
            ),
            compared(
                f"Peak MB, for 20 phases and 200 of {what}",
                short.peak_mb,
                long.peak_mb,
                "well under 10",
            ),
        ]
    return rows


PARTS = {"workers": workers, "cases": cases, "phases": phases}


def main(*names: str) -> None:
    rows = []
    for name in names or PARTS:
        with TemporaryDirectory() as folder:
            rows += PARTS[name](Path(folder))
    print_table(["Measure", "First", "Second", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
