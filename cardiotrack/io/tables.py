"""Point lists and case lists as spreadsheets save them, and tables that are safe to open in one."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from cardiotrack.arrays import Points
from cardiotrack.io.recording import MM_PER_UNIT
from cardiotrack.io.source import PathLike, Source, check_unpacked_size, file_source, reading
from cardiotrack.io.staging import atomic_file
from cardiotrack.messages import InputError

Lines = list[tuple[int, list[str]]]
"""Each row's line number and cells."""

DELIMITERS = ",;\t|"
AXES = {"xyz": (1, 1, 1), "lps": (1, 1, 1), "ras": (-1, -1, 1)}
"""The column names of each coordinate system, and the signs that make it LPS."""
FORMULA_STARTS = ("=", "+", "-", "@")
FILE_NAME = re.compile(
    r"\w\.(nii|gz|nrrd|nhdr|mh[ad]|dcm|zip|mp4|avi|mov|vt[kpu]|stl|obj|ply|json|f?csv|txt|nc|np[yz]"
    r"|png|jpe?g|tiff?|mat|h5|xml)$",
    re.IGNORECASE,
)
"""The end of a cell that names an image or a contour, in a form that is read or not."""

_AXIS_COLUMN = re.compile(r"([a-z])(?:_(\w+))?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e-[0-9]{2})?")
"""As Python writes one. A spreadsheet keeps 15 digits."""
_GUARD = re.compile(r"^'(?=\s*[=+@-])")
_WIDEST_COLUMN = 60
_SUMMARY = re.compile(r"((grand|sub)_?)?totals?|sum|mean|average|avg|median|sd|std|stdev|count")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By column name, without the empty ones."""
    is_summary: bool
    """Whether a cell says Total, Mean or the like, even in a column without a name."""


def read_points(path: PathLike, *, root: PathLike | None = None) -> Points:
    """Read a table of points as a ``(point, 3)`` array in LPS mm.

    Parameters
    ----------
    path
        CSV or ``.xlsx`` with the columns ``x,y,z`` or ``l,p,s`` (LPS), or ``r,a,s`` (RAS). Values
        are in mm unless a name gives a unit, as in ``x (cm)``.
    root
        A folder outside which nothing is read.
    """
    return points_in(file_source(path, root))[0]


def points_in(source: Source) -> tuple[Points, list[str]]:
    """The points, and for each the text of its row's other cells."""
    names, rows = _read_table(source, lambda names: bool(_axis_columns(names)), "x, y and z")
    columns = _axis_columns(names)
    # Only at the foot, so that no point's number changes.
    while len(rows) > 1 and rows[-1].is_summary:
        rows.pop()
    cells = [(row.line, row.cells.get(column, "")) for row in rows for column in columns]
    has_points = any("." in text for _, text in cells)
    values = np.reshape(
        [_number(text, has_points, f"{source}, line {n}") for n, text in cells], (-1, 3)
    )
    # Totals need no label. Three evenly spaced points, or points around 0, add up by chance.
    is_sum = np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-6, atol=0)
    if is_sum and len(values) > 3 and values[-1].any():
        raise InputError(
            f"{source}, line {rows[-1].line}: this row is the sum of the others. "
            "Delete it, or move it up if it is a point."
        )
    names = [" ".join(row.cells[key] for key in row.cells if key not in columns) for row in rows]
    return values * list(columns.values()), names


def _axis_columns(names: list[str]) -> dict[str, float]:
    """The three columns that hold coordinates, each with its factor to LPS mm."""
    matches = filter(None, map(_AXIS_COLUMN.fullmatch, names))
    found = {
        m[1]: (m[0], MM_PER_UNIT[m[2] or "mm"]) for m in matches if (m[2] or "mm") in MM_PER_UNIT
    }
    for letters, signs in AXES.items():
        if set(letters) <= set(found):
            return {found[a][0]: sign * found[a][1] for a, sign in zip(letters, signs, strict=True)}
    return {}


def _number(text: str, list_has_points: bool, place: str) -> float:
    """Where both marks occur one may separate thousands, and 1,234 could be either number."""
    if list_has_points and "," in text:
        raise InputError(
            f"{place}: {text!r} has a comma, and the list also has decimal points. "
            "Use one decimal mark, and no thousands separator."
        )
    plain = text.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(plain) or not np.isfinite(value := float(plain.replace(",", "."))):
        problem = f"{text!r} is not a number" if text else "a coordinate is missing"
        raise InputError(f"{place}: {problem}.")
    return value


def read_cases(path: PathLike) -> list[dict[str, str]]:
    """A case list's rows as text, by column name, without empty cells.

    Names are put in lower case with underscores, so ``ED phase`` and ``--ed-phase`` both give
    ``ed_phase``. Only ``input`` is required.
    """
    _, rows = _read_table(file_source(path), lambda names: "input" in names, "case and input")
    return [row.cells for row in rows if "input" in row.cells or not row.is_summary]


def _read_table(
    source: Source, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[list[str], list[Row]]:
    """The header row tells the delimiter or the sheet, and whatever stands above it is a title."""
    is_workbook = source.has_suffix(".xlsx", ".xlsm")
    tables = []
    for lines in _sheets(source) if is_workbook else _splittings(source):
        names = [[_column_name(cell) for cell in cells] for _, cells in lines]
        if (top := next((n for n, row in enumerate(names) if is_header(row)), None)) is not None:
            tables.append((names[top], lines[top + 1 :]))
            if not is_workbook:
                break
    if not tables:
        raise InputError(f"{source} has no header row with the columns {wanted}.")
    if len(tables) > 1:
        raise InputError(f"{source} has {len(tables)} sheets with the columns {wanted}. Keep one.")
    return tables[0][0], _rows(*tables[0], source)


def _splittings(source: Source) -> Iterator[Lines]:
    text = source.text()
    for delimiter in DELIMITERS:
        with reading(source, "a table"):
            reader = csv.reader(StringIO(text, ""), delimiter=delimiter, skipinitialspace=True)
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        yield lines


def _sheets(source: Source) -> list[Lines]:
    """pandas would empty a cell that shows an error, such as #N/A, so its reader is used bare."""
    import openpyxl

    with reading(source, "an Excel workbook"), source.open() as stream:
        check_unpacked_size(source, stream)
        return [
            [
                (line, ["" if cell is None else str(cell).strip() for cell in cells])
                for line, cells in enumerate(sheet.values, 1)
            ]
            for sheet in openpyxl.load_workbook(stream, data_only=True).worksheets
        ]


def _column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", normalize("NFKC", cell).casefold()))


def _rows(names: list[str], lines: Lines, source: Source) -> list[Row]:
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f"{source} has two columns named {twice!r}.")
    width = max(position for position, name in enumerate(names) if name) + 1
    rows = []
    for line, cells in lines:
        if any(cells[width:]):
            raise InputError(
                f"{source}, line {line}: there are more cells than columns. "
                "Put quotes around any cell that holds the delimiter."
            )
        if file := next(
            (c for n, c in zip(names, cells, strict=False) if not n and FILE_NAME.search(c)), None
        ):
            raise InputError(f"{source}, line {line}: the column of {file!r} has no name.")
        named = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
        words = [_column_name(cell) for cell in cells]
        if named and words != names:
            rows.append(Row(line, named, any(map(_SUMMARY.fullmatch, words))))
    if not rows:
        raise InputError(f"{source} has no rows below its header.")
    return rows


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write CSV without the index. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = pd.Series(map(_as_text, frame[name]), frame.index, object)
    with atomic_file(path) as temporary:
        safe.to_csv(temporary, index=False, lineterminator="\n")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # The csv module leaves a lone carriage return unquoted, where it would start a new row.
    text = cell.replace("\r", "\n")
    is_formula = text.lstrip().startswith(FORMULA_STARTS) and not _PLAIN_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def typed_cells(cells: pd.DataFrame, texts: Collection[str] = ()) -> pd.DataFrame:
    """Undo ``write_table``, given each cell's text. The columns named in ``texts`` stay text.

    So does any column that numbers would change, such as one of codes like 007.
    """

    def typed(name: str, column: list[str]) -> Any:
        filled = set(column) - {""}
        if name not in texts and all(map(_PLAIN_NUMBER.fullmatch, filled)):
            return pd.to_numeric(column)
        if name not in texts and all(text.lower() in ("true", "false") for text in filled):
            return [text.lower() == "true" if text else np.nan for text in column]
        return [_GUARD.sub("", text) or np.nan for text in column]

    return pd.DataFrame({name: typed(name, cells[name].tolist()) for name in cells})


def write_workbook(sheets: Mapping[str, pd.DataFrame], path: PathLike) -> None:
    """Write ``.xlsx``, in which text is text. pandas would make ``=A1`` a formula."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        text.data_type = "s"
        return text

    book = Workbook(write_only=True)
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        sheet.freeze_panes = "B2"
        rows = [table.columns, *table.astype(object).where(table.notna(), None).to_numpy()]
        for number, column in enumerate(zip(*rows[:1000], strict=True), 1):
            width = min(max(len(str(value)) for value in column), _WIDEST_COLUMN)
            sheet.column_dimensions[get_column_letter(number)].width = width + 2
        for row in rows:
            sheet.append([cell(value) for value in row])
    with atomic_file(path) as temporary:
        book.save(temporary)


def read_cells(path: Path) -> pd.DataFrame:
    """A cohort's table with each cell's own text, also after a spreadsheet has saved it."""
    with reading(source := file_source(path), "a cohort's table"):
        delimiter = max(DELIMITERS, key=source.text().partition("\n")[0].count)
        return pd.read_csv(path, sep=delimiter, dtype=str, na_filter=False, index_col=False)


def write_cells(cells: pd.DataFrame, path: Path) -> None:
    cells.to_csv(path, index=False, lineterminator="\n")
