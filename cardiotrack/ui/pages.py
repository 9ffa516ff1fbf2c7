"""The app's pages, under one header."""

from importlib import import_module
from pathlib import Path

import panel as pn

from cardiotrack.ui.assets import asset

PAGES = {"explorer": "Explorer", "motion_model": "Motion model", "cohort": "Cohort"}


def page(route: str, data: str | Path | None = None) -> pn.Template:
    """The page at ``route`` for one visitor, who may open what lies in the folder ``data``."""
    content = import_module(f"cardiotrack.ui.{route}").build(None if data is None else Path(data))
    template = pn.Template(asset("page.html"))
    template.add_panel("main", content)
    variables = {"pages": PAGES, "current": route, "page_title": f"{PAGES[route]} · cardiotrack"}
    for name, value in variables.items():
        template.add_variable(name, value)
    return template
