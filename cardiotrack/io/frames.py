"""Read image files other than DICOM, and find their time axis: in a file, or across files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from cardiotrack.arrays import Array
from cardiotrack.image.cycle import FEWEST_PHASES, thumbnail
from cardiotrack.io.nrrd_metaimage import read_metaimage, read_nrrd
from cardiotrack.io.recording import Recording
from cardiotrack.io.source import Source
from cardiotrack.io.voxels import Block
from cardiotrack.messages import InputError

SUFFIXES = {
    "nifti": (".nii", ".nii.gz"),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
    "video": (".mp4", ".avi", ".mov", ".m4v", ".mkv"),
}
MESH_SUFFIXES = (".vtk", ".vtp", ".vtu", ".stl", ".obj", ".ply")

_DIGITS = re.compile(r"(\d+)")
_EXTENSION = re.compile(r"(\.[a-z][a-z0-9]*)+$")

# The least correlation between distant planes is over 0.75 in whole cines and over 0.5 in tagged
# ones that are cropped to the heart. It is under 0.4 in ACDC's stacks and in 3-D echo.
SAME_SCENE = 0.5
OTHER_SCENE = 0.3

_MASK_NAME = re.compile(r"(?<![a-z])(gt|seg|segmentation|labels?|masks?|contours?)(?![a-z])")


def form_of(source: Source) -> str | None:
    """The name of the module that reads this image file, if it is one other than DICOM."""
    return next((form for form, ends in SUFFIXES.items() if source.has_suffix(*ends)), None)


def is_dicom(source: Source) -> bool:
    """DICOM goes by its content, since its files bear any name. Old files have no preamble."""
    if form_of(source) or source.name.upper() == "DICOMDIR":
        return False
    if source.has_suffix(".dcm", ".ima", ".dicom"):
        return True
    start = source.head(132)
    return start[128:] == b"DICM" or start[:4] in (b"\x08\x00\x00\x00", b"\x08\x00\x05\x00")


def read_image(source: Source) -> Recording:
    """Calls ``read_nifti``, ``read_nrrd``, ``read_metaimage`` or ``read_video``."""
    form = form_of(source)
    if form is None:
        raise InputError(
            f"{source} is in no form that cardiotrack reads. Images are DICOM, or end in "
            f"{', '.join(suffix for ends in SUFFIXES.values() for suffix in ends)}."
        )
    if source.size == 0:
        raise InputError(f"{source} is empty.")
    # Imported on use, since nibabel and PyAV each slow the start of every command.
    if form == "nifti":
        from cardiotrack.io.nifti import read_nifti

        return read_nifti(source)
    if form == "video":
        from cardiotrack.io.video import read_video

        return read_video(source)
    return read_nrrd(source) if form == "nrrd" else read_metaimage(source)


def natural_key(name: str) -> list[str | int]:
    """Sorts ``frame2`` before ``frame10``, in any case.

    >>> sorted(["F10", "f2"], key=natural_key)
    ['f2', 'F10']
    """
    return [int(part) if n % 2 else part for n, part in enumerate(_DIGITS.split(name.casefold()))]


def without_extension(name: str) -> str:
    """The name in lower case, without extensions such as ``.nii.gz``."""
    return _EXTENSION.sub("", name.casefold())


def numbers_in(source: Source) -> list[int]:
    return [int(digits) for digits in _DIGITS.findall(without_extension(source.name))]


def numbered_series(sources: Iterable[Source]) -> list[list[Source]]:
    """Group files of one folder whose names differ only in their last number that varies."""
    alike = defaultdict(list)
    for source in sources:
        alike[
            source.path.parent,
            _DIGITS.sub("#", without_extension(source.name)),
            source.path.suffix.lower(),
        ].append(source)
    series = defaultdict(list)
    for pattern, group in alike.items():
        counter = _counter_position(group)
        for source in sorted(group, key=numbers_in):
            series[pattern, *numbers_in(source)[:counter]].append(source)
    return list(series.values())


def frame_numbers(series: list[Source]) -> list[int]:
    """The number that counts the files of a series."""
    counter = _counter_position(series)
    return [numbers_in(source)[counter] for source in series]


def _counter_position(group: list[Source]) -> int:
    columns = zip(*map(numbers_in, group), strict=True)
    return max((n for n, column in enumerate(columns) if len(set(column)) > 1), default=0)


def is_named_as_mask(source: Source) -> bool:
    return bool(_MASK_NAME.search(source.name.casefold()))


def slices_as_phases(recording: Recording) -> Recording:
    """Take a single volume's third axis as time."""
    _, count, rows, columns = recording.shape
    shape = (count, 1, rows, columns)
    assert isinstance(recording.read, Block)
    return replace(recording, read=replace(recording.read, shape=shape), shape=shape)


def with_time_found(recording: Recording, *, is_time: bool = False) -> Recording:
    """Take the third axis of a file without a fourth as time, if it looks like time."""
    if recording.phases > 1 or recording.shape[1] == 1 or not isinstance(recording.read, Block):
        return recording
    planes = slices_as_phases(recording)
    unit_step = np.isclose(recording.grid.spacing[2], 1)
    if not is_time:
        likeness = _least_correlation([planes.frame(n) for n in _spread(planes.phases)])
        if unit_step and likeness < OTHER_SCENE:  # Depth, unless no two planes are alike at all.
            middle = (planes.phases - 1) // 2
            neighbours = [planes.frame(middle), planes.frame(middle + 1)]
            is_time = _least_correlation(neighbours) < OTHER_SCENE
        else:
            is_time = unit_step or likeness > SAME_SCENE
    return planes.noting("The third axis was taken as time.") if is_time else recording


def are_separate_cines(joined: Recording) -> bool:
    """Whether the files differ more from each other than each does along its third axis."""
    if joined.shape[1] < FEWEST_PHASES:
        return False
    first = joined.frame(0)
    within = _least_correlation([first[n : n + 1] for n in _spread(len(first))])
    return within > SAME_SCENE and within > _least_correlation([first, joined.frame(1)]) + 0.1


def _spread(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, 6).astype(int))


def _least_correlation(planes: list[Array]) -> float:
    coarse = [thumbnail(plane) for plane in planes]
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(np.corrcoef(coarse)).min())


def image_series(sources: list[Source]) -> list[list[Source]]:
    """The image files among these, other than masks, grouped by their numbering."""
    images = [source for source in sources if form_of(source)]
    return numbered_series([s for s in images if not is_named_as_mask(s)] or images)


def join_frames(series: list[Source]) -> Recording:
    """One recording from files that each hold a frame."""
    frames = [read_image(source) for source in series]
    first = frames[0]
    for frame in frames:
        if frame.phases > 1:
            raise InputError(f"{frame.name} is a whole sequence among other files. Give one file.")
        if frame.shape != first.shape:
            raise InputError(
                f"The frames differ in size: {frame.name} has {_size(frame)} voxels, and "
                f"{first.name} has {_size(first)}."
            )
        if not frame.grid.matches(first.grid):
            raise InputError(f"{frame.name} differs from {first.name} in spacing or position.")
    numbers = frame_numbers(series)
    uneven = len(set(np.diff(numbers))) > 1
    listed = ", ".join(str(a) for a, b in pairwise(numbers) if b - a > min(np.diff(numbers)))
    return replace(
        first,
        name=f"{first.name} to {series[-1].name}",
        read=partial(_read_frame, frames),
        shape=(len(frames), *first.shape[1:]),
        dtype=np.result_type(*{frame.dtype for frame in frames}),
    ).noting(
        *[f"Frames are missing after the file numbered {listed}."] * uneven,
        files=tuple(source.name for source in series),
        frame_numbers=tuple(numbers),
    )


def _read_frame(frames: list[Recording], phase: int) -> Array:
    return frames[phase].frame(0)


def _size(recording: Recording) -> str:
    return " x ".join(map(str, recording.shape[:0:-1]))
