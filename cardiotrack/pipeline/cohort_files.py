"""The files beside ``cohort.csv``, and what people write into any of them.

The long tables and the workbook follow ``cohort.csv`` and the cases' own files. A hidden twin holds
the table as cardiotrack wrote it, so a person's work is what the two differ in.
"""

import hashlib
import json
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from filelock import FileLock

from cardiotrack.io.staging import atomic_file
from cardiotrack.io.tables import read_cells, write_cells, write_table, write_workbook
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case_list import CURVES_TABLE, SEGMENTS_TABLE, TABLE, WORKBOOK
from cardiotrack.pipeline.cohort import Cohort

DIGESTS = ".cardiotrack-tables.json"
"""Each file's SHA-256 as cardiotrack wrote it, and that of the ``cohort.csv`` that they follow."""
AS_WRITTEN = ".cardiotrack-cohort.csv"


def lock_of(folder: Path) -> FileLock:
    """Held while a case's files, or a cohort's table, are read in order to be replaced."""
    return FileLock(folder / ".cardiotrack-review.lock")


def update_tables(out: Path) -> list[Path]:
    """Bring a batch's long tables and workbook up to date. Returns the copies of edited ones.

    They have a lock of their own, so that no verdict waits while a large workbook is written.
    """
    names, copies = (SEGMENTS_TABLE, CURVES_TABLE, WORKBOOK), []
    with FileLock(out / ".cardiotrack-tables.lock"):
        with lock_of(out):
            followed, cohort = _digest(out / TABLE), Cohort(out)
        written = {}
        with suppress(OSError, ValueError):
            written = json.loads((out / DIGESTS).read_bytes())
        if written == {TABLE: followed} | {name: _digest(out / name) for name in names}:
            return []
        for name in names:
            content = export_table(cohort, name)
            if _digest(out / name) not in (None, written.get(name)):
                copies.append(keep_copy(out / name))
            _replace(out / name, content)
            written[name] = _digest(out / name)
            # Recorded at once, lest a failure on the next file make this one look edited.
            written[TABLE] = followed if name == names[-1] else None
            _replace(out / DIGESTS, json.dumps(written).encode())
    return copies


def export_table(cohort: Cohort, name: str) -> bytes:
    """The content of one of the batch's tables, or of its workbook."""
    with TemporaryDirectory(prefix="cardiotrack-") as scratch:
        path = Path(scratch, name)
        if name == WORKBOOK:
            write_workbook(cohort.sheets(), path)
        else:
            write_table(cohort.table if name == TABLE else getattr(cohort, path.stem), path)
        return path.read_bytes()


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _replace(path: Path, content: bytes) -> None:
    with atomic_file(path) as temporary:
        temporary.write_bytes(content)


def carry_edits(out: Path, stage: Path) -> tuple[pd.DataFrame, Path | None]:
    """Give the new table in ``stage`` the columns that people added to the one in ``out``.

    Returns those columns, and a copy of the earlier table if it held any other work of theirs.
    """
    shutil.copyfile(stage / TABLE, stage / AS_WRITTEN)
    new = read_cells(stage / TABLE)
    if not (out / TABLE).exists() or (out / TABLE).read_bytes() == (stage / TABLE).read_bytes():
        return new[[]], None
    try:
        edited, written = (read_cells(out / name).set_index("case") for name in (TABLE, AS_WRITTEN))
        names = [name for name in edited if name not in written and name not in new]
        added = edited[names].reindex(new["case"], fill_value="").reset_index(drop=True)
    except (InputError, KeyError, ValueError):  # Unreadable, without names, or with one twice.
        return new[[]], keep_copy(out / TABLE)
    write_cells(new.join(added), stage / TABLE)
    is_lost = edited.ne("") & edited.ne(written.reindex_like(edited))
    is_lost.loc[edited.index.isin(new["case"]), names] = False
    return added, keep_copy(out / TABLE) if is_lost.any(axis=None) else None


def keep_copy(table: Path) -> Path:
    """Copy a table that holds a person's work to the first free name beside it."""
    copies = (table.with_stem(f"{table.stem}-edited-{number}") for number in count(1))
    return shutil.copyfile(table, next(path for path in copies if not path.exists()))
