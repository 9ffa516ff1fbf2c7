"""A reviewer's verdict on a cohort's case, and the way of a correction back into the cohort.

A reviewed case's folder also holds ``review.json``, with every verdict so far. A corrected one
holds ``automatic.nc``, the result as the batch made it. The correction is what their records
differ in.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.io.source import file_source, reading
from cardiotrack.io.staging import staged_output, written_files
from cardiotrack.io.store import open_result, save_result
from cardiotrack.io.tables import read_cells, write_cells, write_table
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import DICOM, FIELD, MOVIE, REPORT, RESULT, SUMMARY, Analysis
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.case_list import INDEX, RECEIPT, TABLE
from cardiotrack.pipeline.cohort import REJECTED, read_cohort_table, row_of, table_columns
from cardiotrack.pipeline.cohort_files import AS_WRITTEN, lock_of, update_tables
from cardiotrack.pipeline.record import FilePath
from cardiotrack.pipeline.saved import changed_options, record_of
from cardiotrack.plots.movie import render_thumbnail
from cardiotrack.plots.report import THUMBNAIL, render_cohort_page
from cardiotrack.result.corrections import edits_of

HISTORY, AUTOMATIC = "review.json", "automatic.nc"
ACCEPTED, CORRECTED, RECHECK = "accepted", "corrected", "recheck"
COMPARED = ("edv_ml", "esv_ml", "ef_percent", "gls_percent", "gcs_percent", "mass_g", "confidence")
"""The measures whose automatic values stand beside the corrected ones."""
_SAME_WITHIN = 0.05
"""In each measure's own unit: half of the last digit that a reviewer sees."""
FEW_CASES = 10
"""The workbook of so many takes less time to write than a process takes to start."""
_PLACE_THE_EDITS = ("contour", "clicks", "labels", "ed_phase", "spacing", "beat")


class ReviewConflict(InputError):
    """A case changed after its reviewer had opened it."""


def history_of(folder: Path) -> list[dict[str, Any]]:
    """A case's verdicts from first to last, each with the keys that it adds to the summary."""
    if HISTORY not in written_files(folder):
        return []
    with reading(source := file_source(folder / HISTORY, folder), "a case's reviews"):
        return list(json.loads(source.text()))


def revision_of(folder: FilePath) -> str:
    """Changes with each verdict on the case, and each time that it is tracked."""
    with reading(source := file_source(Path(folder, SUMMARY), folder), "a case's summary"):
        return hashlib.sha256(source.text().encode()).hexdigest()


def check_unchanged(folder: Path, revision: str) -> None:
    if revision_of(folder) != revision:
        last = (history_of(folder) or [{}])[-1]
        by_whom = f"{last['review']} by {last['reviewer']}" if last.get("reviewer") else ""
        raise ReviewConflict(f"{folder.name} was {by_whom or 'tracked again'} after you opened it.")


def give_verdict(
    folder: FilePath,
    analysis: Analysis,
    verdict: Literal["accepted", "rejected"],
    *,
    reviewer: str,
    revision: str,
    reason: str = "",
    wait: bool = True,
) -> str:
    """Save an analysis as a cohort's case, and bring the tables and the index up to date.

    Parameters
    ----------
    folder
        The case's folder in a batch's output.
    analysis
        Of the case's images. If its record differs from the saved one, it is a correction.
    verdict
        A rejection needs a ``reason``.
    revision
        ``revision_of(folder)`` from before the case was opened. If it has changed since,
        ``ReviewConflict`` is raised and nothing is written.
    wait
        If false, a large cohort's long tables and workbook follow in a process of their own.

    Returns
    -------
    The new revision.
    """
    from cardiotrack.pipeline.patients import update_patients  # It reads verdicts.

    folder = Path(folder)
    if verdict == REJECTED and not reason.strip():
        raise InputError("Give a reason for the rejection.")
    with lock_of(folder):
        check_unchanged(folder, revision)
        files, saved = written_files(folder), open_result(folder / RESULT)
        automatic = open_result(folder / AUTOMATIC) if AUTOMATIC in files else saved
        is_changed = bool(changed_options(saved, analysis.result))
        entry = _entry(
            CORRECTED if is_changed and verdict == ACCEPTED else verdict, reviewer, reason.strip()
        )
        receipt, before = (folder / RECEIPT).read_bytes(), row_of(folder)
        dicom = {name for name in files if name.startswith(f"{DICOM}/")}
        record = {**analysis.record, "movie": MOVIE in files, "dicom": bool(dicom)}
        record["field"] = any(Path(name).name == FIELD for name in files)  # An exam's is by view.
        analysis = replace(analysis, name=json.loads(receipt)["case"], record=record)
        analysis, further = _with_review(analysis, automatic, history_of(folder), entry)
        if is_changed:
            assert analysis.sequence is not None
            thumbnail = render_thumbnail(analysis.result, analysis.sequence)
            further |= {RECEIPT: receipt, THUMBNAIL: thumbnail}
        else:  # The track's files stay, and only those that state the verdict are made again.
            analysis = replace(analysis, result=saved, measures=measure(saved))
            kept = set(files) - {SUMMARY, REPORT}
            if REJECTED in (verdict, before["status"]):
                kept -= dicom
            further = {name: (folder / name).read_bytes() for name in kept} | further
        analysis.write(folder, further=further, overwrite=True)
        case_count = _replace_row(folder, dict.fromkeys(before) | row_of(folder))
        update_patients(folder.parent)
        revision = revision_of(folder)
    if wait or case_count <= FEW_CASES:
        update_tables(folder.parent)
    else:  # A large workbook takes many seconds, for which a thread would hold the interpreter.
        get_context("spawn").Process(target=update_tables, args=(folder.parent,)).start()
    return revision


def keep_review(case: Case, automatic: Analysis, folder: Path) -> tuple[Analysis, dict[str, bytes]]:
    """A case that a batch has tracked again, with its correction and the files of its review.

    If the numbers are no longer those that were accepted, it is marked for another look.
    """
    if not (history := history_of(folder)):
        return automatic, {}
    saved, analysis = open_result(folder / RESULT), automatic
    earlier = open_result(folder / AUTOMATIC) if AUTOMATIC in written_files(folder) else saved
    if names := changed_options(earlier, saved):
        if earlier.attrs["pixel_digest"] != automatic.result.attrs["pixel_digest"]:
            raise InputError(
                f"This case was corrected on other images. To start anew, move {folder.name} away."
            )
        stored = record_of(saved)
        names += _PLACE_THE_EDITS if "edits" in names else ()
        analysis = case.analyse({**automatic.record, **{name: stored.get(name) for name in names}})
    before, now = measure(saved).summary, analysis.measures.summary
    is_same = saved.attrs["pixel_digest"] == analysis.result.attrs["pixel_digest"] and all(
        abs(before.get(key, 0) - now.get(key, 0)) < _SAME_WITHIN for key in COMPARED
    )
    if is_same or history[-1]["review"] == REJECTED:
        entry = history.pop()
    else:
        entry = _entry(RECHECK, "", "Its numbers changed when it was tracked again.")
    return _with_review(analysis, automatic.result, history, entry)


def _entry(verdict: str, reviewer: str, reason: str) -> dict[str, Any]:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return {"review": verdict, "reviewer": reviewer, "reviewed_at": now, "review_reason": reason}


def _with_review(
    analysis: Analysis, automatic: xr.Dataset, history: list[dict], entry: Mapping[str, Any]
) -> tuple[Analysis, dict[str, bytes]]:
    entry = {key: one for key, one in entry.items() if key.startswith("review")}
    files = {}
    if names := changed_options(automatic, analysis.result):
        by_hand = [one for one in edits_of(analysis.result) if one not in edits_of(automatic)]
        stored, in_words = record_of(analysis.result), ("edits", "exclude", "series", "slices")
        options = [
            f"Set {name} to {stored[name]}."
            if np.isscalar(stored.get(name))
            else f"Changed {name}."
            for name in names
            if name not in in_words or name not in stored
        ]
        correctors = (one["reviewer"] for one in [*history, entry] if one["review"] == CORRECTED)
        entry["corrected_by"] = ", ".join(dict.fromkeys(correctors)) or entry["reviewer"]
        entry["review_changes"] = " ".join([*options, *by_hand])
        summary = Analysis(automatic, measure(automatic)).summary
        entry |= {f"automatic_{key}": summary[key] for key in COMPARED if key in summary}
        with TemporaryDirectory() as scratch:
            save_result(automatic, path := Path(scratch, AUTOMATIC))
            files[AUTOMATIC] = path.read_bytes()
    files[HISTORY] = json.dumps([*history, entry], indent=2).encode()
    return replace(analysis, review=entry), files


def _replace_row(folder: Path, cells: Mapping[str, Any]) -> int:
    """Every other cell keeps its text, since people add columns and notes to the table.

    Returns the number of rows.
    """
    out = folder.parent
    with lock_of(out), staged_output(out, overwrite=True) as stage:
        write_table(pd.DataFrame([cells]), stage / TABLE)
        [new] = read_cells(stage / TABLE).to_dict("records")
        for name in {TABLE, AS_WRITTEN} & {TABLE, *written_files(out)}:
            rows = read_cells(out / name).to_dict("records")
            own = {key: new[key] for key in table_columns([*rows[0], *new]) if key in new}
            rows = [one | own if one.get("folder") == folder.name else one for one in rows]
            write_cells(pd.DataFrame(rows), stage / name)
        table = read_cohort_table(file_source(stage / TABLE))
        folders = table.dropna(subset="folder").set_index("case")["folder"].to_dict()
        (stage / INDEX).write_text(render_cohort_page(table, folders), "utf-8")
    return len(table)
