"""Lazy access to the raw voxel arrays of NIfTI, NRRD, MetaImage and QLAB files."""

import bz2
import io
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any, Literal

import numpy as np
from isal import igzip, igzip_lib

from cardiotrack.arrays import Array
from cardiotrack.io.recording import Shape
from cardiotrack.io.source import Source, check_shape, reading
from cardiotrack.messages import InputError

Compression = Literal["gzip", "zlib", "bzip2"] | None

GZIP_MAGIC = b"\x1f\x8b"
BEST_DEFLATE_RATIO = 1032

PIECE_BYTES = 2**22
HELD_BYTES = 2**27  # A heartbeat of 3-D echo, which a file would only slow down.

Piece = tuple[int, int, Array]
"""A phase, a position among its voxels, and the values that start there."""


@dataclass(eq=False)
class Block:
    """Reads the frames of a ``(phase, z, y, x)`` array by number.

    A plain file is read in place. A compressed one cannot be entered in the middle, and goes
    through a spool.
    """

    source: Source
    shape: Shape
    stored: np.dtype[Any]
    compression: Compression = None
    start: int = 0
    """Bytes of the file that come before the stream."""
    skip: int = 0
    """Bytes of the unpacked stream that come before the voxels."""
    interleaved: bool = False
    """Whether the phase varies fastest, as when time is stored as components."""
    scale: tuple[float, float] = (1.0, 0.0)
    _spool: "Spool" = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._spool = Spool(self.shape, self.stored)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.newbyteorder("=") if self.scale == (1, 0) else np.dtype(np.float32)

    @property
    def frame_bytes(self) -> int:
        return prod(self.shape[1:]) * self.stored.itemsize

    def checked(self) -> "Block":
        """The block, once it is within the limits and its file is long enough to hold it."""
        if self.stored.kind not in "uif":
            raise InputError(f"{self.source} holds {self.stored} voxels, not grey values.")
        check_shape(str(self.source), self.shape, self.stored.itemsize)
        needed = self.skip + self.shape[0] * self.frame_bytes
        ratio = BEST_DEFLATE_RATIO if self.compression else 1
        if self.compression != "bzip2" and needed > (self.source.size - self.start) * ratio:
            raise InputError(
                f"{self.source} is truncated: its header promises {needed:,} bytes, "
                f"but the file has {self.source.size:,}."
            )
        if self.compression == "gzip" and not self._gzip_trailer_states(needed):
            self(self.shape[0] - 1)
        return self

    def __call__(self, phase: int) -> Array:
        in_place = not (self.compression or self.interleaved or self.source.archive)
        with reading(self.source, "voxels"):
            if in_place or self.shape[0] == 1:
                with self._opened(phase) as stream:
                    frame = read_values(stream, prod(self.shape[1:]), self.stored)
                    stream.read(1)  # At a compressed stream's end, this verifies its checksum.
            else:
                # From a copy: a spool that held its own block would wait for the garbage collector.
                frame = self._spool.read(phase, replace(self)._pieces)
        slope, intercept = self.scale
        values = frame.astype(self.dtype, copy=False).reshape(self.shape[1:])
        return values if self.scale == (1, 0) else values * slope + intercept

    def _gzip_trailer_states(self, size: int) -> bool:
        with reading(self.source, "gzip"), self.source.open() as stream:
            stream.seek(-4, io.SEEK_END)
            return int.from_bytes(stream.read(), "little") == size % 2**32

    @contextmanager
    def _opened(self, phase: int) -> Iterator[IO[bytes]]:
        position = self.skip + phase * self.frame_bytes
        with self.source.open() as stream:
            if not self.compression:
                stream.seek(self.start + position)
                yield stream
                return
            stream.seek(self.start)
            unpack: Any = {"gzip": igzip.open, "bzip2": bz2.open, "zlib": _Inflated}[
                self.compression
            ]
            with unpack(stream) as unpacked:
                for done in range(0, position, PIECE_BYTES):
                    unpacked.read(min(PIECE_BYTES, position - done))
                yield unpacked

    def _pieces(self) -> Iterator[Piece]:
        phases, voxels = self.shape[0], prod(self.shape[1:])
        together = phases if self.interleaved else 1
        step = PIECE_BYTES // (together * self.stored.itemsize)
        with self._opened(0) as stream:
            for first_phase, first in product(range(0, phases, together), range(0, voxels, step)):
                values = read_values(stream, min(step, voxels - first) * together, self.stored)
                for phase, own in enumerate(values.reshape(-1, together).T, first_phase):
                    yield phase, first, own
            stream.read(1)


class _Inflated(io.RawIOBase):
    """A zlib stream as a file, which the standard library offers only for gzip."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed = packed
        self._inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._packed.read(PIECE_BYTES) if self._inflater.needs_input else b""
            if data := self._inflater.decompress(packed, len(buffer)):
                memoryview(buffer)[: len(data)] = data
                return len(data)
            if not packed and self._inflater.needs_input:
                raise EOFError
        return 0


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
