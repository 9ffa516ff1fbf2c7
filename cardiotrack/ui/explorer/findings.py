"""The explorer's right-hand column: numbers, bull's-eye and curves, linked by segment."""

from dataclasses import replace

import numpy as np
import panel as pn

from cardiotrack.measures.glossary import HEADLINES, describe, headlines, interval_text
from cardiotrack.measures.measure import Measures
from cardiotrack.pipeline.reference import Reference
from cardiotrack.plots.bullseye_layout import measure_bullseye_layout
from cardiotrack.plots.curve_layout import (
    CurveLayout,
    axis_label,
    global_curve_layout,
    segment_curve_layout,
    size_key,
)
from cardiotrack.plots.style import PlotLine, joined, line_colour, pieces_of
from cardiotrack.ui.components import Readout
from cardiotrack.ui.explorer.display import Display, measures_on_offer
from cardiotrack.ui.explorer.state import ExplorerChoices, option_text
from cardiotrack.ui.live_plots import LiveBullseye, LiveCurves, update_figures
from cardiotrack.ui.widgets import LOOK, button, card, row

HEADLINE_COUNT = 8


class Findings:
    def __init__(self, choices: ExplorerChoices) -> None:
        self._choices, self._updating = choices, False
        self._title, self._numbers = Readout(), Readout(min_height=84)
        self._compared = Readout()
        self._measure = pn.widgets.Select(label="Measure", css_classes=["unlabelled"], **LOOK)
        self._segment = pn.widgets.Select(label="Segment", css_classes=["unlabelled"], **LOOK)
        self._measure.param.watch(lambda event: self._choose(measure=event.new), "value")
        self._segment.param.watch(lambda event: self._choose(segment=event.new), "value")
        self._exclude = button(
            "Exclude", self._toggle_exclusion, width=76, sizing_mode=None, align="end"
        )
        self._bullseye = LiveBullseye(self._on_click, share=2.2)
        self._size_curve, self._segment_curves = LiveCurves(share=0.9), LiveCurves()
        self._smooth = pn.widgets.Checkbox.from_param(
            choices.param.smooth, label="Smooth", margin=0, width=76, align="center"
        )
        self._plots = pn.Column(
            row(self._measure, self._smooth),
            row(self._segment, self._exclude),
            self._bullseye.pane,
            self._size_curve.caption,
            self._size_curve.pane,
            self._segment_curves.caption,
            self._segment_curves.pane,
            sizing_mode="stretch_both",
        )
        self.panel = card(
            self._title,
            self._numbers,
            self._compared,
            self._plots,
            width="clamp(300px, 28vw, 560px)",
        )
        self.show(Display(), "")

    def show(self, display: Display, title: str) -> None:
        self._title.fill("caption", title)
        # Hidden but laid out, since Bokeh cannot fit a figure's ranges to no space at all.
        self._plots.styles = {
            "gap": "4px",
            "visibility": "visible" if display.analysis else "hidden",
        }
        if display.analysis is None:
            self._compared.html = ""
            self._numbers.fill("prose", "", ["The measures appear here once a contour is tracked."])
            return
        measures, key, segment = display.analysis.measures, display.measure, self._choices.segment
        whole = (display.whole or display.analysis).measures
        self._numbers.fill("numbers", _headlines(whole))
        if display.review.exam or "views" in whole.summary:
            self._title.fill(
                "caption", f"{title}: {whole.summary.get('volume_method', 'one view')}"
            )
        is_doubtful = display.reference is not None and display.reference.is_doubtful
        self._compared.fill("compared", _comparison(display), is_doubtful)
        chosen = [segment] if segment in measures.segments["segment"].values else []
        self._show_choices(measures, key, chosen)
        self._smooth.disabled = (
            key not in measures.maps or display.analysis.result.attrs["geometry"] != "surface"
        )
        smooth = self._choices.smooth and not self._smooth.disabled
        update_figures(lambda: self._show_figures(display, measures, chosen, smooth))

    def _show_figures(
        self, display: Display, measures: Measures, chosen: list[int], smooth: bool
    ) -> None:
        key = display.measure
        whole = display.whole.measures if display.whole else measures
        mapped = whole if key in whole.segments and len(whole.segments) else measures
        self._bullseye.show(measure_bullseye_layout(mapped, key, smooth=smooth, selected=chosen))
        size = size_key(measures)
        size_curve = replace(global_curve_layout(measures, [size]), x_label="")
        if display.reference is not None:
            size_curve = _with_reference(size_curve, measures, display.reference)
        alone = f", {exam.view} alone" if (exam := display.review.exam) and exam.others else ""
        self._size_curve.show(size_curve, axis_label(size) + alone)
        curve = key if key in measures.segment_curves else _related_curve(measures, key)
        self._segment_curves.show(segment_curve_layout(measures, curve, chosen), axis_label(curve))

    def show_phase(self, phase: int) -> None:
        self._size_curve.show_phase(phase)
        self._segment_curves.show_phase(phase)

    def _show_choices(self, measures: Measures, key: str, chosen: list[int]) -> None:
        table, excluded = measures.segments, self._choices.value_of("exclude", ())
        segments = {
            f"{number} {name}{' (excluded)' * (number in excluded)}": int(number)
            for number, name in zip(table["segment"], table["name"], strict=True)
        }
        self._updating = True
        offered = {describe(key).label: key for key in measures_on_offer(measures)}
        self._measure.param.update(options=offered, value=key)
        self._segment.param.update(options={"All segments": 0} | segments, value=sum(chosen))
        self._updating = False
        label = "Include" if self._choices.segment in excluded else "Exclude"
        self._exclude.param.update(label=label, disabled=not chosen)

    def _choose(self, **choice: object) -> None:
        if not self._updating:
            self._choices.param.update(choice)

    def _on_click(self, segment: int) -> None:
        self._choices.segment = 0 if segment == self._choices.segment else segment

    def _toggle_exclusion(self) -> None:
        excluded = set(self._choices.value_of("exclude", ())) ^ {self._choices.segment}
        self._choose(exclude=option_text(tuple(sorted(excluded))))


def _with_reference(layout: CurveLayout, measures: Measures, reference: Reference) -> CurveLayout:
    """Its sizes beside ours. A phase without a neighbour shows as a short level mark."""
    [ours], sizes = layout.lines, reference.sizes
    if (per_unit := {"volume_ml": 1000, "area_mm2": 1}.get(size_key(measures))) is None:
        return layout
    xy = np.column_stack([ours.xy[:, 0], sizes / per_unit])
    half = np.array([0.02 * np.ptp(xy[:, 0]), 0])
    pieces = [one if len(one) > 1 else [one[0] - half, one[0] + half] for one in pieces_of(xy)]
    theirs = PlotLine(joined(pieces), line_colour("reference"), 3.0, name="reference")
    return replace(layout, lines=[ours._replace(name="ours"), theirs])


def _comparison(display: Display) -> list[tuple[str, str, str]]:
    """Rows of a name, our value and the reference's."""
    assert display.analysis is not None
    rows = []
    for key, value in display.compared.items():
        if key.startswith("dice_"):
            rows.append((f"Dice at phase {key.removeprefix('dice_')}", f"{value:.2f}", ""))
        else:
            number = describe(key).number
            rows.append((axis_label(key), number(display.analysis.measures[key]), number(value)))
    return rows


def _related_curve(measures: Measures, key: str) -> str:
    """The curve from which a peak or a time is read, or else the first."""
    curves = [str(name) for name in measures.segment_curves]
    stems = {name: name.removesuffix("percent") for name in curves}
    return max(curves, key=lambda name: len(stems[name]) * (stems[name] in key))


def _headlines(measures: Measures) -> list[dict[str, str]]:
    items = []
    for key in [
        *headlines(measures.summary, measures.modality)[: HEADLINE_COUNT - 1],
        "confidence",
    ]:
        quantity = describe(key)
        value = quantity.number(measures[key])
        names = {"name": HEADLINES.get(key, quantity.label), "meaning": quantity.label}
        numbers = {"value": value, "interval": interval_text(measures.summary, key)}
        items.append({"key": key, **names, **numbers, "unit": quantity.unit})
    return items
