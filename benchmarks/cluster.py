"""A batch on a separately started dask scheduler, whose workers join and are killed.

python -m benchmarks.cluster [CASES]

The batch starts with no worker. One of two is killed and replaced after each tenth of the cases,
while a case is being written, and halfway both are. Everything listens on loopback.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.io.staging import PARTIAL, PREVIOUS
from cardiotrack.pipeline.batch import run_batch

LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
STRIDE = 4


def write_cases(folder: Path, count: int) -> pd.DataFrame:
    """One tiny 2-D echo with its mask. Each row's body surface tells it from its neighbours."""
    echo = cached_echo(size="plane", phases=4)
    small = echo.sequence[..., ::STRIDE, ::STRIDE]
    write_sequence(folder / "echo.nii", small)
    write_nifti(
        folder / "ed.nii", echo.contour.labels.values[:, ::STRIDE, ::STRIDE], grid_of(small)
    )
    cases = pd.DataFrame({"case": [f"p{n}" for n in range(count)], "input": "echo.nii"})
    cases = cases.assign(contour="ed.nii", bsa=(100 + np.arange(count) % 150) / 100)
    cases.to_csv(folder / "cases.csv", index=False)
    return cases


def run_with_losses(folder: Path, count: int, stack: ExitStack) -> list[tuple[str, object]]:
    def start(*arguments: object) -> subprocess.Popen:
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    contact, out = folder / "scheduler.json", folder / "out"
    start("scheduler", "--port", 0, "--scheduler-file", contact)
    while not (contact.exists() and contact.stat().st_size):
        time.sleep(0.2)
    address = json.loads(contact.read_text())["address"]
    join = partial(start, "worker", address, "--nthreads", 1, "--no-nanny")
    tenths = {f"Tracked {count * n // 10} of {count} cases": n for n in range(1, 10)}
    workers, events, times = [], Counter(), [time.perf_counter()]

    def disturb(step: str, _: float) -> None:
        times.append(time.perf_counter())
        if step.startswith("Waiting") and not workers:
            events["Times that it waited with no worker"] += 1
            workers.extend([join(), join()])
        elif step in tenths and workers:
            while not any(out.glob(f"*/{PARTIAL}*")) and time.perf_counter() < times[-1] + 10:
                time.sleep(0.02)
            for _ in range(2 if tenths[step] == 5 else 1):
                workers.pop(0).kill()
                events["Workers killed"] += 1
            if workers:
                workers.append(join())

    batch = partial(run_batch, folder / "cases.csv", out, scheduler=address)
    batch(progress=disturb)
    ended, again = time.perf_counter(), []
    batch(progress=lambda step, _: again.append(step))
    return [
        *events.items(),
        ("Seconds in all", round(ended - times[0])),
        ("Seconds for the tables", round(ended - times[-1], 1)),
        ("Cases that a second run tracks", sum(step.startswith("Tracked") for step in again[2:])),
        ("Seconds for the second run", round(time.perf_counter() - ended, 1)),
    ]


def main(count: int = 500) -> None:
    with TemporaryDirectory() as name, ExitStack() as stack:
        cases, out = write_cases(Path(name), count), Path(name, "out")
        rows = run_with_losses(Path(name), count, stack)
        table = pd.read_csv(out / "cohort.csv")
        own = table.merge(cases, on="case").query("status == 'ok' and bsa_m2 == bsa")
        print_table(
            ["Measure", "Value"],
            [
                ("Cases listed", count),
                ("Rows in the table", len(table)),
                ("Cases with their own result", own["case"].nunique()),
                ("Distinct EFs, of the same images", table["ef_percent"].nunique()),
                ("Staging folders left", len([*out.rglob(f"{PARTIAL}*"), *out.rglob(PREVIOUS)])),
                *rows,
            ],
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
