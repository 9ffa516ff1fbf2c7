"""Random access to frames that can only be produced in order."""

import weakref
from collections.abc import Callable, Iterator
from math import prod
from tempfile import TemporaryFile
from threading import Lock
from typing import Any

import numpy as np

from cardiotrack.arrays import Array
from cardiotrack.io.recording import Shape

PIECE_BYTES = 2**22
HELD_BYTES = 2**27  # A heartbeat of 3-D echo, which a file would only slow down.

Piece = tuple[int, int, Array]
"""A phase, a position among its voxels, and the values that start there."""


class Spool:
    """Unpacks frames once, as far as they are asked for.

    A long recording goes to a temporary file without a name, so memory does not follow its length.
    """

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._lock = Lock()
        self._pieces: Iterator[Piece] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self.shape, self.dtype)

    def read(self, phase: int, unpack: Callable[[], Iterator[Piece]]) -> Array:
        with self._lock:
            if self._pieces is None:
                is_small = prod(self.shape) * self.dtype.itemsize <= HELD_BYTES
                self._store = (_InMemory if is_small else _OnDisk)(self.shape, self.dtype)
                self._lacking = np.full(self.shape[0], prod(self.shape[1:]))
                self._pieces = unpack()
            try:
                self._unpack_through(phase, self._pieces)
            except BaseException:
                self._pieces = None  # A generator that has raised is spent, so start again.
                raise
            return self._store.frame(phase).reshape(self.shape[1:])

    def _unpack_through(self, phase: int, pieces: Iterator[Piece]) -> None:
        while self._lacking[phase]:
            own_phase, first, values = next(pieces)
            self._store.put(own_phase, first, values)
            self._lacking[own_phase] -= values.size
        if not self._lacking.any():
            next(pieces, None)  # Lets the unpacker verify a checksum and close its file.


class _InMemory:
    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._frames = np.empty((shape[0], prod(shape[1:])), dtype)

    def put(self, phase: int, first: int, values: Array) -> None:
        self._frames[phase, first : first + values.size] = values

    def frame(self, phase: int) -> Array:
        return self._frames[phase]


class _OnDisk:
    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._voxels, self._dtype = prod(shape[1:]), dtype
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, phase: int, first: int, values: Array) -> None:
        self._file.seek((phase * self._voxels + first) * self._dtype.itemsize)
        self._file.write(values.tobytes())

    def frame(self, phase: int) -> Array:
        self._file.seek(phase * self._voxels * self._dtype.itemsize)
        return read_values(self._file, self._voxels, self._dtype)


def read_values(stream: Any, count: int, dtype: np.dtype[Any]) -> Array:
    """Read in pieces, since a compressed stream would first build a copy of the whole."""
    values = np.empty(count, dtype)
    remaining = values.view(np.uint8)
    while remaining.size:
        done = stream.readinto(remaining[:PIECE_BYTES])
        if not done:
            raise EOFError
        remaining = remaining[done:]
    return values
