"""An echo exam's other views, which play beside the one that is being corrected."""

from functools import partial
from typing import Any

import panel as pn

from cardiotrack.result.views import EXAM_VIEWS
from cardiotrack.ui.components import CineViewer
from cardiotrack.ui.explorer.display import Display
from cardiotrack.ui.explorer.state import ExplorerChoices
from cardiotrack.ui.widgets import LOOK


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
            self._choices.view = view

    def _on_tool(self, view: str, event: Any) -> None:
        if event.new == "edit":
            self._others[view].tool, self.wants_to_edit = "move", True
            self._correct(view)
