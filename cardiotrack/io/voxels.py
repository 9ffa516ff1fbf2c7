"""Read the raw voxel arrays of NIfTI, NRRD, MetaImage and QLAB files, a frame at a time.

nibabel reads every file that allows seeking. Compressed and interleaved ones are decoded once into
a cache, because the libraries decode them again for each frame: on 20 gzipped frames of 3-D echo in
shuffled order, nibabel takes five times as long (``benchmarks/reading.py``). SimpleITK is as fast
on a whole compressed file, but holds all of it in memory, and cannot read inside a zip.
"""

import bz2
import io
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any, Literal

import numpy as np
from isal import igzip, igzip_lib
from nibabel.volumeutils import array_from_file
from numpy.lib.recfunctions import structured_to_unstructured

from cardiotrack.arrays import Array, Floats
from cardiotrack.io.recording import Recording, Shape, grey
from cardiotrack.io.source import Source, check_shape, reading
from cardiotrack.messages import InputError

Compression = Literal["gzip", "zlib", "bzip2"] | None
Piece = tuple[int, int, Array]
"""A phase, an index into its flattened voxels, and the values that start there."""

MAX_DEFLATE_RATIO = 1032
PIECE_BYTES = 2**22
HELD_BYTES = 2**27  # A heartbeat of 3-D echo, which takes 0.1 s longer through a file.


class FrameCache:
    """Random access to frames that decode only in order. It decodes as far as it is asked.

    A long recording goes to an unnamed temporary file, so memory does not grow with its length.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._pieces: Iterator[Piece] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameCache, ()  # Another process decodes for itself.

    def read(
        self, phase: int, shape: Shape, dtype: np.dtype[Any], decode: Callable[[], Iterator[Piece]]
    ) -> Array:
        voxels = prod(shape[1:])
        with self._lock:
            if self._pieces is None:
                fits_memory = prod(shape) * dtype.itemsize <= HELD_BYTES
                self._file = io.BytesIO() if fits_memory else TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                self._missing, self._pieces = np.full(shape[0], voxels), decode()
            try:
                while self._missing[phase]:
                    own_phase, first, values = next(self._pieces)
                    self._file.seek((own_phase * voxels + first) * dtype.itemsize)
                    self._file.write(np.ascontiguousarray(values).view(np.uint8).data)
                    self._missing[own_phase] -= values.size
                if not self._missing.any():
                    next(self._pieces, None)  # The decoder verifies its checksum and closes.
            except BaseException:
                self._pieces = None  # A generator that has raised is spent, so start again.
                raise
            return _frame_at(self._file, 0, phase, shape, dtype)


@dataclass(eq=False)
class RawVoxels:
    """Where and how a file stores a ``(phase, z, y, x)`` array. Calling it reads one phase."""

    source: Source
    shape: Shape
    stored: np.dtype[Any]
    """For colours, a structure with a field a channel."""
    compression: Compression = None
    start: int = 0
    """Bytes of the file before the stream, which may be compressed."""
    skip: int = 0
    """Bytes of the decompressed stream before the voxels."""
    interleaved: bool = False
    """Whether the phase varies fastest, as when time is stored as vector components."""
    scale: tuple[float, float] = (1.0, 0.0)
    """Slope and intercept."""
    _cache: FrameCache = field(default_factory=FrameCache, init=False, repr=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        channel = self.stored[0] if self.stored.names else self.stored
        return channel.newbyteorder("=") if self.scale == (1, 0) else np.dtype(np.float32)

    def to_recording(self, header: Source, affine: Floats, spacing_known: bool) -> Recording:
        """A recording named after ``header``, if the voxels fit the limits and their file."""
        if self.dtype.kind not in "uif" or self.stored.kind == "c":
            raise InputError(f"{self.source} holds {self.stored} voxels, not grey values.")
        check_shape(str(self.source), self.shape, self.stored.itemsize)
        needed = self.skip + prod(self.shape) * self.stored.itemsize
        ratio = MAX_DEFLATE_RATIO if self.compression else 1
        if self.compression != "bzip2" and needed > (self.source.size - self.start) * ratio:
            raise InputError(
                f"{self.source} is truncated: its header promises {needed:,} bytes, "
                f"but the file has {self.source.size:,}."
            )
        if self.compression == "gzip" and self._size_in_gzip_trailer() != needed % 2**32:
            self(self.shape[0] - 1)  # Truncated, or in several members: only decoding tells.
        return Recording(str(header), self, self.shape, self.dtype, affine, None, spacing_known)

    def __call__(self, phase: int) -> Array:
        with reading(self.source, "voxels"):
            if not (self.compression or self.interleaved or self.source.archive):
                with self.source.open() as file:
                    frame = _frame_at(file, self.start + self.skip, phase, self.shape, self.stored)
            elif self.shape[0] == 1:
                frame = np.concatenate([values for *_, values in self._decode()])
            else:
                # A copy decodes: a reference cycle would keep the cache until garbage collection.
                frame = self._cache.read(phase, self.shape, self.stored, replace(self)._decode)
        if self.stored.names:
            frame = grey(structured_to_unstructured(frame))
        slope, intercept = self.scale
        values = frame.astype(self.dtype, copy=False).reshape(self.shape[1:])
        return values if self.scale == (1, 0) else values * slope + intercept

    def _size_in_gzip_trailer(self) -> int:
        with reading(self.source, "gzip"), self.source.open() as file:
            file.seek(-4, io.SEEK_END)
            return int.from_bytes(file.read(), "little")

    def _decode(self) -> Iterator[Piece]:
        phases, voxels = self.shape[0], prod(self.shape[1:])
        together = phases if self.interleaved else 1
        step = PIECE_BYTES // (together * self.stored.itemsize)
        with self.source.open() as file:
            file.seek(self.start)
            stream: Any = _DECOMPRESSORS[self.compression](file) if self.compression else file
            for done in range(0, self.skip, PIECE_BYTES):
                stream.read(min(PIECE_BYTES, self.skip - done))
            for first_phase, first in product(range(0, phases, together), range(0, voxels, step)):
                values = np.empty((min(step, voxels - first), together), self.stored)
                if stream.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:
                    raise EOFError
                for phase, own in enumerate(values.T, first_phase):
                    yield phase, first, own
            stream.read(1)  # At a compressed stream's end, this verifies its checksum.


def _frame_at(file: Any, offset: int, phase: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    offset += phase * prod(shape[1:]) * dtype.itemsize
    return array_from_file(shape[1:], dtype, file, offset, order="C", mmap=False)


class _ZlibReader(io.RawIOBase):
    """MetaImage's zlib stream as a file, which the standard library offers only for gzip."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decompressor = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)

    def readinto(self, buffer: Any) -> int:
        done = 0
        while done < len(buffer) and not self._decompressor.eof:
            needs_input = self._decompressor.needs_input
            compressed = self._file.read(PIECE_BYTES) if needs_input else b""
            data = self._decompressor.decompress(compressed, len(buffer) - done)
            if needs_input and not (compressed or data or self._decompressor.eof):
                raise EOFError
            memoryview(buffer)[done : done + len(data)] = data
            done += len(data)
        return done


_DECOMPRESSORS: dict[str, Any] = {"gzip": igzip.open, "bzip2": bz2.open, "zlib": _ZlibReader}
