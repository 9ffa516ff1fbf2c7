"""Read image files other than DICOM, and find their time axis: in a file, or across files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from cardiotrack.arrays import Array
from cardiotrack.image.beats import FEWEST_PHASES, thumbnail
from cardiotrack.io.nifti import read_nifti
from cardiotrack.io.nrrd_metaimage import read_metaimage, read_nrrd
from cardiotrack.io.recording import Recording
from cardiotrack.io.source import Source
from cardiotrack.io.video import read_video
from cardiotrack.io.voxels import RawVoxels
from cardiotrack.messages import InputError

READERS = {
    (".nii", ".nii.gz"): read_nifti,
    (".nrrd", ".nhdr"): read_nrrd,
    (".mha", ".mhd"): read_metaimage,
    (".mp4", ".avi", ".mov", ".m4v", ".mkv"): read_video,
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in READERS for suffix in suffixes)

_DIGITS = re.compile(r"(\d+)")
_EXTENSION = re.compile(r"(\.[a-z][a-z0-9]*)+$")

# The least correlation between distant planes is over 0.75 in whole cines and over 0.5 in tagged
# ones that are cropped to the heart. It is under 0.4 in ACDC's stacks and in 3-D echo.
CINE_CORRELATION = 0.5
VOLUME_CORRELATION = 0.3

_MASK_NAME = re.compile(r"(?<![a-z])(gt|seg|segmentation|labels?|masks?|contours?)(?![a-z])")


def is_image_file(source: Source) -> bool:
    """Whether the name is that of NIfTI, NRRD, MetaImage or a video. DICOM bears any name."""
    return source.has_suffix(*IMAGE_SUFFIXES)


def is_dicom(source: Source) -> bool:
    """DICOM goes by its content, since its files bear any name. Old files have no preamble."""
    if is_image_file(source) or source.name.upper() == "DICOMDIR":
        return False
    if source.has_suffix(".dcm", ".ima", ".dicom"):
        return True
    start = source.head(132)
    return start[128:] == b"DICM" or start[:4] in (b"\x08\x00\x00\x00", b"\x08\x00\x05\x00")


def read_image(source: Source) -> Recording:
    """Read the header with the reader for the file's suffix. Voxels are read on demand."""
    if not is_image_file(source):
        raise InputError(
            f"{source} is in no form that cardiotrack reads. Images are DICOM, or end in "
            f"{', '.join(IMAGE_SUFFIXES)}."
        )
    if source.size == 0:
        raise InputError(f"{source} is empty.")
    [read] = [read for suffixes, read in READERS.items() if source.has_suffix(*suffixes)]
    return read(source)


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
        stem = _DIGITS.sub("#", without_extension(source.name))
        alike[source.path.parent, stem, source.path.suffix.lower()].append(source)
    series = defaultdict(list)
    for pattern, group in alike.items():
        counter = _counter_position(group)
        for source in sorted(group, key=numbers_in):
            series[pattern, *numbers_in(source)[:counter]].append(source)
    return list(series.values())


def _counter_position(group: list[Source]) -> int:
    columns = zip(*map(numbers_in, group), strict=True)
    return max((n for n, column in enumerate(columns) if len(set(column)) > 1), default=0)


def is_named_as_mask(source: Source) -> bool:
    return bool(_MASK_NAME.search(source.name.casefold()))


def slices_as_phases(recording: Recording) -> Recording:
    """Take a single volume's third axis as time."""
    _, count, rows, columns = recording.shape
    shape = (count, 1, rows, columns)
    assert isinstance(recording.read, RawVoxels)
    return replace(recording, read=replace(recording.read, shape=shape), shape=shape)


def infer_time_axis(recording: Recording, *, is_time: bool = False) -> Recording:
    """Take the third axis of a 3-D file as time, if ``is_time`` or if it looks like time.

    Distant frames of a cine correlate, and distant slices of a volume do not. Converters write a
    step of exactly 1 for time, so that counts as depth only if neighbouring planes correlate and
    distant ones do not.
    """
    if recording.phases > 1 or recording.shape[1] == 1 or not isinstance(recording.read, RawVoxels):
        return recording
    planes = slices_as_phases(recording)
    unit_step = np.isclose(recording.grid.spacing[2], 1)
    if not is_time:
        correlation = _least_correlation([planes.frame(n) for n in _spread(planes.phases)])
        if unit_step and correlation < VOLUME_CORRELATION:
            middle = (planes.phases - 1) // 2
            neighbours = [planes.frame(middle), planes.frame(middle + 1)]
            is_time = _least_correlation(neighbours) < VOLUME_CORRELATION
        else:
            is_time = unit_step or correlation > CINE_CORRELATION
    return (
        planes.annotated("The third axis was taken as time.", file_axes="xyt")
        if is_time
        else recording
    )


def are_separate_cines(joined: Recording) -> bool:
    """Whether numbered 3-D files are each a 2-D cine, not the frames of one 3-D sequence."""
    if joined.shape[1] < FEWEST_PHASES:
        return False
    first = joined.frame(0)
    within = _least_correlation([first[[n]] for n in _spread(len(first))])
    return within > CINE_CORRELATION and within > _least_correlation([first, joined.frame(1)]) + 0.1


def _spread(count: int) -> Array:
    """Up to six evenly spaced indices."""
    return np.unique(np.linspace(0, count - 1, 6).astype(int))


def _least_correlation(planes: list[Array]) -> float:
    """The lowest Pearson correlation between any two of the images, on thumbnails."""
    coarse = [thumbnail(plane) for plane in planes]
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(np.corrcoef(coarse)).min())


def image_series(sources: list[Source]) -> list[list[Source]]:
    """The image files among these, other than masks, grouped by their numbering."""
    images = [source for source in sources if is_image_file(source)]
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
    counter = _counter_position(series)
    numbers = [numbers_in(source)[counter] for source in series]
    uneven = len(set(np.diff(numbers))) > 1
    listed = ", ".join(str(a) for a, b in pairwise(numbers) if b - a > min(np.diff(numbers)))
    return replace(
        first,
        name=f"{first.name} to {series[-1].name}",
        read=partial(_read_frame, frames),
        shape=(len(frames), *first.shape[1:]),
        dtype=np.result_type(*{frame.dtype for frame in frames}),
    ).annotated(
        *[f"Frames are missing after the file numbered {listed}."] * uneven,
        files=tuple(source.name for source in series),
        frame_numbers=tuple(numbers),
    )


def _read_frame(frames: list[Recording], phase: int) -> Array:
    return frames[phase].frame(0)


def _size(recording: Recording) -> str:
    return " x ".join(map(str, recording.shape[:0:-1]))
