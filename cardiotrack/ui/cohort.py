"""The cohort's page: which cases to look at first, its groups, and agreement with a reference."""

import json
import re
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import urlencode

import holoviews as hv
import pandas as pd
import panel as pn
import param

from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.io.source import file_source, reading
from cardiotrack.measures.agreement import FEWEST_PAIRS
from cardiotrack.measures.columns import is_users
from cardiotrack.measures.glossary import HEADLINES, QUANTITIES, describe, interval_text
from cardiotrack.messages import InputError, from_flags, with_plain_words
from cardiotrack.pipeline.analysis import RESULT
from cardiotrack.pipeline.case_list import (
    CURVES_TABLE,
    FAILED,
    RECEIPT,
    SEGMENTS_TABLE,
    TABLE,
    WORKBOOK,
)
from cardiotrack.pipeline.cohort import REJECTED, Cohort, cells_of, table_columns
from cardiotrack.pipeline.cohort_files import export_table
from cardiotrack.pipeline.samples import SAMPLES, SMALL_ECHOES, sample
from cardiotrack.pipeline.verdicts import ACCEPTED, CORRECTED
from cardiotrack.plots.charts import bland_altman, regression
from cardiotrack.plots.curve_layout import axis_label
from cardiotrack.plots.report import cohort_columns, shown
from cardiotrack.progress import Progress, silent
from cardiotrack.ui.components import Readout, Tab, Uploader
from cardiotrack.ui.groups import GROUP_FIELDS, GroupComparison
from cardiotrack.ui.jobs import Worker, plain_words
from cardiotrack.ui.library import Groups, Library
from cardiotrack.ui.widgets import Address, Chooser, button, card, columns, row, when_loaded

COLUMN_COUNT = 5
SIMULATED = "sample:cohort"
TABLES = {
    "Workbook (.xlsx)": WORKBOOK,
    "Cases (.csv)": TABLE,
    "Segments (.csv)": SEGMENTS_TABLE,
    "Curves (.csv)": CURVES_TABLE,
}
PLOT_PIXELS = 215
_UNIT_WORDS = {"", "percent", "ml", "mm", "g", "ms"}
_QUALIFIERS = {"rv", "la", "mid", "m2", "index", "low", "high", "peak", "automatic"}
NO_REFERENCE = (
    "Agreement plots need reference values for three cases or more. Add a column such as "
    "reference_ef to the case list: cardiotrack batch copies it into the table."
)


class CohortChoices(param.Parameterized):
    cohort = param.String(doc="Empty is the first that the server offers.")
    measure = param.String("ef_percent")
    reference = param.String()
    view: param.Selector = param.Selector(objects=["Cases", "Groups"])
    group = param.String(doc="Empty is the first of the user's columns that forms groups.")
    compared = param.String()
    bullseye = param.String()


class CohortPage(pn.viewable.Viewer):
    def __init__(self, data: Path | None = None) -> None:
        super().__init__()
        self.choices, self.library = CohortChoices(), Library(data)
        self.worker = Worker(self._report)
        self._tab, self._table = Tab(width=0, height=0, margin=0), pd.DataFrame()
        self._key = ""
        self._status, self._rows, self._hint = Readout(), Readout(), Readout()
        self._plots = pn.Column(align="center")
        fields = {name: self.choices.param[name] for name in ("cohort", "measure", "reference")}
        self._choosers = {name: Chooser(field, name.capitalize()) for name, field in fields.items()}
        self._cohort, self._groups = (
            Cohort(self._table),
            GroupComparison(self.choices, self._report),
        )
        fields |= {name: self.choices.param[name] for name in ("view", *GROUP_FIELDS)}
        Address(self._tab, fields).read()
        self.choices.param.watch(self._show_view, "view")
        self.choices.param.watch(self._open, "cohort")
        self.choices.param.watch(self._on_measure, "measure")
        self.choices.param.watch(self._plot, "reference")
        self._tab.on_msg(lambda event: self.begin_review() if event.data == "n" else None)
        self.worker.param.watch(self._show_progress, ["compiling", "step", "done"])
        self._status.fill("status", "busy", "Loading…", 0)
        when_loaded(self._open)

    def __panel__(self) -> pn.Row:
        cohort, measure, reference = (chooser.widget for chooser in self._choosers.values())
        uploader = Uploader(
            self.library.uploads,
            self._upload,
            self._report,
            label="Upload cohort.csv",
            width=170,
            align="end",
            margin=0,
        )
        begin = button(
            "Review (N)",
            self.begin_review,
            width=100,
            sizing_mode=None,
            align="end",
            color="primary",
        )
        views = pn.widgets.RadioButtonGroup.from_param(self.choices.param.view, width=160, margin=0)
        downloads = (button(label, partial(self.download, name)) for label, name in TABLES.items())
        lists = self._rows, self._groups.panel, self._tab
        return columns(
            card(row(cohort, uploader, begin), self._status, row(views, *downloads), *lists),
            card(
                row(measure, reference), self._hint, self._plots, width="clamp(420px, 28vw, 560px)"
            ),
        )

    def close(self) -> None:
        self.worker.close()
        self._groups.worker.close()
        self.library.close()

    def download(self, name: str) -> None:
        """Hand over one of the ``TABLES``, made from the cohort as it is now."""
        key = self._key

        def write(progress: Progress) -> bytes:
            progress(f"Writing {name}", 0.0)
            return export_table(cohort_of(self.library, key, progress), name)

        def save(content: bytes) -> None:
            self._tab.download(name, content)
            self._show_counts()

        if key:
            self.worker.submit(write, save)

    def begin_review(self) -> None:
        """Open the least certain case that still needs a verdict."""
        table = self._table.reindex(columns=["link", "review"]).fillna("")
        links = table["link"][table["link"] != ""]
        if len(links):
            is_done = table["review"][links.index].isin([ACCEPTED, CORRECTED, REJECTED])
            self._tab.go_to(links[is_done.idxmin()])

    def _on_measure(self, _: object) -> None:
        """A column that was chosen for one measure is no reference for the next."""
        self.choices.reference = ""
        self._plot()

    def _upload(self, folder: Path) -> None:
        self.choices.cohort = self.library.add_upload(folder)[0]

    def _open(self, *_: object) -> None:
        chosen = self.choices.cohort

        def read(progress: Progress) -> tuple[Groups, str, Cohort]:
            progress("Reading the table", 0.0)
            groups = self.library.uploaded() | cohorts(self.library)
            key = chosen or next(key for entries in groups.values() for key in entries.values())
            return groups, key, cohort_of(self.library, key, progress)

        self.worker.cancel()
        self.worker.submit(read, lambda found: self._show(*found))

    def _show(self, groups: Groups, key: str, cohort: Cohort) -> None:
        self._key, self._cohort = key, cohort
        self._table = table = _in_review_order(self.library, key, cohort.table)
        self._choosers["cohort"].offer(groups, default=key)
        numbers = table.select_dtypes("number")
        keys = [key for key in cohort_columns(table) if key in numbers][:COLUMN_COUNT]
        rows = [_row(case, keys) for case in table.to_dict("records")]
        self._rows.fill("cases", list(map(_heading, keys)), rows)
        self._show_counts()
        self._show_view()
        self._plot()

    def _show_counts(self) -> None:
        table = self._table
        flagged = sum(bool(_remarks(case)) for case in table.to_dict("records"))
        reviewed = table["review"].isin([ACCEPTED, CORRECTED, REJECTED]).sum()
        text = f"{len(table)} cases, {flagged} with remarks, {reviewed} reviewed."
        text += " The least certain come first. Click a name."
        if self._key != SIMULATED:
            folder = self.library.locate(self._key)[0].parent
            if copies := sorted(path.name for path in folder.glob("*-edited-*.*")):
                text += f" Tables that were edited by hand are kept as {', '.join(copies)}."
        self._status.fill("status", "ready", text)

    def _show_view(self, *_: object) -> None:
        self._groups.panel.visible = shows_groups = self.choices.view == "Groups"
        self._rows.visible = not shows_groups
        if shows_groups and self._key:
            self._groups.show(self._cohort)

    def _plot(self, *_: object) -> None:
        if self._table.empty:
            return
        cases, measure = self._table[self._table["review"] != REJECTED], self.choices.measure
        table = (
            cases.drop(columns=["case", "folder"], errors="ignore")
            .apply(_numbers)
            .dropna(axis=1, how="all")
        )
        measures = {describe(key).label: key for key in table if key in QUANTITIES}
        others = {key: key for key in table if is_users(key) or key.startswith("automatic_")}
        likely = next((key for key in others if _is_reference_for(measure, key)), "")
        reference = self.choices.reference if self.choices.reference in others else likely
        self._choosers["measure"].offer({"Measured": measures})
        self._choosers["reference"].offer({"Other columns": others}, default=reference)
        pairs = table.reindex(columns=[measure, reference]).dropna()
        if measure not in QUANTITIES or len(pairs) < FEWEST_PAIRS:
            self._hint.fill("prose", "Agreement", [NO_REFERENCE])
            self._plots.objects = []
            return
        self._draw(pairs, cases.loc[pairs.index])

    def _draw(self, pairs: pd.DataFrame, plotted: pd.DataFrame) -> None:
        """``pairs`` has the measure, then the reference, for each of the ``plotted`` cases."""

        def open_case(index: list[int]) -> None:
            if index and (link := plotted["link"].iloc[index[0]]):
                self._tab.go_to(link)

        hint = f"{len(pairs)} of {len(self._table)} cases, without rejected ones and empty cells."
        self._hint.fill(
            "prose", "", [f"{hint} Orange ones are doubtful. Click a point to open it."]
        )
        points = {
            "names": plotted["case"].tolist(),
            "doubtful": [bool(_remarks(c)) for c in plotted.to_dict("records")],
        }
        figures = [
            plot(
                *pairs.to_numpy().T,
                label=axis_label(self.choices.measure),
                size=PLOT_PIXELS,
                **points,
            )
            for plot in (regression, bland_altman)
        ]
        self._selections = [hv.streams.Selection1D(source=one.Scatter.I) for one in figures]
        for selection in self._selections:
            selection.add_subscriber(open_case)
        self._plots.objects = [pn.pane.HoloViews(figure, linked_axes=False) for figure in figures]

    def _show_progress(self, *_: object) -> None:
        if self.worker.step:
            self._status.fill("status", "busy", self.worker.activity, self.worker.done)

    def _report(self, error: Exception) -> None:
        self._status.fill("status", "error", plain_words(error))


def _heading(key: str) -> str:
    return f"{HEADLINES[key]} ({describe(key).unit})" if key in HEADLINES else describe(key).label


def _numbers(column: pd.Series) -> pd.Series:
    """With decimal commas read, and NaN for a cell such as NA."""
    return pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")


def _is_reference_for(measure: str, column: str) -> bool:
    """Whether a column's name has the measure's words, and none that make it another measure.

    >>> [_is_reference_for("ef_percent", name) for name in ("Expert LVEF", "rv_ef", "true_esv")]
    [True, False, False]
    """
    wanted, named = (
        {word.removeprefix("lv") for word in re.split("[^a-z0-9]+", name.lower())} - _UNIT_WORDS
        for name in (measure, column)
    )
    return wanted <= named and not (named - wanted) & _QUALIFIERS


def _remarks(case: dict) -> str:
    remarks = [case[key] for key in ("reason", "warnings") if isinstance(case.get(key), str)]
    text = with_plain_words(from_flags(" ".join(remarks)))
    return text or "Low confidence." * (case.get("reliable") is False)


def _row(case: dict, keys: list[str]) -> dict:
    def words(*names: str) -> list[str]:
        return [case[name] for name in names if isinstance(case.get(name), str)]

    is_failed = case.get("status") == FAILED
    review = [f"by {name}." for name in words("reviewer")]
    review += words("review_reason", "review_changes")
    return {
        "case": case["case"],
        "link": case["link"],
        "numbers": [
            (
                shown(case[key], key),
                interval_text(case, key),
                shown(case.get(f"automatic_{key}"), key),
            )
            for key in keys
        ],
        "verdict": "".join([FAILED] if is_failed else words("review")).capitalize(),
        "review": " ".join(review),
        "remarks": _remarks(case),
    }


def cohorts(library: Library) -> Groups:
    found = {
        str(folder / TABLE): f"data:{folder / TABLE}"
        for folder, names in library.data_folders()
        if TABLE in names
    }
    return {"Data": found, "Samples": {"Simulated 3-D echoes": SIMULATED}}


def cohort_of(library: Library, key: str, progress: Progress = silent) -> Cohort:
    if key == SIMULATED:
        return Cohort(_simulated(progress))
    path, root = library.locate(key)
    return Cohort(path, root=root)


def open_cohort(library: Library, key: str, progress: Progress = silent) -> pd.DataFrame:
    return _in_review_order(library, key, cohort_of(library, key, progress).table)


def _in_review_order(library: Library, key: str, table: pd.DataFrame) -> pd.DataFrame:
    """The table, failures first and then by rising automatic confidence, which a review leaves be.

    It gains the ``key`` of each case's folder, and a ``link`` to the case in the explorer.
    """
    if key == SIMULATED:
        table = table.assign(link=[_explorer(study=f"sample:{name}") for name in SMALL_ECHOES])
    else:
        table = _with_links(library, key, table)
    table = table.reindex(columns=list(dict.fromkeys([*table, "review", "automatic_confidence"])))
    confidence = table["automatic_confidence"].fillna(table["confidence"])
    return table.loc[confidence.sort_values(na_position="first", kind="stable").index]


def _with_links(library: Library, key: str, table: pd.DataFrame) -> pd.DataFrame:
    place, _, path = key.partition(":")
    keys, links = [], []
    for folder in table.reindex(columns=["folder"])["folder"].fillna(""):
        case = f"{place}:{PurePosixPath(path).parent / folder}"
        try:
            choices = case_choices(library, case) if folder else {}
        except InputError:
            choices = {}
        keys.append(choices.get("case", ""))
        links.append(_explorer(**choices) if choices else "")
    return table.assign(key=keys, link=links)


def case_choices(library: Library, case: str) -> dict[str, str]:
    """What opens a case's result on its images, or alone if this visitor may not read those."""
    path, root = library.locate(result := f"{case}/{RESULT}")
    file_source(path, root)
    try:
        receipt = file_source(path.with_name(RECEIPT), root)
        with reading(receipt, "a case's record"):
            study = library.key_of(path.parent / json.loads(receipt.text())["input"])
    except InputError:
        study = None
    return ({"study": study, "contour": result} if study else {"study": result}) | {"case": case}


def _explorer(**fields: str) -> str:
    return f"explorer?{urlencode(fields, safe=':/')}"


def _simulated(progress: Progress) -> pd.DataFrame:
    rows = []
    for count, name in enumerate(SMALL_ECHOES):
        progress("Simulating and tracking", count / len(SMALL_ECHOES))
        made = sample(name)
        summary = made.case.analyse({"contour": made.contour}).summary
        volumes = enclosed_volume(made.truth) / 1000
        truth = {"true_ef_percent": 100 * (1 - volumes.min() / volumes[0])}
        truth["true_esv_ml"] = volumes.min()
        rows.append({"case": SAMPLES[name], **cells_of(summary), **truth})
    table = pd.DataFrame(rows)
    return table[table_columns(table)]
