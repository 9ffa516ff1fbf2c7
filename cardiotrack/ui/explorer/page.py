"""The explorer's parts, and how they follow each other."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import panel as pn

from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import LABELS
from cardiotrack.pipeline.record import parse_value
from cardiotrack.pipeline.reference import Reference
from cardiotrack.progress import Progress
from cardiotrack.result.corrections import Edit
from cardiotrack.result.views import EXAM_VIEWS
from cardiotrack.ui.components import CineViewer, Tab
from cardiotrack.ui.explorer.autosave import Autosave
from cardiotrack.ui.explorer.controls import Controls, Status
from cardiotrack.ui.explorer.display import Display, Presenter
from cardiotrack.ui.explorer.findings import Findings
from cardiotrack.ui.explorer.reviewing import ReviewBar
from cardiotrack.ui.explorer.series import SeriesTable
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import (
    PLACE_THE_IMAGES,
    ExplorerChoices,
    Review,
    Texts,
    changed_between,
    reference_of,
)
from cardiotrack.ui.jobs import Worker
from cardiotrack.ui.library import Groups, Library, clicks_key
from cardiotrack.ui.widgets import LOOK, Address, columns, when_loaded


class Explorer(pn.viewable.Viewer):
    """The whole page for one visitor. ``data`` is the folder that they may open files from.

    ``inline`` holds the first choices of an explorer that is part of another page.
    """

    def __init__(self, data: Path | Library | None = None, *, inline: Texts | None = None) -> None:
        super().__init__()
        self.choices = choices = ExplorerChoices(**inline or {})
        self.session = session = Session(
            data if isinstance(data, Library) else Library(data), choices
        )
        self.viewer = viewer = CineViewer(sizing_mode="stretch_both", margin=0)
        self.tab, self.display = Tab(inline=bool(inline), width=0, height=0, margin=0), Display()
        self._presenter, self._painter = Presenter(), Worker(session.report)
        self._lister, self._comparer = Worker(session.report), Worker(session.report)
        self._preparer = Worker(lambda _: None)  # The edit that needs its work reports any error.
        self._reference: Reference | None = None
        self._is_reference_new = False
        fields = {name: choices.param[name] for name in choices.param if name != "name"}
        fields |= {name: viewer.param[name] for name in ("phase", "look")}
        # A link without a phase opens at ED, which need not be the first.
        address = Address(self.tab, fields, always=("phase",))
        problems = address.read() + choices.clear_invalid()
        self._status, self._findings = Status(session), Findings(choices)
        self.bar, self._series = (
            ReviewBar(session, self._presenter.backdrop_of),
            SeriesTable(session),
        )
        self._views = SideBySide(viewer, choices)
        self._autosave = Autosave(session, self.tab)
        self._keys = {"ctrl+z": session.undo, "ctrl+shift+z": session.redo, "ctrl+y": session.redo}
        self._controls = Controls(
            session,
            ask_for_clicks=lambda: viewer.param.update(tool="clicks"),
            move_ed=lambda: session.move_ed(viewer.phase),
            toggle_series=self._series.toggle,
            download=self._download,
        )
        self._linked = set(pn.state.session_args)
        viewer.autoplay = not (self._linked & {"study", "phase"})
        self._link()
        if inline:  # A notebook has no moment of loading, so the tab says when it is drawn.
            self._keys["drawn"] = cache(partial(self._start, problems))
        else:
            when_loaded(partial(self._start, problems))

    def __panel__(self) -> pn.Row:
        middle = pn.Column(
            self.bar.panel,
            self._status.panel,
            self._series.panel,
            self._views.switch,
            self._views.row,
            self.tab,
            sizing_mode="stretch_both",
            styles={"min-width": "0"},
        )
        return columns(self._controls.panel, middle, self._findings.panel)

    def close(self) -> None:
        """Stop this tab's work, and delete its uploads."""
        helpers = self._painter, self._lister, self._comparer, self._preparer
        for worker in (self.session.worker, *helpers):
            worker.close()
        self.bar.close()
        self._series.close()
        self.session.library.close()

    def _start(self, problems: list[InputError]) -> None:
        self.bar.start()
        self.session.start()
        for problem in problems:
            self.session.report(problem)
        self._list_files()

    def _link(self) -> None:
        choices, session, viewer = self.choices, self.session, self.viewer
        session.param.watch(self._on_opened, "opened")
        session.param.watch(self._on_review, "review")
        choices.param.watch(self._on_look, ["overlays", "measure", "smooth", "segment"])
        choices.param.watch(self._on_reference, "reference")
        viewer.param.watch(self._on_tool, "tool")
        viewer.param.watch(self._on_phase, "phase")
        viewer.on_msg(lambda event: self._on_edit(**event.data))
        self.tab.on_msg(lambda event: self._on_key(event.data))

    def _on_key(self, key: str) -> None:
        if action := (self._keys | (self.bar.keys if self.choices.case else {})).get(key):
            action()

    def _on_phase(self, _: object) -> None:
        # Just before an edit, Panel reports a phase without the lock that Bokeh's models need.
        pn.state.execute(lambda: self._findings.show_phase(self.viewer.phase), schedule=True)

    def _on_look(self, *_: object) -> None:
        self.session.error = ""
        self._repaint()

    def _on_review(self, event: Any) -> None:
        if event.new.contour is not None and event.new.contour is not event.old.contour:
            self.viewer.tool = self.viewer.tool.replace("clicks", "move")
        if event.new.images is not event.old.images:
            self._reference = None
            self._compare()
        self._repaint()

    def _repaint(self) -> None:
        paint = partial(
            self._presenter.display,
            self.session.review,
            self._reference,
            wanted=frozenset(self.choices.overlays),
            measure=self.choices.measure,
            clicking=self.viewer.tool == "clicks",
        )
        self._painter.submit(lambda _: paint(), self._show)

    def _show(self, display: Display) -> None:
        before, self.display = self.display, display
        changed = {
            name: value
            for name, value in display.viewer.items()
            if value is not before.viewer.get(name)
        }
        changed |= self._first_look(display.review, before.review)
        if display.reference and display.reference is not before.reference:
            changed |= self._phase_with(display.reference, changed.get("phase", self.viewer.phase))
        self.viewer.param.update(changed, segment=self.choices.segment)
        self._views.show(display, before)
        self._findings.show(display, self.session.title)
        self._findings.show_phase(self.viewer.phase)
        self._controls.show(display)
        self._status.show(display)
        self.bar.show(display.review)

    def _first_look(self, review: Review, earlier: Review) -> dict[str, Any]:
        """A new contour shows at ED and unzoomed. For the first, a link may say otherwise."""
        changed = changed_between(earlier.texts, review.texts)
        is_new = earlier.contour is None or changed & {*PLACE_THE_IMAGES, "contour", "ed_phase"}
        if review.contour is None or not is_new:
            return {}
        linked, self._linked = self._linked, set()
        look: dict[str, Any] = {"phase": review.ed_phase, "look": []}
        if earlier.contour is not None or review.study != ExplorerChoices.study:
            look["autoplay"] = False
        return {name: value for name, value in look.items() if name not in linked}

    def _phase_with(self, reference: Reference, phase: int) -> dict[str, int]:
        """A reference that the visitor has just chosen shows at once, at its nearest phase."""
        is_new, self._is_reference_new = self._is_reference_new, False
        nearest = reference.phases[np.abs(reference.phases - phase).argmin()]
        return {"phase": int(nearest)} if is_new else {}

    def _on_opened(self, _: object) -> None:
        review = self.session.review
        tool, self._views.wants_to_edit = "edit" if self._views.wants_to_edit else "move", False
        self.viewer.tool = "clicks" if review.is_echo and review.contour is None else tool
        self._list_files()

    def _on_reference(self, _: object) -> None:
        self._is_reference_new = bool(self.choices.reference)
        if self.choices.reference:
            self.choices.overlays = sorted({*self.choices.overlays, "reference"})
        if self.session.review.study == self.choices.study:
            self._compare()

    def _compare(self) -> None:
        def show(reference: Reference | None) -> None:
            self._reference = reference
            self._repaint()

        arguments = self.session.library, self.session.review, self.choices.reference
        self._comparer.forget()
        if self._reference is not None:  # If the next is refused, this must not stand for it.
            show(None)
        self._comparer.submit(lambda _: reference_of(*arguments), show)

    def _list_files(self) -> None:
        library, study = self.session.library, self.session.review.study

        def look(_: Progress) -> tuple[Groups, Groups, Groups]:
            beside = library.contours_beside(study) if study else {}
            return library.studies(), beside, library.models()

        self._lister.submit(look, lambda groups: self._controls.offer(*groups))

    def _on_tool(self, event: Any) -> None:
        if "clicks" in (event.old, event.new):
            self._repaint()
        if event.new == "edit":
            self._preparer.submit(self.session.review.prepare_for_edits, lambda _: None)

    def _on_edit(self, kind: str, name: str, phase: int, points: list[float]) -> None:
        try:
            if kind == "clicks":
                self.choices.contour = clicks_key(self.session.review.first_phase + phase, points)
            elif kind == "slice":
                self.session.switch_slice(int(name), phase)
            else:
                drag = Edit(name, phase, tuple(points[:3]), tuple(points[3:]))
                parse_value("edits", str(drag))
                self.session.drag(drag)
        except InputError as error:
            self.session.report(error)
            self._repaint()

    def _download(self, name: str) -> None:
        """Of an echo exam, masks and meshes are those of the view that is being corrected."""
        is_of_view = name.startswith(("labels", "surfaces"))
        if analysis := self.display.analysis if is_of_view else self.display.whole:
            name = "masks.zip" if name == LABELS and analysis.view_masks else name
            self.session.export(analysis, name, self.tab.download)


class SideBySide:
    """``viewer`` shows the view that ``choices`` names. Each view keeps its place in the row."""

    def __init__(self, viewer: CineViewer, choices: ExplorerChoices) -> None:
        self._viewer, self._choices, self._view = viewer, choices, ""
        self._others: dict[str, CineViewer] = {}
        self.row = pn.Row(viewer, sizing_mode="stretch_both", margin=0, styles={"gap": "6px"})
        look = LOOK | {"margin": (0, 0, 6, 0), "visible": False}
        self.switch = pn.widgets.RadioButtonGroup(color="primary", variant="outline", **look)
        self.switch.param.watch(lambda event: self._correct(event.new), "value")
        self.wants_to_edit = False
        """Whether Edit was pressed under the view that is about to be shown."""

    def show(self, display: Display, before: Display) -> None:
        exam = display.review.exam
        self._view = exam.view if exam else ""
        views = [view for view in EXAM_VIEWS if view == self._view or view in display.beside]
        labels = {f"Correct the {EXAM_VIEWS[view]} view": view for view in views}
        self.switch.param.update(options=labels, value=self._view or None, visible=len(views) > 1)
        for view, other in display.beside.items():
            if view not in self._others:
                self._others[view] = CineViewer(sizing_mode="stretch_both", margin=0)
                self._others[view].param.watch(partial(self._on_tool, view), "tool")
            if other is not before.beside.get(view):
                self._others[view].param.update(other.viewer, phase=other.review.ed_phase)
            self._others[view].segment = self._choices.segment
        # The main viewer stays first among the objects, so the browser never draws it anew.
        viewers = {self._view: self._viewer} | {view: self._others[view] for view in display.beside}
        for view, viewer in viewers.items():
            place = views.index(view) if view else 0
            viewer.styles = {"order": str(place), "min-width": "0"}
        if self.row.objects != list(viewers.values()):
            self.row.objects = list(viewers.values())

    def _correct(self, view: str | None) -> None:
        if view and view != self._view:
            self._choices.param.update(view=view)

    def _on_tool(self, view: str, event: Any) -> None:
        if event.new == "edit":
            self._others[view].tool, self.wants_to_edit = "move", True
            self._correct(view)
