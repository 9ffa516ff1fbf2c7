"""Write output so that a failure or a kill loses nothing that was there before."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from cardiotrack.io.source import PathLike
from cardiotrack.messages import InputError

RECORD = ".cardiotrack-files.json"
"""Lists the files of the last run, which are the only ones that a later run may replace."""
PARTIAL = ".cardiotrack-partial-"
PREVIOUS = ".cardiotrack-previous"


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror or error}.") from error


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """A temporary path with the same suffix, which replaces ``path`` if the block succeeds."""
    target = Path(path)
    temporary = target.with_name(f"{PARTIAL}{uuid4().hex[:8]}{target.suffix}")
    with _writing(target):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def written_files(folder: PathLike) -> list[str]:
    """The files in a folder that an earlier run wrote and that are still there."""
    folder = Path(folder)
    with suppress(OSError, ValueError, TypeError):
        names = json.loads((folder / RECORD).read_text("utf-8"))
        inside = (
            n for n in names if (folder / n).parent.resolve().is_relative_to(folder.resolve())
        )
        return [name for name in inside if (folder / name).is_file()]
    return []


def check_output(folder: PathLike, *, overwrite: bool = False, names: Iterable[str] = ()) -> None:
    """Refuse a folder that holds an earlier result, or another's file under one of ``names``."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, where an output folder is needed.")
    own = written_files(folder)
    if own and not overwrite:
        raise InputError(
            f"{folder} holds an earlier result. Choose another folder, or replace it with "
            "`overwrite`."
        )
    for name in names:
        if name not in own and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} exists and cardiotrack did not write it. "
                "Move it, or choose another folder."
            )


def check_not_replaced(folder: PathLike, path: Path) -> None:
    """Refuse an input that the output would replace, such as a mask that was corrected in place."""
    if any(Path(folder, n).resolve().is_relative_to(path.resolve()) for n in written_files(folder)):
        raise InputError(
            f"{path.name} is an input of this run, and its output would replace it. "
            "Copy it to another name and give that, or choose another folder."
        )


@contextmanager
def staged_output(folder: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """An empty folder to write in, whose files move into ``folder`` if the block succeeds.

    With ``overwrite`` they replace all files of an earlier run, and no others. Without it, a
    folder that holds an earlier run raises ``InputError``.
    """
    folder = Path(folder)
    with _writing(folder):
        _restore_previous(folder)
        check_output(folder, overwrite=overwrite)
        is_new = not folder.exists()
        stage = folder / f"{PARTIAL}{uuid4().hex[:8]}"
        try:
            stage.mkdir(parents=True)
            (stage / RECORD).touch()
            yield stage
            _publish(stage, folder, overwrite=overwrite)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()  # Succeeds only if nothing was published.


def _files_in(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def _publish(stage: Path, folder: Path, *, overwrite: bool) -> None:
    """Swap the files by renaming alone, which needs no room on the disk.

    The earlier files are set aside until all new ones are in place, so that two runs' files are
    never mixed, and a swap that is cut short can be undone.
    """
    if not (stage / RECORD).exists():
        raise InputError(f"Another run wrote to {folder} at the same time.")
    names = [name for name in _files_in(stage) if name != RECORD]
    check_output(folder, overwrite=overwrite, names=names)
    (stage / RECORD).write_text(json.dumps(names), "utf-8")
    previous = folder / PREVIOUS
    try:
        previous.mkdir()
        _move([*written_files(folder), *[RECORD] * (folder / RECORD).exists()], folder, previous)
        (previous / PARTIAL).touch()  # From here on, the record in the folder is the new one.
        _move([RECORD, *names], stage, folder)
        previous.rename(stage / PREVIOUS)
    finally:
        _restore_previous(folder)
    tidy_output(folder)


def is_cut_short(folder: Path) -> bool:
    """Whether a run that wrote to this folder was killed, or is still writing."""
    return (folder / PREVIOUS).is_dir() or any(folder.glob(f"{PARTIAL}*/"))


def tidy_output(folder: Path) -> None:
    """Undo and remove whatever a killed run left in a folder."""
    _restore_previous(folder)
    for leftover in folder.glob(f"{PARTIAL}*/"):
        shutil.rmtree(leftover, ignore_errors=True)


def _move(names: Iterable[str], origin: Path, destination: Path) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (origin / name).rename(destination / name)


def _restore_previous(folder: Path) -> None:
    """Undo a swap that was cut short."""
    previous = folder / PREVIOUS
    if not previous.is_dir():
        return
    if (previous / PARTIAL).exists():
        for name in [*written_files(folder), RECORD]:
            (folder / name).unlink(missing_ok=True)
        (previous / PARTIAL).unlink()
    _move(_files_in(previous), previous, folder)
    shutil.rmtree(previous)
