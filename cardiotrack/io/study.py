"""Open MR DICOM as a study: group its images by position, and order each group in time.

Series UIDs are unreliable: exports give one series to all slices, to each slice, or to each image.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import with_notes
from cardiotrack.io.dicom import DicomFile, DicomImage, dicom_files, images_of
from cardiotrack.io.frames import is_dicom, natural_key
from cardiotrack.io.planning import parallel_groups
from cardiotrack.io.protocol import why_no_cine
from cardiotrack.io.recording import Recording, repair_geometry
from cardiotrack.io.source import PathLike, list_sources
from cardiotrack.messages import InputError

SAME_DIRECTION = 0.01  # Twice the error of cosines that were rounded to two decimals.
SAME_POSITION = 0.2  # Of the slice's thickness.
LONGEST_GATED_MS = 2500.0
SLOWEST_REAL_TIME_MS = 100.0
FASTEST_FRAME_MS = 1.5  # Rules out triggers that merely count 0, 1, 2.

UNTIMED = (
    "Some trigger times are missing, constant or not those of a heartbeat. Those phases were put "
    "in order by other fields and by the images."
)

SeriesRow = dict[str, str | int]


def series_row(
    name: str, description: str, view: str, slices: int, phases: int, reason: str
) -> SeriesRow:
    """A row of the table that ``inspect`` prints."""
    use: SeriesRow = {"view": view, "slices": slices, "phases": phases, "reason": reason}
    return {"series": name, "description": description, **use}


class SortingError(InputError):
    """A study that cannot be tracked, with the table of its ``series``."""

    def __init__(self, message: str, series: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(message)
        self.series = list(series)


@dataclass(frozen=True, eq=False)
class Study:
    """The time series of one patient's MR examination, in all its views."""

    series: tuple[xr.DataArray, ...]
    """A sequence for each slice, with one ``z`` and its own trigger times. Its attributes hold
    ``files`` (a name a phase) and, where stated, ``description``, ``series_number`` and
    ``cycle_ms``. Its ``z`` spacing is the slice's thickness. If the headers show that it is no
    cine, ``no_cine`` says why."""
    notes: tuple[str, ...] = ()
    """What was left out or repaired while sorting."""
    left_out: tuple[SeriesRow, ...] = ()
    """The series of single images and of phase images."""

    def __repr__(self) -> str:
        phases = "/".join(map(str, sorted({one.sizes["phase"] for one in self.series})))
        views = len(parallel_groups(self.series))
        return f"Study(slices={len(self.series)}, orientations={views}, phases={phases})"


@dataclass(frozen=True, eq=False)
class Cine:
    """The images of one slice in the order of time."""

    images: list[DicomImage]
    time_ms: Floats | None


def open_study(path: PathLike, *, root: PathLike | None = None) -> Study:
    """Sort MR DICOM into cine slices. Headers are read at once, and pixels on demand.

    Parameters
    ----------
    path
        A folder or zip of DICOM files in any order and under any names, or one enhanced file.
    root
        A folder outside which nothing is read, not even through a link.

    Raises
    ------
    InputError
        If the files hold no cine, or come from more than one patient or date.

    Examples
    --------
    >>> ct.open_study("study.zip")
    Study(slices=1, orientations=1, phases=4)
    """
    files = dicom_files([source for source in list_sources(path, root) if is_dicom(source)])
    return study_of(files, Path(path).name)


def study_of(files: Sequence[DicomFile], name: str) -> Study:
    if not files:
        raise InputError(f"{name} holds no DICOM images.")
    images = [image for file in files for image in images_of(file)]
    check_one_examination([image.file for image in images], name, by_uid=False)
    cines, copies = sort_into_cines(image for image in images if image.protocol.is_magnitude)
    stills = [cine.images[0] for cine in cines if len(cine.images) == 1]
    left_out = [
        *_rows(stills, "a single image a slice, as in scouts and late enhancement"),
        *_rows([one for one in images if not one.protocol.is_magnitude], "no magnitude images"),
    ]
    if len(stills) == len(cines):
        cause = "no slice was imaged in more than one phase"
        raise SortingError(f"{name} holds no time series of the heart: {cause}.", left_out)
    # Some scanners mark only the velocity images of a flow series, and not its anatomy.
    purposes = {one.series: one.protocol.purpose for one in images if not one.protocol.is_magnitude}
    series = tuple(
        _sequence_of(cine, purposes.get(cine.images[0].series))
        for cine in sorted(cines, key=_listing_order)
        if len(cine.images) > 1
    )
    notes = [f"{copies} images were copies of others, and were dropped."] * bool(copies)
    notes += [f"{len(stills)} images belong to no time series, and were left out."] * bool(stills)
    return Study(series, tuple(notes), tuple(left_out))


def _rows(images: list[DicomImage], reason: str) -> list[SeriesRow]:
    rows = []
    for series in _grouped(images, lambda image: (image.series[1], image.description)):
        first, slices = series[0], len({(*one.position, *one.directions.flat) for one in series})
        name = "" if first.series[1] is None else str(int(first.series[1]))
        rows.append(
            series_row(name, first.description, "unused", slices, len(series) // slices, reason)
        )
    return rows


def states_examination(files: Sequence[DicomFile | None]) -> bool:
    """Whether all are DICOM with an identifier by which another patient's would be told apart."""
    return any(
        all(file and file.header.get(keyword) for file in files)
        for keyword in ("StudyInstanceUID", "PatientID")
    )


def check_one_examination(files: list[DicomFile], name: str, *, by_uid: bool = True) -> None:
    """The message gives counts and file names, since it may end up in a cohort's table.

    MR's slices show by their positions that they belong together, so it does without the UID.
    """
    kinds = {"PatientID": "patients", "PatientName": "patients", "StudyDate": "study dates"}
    kinds |= {"StudyInstanceUID": "studies"} if by_uid else {}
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
    """By series number, orientation, and position along the slice normal."""
    first = cine.images[0]
    height = first.position @ np.cross(*first.directions.T)
    return (first.series[1] or 0, *first.directions.round(1).flat, height, first.instance or 0)


def _read_phase(images: list[DicomImage], phase: int) -> Array:
    return images[phase].pixels()


def _sequence_of(cine: Cine, series_purpose: str | None) -> xr.DataArray:
    first = cine.images[0]
    spacing = np.ones(2) if first.spacing is None else first.spacing
    normal = np.cross(*first.directions.T)
    steps = np.column_stack([first.directions * spacing, normal * (first.thickness or 1.0)])
    is_scaled = any(image.scale != (1, 0) for image in cine.images)
    cycles = [image.cycle_ms for image in cine.images if image.cycle_ms]
    series_number = first.series[1]
    recording = Recording(
        str(first.file.source),
        partial(_read_phase, cine.images),
        (len(cine.images), 1, *first.file.plane_shape),
        np.dtype(np.float32) if is_scaled else first.file.dtype,
        Grid.from_axes((1, *first.file.plane_shape), steps, first.position).affine,
        time_ms=cine.time_ms,
        spacing_known=first.spacing is not None,
        orientation="patient",
        attrs={
            "modality": "mr" if first.file.header.get("Modality") == "MR" else None,
            "description": first.description,
            "series_number": None if series_number is None else int(series_number),
            "cycle_ms": float(np.median(cycles)) if cycles and cine.time_ms is not None else None,
            "files": tuple(image.file.source.name for image in cine.images),
            "no_cine": why_no_cine([image.protocol for image in cine.images]) or series_purpose,
            "derived": first.protocol.is_derived,
            "settings": (first.thickness, first.protocol.echo_ms, first.protocol.flip_degrees),
            "acquired": (series_number or 0, first.time_keys[-1] or 0, first.instance or 0),
        },
    )
    return with_notes(repair_geometry(recording).to_sequence(), *[UNTIMED] * (cine.time_ms is None))


def sort_into_cines(images: Iterable[DicomImage]) -> tuple[list[Cine], int]:
    """Every acquisition of every slice, and how many images were dropped as copies."""
    by_name = sorted(
        images, key=lambda image: (natural_key(str(image.file.source.path)), image.frame)
    )
    cines: list[Cine] = []
    copies = 0
    for position in _by_position(by_name):
        here: list[Cine] = []
        for series in _by_series(position):
            distinct = _without_copies(series)
            copies += len(series) - len(distinct)
            for cine in map(_in_time_order, _by_acquisition(distinct)):
                if len(cine.images) > 1 and any(_is_copy_of(cine, other) for other in here):
                    copies += len(cine.images)
                else:
                    here.append(cine)
        cines += here
    return cines, copies


def _grouped(
    images: Iterable[DicomImage], key: Callable[[DicomImage], Hashable]
) -> list[list[DicomImage]]:
    groups = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return list(groups.values())


def _by_position(images: list[DicomImage]) -> list[list[DicomImage]]:
    positions: list[list[DicomImage]] = []
    for group in _grouped(images, lambda p: (*p.position, *p.directions.flat, p.file.plane_shape)):
        if known := next(
            (position for position in positions if _same_position(position[0], group[0])), None
        ):
            known += group
        else:
            positions.append(group)
    return positions


def _same_position(one: DicomImage, other: DicomImage) -> bool:
    return bool(
        one.file.plane_shape == other.file.plane_shape
        and np.abs(one.position - other.position).max() < SAME_POSITION * (one.thickness or 1.0)
        and np.abs(one.directions - other.directions).max() < SAME_DIRECTION
    )


def _by_series(position: list[DicomImage]) -> list[list[DicomImage]]:
    """Tell apart series at one position, the longest first. Series of one image each are pooled."""
    series = _grouped(position, lambda image: image.series)
    singles = [group[0] for group in series if len(group) == 1]
    pooled = _grouped(singles, lambda image: (image.description, image.protocol.purpose))
    return sorted([*(group for group in series if len(group) > 1), *pooled], key=len, reverse=True)


def _same_pixels(one: DicomImage, other: DicomImage) -> bool:
    return np.array_equal(one.pixels(), other.pixels())


def _without_copies(images: list[DicomImage]) -> list[DicomImage]:
    """Drop images that repeat both another's trigger time and its pixels."""
    has_triggers = len({image.trigger_ms for image in images}) > 1
    dropped = set()
    for trigger_group in _grouped(
        images, lambda p: p.trigger_ms if has_triggers else (p.time_keys, p.frame)
    ):
        if len(trigger_group) > 1:
            alike = _grouped(trigger_group, lambda image: image.pixels().tobytes())
            dropped |= {image for group in alike for image in group[1:]}
    return [image for image in images if image not in dropped]


def _by_acquisition(images: list[DicomImage]) -> list[list[DicomImage]]:
    """Split a series that runs through the cycle more than once."""
    numbered = sorted(images, key=lambda image: image.instance or 0)
    trigger_groups = _grouped(numbered, lambda image: image.trigger_ms)
    if (
        len({len(trigger_group) for trigger_group in trigger_groups}) == 1
        and len(trigger_groups) > len(trigger_groups[0]) > 1
    ):
        return [list(run) for run in zip(*trigger_groups, strict=True)]
    # At another heart rate, the runs share only their first trigger time.
    triggers = np.array([image.trigger_ms for image in numbered], float)
    steps = np.diff(triggers)
    starts = [0, *np.flatnonzero(steps < 0) + 1]
    runs = [numbered[start:stop] for start, stop in pairwise([*starts, len(images)])]
    if (
        len(runs) > 1
        and min(map(len, runs)) > 3
        and np.ptp(triggers[starts]) < np.median(steps) / 4
    ):
        return runs
    return [images]


def _is_copy_of(cine: Cine, other: Cine) -> bool:
    """Whether the cine repeats the pixels of the other, or of its start."""
    pairs = zip(cine.images, other.images, strict=False)
    return len(cine.images) <= len(other.images) and all(_same_pixels(*pair) for pair in pairs)


def _in_time_order(images: list[DicomImage]) -> Cine:
    """By trigger time if that is cardiac. Else by another key, and without a time base."""
    triggers = np.array([image.trigger_ms for image in images], float)
    if len(images) > 1 and _are_cardiac(np.sort(triggers)):
        return Cine([images[n] for n in np.argsort(triggers)], np.sort(triggers))
    keys = np.array([image.time_keys for image in images], float).T
    usable = [key for key in keys if np.all(np.diff(np.sort(key)) > 0)]
    orders = list(dict.fromkeys(tuple(np.argsort(key)) for key in [*usable, range(len(images))]))
    best = orders[0] if len(orders) == 1 else _smoothest_order(orders, images)
    return Cine([images[n] for n in best], None)


def _are_cardiac(sorted_ms: Floats) -> bool:
    """Whether sorted trigger times can be those of one gated beat or of real-time imaging."""
    steps = np.diff(sorted_ms)
    one_beat = sorted_ms[-1] < LONGEST_GATED_MS
    real_time = sorted_ms[0] < LONGEST_GATED_MS and steps.max() < SLOWEST_REAL_TIME_MS
    return bool(
        steps.min() > 0 and np.median(steps) >= FASTEST_FRAME_MS and (one_beat or real_time)
    )


def _smoothest_order(orders: list[tuple[int, ...]], images: list[DicomImage]) -> tuple[int, ...]:
    """The first order with the least total frame-to-frame difference, to within 0.1 %."""
    pixels = [image.pixels().astype(np.float32) for image in images]
    changes = np.array(
        [
            sum(np.abs(pixels[a] - pixels[b]).mean() for a, b in pairwise([*order, order[0]]))
            for order in orders
        ]
    )
    return orders[np.argmax(changes <= 1.001 * changes.min())]
