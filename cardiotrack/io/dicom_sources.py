"""Find the DICOM image that each plane of a sequence was read from, so as to refer to it.

Sequences hold no headers, which keeps the patient's identity out of every other output.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, name_of, reordered
from cardiotrack.io.dicom import DicomFile, dicom_files, images_of
from cardiotrack.io.frames import is_dicom
from cardiotrack.io.source import PathLike, Source, list_sources
from cardiotrack.io.ultrasound import is_ultrasound
from cardiotrack.messages import InputError

IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


class SourceFrame(NamedTuple):
    file: DicomFile
    frame: int
    """From 0, within the file."""
    position: Points | None = None
    """Of the first pixel. An echo loop has no place in the patient."""


SourceFrames = dict[tuple[int, int], SourceFrame]
"""By phase and slice. A slice that was interpolated or resampled has none."""


class Origin(NamedTuple):
    """Where a sequence was read from. One that was given as an array has no ``place``."""

    place: PathLike | Source | None = None
    root: PathLike | None = None

    def dicom_files(self) -> list[DicomFile]:
        """The input's DICOM images, with their headers read anew."""
        if (place := self.place) is None:
            raise InputError("`dicom` refers to the input's files. Give the input as a path.")
        sources = [place] if isinstance(place, Source) else list_sources(place, self.root)
        files = dicom_files([source for source in sources if is_dicom(source)])
        if not (images := [file for file in files if file.has_pixels]):
            raise InputError("`dicom` output refers to DICOM images, and the input holds none.")
        return images


def source_frames(sequence: xr.DataArray, files: Sequence[DicomFile]) -> SourceFrames:
    """Where a sequence's planes lie among ``files``, with the slices in their stored order."""
    loops = {file for file in files if is_ultrasound(file) or not images_of(file)}
    named = [file for file in loops if str(file.source) == name_of(sequence)]
    if named and not grid_of(sequence).is_plane:
        raise InputError("`dicom` is written for MR and for 2-D echo loops, not for 3-D echo.")
    if named:
        loop = max(named, key=lambda file: file.options["number_of_frames"])
        frames = sequence.attrs.get("first_phase", 0) + sequence["phase"].values
        found = {(phase, 0): SourceFrame(loop, int(frame)) for phase, frame in enumerate(frames)}
    else:
        found = _by_pixels(sequence, [file for file in files if file not in loops])
    if not found:
        raise InputError("For `dicom`, the tracked images are not among the input's DICOM files.")
    _check_identifiers({one.file for one in found.values()})
    return found


def _by_pixels(sequence: xr.DataArray, files: Sequence[DicomFile]) -> SourceFrames:
    """An image is a plane's source if it has the same pixels in the same place."""
    values, grid = sequence.values, grid_of(sequence)
    if "stored_axes" in sequence.attrs:
        values, grid = reordered(values, grid, np.reshape(sequence.attrs["stored_axes"], (3, 3)))
    images = (image for file in files for image in images_of(file))
    alike = defaultdict(list)
    for image in sorted(images, key=lambda one: [key or 0 for key in one.time_keys]):
        is_parallel = abs(np.cross(*image.directions.T) @ grid.normal) > 0.9
        if is_parallel and image.file.plane_shape == grid.shape[1:]:
            alike[_key(image.pixels())].append(SourceFrame(image.file, image.frame, image.position))
    found = {}
    for phase, z in np.ndindex(values.shape[:2]):
        candidates = alike[_key(values[phase, z])]
        if candidates:
            nearest = int(np.argmin([_distance(one, grid, z) for one in candidates]))
            # Equal images of one slice are taken in the order of their times.
            found[phase, z] = candidates.pop(nearest) if len(candidates) > 1 else candidates[0]
    return found


def _key(pixels: Array) -> int:
    return hash(pixels.astype(np.float32).tobytes())


def _distance(source: SourceFrame, grid: Grid, z: int) -> float:
    return round(math.dist(np.asarray(source.position), grid.to_lps(np.array([0, 0, z]))), 1)


def _check_identifiers(files: set[DicomFile]) -> None:
    instances = set()
    for file in sorted(files, key=lambda one: one.source.path):
        with file.parsing():
            if lacking := [name for name in IDENTIFIERS if not file.header.get(name)]:
                raise InputError(
                    f"{file.source} has no {' or '.join(lacking)}, so nothing can refer to it. "
                    "Export it with its UIDs, or leave out `dicom`."
                )
            instances.add(file.header.SOPInstanceUID)
    if len(instances) < len(files):
        raise InputError(
            "Several images share a SOPInstanceUID, so nothing can refer to one of them. "
            "Export them with their own UIDs, or leave out `dicom`."
        )
