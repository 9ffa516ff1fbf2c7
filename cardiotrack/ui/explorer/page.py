"""The explorer's parts, and how they follow each other."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import panel as pn

from cardiotrack.arrays import Points
from cardiotrack.messages import InputError
from cardiotrack.pipeline.review import correct_phase, redraw_contour, turn_septum
from cardiotrack.progress import Progress
from cardiotrack.result.edits import pushed_clear
from cardiotrack.ui.components import CineViewer, Tab
from cardiotrack.ui.explorer.controls import Controls, Status
from cardiotrack.ui.explorer.display import SEPTUM, Display, Presenter
from cardiotrack.ui.explorer.findings import Findings
from cardiotrack.ui.explorer.session import Session
from cardiotrack.ui.explorer.state import ExplorerChoices, Review, reference_track
from cardiotrack.ui.jobs import Worker
from cardiotrack.ui.library import Groups, Library, clicks_key
from cardiotrack.ui.widgets import Address, columns, when_loaded


class Explorer(pn.viewable.Viewer):
    """The whole page for one visitor. ``data`` is the folder that they may open files from."""

    def __init__(self, data: Path | None = None) -> None:
        super().__init__()
        self.choices = choices = ExplorerChoices()
        self.session = session = Session(Library(data), choices)
        self.viewer = viewer = CineViewer(sizing_mode="stretch_both", margin=0)
        self.tab, self.display = Tab(width=0, height=0, margin=0), Display()
        self._presenter, self._painter = Presenter(), Worker(session.report)
        self._lister, self._comparer = Worker(session.report), Worker(session.report)
        self._reference: Points | None = None
        fields = {name: choices.param[name] for name in choices.param if name != "name"}
        address = Address(
            self.tab, fields | {name: viewer.param[name] for name in ("phase", "look")}
        )
        problems = address.read() + choices.clear_invalid()
        self._status, self._findings = Status(session), Findings(choices)
        self._controls = Controls(
            session,
            ask_for_clicks=lambda: viewer.param.update(tool="clicks"),
            move_ed=lambda: session.move_ed(viewer.phase, self.display.layers),
            download=self._download,
        )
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
        choices, session, viewer = self.choices, self.session, self.viewer
        session.param.watch(self._on_opened, "opened")
        session.param.watch(self._on_review, "review")
        choices.param.watch(self._on_look, ["overlays", "measure", "smooth", "segment"])
        choices.param.watch(self._on_reference, "reference")
        viewer.param.watch(self._on_tool, "tool")
        viewer.param.watch(self._on_phase, "phase")
        viewer.on_msg(lambda event: self._on_edit(**event.data))

    def _on_phase(self, _: object) -> None:
        # Just before an edit, Panel reports a phase without the lock that Bokeh's models need.
        pn.state.execute(lambda: self._findings.show_phase(self.viewer.phase), schedule=True)

    def _on_look(self, *_: object) -> None:
        self.session.error = ""
        self._repaint()

    def _on_review(self, event: Any) -> None:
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
        self.viewer.param.update(changed, segment=self.choices.segment)
        self._findings.show(display, self.session.title)
        self._findings.show_phase(self.viewer.phase)
        self._controls.show(display)
        self._status.show(display)

    def _first_look(self, review: Review, earlier: Review) -> dict[str, Any]:
        """A new contour shows at ED and unzoomed. For the first, a link may say otherwise."""
        if review.start is None or review.start is earlier.start:
            return {}
        linked, self._linked = self._linked, set()
        look = {"phase": review.ed_phase, "look": []}
        return {name: value for name, value in look.items() if name not in linked}

    def _on_opened(self, _: object) -> None:
        review = self.session.review
        self.viewer.tool = "clicks" if review.is_echo and review.contour is None else "move"
        self._list_files()

    def _on_reference(self, _: object) -> None:
        if self.choices.reference:
            self.choices.overlays = sorted({*self.choices.overlays, "reference"})
        if self.session.review.study == self.choices.study:
            self._compare()

    def _compare(self) -> None:
        def show(reference: Points | None) -> None:
            self._reference = reference
            self._repaint()

        arguments = self.session.library, self.session.review, self.choices.reference
        self._comparer.forget()
        self._comparer.submit(lambda _: reference_track(*arguments), show)

    def _list_files(self) -> None:
        library, study = self.session.library, self.session.review.study

        def look(_: Progress) -> tuple[Groups, Groups, Groups]:
            beside = library.contours_beside(study) if study else {}
            return library.studies(), beside, library.models()

        self._lister.submit(look, lambda groups: self._controls.offer(*groups))

    def _on_tool(self, event: Any) -> None:
        if "clicks" in (event.old, event.new):
            self._repaint()

    def _on_edit(self, kind: str, name: str, phase: int, points: list[float]) -> None:
        review = self.session.review
        try:
            if kind == "clicks":
                self.choices.contour = clicks_key(review.first_phase + phase, points)
            elif review.contour is not None and kind == "outline":
                self.session.edit(_dragged_outline(review, self.display, name, phase, points))
            elif review.contour is not None:
                self.session.edit(_dragged_mark(review, self.display, name, points))
        except InputError as error:
            self.session.report(error)
            self._repaint()

    def _download(self, name: str) -> None:
        if self.display.analysis is not None:
            self.session.export(self.display.analysis, name, self.tab.download)


def _dragged_outline(
    review: Review, shown: Display, name: str, phase: int, numbers: list[float]
) -> dict[str, Any]:
    """At ED a drag changes the starting contour. At any other phase it is a correction."""
    assert review.contour is not None
    dragged, input_phase = _points(numbers, len(review.contour.endo)), review.first_phase + phase
    if phase != review.ed_phase:
        return correct_phase(review.record, input_phase, dragged)
    redraw = partial(redraw_contour, review.contour, input_phase)
    if "epi" not in shown.layers:
        return redraw(dragged, None)
    endo, epi = shown.layers["endo"][phase], shown.layers["epi"][phase]
    if name == "endo":
        return redraw(dragged, pushed_clear(epi, dragged, endo, outwards=True))
    return redraw(pushed_clear(endo, dragged, epi, outwards=False), dragged)


def _dragged_mark(
    review: Review, shown: Display, name: str, numbers: list[float]
) -> dict[str, Any]:
    """``name`` is the septum's, or the number of a valve point."""
    assert review.contour is not None
    [point] = _points(numbers, 1)
    if name == SEPTUM:
        return turn_septum(review.contour, point)
    assert shown.hinges is not None
    hinges = shown.hinges[review.ed_phase].copy()
    hinges[int(name)] = point
    return {"valve_points": hinges}


def _points(numbers: list[float], count: int) -> Points:
    points = np.asarray(numbers, dtype=float)
    if points.shape != (3 * count,) or not np.isfinite(points).all():
        raise InputError("That edit does not fit the contour, and was left out.")
    return points.reshape(count, 3)
