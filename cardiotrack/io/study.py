"""Open a folder, zip or enhanced file of MR DICOM as a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array
from cardiotrack.image.grid import Grid
from cardiotrack.io.dicom.file import DicomFile
from cardiotrack.io.dicom.planes import Plane, planes_of
from cardiotrack.io.dicom.sorting import Cine, sort_into_cines
from cardiotrack.io.forms import is_dicom
from cardiotrack.io.header import with_sound_geometry
from cardiotrack.io.recording import Recording
from cardiotrack.io.source import PathLike, list_sources
from cardiotrack.messages import InputError


@dataclass(frozen=True, eq=False)
class Study:
    """The time series of one patient's examination."""

    series: tuple[xr.DataArray, ...]
    """A sequence for each slice, with one ``z`` and its own trigger times. Its attributes hold
    ``files`` (a name a phase) and, where stated, ``description``, ``series_number`` and
    ``cycle_ms``. Its ``z`` spacing is the slice's thickness."""
    notes: tuple[str, ...] = ()


def open_study(path: PathLike, *, root: PathLike | None = None) -> Study:
    """Read the headers of unsorted DICOM, and sort it into slices. Pixels are read on demand.

    With ``root``, nothing outside that folder is read, not even through a link.
    """
    files = [DicomFile(source) for source in list_sources(path, root) if is_dicom(source)]
    return study_of(files, Path(path).name)


def study_of(files: Sequence[DicomFile], name: str) -> Study:
    if not files:
        raise InputError(f"{name} holds no DICOM images.")
    planes = [plane for file in files for plane in planes_of(file)]
    _check_one_examination([plane.file for plane in planes], name)
    cines, notes = sort_into_cines(planes)
    if not cines:
        raise InputError(
            f"{name} holds no time series of the heart: no slice was imaged in more than one phase."
        )
    cines.sort(key=_listing_order)
    return Study(tuple(_recording(cine).to_sequence() for cine in cines), tuple(notes))


def _check_one_examination(files: list[DicomFile], name: str) -> None:
    """The message gives counts and file names, since it may end up in a cohort's table."""
    kinds = {"PatientID": "patients", "PatientName": "patients", "StudyDate": "study dates"}
    for keyword, kind in kinds.items():
        examples = {}
        for file in dict.fromkeys(files):
            with file.parsing():
                if value := str(file.header.get(keyword) or "").strip("^ ").casefold():
                    examples[value] = file.source
        if len(examples) > 1:
            one, other, *_ = examples.values()
            raise InputError(
                f"{name} holds series from {len(examples)} {kind}: {keyword} differs between "
                f"{one.name} and {other.name}. Give each study its own folder."
            )


def _listing_order(cine: Cine) -> tuple[float, ...]:
    first = cine.planes[0]
    height = first.position @ np.cross(*first.directions.T)
    return (first.series[1] or 0, *first.directions.round(1).flat, height, first.instance or 0)


def _read_phase(planes: list[Plane], phase: int) -> Array:
    return planes[phase].pixels()


def _recording(cine: Cine) -> Recording:
    first = cine.planes[0]
    spacing = np.ones(2) if first.spacing is None else first.spacing
    normal = np.cross(*first.directions.T)
    steps = np.column_stack([first.directions * spacing, normal * (first.thickness or 1.0)])
    is_scaled = any(plane.scale != (1, 0) for plane in cine.planes)
    cycles = [plane.cycle_ms for plane in cine.planes if plane.cycle_ms]
    series_number = first.series[1]
    recording = Recording(
        str(first.file.source),
        partial(_read_phase, cine.planes),
        (len(cine.planes), 1, *first.file.plane_shape),
        np.dtype(np.float32) if is_scaled else first.file.dtype,
        Grid.from_axes((1, *first.file.plane_shape), steps, first.position).affine,
        time_ms=cine.time_ms,
        spacing_known=first.spacing is not None,
        orientation="patient",
        facts={
            "modality": "mr" if first.file.header.get("Modality") == "MR" else None,
            "description": first.description,
            "series_number": None if series_number is None else int(series_number),
            "cycle_ms": float(np.median(cycles)) if cycles and cine.time_ms is not None else None,
            "files": tuple(plane.file.source.name for plane in cine.planes),
        },
    )
    return with_sound_geometry(recording)
