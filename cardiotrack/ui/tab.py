"""The browser tab: its address, and the files that it saves."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

import panel as pn
import param
from panel.custom import JSComponent

from cardiotrack.messages import InputError
from cardiotrack.ui.assets import STATIC, import_map


class Tab(JSComponent):
    query = param.String()

    _esm = STATIC / "tab.js"
    _importmap = import_map("dom")

    def download(self, name: str, data: bytes) -> None:
        self._send_msg({"name": name, "data": data})


def when_loaded(action: Callable[[], None]) -> None:
    """Bokeh's widgets fail on a change that reaches them before they are first drawn."""
    pn.state.onload(action)


class Address:
    """Keep parameters in the page's address, so that a link shows the same view."""

    def __init__(self, tab: Tab, fields: Mapping[str, param.Parameter]) -> None:
        self._tab, self._fields = tab, fields
        self._defaults = self._texts()
        for name, field in fields.items():
            field.owner.param.watch(self._write, name)

    def read(self) -> list[InputError]:
        """Set what the page's address states, and say what could not be set."""
        problems = []
        for name, values in pn.state.session_args.items():
            if field := self._fields.get(name):
                try:
                    setattr(field.owner, name, _parse(field, values[0].decode()))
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
        self._tab.query = urlencode(changed, safe=",:/")


def _format(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_format, value))
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else str(value)


def _parse(field: param.Parameter, text: str) -> Any:
    items = text.split(",") if text else []
    if isinstance(field, param.ListSelector):
        return [type(field.objects[0])(item) for item in items]
    if isinstance(field, param.List):
        return [float(item) for item in items]
    if isinstance(field, param.Boolean):
        return text == "True"
    if isinstance(field, param.Integer):
        return int(text)
    return float(text) if isinstance(field, param.Number) else text
