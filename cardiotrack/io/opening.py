"""Open whatever the user gives: a sequence in any form, or an MR study."""

from dataclasses import replace
from pathlib import Path

import xarray as xr

from cardiotrack.io.beats import select_beat
from cardiotrack.io.dicom.file import DicomFile
from cardiotrack.io.dicom.ultrasound import is_ultrasound, read_ultrasound
from cardiotrack.io.forms import is_dicom, read_image
from cardiotrack.io.frames import are_separate_cines, image_series, join_frames, with_time_found
from cardiotrack.io.recording import Recording
from cardiotrack.io.sidecar import with_sidecar
from cardiotrack.io.source import PathLike, Source, is_collection, list_sources, several_sequences
from cardiotrack.io.study import Study, study_of
from cardiotrack.io.supplied import Spacing, with_supplied
from cardiotrack.messages import InputError


def open_input(
    path: PathLike,
    *,
    spacing: Spacing | None = None,
    frame_ms: float | None = None,
    beat: int | None = None,
    root: PathLike | None = None,
) -> xr.DataArray | Study:
    """Open MR DICOM as a ``Study``, and anything else as ``open_sequence`` does."""
    name = Path(path).absolute().name
    sources = list_sources(path, root)
    files = [DicomFile(source) for source in sources if is_dicom(source)]
    numbered = image_series(sources) if is_collection(Path(path)) else [sources] * (not files)
    if any(map(is_ultrasound, files)):
        recording = read_ultrasound(files, name)
    elif any(file.has_pixels for file in files) or (files and not numbered):
        study = study_of(files, name)
        series = (_as_asked(one, spacing, frame_ms, beat) for one in study.series)
        return replace(study, series=tuple(series))
    else:
        recording = _only_sequence(numbered, name, is_time=frame_ms is not None)
    _check_content(recording)
    return _as_asked(recording.to_sequence(), spacing, frame_ms, beat)


def _as_asked(
    sequence: xr.DataArray, spacing: Spacing | None, frame_ms: float | None, beat: int | None
) -> xr.DataArray:
    supplied = with_supplied(sequence, spacing, frame_ms)
    return supplied if beat is None else select_beat(supplied, beat)


def _only_sequence(series: list[list[Source]], name: str, *, is_time: bool) -> Recording:
    """A file with a time axis goes before a file a frame, and that before a lone 3-D file."""
    if not series:
        raise InputError(f"{name} holds no images in a form that cardiotrack reads.")
    singles = {files[0]: read_image(files[0]) for files in series if len(files) == 1}
    numbered = [files for files in series if len(files) > 1]
    if not numbered and all(recording.phases == 1 for recording in singles.values()):
        singles = {source: with_time_found(one, is_time=is_time) for source, one in singles.items()}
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
        return with_sidecar(singles[files[0]], files[0])
    joined = join_frames(files)
    if are_separate_cines(joined):
        raise several_sequences(name, files)
    return with_sidecar(joined, files[0])


def _check_content(recording: Recording) -> None:
    """Reads no more than the first frame of a sound recording."""
    frames = map(recording.frame, range(recording.phases))
    if all(frame.min() == frame.max() for frame in frames):
        raise InputError(f"{recording.name} is a constant image: it shows nothing to track.")
