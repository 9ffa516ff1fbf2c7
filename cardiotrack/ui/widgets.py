"""Panel's widgets and layouts, in the pages' one look."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import panel as pn
import param

from cardiotrack.ui.library import Groups

_STYLE = """
:host(.solid) .bk-btn { height: 30px; padding: 0 4px; }
:host(.solid) .bk-btn.bk-btn-default { background: #fff; border: 1px solid #c5ccd6; }
:host(.solid) .bk-btn.bk-btn-default:hover:enabled { border-color: #0072b2; }
:host(.solid) .bk-btn.bk-btn-primary { background: #0072b2; }
select.bk-input { text-overflow: ellipsis; }
:host(.headed) label { font-weight: 600; }
:host(.unlabelled) label { position: absolute; opacity: 0; pointer-events: none; }
:host(.wrapped) .bk-input-group { flex-wrap: wrap; gap: 2px 12px; }
:host(.wrapped) .bk-input-group > label { margin: 0 !important; }
"""
LOOK: dict[str, Any] = {"sizing_mode": "stretch_width", "margin": 0, "stylesheets": [_STYLE]}


class LiveSlider(pn.widgets.FloatSlider):
    """A slider whose moves reach Python at once, without Panel's 50 ms wait for more."""

    _priority_changes = ["value"]  # noqa: RUF012


class Chooser:
    """A menu of grouped choices for a text parameter. It always lists the parameter's value."""

    def __init__(
        self, field: param.Parameter, label: str, title_of: Callable[[str], str] = str
    ) -> None:
        self._owner, self._name = field.owner, str(field.name)
        self._title_of, self._groups = title_of, Groups()
        self._values, self._updating = {"": ""}, False
        self.widget = pn.widgets.Select(
            label=label, groups={"": [""]}, css_classes=["headed"], **LOOK
        )
        self.widget.param.watch(self._choose, "value")
        field.owner.param.watch(lambda _: self.offer(self._groups), field.name)

    def offer(self, groups: Groups, *, default: str = "") -> None:
        """``default`` is what shows while the parameter is empty."""
        self._groups, value = groups, getattr(self._owner, self._name) or default
        shown = {heading: entries for heading, entries in groups.items() if entries}
        if not any(value in entries.values() for entries in shown.values()):
            shown["Chosen"] = {self._title_of(value) or "None": value}
        # Panel tells choices apart by their labels alone, and patients' files often share a name.
        uses = Counter(label for entries in shown.values() for label in entries)
        menu = {
            heading: [label if uses[label] == 1 else f"{label} ({heading})" for label in entries]
            for heading, entries in shown.items()
        }
        values = [each for entries in shown.values() for each in entries.values()]
        labels = [label for group in menu.values() for label in group]
        self._values, self._updating = dict(zip(labels, values, strict=True)), True
        self.widget.param.update(groups=menu, value=labels[values.index(value)])
        self._updating = False

    def _choose(self, event: param.parameterized.Event) -> None:
        if not self._updating:
            setattr(self._owner, self._name, self._values[event.new])


def button(label: str, action: Callable[[], Any], **options: Any) -> pn.widgets.Button:
    return pn.widgets.Button(label=label, on_click=lambda _: action(), **LOOK | options)


def row(*parts: Any) -> pn.Row:
    return pn.Row(*parts, sizing_mode="stretch_width", margin=0, styles={"gap": "6px"})


def card(*parts: Any, width: str | None = None) -> pn.Column:
    """A white column as tall as the page, which scrolls if it must. ``width`` is in CSS."""
    styles = {"background": "#fff", "border-radius": "6px", "padding": "10px", "gap": "6px"}
    styles |= {"overflow": "hidden auto", "min-width": "0"}
    styles |= {"flex": f"0 0 {width}"} if width else {}
    return pn.Column(*parts, sizing_mode="stretch_both", margin=0, styles=styles)


def columns(*parts: Any) -> pn.Row:
    return pn.Row(
        *parts, sizing_mode="stretch_both", min_height=560, styles={"gap": "8px", "padding": "8px"}
    )
