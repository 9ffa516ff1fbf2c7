"""Track a cohort, a folder a case, and gather one table. A rerun does only what is not done."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
from dask.base import tokenize
from distributed import KilledWorker
from filelock import FileLock, Timeout

from cardiotrack import __version__
from cardiotrack.io.source import consulted_paths, stamp
from cardiotrack.io.staging import (
    RECORD,
    check_output,
    is_cut_short,
    staged_output,
    tidy_output,
    written_files,
)
from cardiotrack.io.tables import write_table
from cardiotrack.measures.glossary import QUANTITIES, leading_modality
from cardiotrack.messages import InputError, with_flags, without_folders
from cardiotrack.pipeline.analysis import RESULT
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.case_list import FAILED, INDEX, RECEIPT, TABLE, ListedCase, read_cohort
from cardiotrack.pipeline.cluster import connect, run_each
from cardiotrack.pipeline.cohort import row_of, table_columns
from cardiotrack.pipeline.cohort_files import AS_WRITTEN, carry_edits, lock_of, update_tables
from cardiotrack.pipeline.patients import group_patients
from cardiotrack.pipeline.record import FilePath, Record, lists_options
from cardiotrack.pipeline.run import check_inputs_stay
from cardiotrack.pipeline.verdicts import keep_review
from cardiotrack.plots.movie import render_thumbnail
from cardiotrack.plots.report import THUMBNAIL, render_cohort_page
from cardiotrack.progress import Progress, silent

_PACKAGE = Path(__file__).parents[1]


@lists_options
def run_batch(
    cases: FilePath,
    out: FilePath,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[Record],
) -> pd.DataFrame:
    """Do what ``cardiotrack batch`` does, and return the table that it writes.

    It starts processes, so a script must call it under ``if __name__ == "__main__":``. The options
    of ``track`` hold for every case whose row does not set them.

    Parameters
    ----------
    cases
        A table with the columns ``case``, ``input`` and any options, or a folder of studies.
    out
        The folder for ``cohort.csv``, the long tables, ``cohort.xlsx``, ``index.html`` and a
        folder a case.
    scheduler, workers
        The address of a dask scheduler, or else how many processes to start on this machine.
    overwrite
        Track finished cases again too, and replace cases of the same names from other inputs.
    """
    out = Path(out).absolute()
    if workers is not None and (workers < 1 or scheduler is not None):
        raise InputError("`workers` takes a number from 1 up, and does not go with `scheduler`.")
    cohort = read_cohort(Path(cases), options, out=out)
    is_rerun = set(written_files(out)) <= {TABLE, INDEX, AS_WRITTEN}
    check_output(out, overwrite=overwrite or is_rerun, names=(TABLE, INDEX))
    with _only_batch_in(out):
        if not overwrite:
            _check_same_inputs(cohort, out)
        faults = _track(cohort, out, scheduler, workers, overwrite, progress)
        # The table is shared, so it names files as the list does.
        home = f"{Path(cases).absolute().parent}{os.sep}"
        faults = {
            name: without_folders(text.replace(f" {home}", " ")) for name, text in faults.items()
        }
        finished = {case.name: case.folder for case in cohort if case.name not in faults}
        with lock_of(out), staged_output(out, overwrite=True) as stage:
            table = _table(cohort, faults, out)
            write_table(table, stage / TABLE)
            (stage / INDEX).write_text(render_cohort_page(table, finished), "utf-8")
            added, copy = carry_edits(out, stage)
        copies = update_tables(out)
        group_patients(out, cohort, faults)
    table = table.join(added)
    table.attrs["edited_copy"] = copy
    table.attrs["edited_copies"] = [copy, *copies] if copy else copies
    return table


@contextmanager
def _only_batch_in(out: Path) -> Iterator[None]:
    """The system releases the lock when its process ends, so a killed batch blocks no other."""
    try:
        held = FileLock(out / ".cardiotrack-batch.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another batch is writing to {out}. Wait until it ends.") from None
    with held:
        yield


def _check_same_inputs(cohort: list[ListedCase], out: Path) -> None:
    """Lists often share names such as ``p01``, and one's results must not replace another's."""
    for case in cohort:
        try:
            earlier = json.loads((out / case.folder / RECEIPT).read_bytes())["input"]
        except (OSError, ValueError, KeyError, TypeError):
            continue
        path = Path(os.path.normpath(out / case.folder / earlier))
        if not case.fault and path.resolve() != case.input.resolve():
            raise InputError(
                f"{out} holds a case {case.name!r} from {path}, and this one is from {case.input}. "
                "Choose another folder, or replace the earlier results with `overwrite`."
            )


def _track(
    cohort: list[ListedCase],
    out: Path,
    scheduler: str | None,
    workers: int | None,
    overwrite: bool,
    progress: Progress,
) -> dict[str, str]:
    """Track the cases that are due. Returns why each failed one did, by its name."""
    faults = {case.name: _reason(case.fault) for case in cohort if case.fault}
    due = [case for case in cohort if not case.fault and (overwrite or not _is_done(case, out))]
    if due:
        progress("Starting the workers", 0.0)
        with connect(scheduler, workers=workers, most=len(due)) as client:
            progress(f"Tracked 0 of {len(due)} cases", 0.0)
            count, work = 0, partial(_run, out=out, overwrite=overwrite)

            def on_idle() -> None:
                progress("Waiting for a worker to join the scheduler", count / len(due))

            for case, outcome in run_each(client, work, due, on_idle=on_idle):
                if outcome:
                    faults[case.name] = _reason(outcome)
                if isinstance(outcome, KilledWorker):
                    _tidy(out / case.folder)
                count += 1
                progress(f"Tracked {count} of {len(due)} cases", count / len(due))
    return faults


def _run(case: ListedCase, *, out: Path, overwrite: bool) -> str:
    """Track a case on a worker. Returns why it failed, or nothing."""
    folder = out / case.folder
    try:
        # A worker that died may have left this case half written, or done but not reported.
        _tidy(folder)
        if not overwrite and _is_done(case, out):
            return ""
        replaces = overwrite or RECEIPT in written_files(folder)
        check_output(folder, overwrite=replaces)
        check_inputs_stay(case.record, folder)
        with consulted_paths() as stamps:
            analysis = (tracked := Case(case.input, name=case.name)).analyse(case.record)
        # The version stands for the shipped models, which lie elsewhere on each machine.
        own = {path: text for path, text in stamps.items() if not path.is_relative_to(_PACKAGE)}
        receipt = _receipt(case, folder, own)
        with lock_of(folder) if RESULT in written_files(folder) else nullcontext():
            analysis, further = keep_review(tracked, analysis, folder)
            assert analysis.sequence is not None
            further[RECEIPT] = json.dumps(receipt, indent=2).encode()
            further[THUMBNAIL] = render_thumbnail(analysis.result, analysis.sequence)
            analysis.write(folder, further=further, overwrite=replaces)
    except Exception as error:  # Whatever goes wrong with one case must not stop the others.
        return _reason(error)
    return ""


def _tidy(folder: Path) -> None:
    if is_cut_short(folder):
        with lock_of(folder):
            tidy_output(folder)


def _reason(outcome: str | BaseException) -> str:
    if isinstance(outcome, KilledWorker):
        return "Each worker that took this case died, as when memory runs out."
    if isinstance(outcome, str | InputError):
        return with_flags(outcome)
    return f"{type(outcome).__name__}: {outcome}"


def _receipt(case: ListedCase, folder: Path, stamps: dict[Path, str]) -> dict[str, Any]:
    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, folder)).as_posix()

    read = dict(sorted((relative(path), text) for path, text in stamps.items()))
    return {
        "case": case.name,
        "input": relative(case.input),
        "fingerprint": tokenize(__version__, sorted(case.record.items()), read),
        "read": list(read),
    }


def _is_done(case: ListedCase, out: Path) -> bool:
    folder = out / case.folder
    with suppress(OSError, ValueError, KeyError, TypeError):
        recorded, receipt = (json.loads((folder / name).read_bytes()) for name in (RECORD, RECEIPT))
        paths = [Path(os.path.normpath(folder / name)) for name in receipt["read"]]
        now = _receipt(case, folder, {path: stamp(path) for path in paths})
        return receipt == now and recorded == written_files(folder)
    return False


def _table(cohort: list[ListedCase], faults: dict[str, str], out: Path) -> pd.DataFrame:
    """Rows come from the cases' own files, so a resumed run gives the same table as a whole one."""
    rows = []
    for case in cohort:
        row: dict[str, Any] = {"case": case.name, "status": FAILED, "reason": faults.get(case.name)}
        if case.name not in faults:
            row |= row_of(out / case.folder)
        rows.append(row)
    table = pd.DataFrame(rows)
    is_mr = leading_modality(table.get("modality", ())) == "mr"
    mid_wall = [key for key in ("gls_mid_percent", "gcs_mid_percent") if is_mr and key in table]
    main = ("edv_ml", "esv_ml", "ef_percent", *mid_wall, "gls_percent")
    first = ["case", "status", "reason", "confidence", "reliable"]
    first += [key + end for key in main for end in ("", "_low", "_high")]
    table = table.reindex(columns=table_columns([*first, "ed_phase", "es_phase", *table]))
    table = table.astype({"ed_phase": "Int64", "es_phase": "Int64"})
    listed = pd.DataFrame([dict(case.columns) for case in cohort])
    # Under a measure's name, the user's own values would pass for ours.
    taken = [*table, *(key for key, quantity in QUANTITIES.items() if quantity.unit)]
    return table.join(listed.rename(columns={name: f"listed_{name}" for name in taken}))
