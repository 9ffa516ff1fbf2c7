"""``cardiotrack batch``."""

import sys
from pathlib import Path
from typing import Any

from cardiotrack.cli.display import show_progress
from cardiotrack.cli.options import with_option_flags

SOME_CASES_FAILED = 1


@with_option_flags()
def batch(
    cases: Path,
    /,
    *,
    out: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> int:
    """Track a cohort and write one table. A rerun does only what is missing or changed.

    The options of track hold for every case whose row does not set them.

    Parameters
    ----------
    cases
        A CSV file with the columns case, input and any of track's options, or a folder of studies.
    out
        The folder for cohort.csv, index.html and a folder a case.
    scheduler
        The address of a dask scheduler whose workers see the same files.
    workers
        How many local processes to start. By default one a core, as far as memory allows.
    overwrite
        Track finished cases again too.
    """
    with show_progress(log_steps=True) as progress:
        from cardiotrack.pipeline.batch import FAILED, run_batch
        from cardiotrack.pipeline.case_list import INDEX, TABLE

        table = run_batch(
            cases,
            out,
            scheduler=scheduler,
            workers=workers,
            overwrite=overwrite,
            progress=progress,
            **options,
        )
    failed = table[table["status"] == FAILED]
    for name, reason in zip(failed["case"], failed["reason"], strict=True):
        print(f"Case {name!r} failed: {reason}", file=sys.stderr)
    tracked, unreliable = len(table) - len(failed), table["reliable"].eq(False).sum()
    print(f"{tracked} of {len(table)} cases are tracked, {unreliable} of them unreliably.")
    print(f"Wrote {out / TABLE}. Open {out / INDEX} to see the worst cases first.")
    return SOME_CASES_FAILED if len(failed) else 0
