"""The cohort's page: which cases to look at first, and how the measures agree with a reference."""

import json
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
import panel as pn
import param

from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.io.source import file_source, reading
from cardiotrack.measures.glossary import HEADLINES, QUANTITIES, describe
from cardiotrack.messages import InputError, from_flags, with_plain_words
from cardiotrack.pipeline.analysis import RESULT
from cardiotrack.pipeline.batch import RECEIPT
from cardiotrack.pipeline.case_list import TABLE
from cardiotrack.pipeline.samples import SAMPLES, SMALL_ECHOES, sample
from cardiotrack.plots.charts import bland_altman, regression
from cardiotrack.plots.curve_layout import axis_label
from cardiotrack.plots.report import cohort_columns
from cardiotrack.progress import Progress, silent
from cardiotrack.ui.components import Readout, Tab, Uploader
from cardiotrack.ui.jobs import Worker, plain_words
from cardiotrack.ui.library import Groups, Library
from cardiotrack.ui.widgets import Address, Chooser, card, columns, row, when_loaded

COLUMN_COUNT = 5
SIMULATED = "sample:cohort"
PLOT_PIXELS = 230
FEWEST_PAIRS = 3
NO_REFERENCE = (
    "Agreement plots need reference values for three cases or more. Add a column such as "
    "reference_ef to the case list: cardiotrack batch copies it into the table."
)


class CohortChoices(param.Parameterized):
    cohort = param.String(doc="Empty is the first that the server offers.")
    measure = param.String("ef_percent")
    reference = param.String()


class CohortPage(pn.viewable.Viewer):
    def __init__(self, data: Path | None = None) -> None:
        super().__init__()
        self.choices, self.library, self.worker = (
            CohortChoices(),
            Library(data),
            Worker(self._report),
        )
        self._tab, self._table = Tab(width=0, height=0, margin=0), pd.DataFrame()
        self._status, self._rows, self._hint = Readout(), Readout(), Readout()
        self._plots = pn.Column(align="center")
        fields = {name: self.choices.param[name] for name in ("cohort", "measure", "reference")}
        self._choosers = {name: Chooser(field, name.capitalize()) for name, field in fields.items()}
        Address(self._tab, fields).read()
        self.choices.param.watch(self._open, "cohort")
        self.choices.param.watch(self._plot, ["measure", "reference"])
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
        return columns(
            card(row(cohort, uploader), self._status, self._rows, self._tab),
            card(
                row(measure, reference), self._hint, self._plots, width="clamp(420px, 28vw, 560px)"
            ),
        )

    def close(self) -> None:
        self.worker.close()
        self.library.close()

    def _upload(self, folder: Path) -> None:
        self.choices.cohort = self.library.add_upload(folder)[0]

    def _open(self, *_: object) -> None:
        chosen = self.choices.cohort

        def read(progress: Progress) -> tuple[Groups, str, pd.DataFrame]:
            progress("Reading the table", 0.0)
            groups = self.library.uploaded() | cohorts(self.library)
            key = chosen or next(key for entries in groups.values() for key in entries.values())
            return groups, key, open_cohort(self.library, key, progress)

        self.worker.cancel()
        self.worker.submit(read, lambda found: self._show(*found))

    def _show(self, groups: Groups, key: str, table: pd.DataFrame) -> None:
        self._table = table
        self._choosers["cohort"].offer(groups, default=key)
        numbers = table.select_dtypes("number")
        shown = [key for key in cohort_columns(table) if key in numbers][:COLUMN_COUNT]
        rows = [_row(case, shown) for case in table.to_dict("records")]
        self._rows.fill("cases", list(map(_heading, shown)), rows)
        flagged = sum(bool(row["remarks"]) for row in rows)
        self._status.fill(
            "status",
            "ready",
            f"{len(rows)} cases, {flagged} to check, least certain first. Click a name.",
        )
        self._plot()

    def _plot(self, *_: object) -> None:
        table, measure = self._table.select_dtypes("number"), self.choices.measure
        measures = {describe(key).label: key for key in table if key in QUANTITIES}
        others = {key: key for key in table if key not in QUANTITIES and key != "track_seconds"}
        stem = measure.split("_")[0]
        likely = next((key for key in others if stem in key.lower().split("_")), "")
        reference = self.choices.reference if self.choices.reference in others else likely
        self._choosers["measure"].offer({"Measured": measures})
        self._choosers["reference"].offer({"Other columns": others}, default=reference)
        pairs = table.reindex(columns=[measure, reference]).dropna().to_numpy().T
        if measure not in QUANTITIES or pairs.shape[1] < FEWEST_PAIRS:
            self._hint.fill("prose", "Agreement", [NO_REFERENCE])
            self._plots.objects = []
            return
        self._hint.html = ""
        figures = (
            plot(*pairs, label=axis_label(measure), size=PLOT_PIXELS)
            for plot in (regression, bland_altman)
        )
        self._plots.objects = [pn.pane.HoloViews(figure, linked_axes=False) for figure in figures]

    def _show_progress(self, *_: object) -> None:
        if self.worker.step:
            self._status.fill("status", "busy", self.worker.activity, self.worker.done)

    def _report(self, error: Exception) -> None:
        self._status.fill("status", "error", plain_words(error))


def _heading(key: str) -> str:
    return f"{HEADLINES[key]} ({describe(key).unit})" if key in HEADLINES else describe(key).label


def _row(case: dict, keys: list[str]) -> dict:
    remarks = [case[key] for key in ("reason", "warnings") if isinstance(case.get(key), str)]
    text = with_plain_words(from_flags(" ".join(remarks)))
    return {
        "case": case["case"],
        "link": case["link"],
        "numbers": ["" if pd.isna(case[key]) else describe(key).number(case[key]) for key in keys],
        "remarks": text or "Low confidence." * (case.get("reliable") is False),
    }


def cohorts(library: Library) -> Groups:
    found = {
        str(folder / TABLE): f"data:{folder / TABLE}"
        for folder, names in library.data_folders()
        if TABLE in names
    }
    return {"Data": found, "Samples": {"Simulated 3-D echoes": SIMULATED}}


def open_cohort(library: Library, key: str, progress: Progress = silent) -> pd.DataFrame:
    """The table, failures first and then by rising confidence, with a column of ``link``."""
    table = _simulated(progress) if key == SIMULATED else _stored(library, key)
    return table.sort_values("confidence", na_position="first", kind="stable")


def _stored(library: Library, key: str) -> pd.DataFrame:
    source = file_source(*library.locate(key))
    with reading(source, "a cohort's table"), source.open() as stream:
        table = pd.read_csv(
            stream, dtype={"case": str, "folder": str}, keep_default_na=False, na_values=""
        )
        table["confidence"] = pd.to_numeric(table.get("confidence"))
    if not {"case", "status"} <= set(table):
        raise InputError(
            f"{source} is not a table from cardiotrack batch: it lacks case or status."
        )
    beside = key.removesuffix(source.name)
    folders = table.reindex(columns=["folder"])["folder"].fillna("")
    return table.assign(link=[_link(library, beside + name) if name else "" for name in folders])


def _link(library: Library, folder: str) -> str:
    """To the result on its images, or alone if this visitor may not read those."""
    result = f"{folder}/{RESULT}"
    try:
        path, root = library.locate(result)
    except InputError:
        return ""
    try:
        receipt = file_source(path.with_name(RECEIPT), root)
        with reading(receipt, "a case's record"):
            study = library.key_of(path.parent / json.loads(receipt.text())["input"])
    except InputError:
        study = None
    return _explorer(study=study, contour=result) if study else _explorer(study=result)


def _explorer(**fields: str) -> str:
    return f"explorer?{urlencode(fields, safe=':/')}"


def _simulated(progress: Progress) -> pd.DataFrame:
    rows = []
    for count, name in enumerate(SMALL_ECHOES):
        progress("Simulating and tracking", count / len(SMALL_ECHOES))
        made = sample(name)
        summary = made.case.analyse({"contour": made.contour}).summary
        volumes = enclosed_volume(made.truth) / 1000
        rows.append(
            summary
            | {"case": SAMPLES[name], "warnings": " ".join(summary["warnings"])}
            | {
                "true_ef_percent": 100 * (1 - volumes.min() / volumes[0]),
                "true_esv_ml": volumes.min(),
            }
            | {"link": _explorer(study=f"sample:{name}")}
        )
    return pd.DataFrame(rows)
