"""A batch's output as tables, and its groups compared."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cardiotrack.io.source import Source, file_source, reading
from cardiotrack.io.tables import read_cells, typed_cells
from cardiotrack.measures.columns import ABSENT, RECORDS, define, is_users, quantity_of
from cardiotrack.measures.glossary import HEADLINES, leading_modality, leading_strains
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case_list import DONE, TABLE
from cardiotrack.pipeline.record import FilePath

if TYPE_CHECKING:
    import holoviews as hv

REJECTED = "rejected"
_TEXTS = {*RECORDS, "patient"} - {"track_seconds"}
_COMPARED_BEFORE_STRAIN = (
    *("edv_ml", "esv_ml", "ef_percent", "edv_ml_m2", "fac_percent"),
    *("rv_edv_ml", "rv_esv_ml", "rv_ef_percent", "la_max_ml"),
    *("mass_g", "mass_g_m2", "ed_thickness_mm", "max_ed_thickness_mm"),
)


def row_of(folder: Path) -> dict[str, Any]:
    """A finished case's cells in the cohort's table."""
    return cells_of(json.loads((folder / "summary.json").read_bytes())) | {"folder": folder.name}


def cells_of(summary: dict[str, Any]) -> dict[str, Any]:
    """A summary with rounded numbers, lists as text, and each absent measure's reason."""
    cells = {key: _rounded(value, key) for key, value in summary.items() if key != "absent"}
    cells |= {key: " ".join(summary.get(key, ())) for key in ("warnings", "warning_codes", "notes")}
    cells["status"] = REJECTED if summary.get("review") == REJECTED else DONE
    return cells | {key + ABSENT: reason for key, reason in summary["absent"].items()}


def _rounded(value: Any, column: str) -> Any:
    quantity = quantity_of(column)
    return quantity.rounded(value) if quantity and isinstance(value, float) else value


def table_columns(columns: Iterable[str]) -> list[str]:
    """The columns to keep. Reasons come last, and only for main measures and empty cells."""
    names = list(dict.fromkeys(columns))
    explained = [key + ABSENT for key in dict.fromkeys([*HEADLINES, *names])]
    reasons = [name for name in explained if name in names and "_high_" not in name]
    return [name for name in names if not name.endswith(ABSENT) or is_users(name)] + reasons


def read_cohort_table(source: Source) -> pd.DataFrame:
    """A ``cohort.csv``, in which only an empty cell is missing."""
    cells = read_cells(Path(source.path))
    if not {"case", "status"} <= set(cells):
        raise InputError(
            f"{source} is not a table from cardiotrack batch: it lacks case or status."
        )
    table = typed_cells(cells, texts=_TEXTS)
    with reading(source, "a cohort's table"):
        return table.assign(confidence=pd.to_numeric(table.get("confidence")))


class Cohort:
    """What a batch has written, with every review so far.

    Comparisons leave out failed and rejected cases, and those whose group is empty.

    Parameters
    ----------
    folder
        The batch's output folder, or its ``cohort.csv``. A table alone has no segments or curves.
    root
        A folder outside which nothing is read.

    Examples
    --------
    >>> table = pd.DataFrame({"status": "ok", "sex": [*"ffmm"], "mass_g": [80, 90, 120, 140]})
    >>> Cohort(table).compare("sex")["mean"].tolist()
    [85.0, 130.0]
    """

    def __init__(self, folder: FilePath | pd.DataFrame, *, root: FilePath | None = None) -> None:
        if isinstance(folder, pd.DataFrame):
            self.table, self._home = folder, Path()
        else:
            path = Path(folder, TABLE) if Path(folder).is_dir() else Path(folder)
            self.table, self._home = read_cohort_table(file_source(path, root)), path.parent
        self._root = root or self._home

    def __repr__(self) -> str:
        return f"<Cohort of {len(self.table)} cases>"

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row for each case and AHA segment."""
        return self._long_table("segments.csv")

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each case and phase."""
        return self._long_table("curves.csv")

    def _long_table(self, name: str) -> pd.DataFrame:
        """The cases' own tables, each row led by its case, status and the user's columns."""
        parts = {}
        for row, folder in self.table.reindex(columns=["folder"])["folder"].dropna().items():
            with suppress(InputError):  # An uploaded table comes without its cases' folders.
                source = file_source(self._home / folder / name, self._root)
                with reading(source, "a table"), source.open() as stream:
                    # A table without rows would turn every column's numbers into objects.
                    if len(part := pd.read_csv(stream)):
                        parts[row] = part
        own = pd.concat(parts).droplevel(1) if parts else pd.DataFrame()
        for key in own.select_dtypes(float):
            if quantity := quantity_of(key):
                own[key] = own[key].map(quantity.rounded)
        leading = ["case", "status", *(key for key in self.table if is_users(key))]
        cases = self.table.loc[own.index, leading].reset_index(drop=True)
        return cases.join(own.reset_index(drop=True))

    def sheets(self) -> dict[str, pd.DataFrame]:
        """The workbook's tables, of which the last defines the others' columns."""
        tables = {"cohort": self.table, "segments": self.segments, "curves": self.curves}
        rows = [(sheet, key, *define(key)) for sheet, table in tables.items() for key in table]
        headings = ["sheet", "column", "name", "unit", "definition"]
        return tables | {"definitions": pd.DataFrame(rows, columns=headings)}

    def groups(self, by: str) -> dict[str, pd.DataFrame]:
        """The rows of ``table`` for each value of its column ``by``."""
        _require([by], self.table)
        cases = self.table[self.table["status"] == DONE]
        return {
            f"{value:.15g}" if isinstance(value, float) else str(value): rows
            for value, rows in cases.groupby(by)
        }

    def compare(self, by: str, keys: Sequence[str] = ()) -> pd.DataFrame:
        """Each group's ``n``, ``mean`` and sample ``sd``, in a row for each measure and group.

        ``by`` is any column of ``table``. ``keys`` are its measures, by default the main ones.
        """
        strains = leading_strains(
            self.table.columns, leading_modality(self.table.get("modality", ()))
        )
        main = [*_COMPARED_BEFORE_STRAIN, *(f"{one.whole}_percent" for one in strains)]
        numbers = self.table.select_dtypes("number").dropna(axis=1, how="all")
        keys = [keys] if isinstance(keys, str) else keys or [k for k in main if k in numbers]
        _require(keys, numbers)
        groups = self.groups(by)
        rows = [
            (key, name, cases[key].count(), cases[key].mean(), cases[key].std())
            for key in keys
            for name, cases in groups.items()
        ]
        return pd.DataFrame(rows, columns=["measure", "group", "n", "mean", "sd"])

    def plot(self, by: str, key: str = "ef_percent", *, size: int = 280) -> "hv.Overlay":
        """Each case's value of ``key`` by group, with the mean and one SD to either side.

        Unreliable cases are orange. ``size`` is the height in pixels inside the axes.
        """
        from cardiotrack.plots.groups import group_plot

        _require([key], self.table.select_dtypes("number"))
        label, unit, _ = define(key)
        title = f"{label} ({unit})" if unit else label
        return group_plot(self.groups(by), key, x_label=by, title=title, size=size)

    def segment_keys(self) -> list[str]:
        """The measures that some segment has, with the leading layer of each strain first."""
        known = self.segments.select_dtypes(float).dropna(axis=1, how="all")
        strains = leading_strains(known.columns, leading_modality(self.table.get("modality", ())))
        keys = [*(f"{one.local}_percent" for one in strains), *known]
        return [key for key in dict.fromkeys(keys) if key in known and quantity_of(key)]

    def bullseyes(
        self, by: str, key: str = "", *, width: int = 240, columns: int = 3
    ) -> "hv.Layout":
        """Each group's mean bull's-eye, all on one scale, ``width`` pixels wide.

        ``key`` is a column of ``segments``, by default the leading strain. A case's excluded
        segments are left out.
        """
        from cardiotrack.plots.groups import mean_bullseyes

        keys = self.segment_keys()
        _require([key := key or next(iter(keys), "segment")], keys)
        counted = self.segments[self.segments[key].notna() & ~self.segments["excluded"]]
        return mean_bullseyes(self.groups(by), counted, key, width=width, columns=columns)


def _require(keys: Iterable[str], available: Iterable[str]) -> None:
    if missing := [key for key in keys if key not in available]:
        raise InputError(f"The cohort has no values of {missing[0]!r} to compare.")
