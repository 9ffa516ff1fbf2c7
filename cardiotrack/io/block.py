"""Voxels stored one after another, plain or compressed, as in NIfTI, NRRD and MetaImage."""

import bz2
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import IO, Any, Literal

import numpy as np
from isal import igzip, igzip_lib

from cardiotrack.arrays import Array
from cardiotrack.io.limits import check_shape
from cardiotrack.io.recording import Shape
from cardiotrack.io.source import Source, reading
from cardiotrack.io.spool import PIECE_BYTES, Piece, Spool, read_values
from cardiotrack.messages import InputError

Compression = Literal["gzip", "zlib", "bzip2"] | None

GZIP_MAGIC = b"\x1f\x8b"
BEST_DEFLATE_RATIO = 1032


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
    _spool: Spool = field(init=False, repr=False)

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
