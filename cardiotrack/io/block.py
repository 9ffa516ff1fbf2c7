"""Voxels stored one after another, plain or compressed, as in NIfTI, NRRD and MetaImage."""

import bz2
import io
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from math import prod
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any, Literal

import numpy as np
from isal import igzip, igzip_lib

from cardiotrack.arrays import Array
from cardiotrack.errors import InputError
from cardiotrack.io.limits import check_shape
from cardiotrack.io.recording import Shape
from cardiotrack.io.source import Source, reading

Compression = Literal["gzip", "zlib", "bzip2"] | None

GZIP_MAGIC = b"\x1f\x8b"
PIECE_BYTES = 2**22
BEST_DEFLATE_RATIO = 1032


@dataclass(eq=False)
class Block:
    """Reads the frames of a ``(phase, z, y, x)`` array by number.

    A plain file is read in place. A compressed one cannot be entered in the middle, so it is
    unpacked once, as far as frames are asked for, into a nameless temporary file. Memory thus
    holds no more than a frame whatever the file's size.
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
    _lock: Lock = field(default_factory=Lock, init=False, repr=False)
    _unpacked: tuple[IO[bytes], Iterator[int]] | None = field(default=None, init=False, repr=False)
    _ready: int = field(default=0, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, tuple(getattr(self, f.name) for f in fields(self) if f.init)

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
        frame = np.empty(self.shape[1:], self.stored)
        in_place = not (self.compression or self.interleaved or self.source.archive)
        with reading(self.source, "voxels"):
            if in_place or self.shape[0] == 1:
                with ExitStack() as stack:
                    stream = self._open(stack, self.skip + phase * self.frame_bytes)
                    _fill(frame, stream)
                    stream.read(1)  # At a compressed stream's end, this verifies its checksum.
            else:
                self._read_unpacked(phase, frame)
        slope, intercept = self.scale
        values = frame.astype(self.dtype, copy=False)
        return values if self.scale == (1, 0) else values * slope + intercept

    def _gzip_trailer_states(self, size: int) -> bool:
        with reading(self.source, "gzip"), self.source.open() as stream:
            stream.seek(-4, io.SEEK_END)
            return int.from_bytes(stream.read(), "little") == size % 2**32

    def _open(self, stack: ExitStack, position: int) -> IO[bytes]:
        stream: Any = stack.enter_context(self.source.open())
        if not self.compression:
            stream.seek(self.start + position)
            return stream
        stream.seek(self.start)
        unpack: Any = {"gzip": igzip.open, "bzip2": bz2.open, "zlib": _Inflated}[self.compression]
        stream = stack.enter_context(unpack(stream))
        for done in range(0, position, PIECE_BYTES):
            stream.read(min(PIECE_BYTES, position - done))
        return stream

    def _read_unpacked(self, phase: int, frame: Array) -> None:
        with self._lock:
            if self._unpacked is None:
                stack = ExitStack()
                weakref.finalize(self, stack.close)
                copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
                unpack = _separate_frames if self.interleaved else _copy_frames
                stream = self._open(stack, self.skip)
                self._unpacked = copy, unpack(stream, copy, self.shape, self.stored)
            copy, progress = self._unpacked
            try:
                while self._ready <= phase:
                    self._ready = next(progress)
            except BaseException:
                # A generator that has raised is spent: start again, to give the same message.
                self._unpacked, self._ready = None, 0
                raise
            copy.seek(phase * self.frame_bytes)
            _fill(frame, copy)


def _fill(array: Array, stream: Any) -> None:
    remaining = array.reshape(-1).view(np.uint8)
    while remaining.size:
        count = stream.readinto(remaining[:PIECE_BYTES])
        if not count:
            raise EOFError
        remaining = remaining[count:]


def _copy_frames(
    stream: IO[bytes], copy: IO[bytes], shape: Shape, dtype: np.dtype[Any]
) -> Iterator[int]:
    """Append frame after frame, yielding how many are ready."""
    for phase in range(shape[0]):
        copy.seek(0, io.SEEK_END)
        for piece in _pieces(stream, prod(shape[1:]), 1, dtype):
            copy.write(piece.data)
        if phase == shape[0] - 1:
            stream.read(1)
        yield phase + 1


def _separate_frames(
    stream: IO[bytes], copy: IO[bytes], shape: Shape, dtype: np.dtype[Any]
) -> Iterator[int]:
    """Sort interleaved values into frames, which takes one pass over the whole stream."""
    voxels, done = prod(shape[1:]), 0
    for piece in _pieces(stream, voxels, shape[0], dtype):
        for phase, values in enumerate(np.ascontiguousarray(piece.T)):
            copy.seek((phase * voxels + done) * dtype.itemsize)
            copy.write(values.data)
        done += len(piece)
    stream.read(1)
    yield shape[0]


def _pieces(stream: IO[bytes], rows: int, columns: int, dtype: np.dtype[Any]) -> Iterator[Array]:
    step = PIECE_BYTES // (columns * dtype.itemsize)
    for first in range(0, rows, step):
        piece = np.empty((min(step, rows - first), columns), dtype)
        _fill(piece, stream)
        yield piece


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
