"""Read ultrasound DICOM: 2-D loops, Enhanced US Volumes and Philips's Cartesian export."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from typing import IO, Any

import numpy as np
import pydicom
from pydicom.encaps import generate_fragments
from pydicom.uid import EnhancedUSVolumeStorage, MPEGTransferSyntaxes

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.io.dicom import DicomFile, frame_headers, images_of
from cardiotrack.io.protocol import number
from cardiotrack.io.recording import Recording, repair_geometry, with_times
from cardiotrack.io.source import PHASES, Source, check_limit, several_sequences
from cardiotrack.io.video import GREY, frame_reader
from cardiotrack.io.voxels import RawVoxels
from cardiotrack.messages import InputError

QLAB_CLASS = "1.2.840.113543.6.6.1.3.10002"
QLAB_SLICES, QLAB_SLICE_CM = 0x3001_1001, 0x3001_1003
PHILIPS_VOLUME, KRETZ_VOLUME = 0x200D_3CF5, 0x7FE1_1101
GE_MOVIES, GE_MOVIE_KIND = 0x7FE1_1001, 0x7FE1_1002
FRAME_TIME = 0x0018_1063
TISSUE = "TISSUE_INTENSITY"
MM_PER_CM = 10.0
CM_UNITS, PLANE_FORMAT = 3, 1  # Codes in the Sequence of Ultrasound Regions.


def is_ultrasound(file: DicomFile) -> bool:
    by_class = file.sop_class == QLAB_CLASS or any(
        word in file.sop_class.name for word in ("Ultrasound", "US Volume")
    )
    with file.parsing():
        return file.has_pixels and (by_class or file.header.get("Modality") == "US")


def is_screen_capture(files: list[DicomFile]) -> bool:
    """Whether these hold a loop and nothing with a place in the patient, as viewers export echo."""
    has_loop = any((number(file.header, "NumberOfFrames") or 1) > 1 for file in files)
    return has_loop and not any(map(images_of, files))


def read_ultrasound(files: list[DicomFile], name: str) -> Recording:
    """The one loop among these files. Still pictures beside it are ignored."""
    pictures = list(filter(is_ultrasound, files)) or [file for file in files if file.has_pixels]
    loops = [file for file in pictures if (number(file.header, "NumberOfFrames") or 1) > 1]
    if len(loops) > 1:
        raise several_sequences(name, [file.source for file in loops])
    file = (loops or pictures)[0]
    with file.parsing():
        if file.sop_class == QLAB_CLASS and QLAB_SLICES in file.header:
            recording = _read_qlab(file)
        elif file.sop_class == EnhancedUSVolumeStorage:
            recording = _read_enhanced_volume(file)
        else:
            _refuse_vendor_volume(file)
            recording = _read_loop(file)
        recording = recording.annotated(**_ecg_of(file.header, recording.time_ms))
    if recording.phases == 1:
        raise InputError(f"{file.source} holds a single frame, and tracking needs at least two.")
    return repair_geometry(recording).annotated(modality="echo" if is_ultrasound(file) else None)


def _ecg_of(header: Any, time_ms: Floats | None) -> dict[str, Any]:
    """The heart rate, and the R waves on the frames' own time base, where they are stated."""
    interval = number(header, "NominalInterval")
    rate = number(header, "HeartRate") or (60_000 / interval if interval else 0)
    waves: Floats = np.empty(0)
    if time_ms is not None:
        if (stated := header.get("RWaveTimeVector")) is not None:
            waves = time_ms[0] + np.ravel(stated)
        elif (frames := header.get("RWavePointer")) is not None:
            waves = time_ms[np.isin(np.arange(len(time_ms)) + 1, frames)]
    return {
        "heart_rate_bpm": rate if rate > 0 else None,
        "r_waves_ms": tuple(np.unique(waves[np.isfinite(waves)]).tolist()) or None,
    }


def _refuse_vendor_volume(file: DicomFile) -> None:
    """Such a file's standard pixels are a 2-D preview, which would track without complaint."""
    with file.source.open() as stream:  # GE's elements follow the pixel data.
        whole = pydicom.dcmread(stream, force=True, defer_size=1024)
        is_ge = KRETZ_VOLUME in whole or (GE_MOVIES in whole and not _is_ge_plane_loop(whole))
    if is_ge:
        vendor, software = "GE", "EchoPAC or 4D View"
    elif any(element.tag == PHILIPS_VOLUME for element in file.header.iterall()):
        vendor, software = "Philips", "QLAB"
    else:
        return
    raise InputError(
        f"{file.source} holds its recording in {vendor}'s own format, and its picture is only a "
        f"preview. Export it from {software}, a 3-D recording as Cartesian volumes."
    )


def _is_ge_plane_loop(whole: Any) -> bool:
    """GE adds its raw data to ordinary loops too, and names it, for example, ``2D+Trace``."""
    if (number(whole, "NumberOfFrames") or 1) == 1 or whole[GE_MOVIES].VR != "SQ":
        return False
    kinds = [
        str(movie[GE_MOVIE_KIND].value) for movie in whole[GE_MOVIES] if GE_MOVIE_KIND in movie
    ]
    return bool(kinds) and not any("3D" in kind for kind in kinds)


def _read_frames(file: DicomFile, indices: Array, phase: int) -> Array:
    return file.frames(indices[phase].tolist())


def _recording_of(file: DicomFile, indices: Array, affine: Floats, **more: Any) -> Recording:
    """``indices`` gives the number of the frame for each phase and slice."""
    file.check_size()
    shape = (len(indices), indices.shape[1], *file.plane_shape)
    read = partial(_read_frames, file, indices)
    return Recording(str(file.source), read, shape, file.dtype, affine, **more)


def _read_loop(file: DicomFile) -> Recording:
    count = file.options["number_of_frames"]
    check_limit(str(file.source), count, PHASES, "phases")
    indices = np.arange(count)[:, np.newaxis]
    spacing, notes = _loop_spacing(file)
    height, width = (*np.ravel(file.header.get("PixelAspectRatio") or []), 0, 0)[:2]
    pixel = (width / height if height and width else 1.0, 1.0)
    affine = np.diag([*(spacing or pixel), 1, 1])
    loop = _recording_of(file, indices, affine, spacing_known=spacing is not None, notes=notes)
    if file.syntax in MPEGTransferSyntaxes:
        movie = EmbeddedVideo(**vars(file.source), start=file.pixels_start)
        loop = replace(loop, read=frame_reader(movie, loop.shape), dtype=GREY)
    return _with_frame_times(loop, file.header)


@dataclass(frozen=True)
class EmbeddedVideo(Source):
    """The video file that is cut into the fragments of a DICOM file's pixel data."""

    start: int = 0

    def open(self) -> IO[bytes]:
        with super().open() as stream:
            stream.seek(self.start)
            _offset_table, *fragments = generate_fragments(stream.read())
        return BytesIO(b"".join(fragments))


def _loop_spacing(file: DicomFile) -> tuple[tuple[float, float] | None, tuple[str, ...]]:
    regions = [
        region
        for region in file.header.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat", PLANE_FORMAT) == PLANE_FORMAT
        and region.get("PhysicalUnitsXDirection")
        == region.get("PhysicalUnitsYDirection")
        == CM_UNITS
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    ]
    if not regions:
        y, x = np.array(file.header.get("PixelSpacing") or (1, 1), float)
        return (None if min(x, y) <= 0 or x == y == 1 else (x, y)), ()  # Writers' placeholders.
    deltas = MM_PER_CM * np.abs([(r.PhysicalDeltaX, r.PhysicalDeltaY) for r in regions])
    if not np.allclose(deltas, deltas[0], rtol=0.01):
        return None, ("The picture's ultrasound regions differ in spacing, so none was used.",)
    rows, columns = file.plane_shape
    corners = [(r.get("RegionLocationMaxX1", 0), r.get("RegionLocationMaxY1", 0)) for r in regions]
    if np.any(np.array(corners) > 1.05 * np.array([columns, rows])):
        return None, (
            "The ultrasound region is larger than the picture, which was therefore scaled or cut "
            f"after the region's spacing of {deltas[0, 0]:.4g} mm was written. That was not used.",
        )
    return (deltas[0, 0], deltas[0, 1]), ()


def _with_frame_times(recording: Recording, header: Any) -> Recording:
    """From the element that Frame Increment Pointer names, or else from any that is usable."""
    vector = np.cumsum(np.array(header.get("FrameTimeVector") or [0], float))
    rate = number(header, "CineRate")
    step = number(header, "FrameTime") or (1000 / rate if rate else 0)
    stated = [vector - vector[0], step * np.arange(recording.phases, dtype=float)]
    # A usable one replaces those before it.
    for times in stated if header.get("FrameIncrementPointer") == FRAME_TIME else stated[::-1]:
        recording = with_times(recording, times)
    return recording


def _read_qlab(file: DicomFile) -> Recording:
    header = file.header
    slices = int(_private_number(header[QLAB_SLICES].value, "<u"))
    shape = (int(header.NumberOfFrames), slices, int(header.Rows), int(header.Columns))
    slice_cm = _private_number(header[QLAB_SLICE_CM].value, "<f") if QLAB_SLICE_CM in header else 0
    sizes_cm = [number(header, "PhysicalDeltaX"), number(header, "PhysicalDeltaY"), slice_cm]
    known = all(sizes_cm)
    affine = np.diag([*(MM_PER_CM * np.array(sizes_cm)), 1]) if known else np.eye(4)
    voxels = RawVoxels(file.source, shape, np.dtype(np.uint8), start=file.pixels_start)
    return _with_frame_times(voxels.to_recording(file.source, affine, known), header)


def _private_number(value: Any, kind: str) -> float:
    """With implicit value representations, a private number is left as bytes."""
    return float(
        np.frombuffer(value, f"{kind}{len(value)}")[0] if isinstance(value, bytes) else value
    )


def _read_enhanced_volume(file: DicomFile) -> Recording:
    frames = list(frame_headers(file.header))
    kinds = [frame.get("DataType", TISSUE) for frame in frames]
    tissue = [n for n, kind in enumerate(kinds) if kind == TISSUE]
    if not tissue:
        raise InputError(f"{file.source} holds no frames of tissue intensity.")
    first = frames[tissue[0]]
    axes = np.reshape(first.get("ImageOrientationVolume") or [1.0, 0, 0, 0, 1, 0], (2, 3)).T
    normal = np.cross(*axes.T)
    volumes = defaultdict(list)
    for n in sorted(tissue, key=lambda n: normal @ frames[n].ImagePositionVolume):
        volumes[_time_key(frames[n])].append(n)
    in_order = [volumes[moment] for moment in sorted(volumes)]
    positions = np.array([frames[n].ImagePositionVolume for n in in_order[0]])
    gaps = np.diff(positions @ normal) if len(positions) > 1 else np.ones(1)
    if len(set(map(len, in_order))) > 1 or gaps.min() <= 0 or np.ptp(gaps) > 0.1 * gaps.mean():
        raise InputError(f"The volumes in {file.source} differ in size, or lack some slices.")
    steps = np.column_stack(
        [axes * np.array(first.PixelSpacing, float)[::-1], normal * gaps.mean()]
    )
    affine = Grid.from_axes((len(positions), *file.plane_shape), steps, positions[0]).affine
    recording = _recording_of(file, np.array(in_order), affine, orientation="handed")
    return with_times(recording, np.array([_time_ms(frames[volume[0]]) for volume in in_order]))


def _time_ms(frame: Any) -> float:
    if (seconds := number(frame, "TemporalPositionTimeOffset")) is not None:
        return 1000 * seconds
    return number(frame, "NominalCardiacTriggerDelayTime") or 0


def _time_key(frame: Any) -> tuple[float, float]:
    """The standard makes time the first of the dimension indices."""
    index = number(frame, "TemporalPositionIndex", "DimensionIndexValues")
    return (index, 0) if index else (0, _time_ms(frame))
