"""What one visitor may open: the samples, the data folder, their uploads and what a script gave.

A key such as ``data:camus/a.nii.gz`` names each. Keys come from the browser, so every path is
confined to its root here, and readers are given that root for whatever the file points at.
"""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cardiotrack.arrays import Points
from cardiotrack.io.frames import IMAGE_SUFFIXES
from cardiotrack.io.mesh import MESH_SUFFIXES
from cardiotrack.io.source import confine
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import RESULT
from cardiotrack.pipeline.samples import SAMPLES

CLICKS = "clicks:"
MOST_ENTRIES = 3000
MOST_DICOM_FILES = 12
"""A folder with more is taken for one study's slices, and not for separate loops."""

_STUDIES = (*IMAGE_SUFFIXES, ".zip", ".nc")
_CONTOURS = (*_STUDIES, *MESH_SUFFIXES, ".csv", ".fcsv", ".json")
_MODEL = ".npz"

Groups = dict[str, dict[str, str]]
"""Keys by label, under headings."""


def is_result(key: str) -> bool:
    return key.lower().endswith(".nc")


def clicks_key(phase: int, coordinates: list[float]) -> str:
    """Clicks stand where a contour's file would, so that a link and undo hold them too."""
    return CLICKS + ",".join([str(phase), *(f"{value:.2f}" for value in coordinates)])


def clicks_of(key: str) -> tuple[int, Points]:
    try:
        phase, *coordinates = key.removeprefix(CLICKS).split(",")
        return int(phase), np.asarray_chkfinite(coordinates, float).reshape(3, 3)
    except ValueError:
        raise InputError("A contour from clicks takes a phase and nine coordinates.") from None


def sample_name(key: str) -> str | None:
    place, _, name = key.partition(":")
    return name if place == "sample" and name in SAMPLES else None


class Library:
    def __init__(self, data: Path | None = None) -> None:
        self._temporary = TemporaryDirectory(prefix="cardiotrack-", ignore_cleanup_errors=True)
        self.uploads = Path(self._temporary.name)
        self._roots = {"upload": self.uploads} | ({"data": data.absolute()} if data else {})
        self._uploaded: dict[str, str] = {}
        self._given: dict[str, Any] = {}

    @property
    def roots(self) -> tuple[Path, ...]:
        given = (_root_of(one) for one in self._given.values() if isinstance(one, Path))
        return (*self._roots.values(), *given)

    def give(self, option: str, name: str, value: Any) -> str:
        """Offer a script's own path or object, and return its key."""
        self._given[key := f"given:{option}/{name}"] = value
        return key

    def value_of(self, key: str) -> Any:
        """The path that a key names, or the object that was given in place of a file."""
        return self._given[key] if key in self._given else self.locate(key)[0]

    def close(self) -> None:
        self._temporary.cleanup()

    def locate(self, key: str) -> tuple[Path, Path]:
        """The path that a key names, and the folder that reading it may not leave."""
        if isinstance(path := self._given.get(key), Path):
            return path, _root_of(path)
        place, _, name = key.partition(":")
        if place not in self._roots or "\0" in name:
            raise InputError(f"This server does not offer {key}.")
        if place == "upload" and not any(self.uploads.iterdir()):
            raise InputError("An upload stays in the tab that sent it. Please upload it again.")
        root = self._roots[place]
        return confine(root / name, root), root

    def title_of(self, key: str) -> str:
        if key.startswith(CLICKS):
            return "Three clicks"
        titles = self._uploaded | {f"sample:{name}": title for name, title in SAMPLES.items()}
        return titles.get(key, key.partition(":")[2].rpartition("/")[2])

    def key_of(self, path: Path) -> str | None:
        """The key of a path, if it lies where this visitor may read."""
        for place, root in self._roots.items():
            if path.resolve().is_relative_to(root.resolve()):
                return f"{place}:{path.resolve().relative_to(root.resolve()).as_posix()}"
        return None

    def add_upload(self, folder: Path) -> list[str]:
        """The keys of an upload: that of its images or contour, then those of saved results."""
        results = sorted(path for path in folder.iterdir() if is_result(path.name))
        others = sorted(set(folder.iterdir()) - set(results))
        names = {path: path.name for path in others[:1] + results}
        if len(others) > 1:
            largest = max(others, key=lambda path: path.stat().st_size)
            del names[others[0]]
            names = {folder: f"{largest.name} and {len(others) - 1} more", **names}
        keys = {
            f"upload:{path.relative_to(self.uploads).as_posix()}": names[path] for path in names
        }
        self._uploaded |= keys
        return list(keys)

    def studies(self) -> Groups:
        groups = {"Samples": {label: f"sample:{name}" for name, label in SAMPLES.items()}}
        groups["Given"] = self._given_as("study")
        for folder, names in self.data_folders():
            dicom = [name for name in names if _may_be_dicom(name)]
            listed = [name for name in names if name.lower().endswith(_STUDIES)]
            listed += dicom if len(dicom) <= MOST_DICOM_FILES else []
            entries = {name: f"data:{folder / name}" for name in listed}
            if RESULT in names:
                entries = {f"{folder.name or 'Saved'} result": entries[RESULT]}
            elif len(listed) != 1:
                entries[f"{folder.name or 'Data'} (whole folder)"] = f"data:{folder}"
            groups[f"Data: {folder}" if folder.name else "Data"] = entries
        return groups

    def models(self) -> Groups:
        """Trained motion models, atlases and valve detectors, which share one suffix."""
        found = (folder / name for folder, names in self.data_folders() for name in names)
        return {"Data": {str(path): f"data:{path}" for path in found if path.suffix == _MODEL}}

    def uploaded(self, *, models: bool = False) -> Groups:
        entries: dict[str, str] = {}
        for number, (key, name) in enumerate(self._uploaded.items(), start=1):
            if key.endswith(_MODEL) == models:
                entries[f"{name} (upload {number})" if name in entries else name] = key
        return {"Uploads": entries}

    def contours_beside(self, study: str) -> Groups:
        if sample_name(study):
            return {}
        if study in self._given:
            return {"Given": self._given_as("contour")}
        path, _ = self.locate(study)
        folder = path if path.is_dir() else path.parent
        files = (file for file in sorted(folder.iterdir()) if file != path)
        found = {file: self.key_of(file) for file in files if file.name.lower().endswith(_CONTOURS)}
        listed = islice(((file.name, key) for file, key in found.items() if key), MOST_ENTRIES)
        return {"Beside the study": dict(listed)}

    def data_folders(self) -> Iterator[tuple[PurePosixPath, list[str]]]:
        """Each folder of the data, with its visible files. Links to folders are not followed."""
        if (root := self._roots.get("data")) is None:
            return
        for parent, folders, names in islice(os.walk(root), MOST_ENTRIES):
            folders[:] = [] if RESULT in names else sorted(filter(_is_visible, folders))
            relative = PurePosixPath(Path(parent).relative_to(root).as_posix())
            yield relative, sorted(filter(_is_visible, names))[:MOST_ENTRIES]

    def _given_as(self, option: str) -> dict[str, str]:
        keys = (key for key in self._given if key.startswith(f"given:{option}/"))
        return {self.title_of(key): key for key in keys}


def _root_of(given: Path) -> Path:
    """A script's own file may point anywhere, as it may in ``track``. No key leads there."""
    return Path(given.anchor)


def _is_visible(name: str) -> bool:
    return not name.startswith(".")


def _may_be_dicom(name: str) -> bool:
    suffix = PurePosixPath(name).suffix.lower()
    return name != "DICOMDIR" and suffix in ("", ".dcm", ".ima", ".dicom")
