"""The Cohort page's comparison of groups."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import holoviews as hv
import pandas as pd
import panel as pn
import param

from cardiotrack.measures.columns import define, is_users, quantity_of
from cardiotrack.measures.glossary import Quantity
from cardiotrack.messages import InputError
from cardiotrack.pipeline.cohort import Cohort
from cardiotrack.ui.components import Readout
from cardiotrack.ui.jobs import Worker
from cardiotrack.ui.widgets import Chooser, row

MOST_GROUPS = 12
GROUP_FIELDS = {"group": "Group by", "compared": "Plot", "bullseye": "Bull's-eye"}
NO_GROUPS = (
    "To compare groups, choose a column. One such as diagnosis in the case list passes into the "
    "table."
)
COUNTED = "Mean \N{PLUS-MINUS SIGN} SD (n), without failed and rejected cases."


class GroupComparison:
    """A table, a plot and mean bull's-eyes, as the page's ``choices`` say."""

    def __init__(self, choices: param.Parameterized, on_error: Callable[[Exception], None]) -> None:
        self._choices, self.worker = choices, Worker(on_error)
        self._choosers = {
            name: Chooser(choices.param[name], label) for name, label in GROUP_FIELDS.items()
        }
        self._table, self._figures = Readout(), pn.FlexBox(sizing_mode="stretch_width", gap="4px")
        self._cohort = Cohort(pd.DataFrame(columns=["case", "status"]))
        choosers = row(*(chooser.widget for chooser in self._choosers.values()))
        self.panel = pn.Column(
            choosers, self._table, self._figures, sizing_mode="stretch_width", styles={"gap": "8px"}
        )
        choices.param.watch(lambda *_: self.show(self._cohort), list(GROUP_FIELDS))

    def show(self, cohort: Cohort) -> None:
        self._cohort, table = cohort, cohort.table
        dividing = [key for key in table if 0 < table[key].nunique() <= MOST_GROUPS]
        own = [key for key in dividing if is_users(key)]
        rest = [key for key in dividing if key not in own and table[key].dtype.kind != "f"]
        repeated = (key for key in own if 1 < table[key].nunique() < table[key].count())
        by = self._offer("group", {"Your columns": own, "Others": rest}, next(repeated, ""), str)
        numbers = list(table.select_dtypes("number").dropna(axis=1, how="all"))
        measures = [key for key in numbers if quantity_of(key) or is_users(key)]
        first = "ef_percent" if "ef_percent" in measures else next(iter(measures), "")
        key = self._offer("compared", {"Measures": measures}, first)
        self._figures.objects = []
        if not (by and key):
            self.worker.cancel()
            self._table.fill("prose", "", [NO_GROUPS])
            return
        self._show_table(cohort, by, key)
        # The first call reads every case's segments.
        self.worker.submit(lambda _: cohort.segment_keys(), partial(self._draw, cohort, by, key))

    def _offer(
        self,
        name: str,
        keys: dict[str, list[str]],
        default: str,
        label: Callable[[str], str] = lambda key: define(key)[0],
    ) -> str:
        """Fill a menu, and return its choice if this cohort has that, or else the default."""
        menu = {heading: {label(key): key for key in some} for heading, some in keys.items()}
        self._choosers[name].offer(menu, default=default)
        chosen = getattr(self._choices, name)
        return chosen if any(chosen in some for some in keys.values()) else default

    def _show_table(self, cohort: Cohort, by: str, plotted: str) -> None:
        """The main measures, and the one that is plotted."""
        rows: dict[str, list[tuple[str, str, int]]] = {}
        both = pd.concat([cohort.compare(by), cohort.compare(by, [plotted])])
        for key, _, count, *values in both.drop_duplicates().itertuples(index=False):
            label, unit, _ = define(key)
            number = (quantity_of(key) or Quantity(label, digits=2)).number
            mean, sd = ("" if pd.isna(value) else number(value) for value in values)
            rows.setdefault(f"{label} ({unit})" if unit else label, []).append((mean, sd, count))
        self._table.fill("groups", COUNTED, list(cohort.groups(by)), rows)

    def _draw(self, cohort: Cohort, by: str, key: str, segment_keys: list[str]) -> None:
        first = next(iter(segment_keys), "")
        mapped = self._offer("bullseye", {"By segment": segment_keys}, first)
        figures: list[hv.Overlay] = []
        with suppress(InputError):  # The table shows that no group has a value.
            figures.append(cohort.plot(by, key, size=220))
            figures.extend(cohort.bullseyes(by, mapped, width=210))
        self._figures.objects = [pn.pane.HoloViews(one, linked_axes=False) for one in figures]
