"""Random access to frames that can only be produced in order."""

import os
import weakref
from collections.abc import Callable, Iterator
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any

import numpy as np

from cardiotrack.arrays import Array
from cardiotrack.io.recording import Shape

PIECE_BYTES = 2**22

Unpacker = Callable[[IO[bytes]], Iterator[int]]
"""Writes frames to their places in a file, and yields how many from the first on are ready."""


class Spool:
    """Unpacks frames once, as far as they are asked for, into a temporary file without a name.

    Memory thus holds no more than a frame, however long the recording.
    """

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._lock = Lock()
        self._running: tuple[IO[bytes], Iterator[int]] | None = None
        self._ready = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self.shape, self.dtype)

    def read(self, phase: int, unpack: Unpacker) -> Array:
        with self._lock:
            if self._running is None:
                file = TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, file.close)
                self._running = file, unpack(file)
            file, progress = self._running
            try:
                while self._ready <= phase:
                    file.seek(0, os.SEEK_END)
                    self._ready = next(progress)
            except BaseException:
                # A generator that has raised is spent: start again, to give the same message.
                self._running, self._ready = None, 0
                raise
            frame = np.empty(self.shape[1:], self.dtype)
            file.seek(phase * frame.nbytes)
            fill(frame, file)
            return frame


def fill(array: Array, stream: Any) -> None:
    """Read in pieces, since compressed streams would first build a copy of the whole."""
    remaining = array.reshape(-1).view(np.uint8)
    while remaining.size:
        count = stream.readinto(remaining[:PIECE_BYTES])
        if not count:
            raise EOFError
        remaining = remaining[count:]
