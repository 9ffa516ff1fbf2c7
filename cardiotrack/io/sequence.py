"""Open an image sequence or an MR study, in any format."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from cardiotrack.image.sequence import with_notes
from cardiotrack.io.dicom import dicom_files
from cardiotrack.io.frames import (
    are_separate_cines,
    image_series,
    infer_time_axis,
    is_dicom,
    join_frames,
    read_image,
)
from cardiotrack.io.planning import REPLANNED, of_main_protocol, parallel_groups
from cardiotrack.io.recording import Recording, with_times
from cardiotrack.io.source import (
    PathLike,
    Source,
    is_collection,
    list_sources,
    reading,
    several_sequences,
)
from cardiotrack.io.stack import stack_slices
from cardiotrack.io.study import Study, study_of
from cardiotrack.io.ultrasound import is_screen_capture, is_ultrasound, read_ultrasound
from cardiotrack.io.units import Spacing, with_credible_header, with_units
from cardiotrack.messages import InputError

_VIEW = re.compile(r"(?<![a-z0-9])(?:a([234])c|([234])ch)(?![a-z0-9])")


def open_sequence(
    path: PathLike,
    *,
    spacing: Spacing | None = None,
    frame_ms: float | None = None,
    root: PathLike | None = None,
) -> xr.DataArray:
    """A recording, or an MR study's largest stack. ``pipeline.opening`` lists the parameters."""
    opened = open_input(path, spacing=spacing, frame_ms=frame_ms, root=root)
    return main_stack(opened, Path(path).name) if isinstance(opened, Study) else opened


def main_stack(study: Study, name: str = "The study") -> xr.DataArray:
    """The study's largest stack of cine slices, as far as headers tell, as one sequence."""
    cines = [one for one in study.series if "no_cine" not in one.attrs] or study.series
    largest, *others = (of_main_protocol(group)[0] for group in parallel_groups(cines, REPLANNED))
    if others and len(others[0]) == len(largest):
        raise InputError(
            f"{name} holds {len(others) + 1} views and no main stack. "
            "Take one of the series that open_study gives."
        )
    left_out = [f"{len(others)} other views of the study were left out."] * bool(others)
    return with_notes(stack_slices(largest), *study.notes, *left_out)


def open_input(
    path: PathLike,
    *,
    spacing: Spacing | None = None,
    frame_ms: float | None = None,
    root: PathLike | None = None,
) -> xr.DataArray | Study:
    """Open MR DICOM as a ``Study`` with all its views, and anything else as a sequence."""
    sources, name = list_sources(path, root), Path(path).absolute().name
    return _open(sources, name, spacing, frame_ms, are_listed=is_collection(Path(path)))


def open_source(
    source: Source, spacing: Spacing | None = None, frame_ms: float | None = None
) -> xr.DataArray:
    """One file of a folder or zip, as it opens alone."""
    opened = _open([source], source.name, spacing, frame_ms, are_listed=False)
    return main_stack(opened, source.name) if isinstance(opened, Study) else opened


def _open(
    sources: list[Source],
    name: str,
    spacing: Spacing | None,
    frame_ms: float | None,
    *,
    are_listed: bool,
) -> xr.DataArray | Study:
    files = dicom_files([source for source in sources if is_dicom(source)])
    has_pixels = any(file.has_pixels for file in files)
    numbered = image_series(sources) if are_listed else [sources] * (not files)

    def finished(sequence: xr.DataArray) -> xr.DataArray:
        credible = with_credible_header(sequence, spacing, is_dicom=has_pixels)
        return with_units(credible, spacing, frame_ms)

    if any(map(is_ultrasound, files)) or is_screen_capture(files):
        recording = read_ultrasound(files, name)
    elif has_pixels or (files and not numbered):
        study = study_of(files, name)
        return replace(study, series=tuple(map(finished, study.series)))
    else:
        recording = _choose_sequence(numbered, name, is_time=frame_ms is not None)
    _check_not_constant(recording)
    return finished(recording.to_sequence())


def _choose_sequence(series: list[list[Source]], name: str, *, is_time: bool) -> Recording:
    """The one sequence among the files: a 4-D file, else numbered frames, else a 2-D+time file."""
    if not series:
        raise InputError(f"{name} holds no images in a form that cardiotrack reads.")
    singles = {files[0]: read_image(files[0]) for files in series if len(files) == 1}
    numbered = [files for files in series if len(files) > 1]
    if not numbered and all(recording.phases == 1 for recording in singles.values()):
        singles = {source: infer_time_axis(one, is_time=is_time) for source, one in singles.items()}
    candidates = [[source] for source, one in singles.items() if one.phases > 1] or numbered
    if len(candidates) > 1:
        raise several_sequences(name, [files[0] for files in candidates])
    if not candidates:
        raise InputError(
            f"{next(iter(singles))} holds a single frame, and tracking needs at least two. "
            "For a file a frame, give their folder. If its third axis is time, give `frame_ms`."
        )
    [files] = candidates
    if len(files) == 1:
        return _with_sidecar(singles[files[0]], files[0])
    views = {_view_in_name(source) for source in files}  # 2CH and 4CH count no frames.
    if len(views) > 1 or are_separate_cines(joined := join_frames(files)):
        raise several_sequences(name, files)
    return _with_sidecar(joined, files[0])


def _check_not_constant(recording: Recording) -> None:
    """Stops at the first frame that has contrast, so it usually reads one."""
    frames = map(recording.frame, range(recording.phases))
    if all(frame.min() == frame.max() for frame in frames):
        raise InputError(f"{recording.name} is a constant image: it shows nothing to track.")


def _view_in_name(source: Source) -> str | None:
    named = _VIEW.search(source.name.casefold())
    return f"{named[1] or named[2]}ch" if named else None


def _with_sidecar(recording: Recording, source: Source) -> Recording:
    """Add the view from the file's name, and ED, ES and timing from ACDC's or CAMUS's Info.cfg."""
    view = _view_in_name(source) if recording.grid.is_plane else None
    if view and "view" not in recording.attrs:
        recording = recording.annotated(view=view)
    sidecar = source.beside(f"Info_{view.upper()}.cfg" if view else "Info.cfg")
    if sidecar is None:
        return recording
    with reading(sidecar, "a list of 'name: value' lines"):
        info = dict(re.findall(r"^(\w+):\s*(\S+)", sidecar.text(), re.MULTILINE))
        return _with_info(recording, info) if {"ED", "ES", "NbFrame"} <= set(info) else recording


def _with_info(recording: Recording, info: dict[str, str]) -> Recording:
    ed, es = int(info["ED"]), int(info["ES"])
    if recording.phases == int(info["NbFrame"]):
        numbers = list(range(1, recording.phases + 1))
    else:
        numbers = list(recording.attrs.get("frame_numbers", ()))
    if ed not in numbers or es not in numbers:
        return recording
    recording = recording.annotated(ed_phase=numbers.index(ed), es_phase=numbers.index(es))
    if "FrameRate" in info:  # CAMUS, whose sequences span ED and ES.
        timed = with_times(recording, (np.array(numbers) - 1) * 1000 / float(info["FrameRate"]))
        return timed.annotated(modality="echo", full_cycle=False)
    if "Group" in info:  # ACDC, whose orientation is a placeholder.
        return replace(recording, orientation="unknown").annotated(modality="mr")
    return recording
