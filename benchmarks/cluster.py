"""A batch on a separately started dask scheduler, whose workers join and are killed.

python -m benchmarks.cluster [CASES]

The batch starts with no worker. One of two is killed and replaced after each tenth of the cases,
while a case is being written, and halfway both are. Everything listens on loopback.
"""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.running import CARDIOTRACK
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.io.staging import PARTIAL, PREVIOUS

DASK = (sys.executable, "-m", "dask")
LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
STRIDE = 4


def write_cases(folder: Path, count: int) -> pd.DataFrame:
    """One tiny 2-D echo with its mask. Each row's body surface tells its result from the others."""
    echo = cached_echo(size="plane", phases=4)
    small = echo.sequence[..., ::STRIDE, ::STRIDE]
    write_sequence(folder / "echo.nii", small)
    write_nifti(
        folder / "ed.nii", echo.contour.labels.values[:, ::STRIDE, ::STRIDE], grid_of(small)
    )
    cases = pd.DataFrame({"case": [f"p{n}" for n in range(count)], "input": "echo.nii"})
    cases = cases.assign(contour="ed.nii", bsa=(1 + np.arange(count) / count).round(4))
    cases.to_csv(folder / "cases.csv", index=False)
    return cases


def run_with_losses(folder: Path, count: int, stack: ExitStack) -> list[tuple[str, object]]:
    def start(*line: object, stderr: int = subprocess.DEVNULL) -> subprocess.Popen:
        command = [str(part) for part in line]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    contact, out = folder / "scheduler.json", folder / "out"
    start(*DASK, "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", contact)
    while not (contact.exists() and contact.stat().st_size):
        time.sleep(0.2)
    address = json.loads(contact.read_text())["address"]
    worker = (*DASK, "worker", address, *LOOPBACK, "--nthreads", 1, "--no-nanny")
    batch = (*CARDIOTRACK, "batch", folder / "cases.csv", "--out", out, "--scheduler", address)
    tenths = {f"Tracked {count * n // 10} of {count} cases\n": n for n in range(1, 10)}
    workers, kills, waits, began = [], 0, 0, time.perf_counter()
    first = start(*batch, stderr=subprocess.PIPE)
    for said in first.stderr:
        if said.startswith("Waiting") and not workers:
            waits += 1
            workers = [start(*worker) for _ in range(2)]
        elif said in tenths and workers:
            while first.poll() is None and not any(out.glob(f"*/{PARTIAL}*")):
                time.sleep(0.01)
            for _ in range(2 if tenths[said] == 5 else 1):
                workers.pop(0).kill()
                kills += 1
            if workers:
                workers.append(start(*worker))
        elif said.startswith(f"Tracked {count} "):
            tracked = time.perf_counter()
    status, ended = first.wait(), time.perf_counter()
    again = start(*batch, stderr=subprocess.PIPE).stderr.read()
    return [
        ("Exit status", status),
        ("Workers killed", kills),
        ("Times that it waited with no worker", waits),
        ("Seconds in all", round(ended - began)),
        ("Seconds for the tables", round(ended - tracked, 1)),
        ("Cases that a second run tracks", max(again.count("Tracked") - 1, 0)),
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
