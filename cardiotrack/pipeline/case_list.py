"""A cohort's cases, from a case list or a folder of studies."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_origin

from cardiotrack.io.frames import without_extension
from cardiotrack.io.tables import FILE_NAME, read_cases
from cardiotrack.messages import InputError
from cardiotrack.pipeline.record import OPTIONS, SPELLINGS, map_files, parse_record

TABLE = "cohort.csv"
INDEX = "index.html"
SEGMENTS_TABLE, CURVES_TABLE, WORKBOOK = "segments.csv", "curves.csv", "cohort.xlsx"
BY_PATIENT = "by-patient"
RECEIPT = "case.json"
"""In each case's folder: its name, a fingerprint of its options and files, and the paths of its
input and of all that its readers looked for, relative to that folder."""
DONE, FAILED = "ok", "failed"

_WRITTEN = (TABLE, SEGMENTS_TABLE, CURVES_TABLE, WORKBOOK)
_PLAIN_NAME = re.compile(r"\w([\w .+-]{0,58}\w)?")
_NO_STUDY = re.compile(
    r"\..*|__MACOSX|Thumbs\.db|.*\.(z?raw|txt|md|csv|cfg|json|pdf|xlsx?)", re.IGNORECASE
)
_RESERVED = re.compile(
    rf".*\.(csv|xlsx)|{INDEX}|{BY_PATIENT}|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE
)
_EMPTY = ("", "NA", "N/A", "n/a", "NaN", "nan")  # As R, MATLAB and people write a missing value.
_NO_OPTION = re.compile(r"case|input|reference|listed_.*")  # The reference is for evaluation.
_ED, _PHASE = r"(ed|end_?diastol[ei]c?|diastol[ei]c?)", r"(frame|phase|index|idx|number|time)"
_LOOKALIKES = {
    rf"^{_ED}$|{_ED}_?{_PHASE}|{_PHASE}_?{_ED}|^(frame|phase)$|(start|mask|contour)_{_PHASE}": (
        "Frames are often counted from 1, and 'ed_phase' counts from 0."
    ),
    r"fps|frame_?(rate|time|interval|duration)|temporal_resolution|time_?step|^dt": (
        "Is it 'frame_ms', the time between phases in ms?"
    ),
    r"spacing|(pixel|voxel)_?size|mm_(per_)?(pixel|px)|pixdim": (
        "Is it 'spacing', the voxel's size in mm as one number or X,Y,Z?"
    ),
    r"^bsa|body_surface": "Is it 'bsa', in square metres?",
    r"(cavity|myocardium|lv|myo|mask)_(labels?|values?)|label_values?": (
        "Is it 'labels', as in cavity=3,myocardium=2?"
    ),
    r"(masks?|seg|segmentation|contours?|gt)_?(file|path|name|filename)": "Is it 'contour'?",
    r"view$": "Is it 'view'?",
    r"modality$": "Is it 'modality'?",
    r"(excluded?|ignored?)_segments?|segments?_excluded": "Is it 'exclude'?",
}
"""Names that may stand for an option, but whose unit or meaning would have to be guessed."""


@dataclass(frozen=True)
class ListedCase:
    name: str
    folder: str
    """The name of its output folder, which is the case's own wherever that is safe."""
    input: Path
    record: Mapping[str, Any]
    columns: Mapping[str, str] = field(default_factory=dict)
    """The list's further columns, such as a diagnosis, which pass into the cohort's table."""
    fault: str = ""
    """Why its row cannot be understood."""


def read_cohort(path: str | Path, defaults: Mapping[str, Any], *, out: Path) -> list[ListedCase]:
    """The rows of a case list, or the entries of a folder. A row's cells replace ``defaults``.

    A list's paths are relative to the list. All become absolute, for workers that start elsewhere.
    """
    path = Path(path).absolute()
    if path.is_dir():
        rows, home = _rows_of_entries(_studies_in(path, out)), path
    elif path.parent.resolve() == out.resolve() and path.name.casefold() in _WRITTEN:
        raise InputError(f"The batch would replace its list, {path.name}. Rename the list.")
    else:
        rows, home = read_cases(path), path.parent
        _check_columns(rows, home)
    if not rows:
        raise InputError(f"{path} holds no cases.")
    rows = [{"case": row.get("input", f"row {n}")} | row for n, row in enumerate(rows, 1)]
    names = [row["case"] for row in rows]
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{path.name} has {uses} cases named {name!r}. Give each its own name.")
    folders = folder_names(names)
    defaults = _anchored(parse_record(defaults), Path.cwd())
    return [_case(row, folder, home, defaults) for row, folder in zip(rows, folders, strict=True)]


def _studies_in(folder: Path, out: Path) -> list[str]:
    """Every entry but those that cannot be a study, and the folder that outputs go to."""
    return sorted(
        entry.name
        for entry in folder.iterdir()
        if not _NO_STUDY.fullmatch(entry.name) and not out.resolve().is_relative_to(entry.resolve())
    )


def _rows_of_entries(entries: list[str]) -> list[dict[str, str]]:
    extensions = [len(entry.casefold()) - len(without_extension(entry)) for entry in entries]
    stems = [entry[: len(entry) - n] for entry, n in zip(entries, extensions, strict=True)]
    uses = Counter(stems)
    return [
        {"case": stem if uses[stem] == 1 else entry, "input": entry}
        for stem, entry in zip(stems, entries, strict=True)
    ]


def _check_columns(rows: list[dict[str, str]], home: Path) -> None:
    """A column that was meant as an option, if passed through, would give a wrong number."""
    options: dict[str, str] = {}
    for column in dict.fromkeys(column for row in rows for column in row):
        if column in SPELLINGS:
            if (first := options.setdefault(SPELLINGS[column], column)) != column:
                raise InputError(f"The case list's columns {first!r} and {column!r} say the same.")
        elif not _NO_OPTION.fullmatch(column) and (doubt := _doubt_about(column, rows, home)):
            raise InputError(
                f"The case list's column {column!r} is no option. {doubt} Rename it, or call it "
                f"'listed_{column}' if it should only pass into the cohort's table."
            )


def _doubt_about(column: str, rows: list[dict[str, str]], home: Path) -> str | None:
    if any(_names_file(row[column], home, row.get("input", "")) for row in rows if column in row):
        return "It names files. Is it 'contour'?"
    for pattern, doubt in _LOOKALIKES.items():
        if re.search(rf"(^|_)({pattern})(_|$)", column):
            return doubt
    meant = get_close_matches(column, SPELLINGS, n=1, cutoff=0.85)
    return f"Is it {SPELLINGS[meant[0]]!r}?" if meant else None


def _names_file(cell: str, home: Path, images: str) -> bool:
    """A patient's or a group's name may be part of the input's path, and names no further file."""
    if cell in Path(images).parts or (home / images).is_relative_to(home / cell):
        return False
    return bool(FILE_NAME.search(cell)) or os.path.lexists(home / cell)


def folder_names(names: list[str]) -> list[str]:
    """A folder name for each case that is safe and distinct on every file system."""
    spellings = Counter(name.casefold() for name in names)
    folders = []
    for name in names:
        is_plain = _PLAIN_NAME.fullmatch(name) and not _RESERVED.fullmatch(name)
        if is_plain and spellings[name.casefold()] == 1:
            folders.append(name)
        else:
            readable = "_".join(re.findall(r"\w+", name))[:40] or "case"
            folders.append(f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}")
    return folders


def _case(row: dict[str, str], folder: str, home: Path, defaults: dict[str, Any]) -> ListedCase:
    columns = {key: row[key] for key in row if key not in ("case", "input", *SPELLINGS)}
    case = ListedCase(row["case"], folder, home / row.get("input", ""), defaults, columns)
    if "input" not in row:
        return replace(case, fault="The row names no input.")
    cells = {key: _split(key, row[key]) for key in SPELLINGS if row.get(key, "") not in _EMPTY}
    try:
        record = parse_record(cells)
    except InputError as error:
        return replace(case, fault=str(error))
    if "frame_time" in cells and record["frame_ms"] < 1:
        return replace(case, fault="The frame time may be in seconds. Give it in ms.")
    return replace(case, record=defaults | _anchored(record, home))


def _split(column: str, cell: str) -> str | list[str]:
    is_repeatable = get_origin(OPTIONS[SPELLINGS[column]].kind.as_text) is tuple
    return [part.strip() for part in cell.split(";")] if is_repeatable else cell


def _anchored(record: dict[str, Any], home: Path) -> dict[str, Any]:
    return map_files(record, lambda _, file: home / file if isinstance(file, Path) else file)
