"""Keep what people write into ``cohort.csv`` when cardiotrack writes it again.

A hidden twin holds the table as cardiotrack wrote it, so a person's work is what the two differ in.
"""

import shutil
from itertools import count
from pathlib import Path

import pandas as pd

from cardiotrack.io.source import file_source, reading
from cardiotrack.io.tables import DELIMITERS
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case_list import TABLE

AS_WRITTEN = ".cardiotrack-cohort.csv"


def read_cells(path: Path) -> pd.DataFrame:
    """A cohort's table with each cell's own text, also after a spreadsheet has saved it."""
    with reading(source := file_source(path), "a cohort's table"):
        delimiter = max(DELIMITERS, key=source.text().partition("\n")[0].count)
        return pd.read_csv(path, sep=delimiter, dtype=str, na_filter=False, index_col=False)


def write_cells(cells: pd.DataFrame, path: Path) -> None:
    cells.to_csv(path, index=False, lineterminator="\n")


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
