"""The explorer's left-hand column: the steps from a study to its files."""

from collections.abc import Callable
from functools import partial

import panel as pn

from cardiotrack.pipeline.case import methods_for
from cardiotrack.pipeline.review.reading import DOWNLOADS
from cardiotrack.result.dataset import notes_of
from cardiotrack.ui.components import Readout, Uploader
from cardiotrack.ui.explorer.display import Display
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import AUTOMATIC, OVERLAYS
from cardiotrack.ui.library import Groups, sample_name
from cardiotrack.ui.widgets import LOOK, Chooser, LiveSlider, button, card, row


class Controls:
    def __init__(
        self,
        session: Session,
        *,
        ask_for_clicks: Callable[[], object],
        move_ed: Callable[[], None],
        download: Callable[[str], None],
    ) -> None:
        self._session, fields = session, session.settings.param
        title_of = session.library.title_of
        self._study = Chooser(fields.study, "1. Study", title_of)
        self._contour = Chooser(fields.contour, "2. Starting contour", title_of)
        self._method = Chooser(fields.method, "3. Tracking")
        self._reference = Chooser(fields.reference, "Reference contour", title_of)
        self._clicks = button("Three clicks", ask_for_clicks)
        self._ed, self._undo = button("Make this phase ED", move_ed), button("Undo", session.undo)
        self._track = button("Track", session.track, width=64, sizing_mode=None, align="end")
        self._sliders = [
            LiveSlider.from_param(fields.balance, label="Balance, global to local", **LOOK),
            LiveSlider.from_param(fields.exponent, label="Exponent", **LOOK),
        ]
        self._overlays = pn.widgets.CheckBoxGroup(inline=True, css_classes=["wrapped"], **LOOK)
        self._overlays.param.watch(self._choose_overlays, "value")
        self._downloads = [
            button(label, partial(download, name)) for label, name in DOWNLOADS.items()
        ]
        self._notes = Readout()
        self._studies: Groups = {}
        self._beside: Groups = {}
        self._updating = self._is_final = False
        self.panel = card(
            self._study.widget,
            self._uploader("study", "Upload files", folders=True),
            self._contour.widget,
            row(self._uploader("contour", "Upload contour"), self._clicks),
            row(self._ed, self._undo),
            row(self._method.widget, self._track),
            *self._sliders,
            self._overlays,
            Readout().fill("heading", "4. Download"),
            row(*self._downloads[:3]),
            row(*self._downloads[3:]),
            self._options(),
            self._notes,
            width="clamp(264px, 16vw, 320px)",
        )
        self._ed.styles = {"flex": "2 1 0"}
        session.param.watch(lambda _: self._offer_files(), "uploaded")
        session.worker.param.watch(self._enable_downloads, "busy")

    def offer(self, studies: Groups, beside: Groups) -> None:
        self._studies, self._beside = studies, beside
        self._offer_files()

    def show(self, display: Display) -> None:
        review = self._session.review
        images = review.images
        is_echo = images is not None and images.views is None
        methods = methods_for(images.modality) if images else ()
        self._method.offer({"Method": {name.capitalize(): name for name in methods}})
        self._method.widget.disabled = self._ed.disabled = images is None
        self._clicks.disabled = not is_echo
        self._undo.disabled = not self._session.can_undo
        is_due = images is not None and review.edits is not None and not review.is_tracked
        self._track.param.update(disabled=not is_due, color="primary" if is_due else "default")
        for slider in self._sliders:
            slider.visible = is_echo
        self._is_final = display.review.is_tracked and not display.clicking
        self._enable_downloads()
        self._show_overlays({OVERLAYS[name]: name for name in display.overlays})
        reading = display.reading
        notes = [*reading.measures.notes, *notes_of(reading.result)] if reading else []
        self._notes.fill("notes", list(dict.fromkeys(notes)))

    def _enable_downloads(self, *_: object) -> None:
        for download in self._downloads:
            download.disabled = self._session.worker.busy or not self._is_final

    def _offer_files(self) -> None:
        uploads = self._session.library.uploaded()
        files = uploads | self._beside
        self._study.offer(uploads | self._studies)
        is_sample = sample_name(self._session.settings.study)
        usual = {"True contour": "", "Automatic": AUTOMATIC} if is_sample else {"Automatic": ""}
        self._contour.offer({"Without a file": usual} | files)
        self._reference.offer({"Without a file": {"Truth" if is_sample else "None": ""}} | files)

    def _show_overlays(self, offered: dict[str, str]) -> None:
        chosen = [name for name in self._session.settings.overlays if name in offered.values()]
        self._updating = True
        self._overlays.param.update(options=offered, value=chosen)
        self._updating = False

    def _choose_overlays(self, _: object) -> None:
        if not self._updating:
            self._session.settings.overlays = list(self._overlays.value)

    def _uploader(self, field: str, label: str, *, folders: bool = False) -> Uploader:
        session = self._session
        upload = partial(session.upload, field)
        return Uploader(
            session.library.uploads,
            upload,
            session.report,
            label=label,
            folders=folders,
            sizing_mode="stretch_width",
            margin=0,
        )

    def _options(self) -> pn.Column:
        """Seldom needed, so its widgets are made when it is first opened."""
        inside = pn.Column(sizing_mode="stretch_width", visible=False, styles={"gap": "6px"})

        def toggle() -> None:
            inside.param.update(
                objects=inside.objects or self._option_widgets(), visible=not inside.visible
            )

        return pn.Column(
            button("More options", toggle),
            inside,
            sizing_mode="stretch_width",
            styles={"gap": "6px"},
        )

    def _option_widgets(self) -> list:
        fields, widgets = self._session.settings.param, pn.widgets

        def text(name: str, label: str, example: str) -> pn.widgets.TextInput:
            return widgets.TextInput.from_param(
                fields[name], label=label, placeholder=example, **LOOK
            )

        def menu(name: str) -> pn.widgets.Select:
            options = {value or "auto": value for value in fields[name].objects}
            return widgets.Select.from_param(
                fields[name], options=options, description=None, **LOOK
            )

        return [
            self._reference.widget,
            self._uploader("reference", "Upload reference"),
            row(menu("modality"), menu("view"), menu("mirrored")),
            row(
                text("spacing", "Spacing (mm)", "as in the file"),
                widgets.FloatInput.from_param(
                    fields.frame_ms, label="Frame time (ms)", placeholder="", **LOOK
                ),
            ),
            row(
                widgets.IntInput.from_param(fields.beat, label="Beat", placeholder="", **LOOK),
                widgets.FloatInput.from_param(
                    fields.bsa, label="Body surface (m²)", placeholder="", **LOOK
                ),
            ),
            text("labels", "Mask labels", "cavity=3,myocardium=2"),
            text("series", "MR series", "7=3ch, 9=unused"),
        ]
