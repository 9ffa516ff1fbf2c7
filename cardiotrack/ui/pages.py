"""The app's pages, under one header."""

from pathlib import Path

import panel as pn
from threadpoolctl import threadpool_limits

from cardiotrack.ui.cohort import CohortPage
from cardiotrack.ui.components import asset
from cardiotrack.ui.explorer import Explorer
from cardiotrack.ui.motion_model import MotionModelPage

PAGES = {"explorer": "Explorer", "motion_model": "Motion model", "cohort": "Cohort"}


def page(route: str, data: str | Path | None = None) -> pn.Template:
    """The page at ``route`` for one visitor, who may open what lies in the folder ``data``."""
    # Tabs work on threads of their own, from which BLAS's competing pool cannot be limited.
    threadpool_limits(1, "blas")
    folder = None if data is None else Path(data)
    content: Explorer | MotionModelPage | CohortPage
    if route == "motion_model":
        content = MotionModelPage()
    else:
        content = Explorer(folder) if route == "explorer" else CohortPage(folder)
    pn.state.on_session_destroyed(lambda _: content.close())
    template = pn.Template(asset("page.html"))
    template.add_panel("main", content)
    variables = {"pages": PAGES, "current": route, "page_title": f"{PAGES[route]} · cardiotrack"}
    for name, value in variables.items():
        template.add_variable(name, value)
    return template
