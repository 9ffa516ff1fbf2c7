"""Files on disk and in zips behind one interface, within size limits and an optional root."""

import os
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from io import BytesIO
from math import prod
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

from cardiotrack.messages import InputError, without_folders

GIB = 2**30

FRAME_VOXELS = 512**3
PHASES = 10_000
FILES = 50_000
UNPACKED_BYTES = 16 * GIB
WHOLE_FILE_BYTES = 2 * GIB
"""For files that are loaded whole: results, models, meshes and tables."""

PathLike = str | os.PathLike[str]

SMALL_MEMBER_BYTES = 2**20
_KEPT_ZIP_BYTES = 2**28

_CONSULTED: ContextVar[tuple[dict[Path, str], ...]] = ContextVar("consulted", default=())
"""The stamps of each open ``consulted_paths`` block."""


def check_limit(name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{name} is too large: it has {count:,} {unit}; the limit is {limit:,}.")


def check_shape(name: str, shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse a ``(phase, z, y, x)`` shape that is empty or past the limits."""
    if min(shape) < 1:
        raise InputError(f"{name} holds no voxels: its header gives the size {shape[::-1]}.")
    check_limit(name, prod(shape[1:]), FRAME_VOXELS, "voxels a frame")
    check_limit(name, shape[0], PHASES, "phases")
    check_limit(name, prod(shape) * itemsize, UNPACKED_BYTES, "bytes of voxels")


def check_unpacked_size(name: object, zipped: IO[bytes]) -> None:
    """For a file that is a zip inside, and is loaded whole."""
    size = sum(member.file_size for member in zipfile.ZipFile(zipped).infolist())
    check_limit(str(name), size, WHOLE_FILE_BYTES, "bytes once unpacked")
    zipped.seek(0)


@contextmanager
def reading(name: object, form: str) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into one message that names the file."""
    try:
        yield
    except InputError:
        raise
    except EOFError as error:
        raise InputError(f"{name} is truncated: it ends before its data does.") from error
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        cause = without_folders(cause).strip() or type(error).__name__
        first_line = cause.splitlines()[0].rstrip(".")
        raise InputError(f"{name} cannot be read as {form}: {first_line[:200]}.") from error


@contextmanager
def consulted_paths() -> Iterator[dict[Path, str]]:
    """Each file and folder that readers look for in this block, with its ``stamp`` at that time."""
    stamps: dict[Path, str] = {}
    token = _CONSULTED.set((*_CONSULTED.get(), stamps))
    try:
        yield stamps
    finally:
        _CONSULTED.reset(token)


def stamp(path: Path) -> str:
    """Text that changes when a file or a folder's list of names does, or when either appears."""
    with suppress(OSError, ValueError):
        if path.is_dir():
            return "/".join(sorted(one.name for one in path.iterdir() if not _is_hidden(one.name)))
        status = path.stat()
        # Copying and unzipping can restore the modification time, but not the time of change.
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return "/"


def _consult(path: Path, root: PathLike | None) -> None:
    """Every path passes here before it is read."""
    with reading(path.name, "a path"):
        if root is not None and not path.resolve().is_relative_to(Path(root).resolve()):
            raise InputError(f"{path.name} lies outside the folder that may be read.")
    for stamps in _CONSULTED.get():
        if path not in stamps:
            stamps[path] = stamp(path)


def confine(path: PathLike, root: PathLike | None = None) -> Path:
    """The path, once it is known to exist and, with its links followed, to lie under ``root``."""
    path = Path(path).absolute()
    _consult(path, root)
    with reading(path.name, "a path"):
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"There is no file or folder {path.name if root else path}.")
    return path


class Archive:
    """A zip that stays open, since parsing its directory anew for each member is quadratic."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path.name, "a zip"):
            self.zip = zipfile.ZipFile(path)
        members = self.zip.infolist()
        self.files = {
            PurePosixPath(member.filename.replace("\\", "/")): member
            for member in members
            if not member.is_dir()
        }
        check_limit(path.name, len(members), FILES, "files")
        unpacked = sum(member.file_size for member in members)
        check_limit(path.name, unpacked, UNPACKED_BYTES, "bytes once unpacked")
        self.is_small = unpacked <= _KEPT_ZIP_BYTES
        self.unpacked: dict[PurePath, bytes] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self.path,)


@dataclass(frozen=True)
class Source:
    """A file, or a member of a zip. Members are read in place, so their names are never paths."""

    path: PurePosixPath | Path
    root: PathLike | None = None
    archive: Archive | None = None

    def __str__(self) -> str:
        return f"{self.path} in {self.archive.path.name}" if self.archive else self.name

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def size(self) -> int:
        if self.archive:
            return self.archive.files[PurePosixPath(self.path)].file_size
        return Path(self.path).stat().st_size

    def has_suffix(self, *suffixes: str) -> bool:
        return self.name.lower().endswith(suffixes)

    @property
    def is_kept(self) -> bool:
        """Whether it is unpacked only once, since DICOM is opened for header and for pixels."""
        return bool(self.archive and self.archive.is_small and self.size < SMALL_MEMBER_BYTES)

    def open(self) -> IO[bytes]:
        """A small member is unpacked at once, which verifies it and makes small reads fast."""
        if not self.archive or self.size >= SMALL_MEMBER_BYTES:
            return self._stream()
        content = self.archive.unpacked.get(self.path) or self.head(-1)
        if self.is_kept:
            self.archive.unpacked[self.path] = content
        return BytesIO(content)

    def _stream(self) -> IO[bytes]:
        if self.archive:
            return self.archive.zip.open(self.archive.files[PurePosixPath(self.path)])
        return Path(self.path).open("rb")

    def head(self, count: int) -> bytes:
        """The first bytes, or all for a count of -1."""
        with reading(self, "a file"), self._stream() as stream:
            return stream.read(self.size if count < 0 else count)

    def text(self) -> str:
        check_limit(str(self), self.size, WHOLE_FILE_BYTES, "bytes")
        with reading(self, "UTF-8 text (in a spreadsheet, save as 'CSV UTF-8')"):
            return self.head(-1).decode("utf-8-sig")

    def beside(self, name: str) -> "Source | None":
        """The file that a header names, relative to this one, if it exists."""
        if self.archive:
            member = PurePosixPath(posixpath.normpath(self.path.parent / name))
            return Source(member, archive=self.archive) if member in self.archive.files else None
        path = Path(self.path.parent, name)
        _consult(path, self.root)
        return Source(path, self.root) if path.is_file() else None

    def data_file(self, name: str) -> "Source":
        found = self.beside(name.replace("\\", "/"))
        if found is None:
            raise InputError(f"{self} keeps its voxels in {name!r}, which is missing.")
        return found


def file_source(path: PathLike, root: PathLike | None = None) -> Source:
    """One file that has content."""
    found = confine(path, root)
    if found.is_dir():
        raise InputError(f"{found.name} is a folder, where a file is needed.")
    if found.stat().st_size == 0:
        raise InputError(f"{found.name} is empty.")
    return Source(found, root)


def is_collection(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def list_sources(path: PathLike, root: PathLike | None = None) -> list[Source]:
    """The file itself, or every visible file in a folder or zip, in the order of their names."""
    found = confine(path, root)
    if not is_collection(found):
        return [file_source(found, root)]
    if found.is_dir():
        sources = [Source(confine(file, root), root) for file in _walk(found, root)]
    else:
        file_source(found, root)
        archive = Archive(found)
        visible = (name for name in archive.files if not any(map(_is_hidden, name.parts)))
        sources = [Source(name, archive=archive) for name in visible]
    return sorted(sources, key=lambda source: source.path)


def several_sequences(name: str, sources: list[Source]) -> InputError:
    examples = ", ".join(source.name for source in sources[:3]) + ", ..." * (len(sources) > 3)
    return InputError(f"{name} holds {len(sources)} sequences ({examples}). Give one of them.")


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name == "__MACOSX"


def _walk(folder: Path, root: PathLike | None) -> list[Path]:
    """Follows links and stops at what is unreadable, since a slice left out would go unnoticed."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{Path(error.filename).name} cannot be listed: {error.strerror}.")

    files: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := confine(parent, root).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not _is_hidden(name)]
        files += [Path(parent, name) for name in names if not _is_hidden(name)]
        check_limit(folder.name, len(files) + len(seen), FILES, "files or more")
    return [file for file in files if file.is_file()]
