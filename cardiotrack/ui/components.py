"""Components that run in the browser. Their scripts, styles and templates lie in ``static/``.

They are served without a build step or another host.
"""

import shutil
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from time import time_ns
from typing import Any

import param
from jinja2 import Environment
from panel.custom import JSComponent

from cardiotrack.messages import InputError

STATIC = Path(__file__).parent / "static"
TAB_QUOTA_BYTES = 4 * 10**9


def asset(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def import_map(*modules: str) -> dict:
    """Let a component's script import ``static/NAME.js`` as ``cardiotrack/NAME``.

    Panel serves one script a component, so the modules that it imports travel inside the page.
    """
    sources = {name: b64encode((STATIC / f"{name}.js").read_bytes()).decode() for name in modules}
    return {
        "imports": {
            f"cardiotrack/{name}": f"data:text/javascript;base64,{source}"
            for name, source in sources.items()
        }
    }


_MACROS = Environment(autoescape=True).from_string(asset("readouts.html")).module


class Readout(JSComponent):
    """Text on the page. It all passes through templates that escape it.

    A menu in it sends its ``name`` and ``value`` through ``on_msg``.
    """

    html = param.String()

    _esm = STATIC / "readout.js"
    _stylesheets = [asset("readout.css")]  # noqa: RUF012

    def __init__(self, **params: Any) -> None:
        super().__init__(**{"sizing_mode": "stretch_width", "margin": 0} | params)

    def fill(self, macro: str, *values: Any) -> "Readout":
        """Fill one of the macros in ``static/readouts.html``."""
        self.html = str(getattr(_MACROS, macro)(*values))
        return self


class CineViewer(JSComponent):
    """Image views and a 3-D surface that share a phase.

    Each edit arrives through ``on_msg`` as a ``kind``, a ``name``, a ``phase`` and ``points``. A
    drag has its grip and its shift, and clicks have their three places.
    """

    views = param.List(doc="Named stacks of planes, each with its frames.")
    camera = param.Dict({}, doc="Where the 3-D view looks. Without it there is no 3-D view.")
    timing = param.Dict({}, doc="When each phase shows. Nothing is painted without it.")
    outlines = param.List(doc="Surfaces and curves, at every phase.")
    marks = param.List(doc="Single points, at every phase.")
    shading = param.List(doc="For each view and plane, a weight map to tint it with.")
    grids = param.List(doc="For each view and plane, lines that move with the tissue.")
    colouring = param.Dict({}, doc="Values by phase and vertex for the 3-D surface.")
    vertex_segments = param.Parameter(doc="The AHA segment of each vertex.")

    sheet = param.Dict({}, doc="The stack that can show all its slices at once, at two phases.")

    autoplay = param.Boolean(False)
    phase = param.Integer(0, bounds=(0, None))
    segment = param.Integer(0, bounds=(0, 17), doc="The segment to highlight, or 0.")
    tool = param.String("move", regex="^(move|contrast|edit|clicks)$")
    look = param.List(item_type=(int, float), doc="Zoom, contrast, slices, panning and turning.")

    _esm = STATIC / "viewer.js"
    _importmap = import_map("cut_tile", "dom", "geometry", "gestures", "player", "surface_tile")
    _stylesheets = [asset("viewer.css")]  # noqa: RUF012


class Tab(JSComponent):
    """The browser tab: its address, its storage, its keys and the files that it saves.

    A letter, with any ``ctrl+`` and ``shift+``, arrives through ``on_msg``.
    """

    inline = param.Boolean(
        False, doc="The page is another's. ``drawn`` then arrives as a key does."
    )
    query = param.String()
    kept = param.Dict({}, doc="What ``keep`` has stored in this browser, by key.")

    _esm = STATIC / "tab.js"
    _importmap = import_map("dom")

    def download(self, name: str, data: bytes) -> None:
        self._send_msg({"kind": "download", "name": name, "data": data})

    def keep(self, key: str, value: dict[str, str] | None) -> None:
        """Store a value in the browser, or delete it."""
        self.kept = {**self.kept, key: value}
        self._send_msg({"kind": "keep", "key": key, "value": value})

    def go_to(self, address: str) -> None:
        self._send_msg({"kind": "go", "address": address})


class Uploader(JSComponent):
    """Buttons that store each upload in a new folder under ``store``, and hand that folder on.

    Panel's own widgets hold whole files in memory, and do not wait for the server.
    """

    label = param.String("Upload files")
    folders = param.Boolean(False, doc="Whether to offer whole folders too.")
    chunk_bytes = param.Integer(4 * 10**6, doc="Well under a websocket message's limit of 20 MB.")

    _esm = STATIC / "uploader.js"
    _importmap = import_map("dom")
    _stylesheets = [asset("uploader.css")]  # noqa: RUF012

    def __init__(
        self,
        store: Path,
        on_upload: Callable[[Path], None],
        on_error: Callable[[Exception], None],
        **params: Any,
    ) -> None:
        super().__init__(**params)
        self._store, self._on_upload, self._on_refusal = store, on_upload, on_error
        self._folder: Path | None = None
        self._room = 0

    def _handle_msg(self, message: dict[str, Any]) -> None:
        try:
            self._receive(**message)
        except (InputError, OSError) as error:
            self._discard()
            self._on_refusal(error)
            self._send_msg(False)
        else:
            self._send_msg(True)

    def _receive(self, kind: str, size: int = 0, name: str = "", data: bytes = b"") -> None:
        if kind == "begin":
            self._begin(size)
        elif self._folder is None:
            raise InputError("The upload was interrupted. Please send the files again.")
        elif kind == "chunk":
            self._append(self._folder, name, data)
        elif kind == "end":
            folder, self._folder = self._folder, None
            self._on_upload(folder)
        else:
            self._discard()

    def _begin(self, size: int) -> None:
        self._discard()
        stored = sum(path.stat().st_size for path in self._store.rglob("*"))
        self._room = TAB_QUOTA_BYTES - stored
        self._check_room(size)
        # Messages name the folder, and no link from another tab may match its parent.
        self._folder = self._store / str(time_ns()) / "upload"
        self._folder.mkdir(parents=True)

    def _append(self, folder: Path, name: str, data: bytes) -> None:
        self._check_room(len(data))
        self._room -= len(data)
        path = folder.joinpath(*PurePosixPath(name).parts).resolve()
        if folder.resolve() not in path.parents:
            raise InputError(f"{name} cannot be used as a file name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)

    def _check_room(self, size: int) -> None:
        if size > self._room:
            raise InputError(
                f"A tab can hold {TAB_QUOTA_BYTES / 1e9:g} GB of uploads. Use a new tab, "
                "or put the study in the server's data folder."
            )

    def _discard(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder.parent)
            self._folder = None
