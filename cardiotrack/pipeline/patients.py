"""Join the apical views of each patient in a cohort, whose case list has a ``patient`` column."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import copyfile
from typing import Any
from unicodedata import normalize

import pandas as pd

from cardiotrack.anatomy.axes import VIEW_NAMES
from cardiotrack.io.dicom import DicomFile
from cardiotrack.io.frames import is_dicom
from cardiotrack.io.source import list_sources
from cardiotrack.io.staging import RECORD, staged_output, written_files
from cardiotrack.io.store import open_result
from cardiotrack.io.study import check_one_examination
from cardiotrack.io.tables import write_table
from cardiotrack.messages import InputError, with_flags, without_folders
from cardiotrack.pipeline.analysis import RESULT, SUMMARY, combine_files
from cardiotrack.pipeline.case_list import (
    BY_PATIENT,
    FAILED,
    RECEIPT,
    ListedCase,
    folder_names,
)
from cardiotrack.pipeline.cohort import REJECTED, cells_of, table_columns
from cardiotrack.pipeline.cohort_files import AS_WRITTEN, keep_copy, lock_of
from cardiotrack.pipeline.verdicts import revision_of
from cardiotrack.result.views import views_of

PATIENTS = "patients.csv"
_GROUPS = ".cardiotrack-patients.json"
"""Each patient's cases, and the row that their last revisions gave."""
_OCCASIONS = (
    "visit",
    "visit_date",
    "exam",
    "session",
    "timepoint",
    "date",
    "study_date",
)
"""Columns that tell one patient's examinations apart."""
_NOBODY = re.compile(r"\W*(n/?a|nan|none|null|unknown|missing)?\W*|#.*[!?]", re.IGNORECASE)
"""What stands for an empty cell, or for a spreadsheet's error. Such cases are no one patient's."""
_FIRST = ("status", "reason", "views", "confidence", "reliable", "volume_method")
_OF_THE_BODY = ("sex", "height_cm", "weight_kg")
_OF_ONE_RUN = ("ed_phase", "es_phase", "track_seconds")

Group = dict[str, Any]


def group_patients(out: Path, cohort: Sequence[ListedCase], failed: Collection[str]) -> None:
    """Write ``by-patient/`` for a batch that has just run."""
    cases = defaultdict(list)
    for case in cohort:
        cells = {name: normalize("NFC", cell) for name, cell in case.columns.items()}
        if not _NOBODY.fullmatch(cells.get("patient", "")):
            key = tuple((name, cells[name]) for name in ("patient", *_OCCASIONS) if name in cells)
            cases[key].append(case)
    folders = folder_names([" ".join(value for _, value in key) for key in cases])
    groups = [
        {
            "folder": f"{BY_PATIENT}/{folder}",
            "key": dict(key),
            "cases": {one.name: "" if one.name in failed else one.folder for one in own},
            "columns": {
                name: value
                for name, value in own[0].columns.items()
                if all(one.columns.get(name) == value for one in own)
            },
        }
        for folder, (key, own) in zip(folders, cases.items(), strict=True)
    ]
    update_patients(out, groups)


def update_patients(out: Path, groups: list[Group] | None = None) -> None:
    """Join anew each patient of whom a case has changed. By default they are the last batch's."""
    home = out / BY_PATIENT
    with lock_of(out):
        earlier = json.loads((home / _GROUPS).read_bytes()) if (home / _GROUPS).exists() else []
        groups = earlier if groups is None else groups
        known = {group["folder"]: group for group in earlier}
        groups = [_updated(out, group, known.get(group["folder"], {})) for group in groups]
        joined = {group["row"].get("folder") for group in groups}
        for name in known.keys() - joined:
            _remove(out / name)
        tables = {PATIENTS, AS_WRITTEN} & set(written_files(home))
        if len({(home / name).read_bytes() for name in tables}) > 1:
            keep_copy(home / PATIENTS)
        if not any(group["row"] for group in groups):
            _remove(home)
            return
        with staged_output(home, overwrite=True) as stage:
            write_table(_table(groups), stage / PATIENTS)
            copyfile(stage / PATIENTS, stage / AS_WRITTEN)
            (stage / _GROUPS).write_text(json.dumps(groups), "utf-8")


def _updated(out: Path, group: Group, earlier: Group) -> Group:
    row, revisions = earlier.get("row", {}), None
    is_there = "folder" in row and (out / row["folder"] / SUMMARY).exists()
    try:
        revisions = {name: one and revision_of(out / one) for name, one in group["cases"].items()}
        if revisions != earlier.get("revisions") or not is_there:
            row = _row(out, group)
    except InputError as error:
        row = {"status": FAILED, "reason": without_folders(with_flags(error))}
    return group | {"revisions": revisions, "row": row}


def _row(out: Path, group: Group) -> dict[str, Any]:
    """Empty for a patient with no apical echo."""
    views: dict[str, tuple[str, Path]] = {}
    left_out, has_apical, body = [], False, dict[str, Any]()
    for name, folder in group["cases"].items():
        if not folder:
            left_out.append(f"Case {name} failed, and is left out.")
            continue
        summary = _summary(out / folder)
        if summary["modality"] != "echo":
            continue
        result = open_result(out / folder / RESULT)
        if result.attrs["geometry"] != "apical":
            continue
        has_apical, own = True, {view: out / folder / view for view in views_of(result)}
        if summary.get("review") == REJECTED:
            left_out.append(f"Case {name} was rejected, and is left out.")
        elif result.attrs["view"] not in VIEW_NAMES:
            left_out.append(f"Case {name} is left out, since it needs `view`.")
        else:
            body = {key: summary[key] for key in _OF_THE_BODY if key in summary} | body
            for view, path in (own or {result.attrs["view"]: out / folder}).items():
                if (other := views.setdefault(view, (name, path))[0]) != name:
                    raise InputError(
                        f"Cases {other} and {name} both show {view}. Tell their examinations apart "
                        "with a column 'visit', or reject one."
                    )
    if not has_apical:
        return {}
    if not views:
        raise InputError(" ".join(left_out))
    folder = _joined(out, group, views)
    cells = cells_of(_summary(out / folder) | body)
    named = ", ".join(f"{views[view][0]} as {view}" for view in VIEW_NAMES if view in views)
    about = {"reason": with_flags(" ".join(left_out)), "folder": folder}
    return {"views": named} | {key: cells[key] for key in cells if key not in _OF_ONE_RUN} | about


def _joined(out: Path, group: Group, views: Mapping[str, tuple[str, Path]]) -> str:
    """The folder with the patient's summary, in ``out``. One case has its own."""
    cases = [
        out / folder for folder in dict.fromkeys(group["cases"][name] for name, _ in views.values())
    ]
    if len(cases) == 1:
        return cases[0].name
    check_one_examination([file for case in cases for file in _headers(case)], "This patient")
    bsa_m2 = next(filter(None, (_summary(case).get("bsa_m2") for case in cases)), None)
    paths = {view: views[view][1] for view in VIEW_NAMES if view in views}
    combine_files(paths, out / group["folder"], bsa_m2=bsa_m2, overwrite=True)
    return str(group["folder"])


def _summary(folder: Path) -> dict[str, Any]:
    return json.loads((folder / SUMMARY).read_bytes())


def _headers(case: Path) -> list[DicomFile]:
    path, headers = case / json.loads((case / RECEIPT).read_bytes())["input"], []
    for source in filter(is_dicom, list_sources(path)):
        with suppress(InputError):  # An exam may hold damaged files that were not used.
            headers.append(DicomFile(source))
    return headers


def _table(groups: list[Group]) -> pd.DataFrame:
    lacking = {"status": FAILED, "reason": "None of the patient's cases gave an apical echo view."}
    groups = [group | {"row": group["row"] or lacking} for group in groups]
    keys, rows, listed = (
        pd.DataFrame([one[part] for one in groups]) for part in ("key", "row", "columns")
    )
    rows = rows.reindex(columns=table_columns([*_FIRST, *rows]))
    listed = listed.drop(columns=list(keys)).rename(
        columns={name: f"listed_{name}" for name in rows}
    )
    return keys.join([rows, listed])


def _remove(folder: Path) -> None:
    """Delete what cardiotrack wrote there, lest numbers that no longer hold stay in sight."""
    for name in [*written_files(folder), RECORD]:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
