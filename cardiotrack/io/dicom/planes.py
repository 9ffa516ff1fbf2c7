"""Describe each 2-D image of an MR file, whether it holds one or, if enhanced, many."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cardiotrack.arrays import Array, Floats
from cardiotrack.io.dicom.file import DicomFile, frame_headers, number
from cardiotrack.messages import InputError

NOT_MAGNITUDE = {"P", "PHASE", "PHASE MAP", "R", "REAL", "I", "IMAGINARY", "VELOCITY"}


@dataclass(frozen=True, eq=False)
class Plane:
    file: DicomFile
    frame: int
    position: Floats
    directions: Floats
    """The directions of rising column and row number, as the columns of a 3 by 2 matrix."""
    spacing: Floats | None
    thickness: float | None
    scale: tuple[float, float]
    series: tuple[str, float | None, str]
    """The series' UID and number, and the stack within it."""
    instance: float | None
    description: str
    trigger_ms: float | None
    cycle_ms: float | None
    order_hints: tuple[float | None, ...]
    """Numbers that may follow time, the most trustworthy first."""

    def pixels(self) -> Array:
        values = self.file.frames([self.frame])
        slope, intercept = self.scale
        return values if self.scale == (1, 0) else values * np.float32(slope) + intercept


def planes_of(file: DicomFile) -> list[Plane]:
    """The file's magnitude images that have a place in the patient."""
    if not file.has_pixels:
        return []
    header = file.header
    with file.parsing():
        # Files that were split from an enhanced one may keep the remains of its groups.
        classic = "ImagePositionPatient" in header and number(header, "NumberOfFrames") in (None, 1)
        enhanced = "PerFrameFunctionalGroupsSequence" in header and not classic
        frames = list(frame_headers(header)) if enhanced else [header]
        planes = [_plane(file, n, frame) for n, frame in enumerate(frames) if _is_usable(frame)]
        if planes:
            file.check_size()
            if len(frames) != file.options["number_of_frames"]:
                raise InputError(f"{file.source} does not say where each of its frames lies.")
    return planes


def _is_usable(frame: Any) -> bool:
    kinds = np.atleast_1d(frame.get("FrameType") or frame.get("ImageType") or [])[2:]
    is_magnitude = NOT_MAGNITUDE.isdisjoint([*kinds, frame.get("ComplexImageComponent")])
    placed = frame.get("ImagePositionPatient") and frame.get("ImageOrientationPatient")
    return bool(placed) and is_magnitude


def _plane(file: DicomFile, index: int, frame: Any) -> Plane:
    header = file.header
    trigger = _first(frame, "TriggerTime", "NominalCardiacTriggerDelayTime")
    instance = number(header, "InstanceNumber")
    spacing = frame.get("PixelSpacing")
    return Plane(
        file,
        index,
        position=np.array(frame.ImagePositionPatient, float),
        directions=np.array(frame.ImageOrientationPatient, float).reshape(2, 3).T,
        # DICOM gives the distance between rows first.
        spacing=np.array(spacing, float)[::-1] if spacing and min(spacing) > 0 else None,
        thickness=number(frame, "SliceThickness"),
        scale=(number(frame, "RescaleSlope") or 1.0, number(frame, "RescaleIntercept") or 0.0),
        series=(
            str(header.get("SeriesInstanceUID", "")),
            number(header, "SeriesNumber"),
            str(frame.get("StackID", "")),
        ),
        instance=instance,
        description=str(header.get("SeriesDescription") or ""),
        trigger_ms=trigger,
        cycle_ms=_first(frame, "NominalInterval", "RRIntervalTimeNominal")
        or number(header, "CardiacRRIntervalSpecified")
        or _cycle_of_rate(number(header, "HeartRate")),
        order_hints=(
            _first(frame, "TemporalPositionIndex", "TemporalPositionIdentifier"),
            trigger,
            instance,
            number(header, "AcquisitionTime"),
        ),
    )


def _first(frame: Any, *keywords: str) -> float | None:
    return next((v for keyword in keywords if (v := number(frame, keyword)) is not None), None)


def _cycle_of_rate(beats_per_minute: float | None) -> float | None:
    return 60_000 / beats_per_minute if beats_per_minute else None
