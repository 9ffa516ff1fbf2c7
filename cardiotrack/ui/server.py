"""The app's pages, and the web server behind ``cardiotrack serve``."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import panel as pn
from bokeh.server.auth_provider import NullAuth
from panel.io.server import Server, get_server
from threadpoolctl import threadpool_limits
from tornado.web import RedirectHandler

from cardiotrack.messages import InputError
from cardiotrack.ui.access import TICKET, Logins, host_of, is_loopback, may_read_data
from cardiotrack.ui.cohort import CohortPage
from cardiotrack.ui.components import asset
from cardiotrack.ui.explorer import Explorer
from cardiotrack.ui.motion_model import MotionModelPage

PAGES = {"explorer": "Explorer", "motion_model": "Motion model", "cohort": "Cohort"}
CLOSED_TAB_CHECK_MS = 2000


def page(route: str, data: str | Path | None = None) -> pn.Template:
    """The page at ``route`` for one visitor, who may be offered the folder ``data``."""
    # Tabs work on threads of their own, from which BLAS's competing pool cannot be limited.
    threadpool_limits(1, "blas")
    is_withheld = data is not None and not may_read_data()
    folder = None if data is None or is_withheld else Path(data)
    content: Explorer | MotionModelPage | CohortPage
    if route == "motion_model":
        content = MotionModelPage()
    else:
        content = Explorer(folder) if route == "explorer" else CohortPage(folder)
    pn.state.on_session_destroyed(lambda _: content.close())
    template = pn.Template(asset("page.html"))
    template.add_panel("main", content)
    variables = {
        "pages": PAGES,
        "current": route,
        "page_title": f"{PAGES[route]} · cardiotrack",
        "user": pn.state.user,
        "is_withheld": is_withheld,
    }
    for name, value in variables.items():
        template.add_variable(name, value)
    return template


def make_server(
    *,
    data: Path | None = None,
    port: int = 5006,
    address: str = "localhost",
    login: Path | None = None,
    origins: Sequence[str] = (),
) -> Server:
    """A server that listens, and answers once it is started."""
    if data is not None and not data.is_dir():
        raise InputError(f"{data} is not a folder.")
    if login is None and (origins or not is_loopback(address)):
        raise InputError(
            "Other computers could reach this server, so it needs a login. "
            'Add --login FILE, a JSON file such as {"user": "password"}.'
        )
    if not 0 < port < 2**16:
        raise InputError(f"The port must lie between 1 and 65535, not {port}.")
    own = [f"{host}:{port}" for host in ("localhost", "127.0.0.1", address) if ":" not in host]
    try:
        return get_server(
            {route: _app(route, data) for route in PAGES},
            port=port,
            address=address,
            websocket_origin=[*own, *map(host_of, origins)],
            extra_patterns=[("/", RedirectHandler, {"url": "explorer", "permanent": False})],
            use_index=False,
            location=False,
            check_unused_sessions_milliseconds=CLOSED_TAB_CHECK_MS,
            sign_sessions=True,
            secret_key=secrets.token_bytes(32),
            cookie_secret=secrets.token_urlsafe(32),
            exclude_cookies=[TICKET],  # Bokeh writes the others into the page.
            auth_provider=NullAuth() if login is None else Logins(login),
        )
    except OSError as error:
        raise InputError(f"Cannot listen on {address}, port {port}: {error.strerror}.") from error


def _app(route: str, data: Path | None) -> Callable[[], Any]:
    return lambda: page(route, data)  # Panel calls only plain functions, and would print a partial.
