"""The long tables and the workbook, which follow ``cohort.csv`` and the cases' own files."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from cardiotrack.io.staging import atomic_file
from cardiotrack.io.tables import write_table, write_workbook
from cardiotrack.pipeline.case_list import CURVES_TABLE, SEGMENTS_TABLE, TABLE, WORKBOOK
from cardiotrack.pipeline.cohort import Cohort
from cardiotrack.pipeline.table_edits import keep_copy

DIGESTS = ".cardiotrack-tables.json"
"""Each file's SHA-256 as cardiotrack wrote it, and that of the ``cohort.csv`` that they follow."""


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
