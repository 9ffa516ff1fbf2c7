"""Uploads that go straight to disk, a chunk at a time."""

import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import Any

import param
from panel.custom import JSComponent

from cardiotrack.messages import InputError
from cardiotrack.ui.assets import STATIC, asset, import_map

TAB_QUOTA_BYTES = 4 * 10**9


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
        self._folder = Path(mkdtemp(dir=self._store))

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
                "or put the study in the folder that the server was given with --data."
            )

    def _discard(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder)
            self._folder = None
