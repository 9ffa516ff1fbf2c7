"""The explorer's left-hand column, from a study to its files, and its status line."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import panel as pn

from cardiotrack.echo.combination import Weighting
from cardiotrack.measures.glossary import describe
from cardiotrack.messages import label_of, with_plain_words
from cardiotrack.pipeline.analysis import LABELS, MOVIE, REPORT, RESULT
from cardiotrack.pipeline.record import OPTIONS, SWITCH
from cardiotrack.pipeline.review import edits_in
from cardiotrack.pipeline.saved import MODELS
from cardiotrack.pipeline.tracking import methods_for
from cardiotrack.plots.report import shown
from cardiotrack.result.corrections import edits_of
from cardiotrack.result.dataset import LAYERS, notes_of
from cardiotrack.ui.components import Readout, Uploader
from cardiotrack.ui.explorer.display import Display
from cardiotrack.ui.explorer.series import has_series
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import AUTOMATIC, OFFERED_OPTIONS, OVERLAYS, SLIDERS
from cardiotrack.ui.library import Groups, is_result, sample_name
from cardiotrack.ui.widgets import LOOK, Chooser, LiveSlider, button, card, row

DOWNLOADS = {
    "Report": REPORT,
    "Tables": "tables.zip",
    "Meshes": "surfaces.zip",
    "Masks": LABELS,
    "Movie": MOVIE,
    "Result": RESULT,
    "DICOM": "dicom.zip",
}
FURTHER_OPTIONS = [
    name
    for name in OFFERED_OPTIONS
    if name
    not in ("contour", "ed_phase", "method", "exclude", "edits", "valve_points", "slices", *SLIDERS)
]
"""Those without a place of their own in the page."""
_UNITS = {
    "spacing": " (mm)",
    "frame_ms": " (ms)",
    "bsa": " (m²)",
    "height": " (cm)",
    "weight": " (kg)",
}
_EXAMPLES = {"labels": "cavity=3,myocardium=2", "series": "7=3ch, 9=unused"}


class Controls:
    def __init__(
        self,
        session: Session,
        *,
        ask_for_clicks: Callable[[], object],
        move_ed: Callable[[], None],
        toggle_series: Callable[[], None],
        download: Callable[[str], None],
    ) -> None:
        self._session, fields = session, session.choices.param
        title_of = session.library.title_of
        self._study = Chooser(fields.study, "1. Study", title_of)
        self._contour = Chooser(fields.contour, "2. Starting contour", title_of)
        self._method = Chooser(fields.method, "3. Tracking")
        self._reference = Chooser(fields.reference, "Reference contour", title_of)
        self._models = {name: Chooser(fields[name], label_of(name), title_of) for name in MODELS}
        self._clicks = button("Three clicks", ask_for_clicks)
        self._ed, self._series = (
            button("Make this phase ED", move_ed),
            button("Series", toggle_series),
        )
        self._undo, self._redo = button("Undo", session.undo), button("Redo", session.redo)
        self._anew = button(
            "Track anew from the edited contour",
            lambda: session.track_anew(session.review.ed_phase),
        )
        self._track = button("Track", session.track, width=64, sizing_mode=None, align="end")
        self._sliders = {
            "balance": self._slider("balance", ", global to local", end=1, step=0.01),
            "exponent": self._slider("exponent", "", end=6, step=0.1),
        }
        self._overlays = pn.widgets.CheckBoxGroup(inline=True, css_classes=["wrapped"], **LOOK)
        self._overlays.param.watch(lambda event: self._choose(overlays=list(event.new)), "value")
        self._downloads = [
            button(label, partial(download, name)) for label, name in DOWNLOADS.items()
        ]
        self._further = pn.FlexBox(sizing_mode="stretch_width", gap="6px", margin=0, visible=False)
        self._further_by_name: dict[str, pn.viewable.Viewable] = {}
        self._notes = Readout()
        self._listed: tuple[Groups, Groups, Groups] = ({}, {}, {})
        self._updating = self._is_final = False
        self.panel = card(
            self._study.widget,
            self._uploader("study", "Upload files", folders=True),
            self._contour.widget,
            row(self._uploader("contour", "Upload contour"), self._clicks),
            row(self._ed, self._series),
            row(self._undo, self._redo),
            self._anew,
            row(self._method.widget, self._track),
            *self._sliders.values(),
            self._overlays,
            Readout().fill("heading", "4. Download"),
            row(*self._downloads[:4]),
            row(*self._downloads[4:]),
            button("More options", self._toggle_further),
            self._further,
            self._notes,
            width="clamp(264px, 16vw, 320px)",
        )
        self._ed.styles = {"flex": "2 1 0"}
        session.param.watch(lambda _: self.offer(*self._listed), "uploaded")
        session.worker.param.watch(self._enable_downloads, "busy")
        fields.watch(lambda _: self.offer(*self._listed), "contour")

    def offer(self, studies: Groups, beside: Groups, models: Groups) -> None:
        """Fill the menus with what the server holds, and with this tab's uploads."""
        self._listed, choices = (studies, beside, models), self._session.choices
        uploaded = self._session.library.uploaded
        files = uploaded() | beside
        self._study.offer(uploaded() | studies)
        is_sample = sample_name(choices.study)
        usual = {"True contour": "", "Automatic": AUTOMATIC} if is_sample else {"Automatic": ""}
        self._contour.offer({"Without a file": usual} | files)
        self._reference.offer({"Without a file": {"Truth" if is_sample else "None": ""}} | files)
        default = "As in the result" if is_result(choices.contour) else "Built in"
        for chooser in self._models.values():
            chooser.offer({"Without a file": {default: ""}} | uploaded(models=True) | models)

    def show(self, display: Display) -> None:
        review = self._session.review
        images = review.images
        methods = methods_for(images.modality) if images else ()
        offered = {"Method": {name.capitalize(): name for name in methods}}
        self._method.offer(offered, default=review.method or next(iter(methods), ""))
        self._method.widget.disabled = self._ed.disabled = images is None
        self._clicks.disabled = not review.is_echo
        self._undo.disabled = not self._session.can_undo
        self._redo.disabled = not self._session.can_redo
        self._series.visible = has_series(review)
        dragged = (edit for edit in edits_in(review.record) if edit.part in LAYERS)
        self._anew.visible = any(e.phase == review.first_phase + review.ed_phase for e in dragged)
        is_due = (
            review.contour is not None and not review.is_tracked if images else not review.saved
        )
        self._track.param.update(disabled=not is_due, color="primary" if is_due else "default")
        self._is_final = display.review.is_tracked and not display.clicking
        self._enable_downloads()
        self._show_what_applies()
        chosen = [name for name in self._session.choices.overlays if name in display.overlays]
        self._updating = True
        self._overlays.param.update(
            options={OVERLAYS[name]: name for name in display.overlays}, value=chosen
        )
        self._updating = False
        analysis = display.whole or display.analysis
        notes = [*analysis.measures.notes, *notes_of(analysis.result)] if analysis else []
        edits = edits_of(analysis.result) if analysis else []
        summary = analysis.measures.summary if analysis else {}
        rows = [
            (describe(key), shown(value, key))
            for key, value in summary.items()
            if not isinstance(value, str) and not key.endswith(("_low", "_high"))
        ]
        self._notes.fill("notes", list(dict.fromkeys(map(with_plain_words, notes))), edits, rows)

    def _choose(self, **choice: object) -> None:
        if not self._updating:
            self._session.choices.param.update(choice)

    def _enable_downloads(self, *_: object) -> None:
        for download in self._downloads:
            download.disabled = self._session.worker.busy or not self._is_final

    def _show_what_applies(self) -> None:
        """An option that was given stays in sight, so that it can be cleared."""
        review, choices = self._session.review, self._session.choices
        applies = {"Echo": review.is_echo, "MR": review.images is not None and not review.is_echo}
        for slider in self._sliders.values():
            slider.visible = review.is_echo
        applies |= {"series": has_series(review)}
        for name, widget in self._further_by_name.items():
            is_of_use = applies.get(name, applies.get(OPTIONS[name].group, True))
            widget.visible = is_of_use or bool(getattr(choices, name))

    def _slider(self, name: str, hint: str, *, end: float, step: float) -> LiveSlider:
        choices = self._session.choices
        slider = LiveSlider(label=label_of(name) + hint, end=end, step=step, **LOOK)

        def follow(*_: object) -> None:
            self._updating = True
            slider.value = float(choices.value_of(name, getattr(Weighting, name)))
            self._updating = False

        follow()
        choices.param.watch(follow, name)
        slider.param.watch(lambda event: self._choose(**{name: f"{event.new:g}"}), "value")
        return slider

    def _uploader(self, field: str, label: str, *, folders: bool = False) -> Uploader:
        session = self._session
        return Uploader(
            session.library.uploads,
            partial(session.upload, field),
            session.report,
            label=label,
            folders=folders,
            sizing_mode="stretch_width",
            margin=0,
        )

    def _toggle_further(self) -> None:
        """These are seldom needed, so their widgets are made when they are first shown."""
        if not self._further_by_name:
            self._further_by_name = {name: self._widget_for(name) for name in FURTHER_OPTIONS}
            self._show_what_applies()
            reference = self._file_menu(self._reference, "reference", "Upload reference")
            self._further.objects = [reference, *self._further_by_name.values()]
        self._further.visible = not self._further.visible

    def _file_menu(self, chooser: Chooser, field: str, label: str) -> pn.Column:
        parts = chooser.widget, self._uploader(field, label)
        return pn.Column(*parts, margin=0, styles={"gap": "4px", "flex": "1 1 100%"})

    def _widget_for(self, name: str) -> pn.viewable.Viewable:
        if name in MODELS:
            return self._file_menu(self._models[name], name, f"Upload {label_of(name).lower()}")
        field, option = self._session.choices.param[name], OPTIONS[name]
        look: dict[str, Any] = LOOK | {
            "label": label_of(name) + _UNITS.get(name, ""),
            "description": option.help,
        }
        look["styles"] = {"flex": f"1 1 {100 if name in _EXAMPLES else 45}%", "min-width": "0"}
        words = ("yes", "no") if option.kind is SWITCH else get_args(option.kind.as_text)
        if words and all(isinstance(word, str) for word in words):
            choices = {"auto": ""} | {word: word for word in words}
            return pn.widgets.Select.from_param(field, options=choices, **look)
        return pn.widgets.TextInput.from_param(field, placeholder=_EXAMPLES.get(name, ""), **look)


class Status:
    """The line above the images: progress, an error, a warning or the next step."""

    def __init__(self, session: Session) -> None:
        self._session, self._display = session, Display()
        self._line = Readout().fill("status", "busy", "Loading…", 0)
        self._cancel = button("Cancel", session.cancel, width=70, sizing_mode=None, disabled=True)
        self.panel = row(self._line, self._cancel)
        self.panel.margin = (0, 0, 6, 0)
        session.param.watch(self._update, ["error", "notice"])
        session.worker.param.watch(self._update, ["busy", "compiling", "step", "done"])

    def show(self, display: Display) -> None:
        self._display = display
        self._update()

    def _update(self, *_: object) -> None:
        session, worker = self._session, self._session.worker
        self._cancel.disabled = not worker.busy
        if session.error:
            self._line.fill("status", "error", self._explained(session.error))
        elif worker.busy or self._display.review is not session.review:
            self._line.fill("status", "busy", worker.activity, worker.done)
        elif session.is_behind and session.has_failed:
            self._line.fill("status", "error", self._explained("That choice could not be opened."))
        else:
            kind, advice = _advice(self._display)
            self._line.fill("status", kind, f"{session.notice} {advice}".strip())

    def _explained(self, error: str) -> str:
        if any(f"“{label_of(name)}”" in error for name in FURTHER_OPTIONS):
            error += " Look under More options."
        if self._session.is_behind and self._session.has_failed:
            error += f" The page still shows {self._session.title}, as it was."
        return error


def _advice(display: Display) -> tuple[str, str]:
    review = display.review
    if display.clicking:
        return "pending", "Go to end-diastole. Click the apex, then the two mitral hinges."
    if review.contour is None:
        if review.images is None:
            return "pending", "Choose a study, or upload one."
        return "pending", "Choose a starting contour, or make one with three clicks."
    if display.analysis is None or not review.is_tracked:
        return "pending", "This contour has not been tracked. Press Track to update the measures."
    if review.images is None:
        return (
            "ready",
            "A saved result, without its images. Open those, then choose it as the contour.",
        )
    if display.whole is None:
        return "pending", "Another view has no contour, so the numbers are this view's alone."
    quality = display.whole.measures.quality
    if quality.warnings:
        return "warning", " ".join(map(with_plain_words, quality.warnings))
    return "ready", "Tracked. Play the loop to check it, and use Edit to correct any phase."
