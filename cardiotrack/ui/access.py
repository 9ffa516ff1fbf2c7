"""Who may use the server: logins that end on sign-out, or else this computer alone."""

import json
import re
import secrets
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakSet

import panel as pn
from bokeh.server.auth_provider import AuthProvider
from jinja2 import Template
from tornado.web import RequestHandler
from tornado.websocket import WebSocketHandler

from cardiotrack.messages import InputError
from cardiotrack.ui.components import asset

TICKET = "cardiotrack_login"
"""The cookie that names a login. Panel reads the user's name from the signed cookie ``user``."""
LOGIN_DAYS = 1
_OWN_PAGE = re.compile(r"/\w+(\?[!-~]*)?", re.ASCII)
_PROXY_HEADERS = {"forwarded", "x-forwarded-for", "x-real-ip"}
_FORM = Template(asset("login.html"), autoescape=True)


@dataclass
class _Login:
    user: str
    tabs: WeakSet[WebSocketHandler] = field(default_factory=WeakSet)


class Logins(AuthProvider):
    """Panel's own login lives in its cookie alone, so the server could never end one."""

    login_url, logout_url = "/login", "/logout"

    def __init__(self, path: Path) -> None:
        self._passwords = _passwords_in(path)
        self._open: dict[str, _Login] = {}
        super().__init__()

    @property
    def endpoints(self) -> list[Any]:
        return [
            (self.login_url, _LoginPage, {"logins": self}),
            (self.logout_url, _LogoutPage, {"logins": self}),
        ]

    @property
    def get_user(self) -> Any:
        return lambda handler: self.user_of(handler)  # Bokeh makes this a method of its handlers.

    def user_of(self, handler: RequestHandler) -> str | None:
        login = self._open.get(handler.get_cookie(TICKET, ""))
        named = handler.get_signed_cookie("user", max_age_days=LOGIN_DAYS)
        if login is None or named != login.user.encode():
            return None
        if isinstance(handler, WebSocketHandler):
            login.tabs.add(handler)
        return login.user

    def begin(self, handler: RequestHandler, user: str, password: str) -> bool:
        """Log a browser in, if the password is right. It holds one login at a time."""
        right = self._passwords.get(user)
        if right is None or not secrets.compare_digest(right.encode(), password.encode()):
            return False
        if self.user_of(handler) != user:
            self.end(handler)
            self._open[ticket := secrets.token_urlsafe(32)] = _Login(user)
            options: dict[str, Any] = {"httponly": True, "samesite": "Lax"}
            # Behind a TLS proxy the request is plain, but the browser says where its form was.
            options["secure"] = handler.request.headers.get("Origin", "").startswith("https:")
            handler.set_cookie(TICKET, ticket, expires_days=LOGIN_DAYS, **options)
            handler.set_signed_cookie("user", user, expires_days=LOGIN_DAYS, **options)
        return True

    def end(self, handler: RequestHandler) -> None:
        """Void the browser's cookie, and cut off the tabs that were opened with it."""
        login = self._open.pop(handler.get_cookie(TICKET, ""), None)
        for tab in list(login.tabs) if login else ():
            tab.close()


class _LoginPage(RequestHandler):
    def initialize(self, logins: Logins) -> None:
        self.logins = logins

    def get(self) -> None:
        self.write(_FORM.render())

    def post(self) -> None:
        """The form posts to its own address, which holds the link that was asked for."""
        user = self.get_body_argument("username", "")
        if self.logins.begin(self, user, self.get_body_argument("password", "", strip=False)):
            link = self.get_query_argument("next", "")
            self.redirect(link if _OWN_PAGE.fullmatch(link) else "explorer", status=303)
        else:
            self.write(_FORM.render(user=user, message="The user or the password is wrong."))


class _LogoutPage(_LoginPage):
    def get(self) -> None:
        self.logins.end(self)
        self.clear_cookie(TICKET)
        self.clear_cookie("user")
        self.set_header("Cache-Control", "no-store")
        self.write(_FORM.render(has_left=True, message="You have signed out."))


def _passwords_in(path: Path) -> dict[str, str]:
    try:
        users = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from error
    passwords = users.values() if isinstance(users, dict) else ()
    if not passwords or not all(isinstance(word, str) and word for word in passwords):
        raise InputError(f'{path} must give each user a password, as in {{"user": "password"}}.')
    return users


def host_of(origin: str) -> str:
    """An origin as Bokeh compares it with a browser's, which omits its scheme's usual port.

    >>> host_of("https://Heart.test:443/"), host_of("heart.test:5006")
    ('heart.test', 'heart.test:5006')
    """
    found = re.fullmatch(r"(https?://)?([\w.*-]+(:\d{1,5})?)/?", origin.lower())
    if found is None:
        raise InputError(f"`origin` takes https://HOST or HOST:PORT, with no path, not {origin!r}.")
    return found[2].removesuffix(":443") if found[1] == "https://" else found[2]


def is_loopback(address: str | None) -> bool:
    try:
        return address == "localhost" or ip_address(address or "").is_loopback
    except ValueError:
        return False


def may_read_data() -> bool:
    """Whether this page's visitor has logged in or is at this computer, whoever serves it."""
    context: Any = pn.state.curdoc and pn.state.curdoc.session_context
    if not context or pn.state.user not in (None, "guest"):
        return True
    request = context.request
    is_relayed = not _PROXY_HEADERS.isdisjoint(map(str.lower, request.headers))
    host = urlsplit(f"//{request.host}").hostname
    return is_loopback(request.remote_ip) and is_loopback(host) and not is_relayed
