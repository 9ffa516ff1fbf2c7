"""Panel's widgets and layouts, in the pages' one look, and the address that holds their values."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import urlencode

import panel as pn
import param

from cardiotrack.messages import InputError
from cardiotrack.ui.components import Tab, asset
from cardiotrack.ui.library import Groups

_STYLE = asset("widgets.css")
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
        self._values, self._updating, self._default = {"": ""}, False, ""
        self.widget = pn.widgets.Select(
            label=label, groups={"": [""]}, css_classes=["headed"], **LOOK
        )
        self.widget.param.watch(self._choose, "value")
        field.owner.param.watch(
            lambda _: self.offer(self._groups, default=self._default), field.name
        )

    def offer(self, groups: Groups, *, default: str = "") -> None:
        """``default`` is what shows while the parameter is empty."""
        self._groups, self._default = groups, default
        value = getattr(self._owner, self._name) or default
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
        *parts,
        sizing_mode="stretch_both",
        min_height=560,
        styles={"gap": "8px", "padding": "8px"},
        stylesheets=[asset("columns.css")],
    )


def when_loaded(action: Callable[[], None]) -> None:
    """Bokeh's widgets fail on a change that reaches them before they are first drawn."""
    pn.state.onload(action)


_EARLIER_NAMES = {"excluded": "exclude"}
"""As in links that people have kept."""


class Address:
    """Keep parameters in the page's address, so that a link shows the same view."""

    def __init__(
        self, tab: Tab, fields: Mapping[str, param.Parameter], *, always: Collection[str] = ()
    ) -> None:
        self._tab, self._fields = tab, fields
        self._defaults = self._texts() | dict.fromkeys(always)
        for name, field in fields.items():
            field.owner.param.watch(self._write, name)

    def read(self) -> list[InputError]:
        """Set what the page's address states, and say what could not be set."""
        problems = []
        for name, values in pn.state.session_args.items():
            if field := self._fields.get(_EARLIER_NAMES.get(name, name)):
                try:
                    setattr(field.owner, str(field.name), _parse(field, values[0].decode()))
                except (ValueError, TypeError):
                    problems.append(
                        InputError(f"The address holds a value for {name} that is not valid.")
                    )
        return problems

    def _texts(self) -> dict[str, str]:
        values = {name: getattr(field.owner, name) for name, field in self._fields.items()}
        return {name: _format(value) for name, value in values.items()}

    def _write(self, _: object) -> None:
        changed = {
            name: text for name, text in self._texts().items() if text != self._defaults[name]
        }
        self._tab.query = urlencode(changed, safe=",:/@")


def _format(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_format, value))
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else str(value)


def _parse(field: param.Parameter, text: str) -> Any:
    items = text.split(",") if text else []
    if isinstance(field, param.ListSelector):
        return items
    if isinstance(field, param.List):
        return [float(item) for item in items]
    if isinstance(field, param.Boolean):
        return text == "True"
    return int(text) if isinstance(field, param.Integer) else text
