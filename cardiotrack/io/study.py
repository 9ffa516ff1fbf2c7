"""Open MR DICOM as a study: group its images by position, and order each group in time.

UIDs count for little, since exports give one series to all slices, to each slice, or to each image.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.io.dicom import DicomFile, DicomImage, planes_of
from cardiotrack.io.frames import is_dicom, natural_key
from cardiotrack.io.recording import Recording, with_sound_geometry
from cardiotrack.io.source import PathLike, list_sources
from cardiotrack.messages import InputError

SAME_DIRECTION = 0.01  # Twice the error of cosines that were rounded to two decimals.
SAME_PLACE = 0.2  # Of the slice's thickness.
LONGEST_CYCLE_MS = 2500.0
SLOWEST_REAL_TIME_MS = 100.0
FASTEST_FRAME_MS = 1.5  # Rules out triggers that merely count 0, 1, 2.


@dataclass(frozen=True, eq=False)
class Study:
    """The time series of one patient's examination."""

    series: tuple[xr.DataArray, ...]
    """A sequence for each slice, with one ``z`` and its own trigger times. Its attributes hold
    ``files`` (a name a phase) and, where stated, ``description``, ``series_number`` and
    ``cycle_ms``. Its ``z`` spacing is the slice's thickness."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Cine:
    """The planes of one slice in the order of time."""

    planes: list[DicomImage]
    time_ms: Floats | None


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


def _read_phase(planes: list[DicomImage], phase: int) -> Array:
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


def sort_into_cines(planes: Iterable[DicomImage]) -> tuple[list[Cine], list[str]]:
    """Every slice that has more than one phase, and notes on what was left out."""
    by_name = sorted(
        planes, key=lambda plane: (natural_key(str(plane.file.source.path)), plane.frame)
    )
    cines: list[Cine] = []
    copies = stills = 0
    for place in _by_place(by_name):
        here: list[Cine] = []
        for series in _by_series(place):
            distinct = _without_copies(series)
            copies += len(series) - len(distinct)
            for cine in map(_in_time_order, _by_acquisition(distinct)):
                if len(cine.planes) == 1:
                    stills += 1
                elif any(_is_part_of(cine, other) for other in here):
                    copies += len(cine.planes)
                else:
                    here.append(cine)
        cines += here
    notes = [f"{copies} images were copies of others, and were dropped."] * bool(copies)
    notes += [f"{stills} images belong to no time series, and were left out."] * bool(stills)
    if untimed := sum(cine.time_ms is None for cine in cines):
        notes.append(
            f"In {untimed} slices the trigger times are missing, constant or not those of a "
            "heartbeat. Their phases were put in order by other fields and by the images."
        )
    return cines, notes


def _grouped(
    planes: Iterable[DicomImage], key: Callable[[DicomImage], Hashable]
) -> list[list[DicomImage]]:
    groups = defaultdict(list)
    for plane in planes:
        groups[key(plane)].append(plane)
    return list(groups.values())


def _by_place(planes: list[DicomImage]) -> list[list[DicomImage]]:
    places: list[list[DicomImage]] = []
    for group in _grouped(planes, lambda p: (*p.position, *p.directions.flat, p.file.plane_shape)):
        if known := next((place for place in places if _coincide(place[0], group[0])), None):
            known += group
        else:
            places.append(group)
    return places


def _coincide(one: DicomImage, other: DicomImage) -> bool:
    return bool(
        one.file.plane_shape == other.file.plane_shape
        and np.abs(one.position - other.position).max() < SAME_PLACE * (one.thickness or 1.0)
        and np.abs(one.directions - other.directions).max() < SAME_DIRECTION
    )


def _by_series(place: list[DicomImage]) -> list[list[DicomImage]]:
    """Tell apart series at one place, the longest first. Series of one image each are pooled."""
    series = _grouped(place, lambda plane: plane.series)
    singles = [group[0] for group in series if len(group) == 1]
    pooled = _grouped(singles, lambda plane: plane.description)
    return sorted([*(group for group in series if len(group) > 1), *pooled], key=len, reverse=True)


def _same_pixels(one: DicomImage, other: DicomImage) -> bool:
    return np.array_equal(one.pixels(), other.pixels())


def _without_copies(planes: list[DicomImage]) -> list[DicomImage]:
    """Drop planes that repeat both another's moment and its pixels."""
    has_triggers = len({plane.trigger_ms for plane in planes}) > 1
    dropped = set()
    for moment in _grouped(
        planes, lambda p: p.trigger_ms if has_triggers else (p.order_hints, p.frame)
    ):
        if len(moment) > 1:
            alike = _grouped(moment, lambda plane: plane.pixels().tobytes())
            dropped |= {plane for group in alike for plane in group[1:]}
    return [plane for plane in planes if plane not in dropped]


def _by_acquisition(planes: list[DicomImage]) -> list[list[DicomImage]]:
    """Split a series that runs through the cycle more than once."""
    numbered = sorted(planes, key=lambda plane: plane.instance or 0)
    moments = _grouped(numbered, lambda plane: plane.trigger_ms)
    if len({len(moment) for moment in moments}) == 1 and len(moments) > len(moments[0]) > 1:
        return [list(run) for run in zip(*moments, strict=True)]
    # At another heart rate, the runs share only their first trigger time.
    triggers = np.array([plane.trigger_ms for plane in numbered], float)
    steps = np.diff(triggers)
    starts = [0, *np.flatnonzero(steps < 0) + 1]
    runs = [numbered[start:stop] for start, stop in pairwise([*starts, len(planes)])]
    if (
        len(runs) > 1
        and min(map(len, runs)) > 3
        and np.ptp(triggers[starts]) < np.median(steps) / 4
    ):
        return runs
    return [planes]


def _is_part_of(cine: Cine, other: Cine) -> bool:
    pairs = zip(cine.planes, other.planes, strict=False)
    return len(cine.planes) <= len(other.planes) and all(_same_pixels(*pair) for pair in pairs)


def _in_time_order(planes: list[DicomImage]) -> Cine:
    triggers = np.array([plane.trigger_ms for plane in planes], float)
    if len(planes) > 1 and _are_cardiac(np.sort(triggers)):
        return Cine([planes[n] for n in np.argsort(triggers)], np.sort(triggers))
    hints = np.array([plane.order_hints for plane in planes], float).T
    usable = [hint for hint in hints if np.all(np.diff(np.sort(hint)) > 0)]
    orders = list(dict.fromkeys(tuple(np.argsort(key)) for key in [*usable, range(len(planes))]))
    best = orders[0] if len(orders) == 1 else _smoothest(orders, planes)
    return Cine([planes[n] for n in best], None)


def _are_cardiac(sorted_ms: Floats) -> bool:
    steps = np.diff(sorted_ms)
    one_beat = sorted_ms[-1] < LONGEST_CYCLE_MS
    real_time = sorted_ms[0] < LONGEST_CYCLE_MS and steps.max() < SLOWEST_REAL_TIME_MS
    return bool(
        steps.min() > 0 and np.median(steps) >= FASTEST_FRAME_MS and (one_beat or real_time)
    )


def _smoothest(orders: list[tuple[int, ...]], planes: list[DicomImage]) -> tuple[int, ...]:
    """The first order along which the images change about as little as along any."""
    images = [plane.pixels().astype(np.float32) for plane in planes]
    changes = np.array(
        [
            sum(np.abs(images[a] - images[b]).mean() for a, b in pairwise([*order, order[0]]))
            for order in orders
        ]
    )
    return orders[np.argmax(changes <= 1.001 * changes.min())]
