"""The explorer's parts, and how they follow each other."""

from functools import partial
from pathlib import Path
from typing import Any

import panel as pn

from cardiotrack.arrays import Points
from cardiotrack.messages import InputError
from cardiotrack.pipeline.review.edits import Edits
from cardiotrack.progress import Progress
from cardiotrack.ui.components import CineViewer, Tab
from cardiotrack.ui.explorer.controls import Controls
from cardiotrack.ui.explorer.display import Display, Presenter
from cardiotrack.ui.explorer.editing import dragged_mark, dragged_outline
from cardiotrack.ui.explorer.findings import Findings
from cardiotrack.ui.explorer.opening import reference_track
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import Settings
from cardiotrack.ui.explorer.status import Status
from cardiotrack.ui.jobs import Worker
from cardiotrack.ui.library import Groups, Library, clicks_key
from cardiotrack.ui.tab import Address, when_loaded
from cardiotrack.ui.widgets import columns

_SHOWN_SETTINGS = [
    "balance",
    "exponent",
    "overlays",
    "measure",
    "smooth",
    "segment",
    "excluded",
    "bsa",
    "mirrored",
]


class Explorer(pn.viewable.Viewer):
    """The whole page for one visitor. ``data`` is the folder that they may open files from."""

    def __init__(self, data: Path | None = None) -> None:
        super().__init__()
        self.settings = settings = Settings()
        self.session = session = Session(Library(data), settings)
        self.viewer = viewer = CineViewer(sizing_mode="stretch_both", margin=0)
        self.tab, self.display = Tab(width=0, height=0, margin=0), Display()
        self._presenter, self._painter = Presenter(), Worker(session.report)
        self._lister, self._comparer = Worker(session.report), Worker(session.report)
        self._reference: Points | None = None
        self._status, self._findings = Status(session), Findings(settings)
        self._controls = Controls(
            session,
            ask_for_clicks=lambda: viewer.param.update(tool="clicks"),
            move_ed=lambda: session.move_ed(viewer.phase, self.display.layers),
            download=self._download,
        )
        fields = {name: settings.param[name] for name in settings.param if name != "name"}
        address = Address(
            self.tab, fields | {name: viewer.param[name] for name in ("phase", "look")}
        )
        problems = address.read()
        self._linked = set(pn.state.session_args)
        self._link()
        when_loaded(partial(self._start, problems))

    def __panel__(self) -> pn.Row:
        middle = pn.Column(
            self._status.panel,
            self.viewer,
            self.tab,
            sizing_mode="stretch_both",
            styles={"min-width": "0"},
        )
        return columns(self._controls.panel, middle, self._findings.panel)

    def close(self) -> None:
        """Stop this tab's work, and delete its uploads."""
        for worker in (self.session.worker, self._painter, self._lister, self._comparer):
            worker.close()
        self.session.library.close()

    def _start(self, problems: list[InputError]) -> None:
        self.session.start()
        for problem in problems:
            self.session.report(problem)
        self._list_files()

    def _link(self) -> None:
        settings, session, viewer = self.settings, self.session, self.viewer
        session.param.watch(self._on_opened, "opened")
        session.param.watch(self._repaint, "review")
        settings.param.watch(self._on_look, _SHOWN_SETTINGS)
        settings.param.watch(self._on_reference, "reference")
        viewer.param.watch(self._on_tool, "tool")
        viewer.param.watch(self._on_phase, "phase")
        viewer.on_msg(lambda event: self._on_edit(**event.data))

    def _on_phase(self, _: object) -> None:
        # Just before an edit, Panel reports a phase without the lock that Bokeh's models need.
        pn.state.execute(lambda: self._findings.show_phase(self.viewer.phase), schedule=True)

    def _on_look(self, *_: object) -> None:
        self.session.error = ""
        self._repaint()

    def _repaint(self, *_: object) -> None:
        arguments = self.session.review, self.settings.copy(), self._reference
        clicking = self.viewer.tool == "clicks"
        self._painter.submit(
            lambda _: self._presenter.display(*arguments, clicking=clicking), self._show
        )

    def _show(self, display: Display) -> None:
        before, self.display = self.display, display
        changed = {
            name: value
            for name, value in display.viewer.items()
            if value is not before.viewer.get(name)
        }
        changed |= self._first_look(display.review.edits, before.review.edits)
        self.viewer.param.update(changed, segment=self.settings.segment)
        self._findings.show(display, self.session.title)
        self._findings.show_phase(self.viewer.phase)
        self._controls.show(display)
        self._status.show(display)

    def _first_look(self, edits: Edits | None, earlier: Edits | None) -> dict[str, Any]:
        """A new contour shows at ED and unzoomed. For the first, a link may say otherwise."""
        if edits is None or (earlier is not None and earlier.start is edits.start):
            return {}
        linked, self._linked = self._linked, set()
        look = {"phase": edits.ed_phase, "look": []}
        return {name: value for name, value in look.items() if name not in linked}

    def _on_opened(self, _: object) -> None:
        review = self.session.review
        self._reference = None
        wants_clicks = (
            review.edits is None and review.images is not None and not review.images.views
        )
        self.viewer.tool = "clicks" if wants_clicks else "move"
        self._list_files()
        self._compare()

    def _on_reference(self, _: object) -> None:
        if self.settings.reference:
            self.settings.overlays = sorted({*self.settings.overlays, "reference"})
        if self.session.study == self.settings.study:
            self._compare()

    def _compare(self) -> None:
        def show(reference: Points | None) -> None:
            self._reference = reference
            self._repaint()

        arguments = self.session.library, self.settings.copy(), self.session.review.images
        self._comparer.submit(lambda _: reference_track(*arguments), show)

    def _list_files(self) -> None:
        library, study = self.session.library, self.session.study

        def look(_: Progress) -> tuple[Groups, Groups]:
            return library.studies(), library.contours_beside(study) if study else {}

        self._lister.submit(look, lambda groups: self._controls.offer(*groups))

    def _on_tool(self, event: Any) -> None:
        if "clicks" in (event.old, event.new):
            self._repaint()

    def _on_edit(self, kind: str, name: str, phase: int, points: list[float]) -> None:
        session, edits = self.session, self.session.review.edits
        try:
            if kind == "clicks":
                self.settings.contour = clicks_key(phase, points)
            elif edits is not None and kind == "outline":
                session.edit(dragged_outline(edits, self.display, name, phase, points))
            elif edits is not None:
                session.edit(dragged_mark(edits, self.display, name, points))
        except InputError as error:
            session.report(error)
            self._repaint()

    def _download(self, name: str) -> None:
        if self.display.reading is not None:
            self.session.export(self.display.reading, name, self.tab.download)
