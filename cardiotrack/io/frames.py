"""Decide which frames make up a sequence: a third axis that is time, or a file a frame."""

import re
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from cardiotrack.arrays import Array
from cardiotrack.io.beats import FEWEST_PHASES, thumbnail
from cardiotrack.io.block import Block
from cardiotrack.io.forms import form_of, read_image
from cardiotrack.io.numbering import frame_numbers, numbered_series
from cardiotrack.io.recording import Recording
from cardiotrack.io.source import Source
from cardiotrack.messages import InputError

# The least correlation between distant planes is over 0.75 in whole cines and over 0.5 in tagged
# ones that are cropped to the heart. It is under 0.4 in ACDC's stacks and in 3-D echo.
SAME_SCENE = 0.5
OTHER_SCENE = 0.3

_MASK_NAME = re.compile(r"(?<![a-z])(gt|seg|segmentation|labels?|masks?|contours?)(?![a-z])")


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
