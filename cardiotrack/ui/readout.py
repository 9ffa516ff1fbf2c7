"""Text on the page. It all passes through templates that escape it."""

import logging
from typing import Any

import param
from jinja2 import Environment
from panel.custom import JSComponent

from cardiotrack.messages import InputError
from cardiotrack.ui.assets import STATIC, asset

_MACROS = Environment(autoescape=True).from_string(asset("readouts.html")).module

logger = logging.getLogger(__name__)


class Readout(JSComponent):
    html = param.String()

    _esm = STATIC / "readout.js"
    _stylesheets = [asset("readout.css")]  # noqa: RUF012

    def __init__(self, **params: Any) -> None:
        super().__init__(**{"sizing_mode": "stretch_width", "margin": 0} | params)

    def fill(self, macro: str, *values: Any) -> "Readout":
        """Fill one of the macros in ``static/readouts.html``."""
        self.html = str(getattr(_MACROS, macro)(*values))
        return self


def plain_words(error: Exception) -> str:
    """What to tell a visitor. A fault of ours goes to the log, since it may name server paths."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"The server could not read or write a file: {error.strerror}."
    logger.error("A page's work failed", exc_info=error)
    return "That did not work, through a fault in cardiotrack. Nothing that you did is lost."
