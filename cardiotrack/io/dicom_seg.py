"""Write label masks as DICOM Segmentations that refer to their source images.

A Segmentation from highdicom has no axis of time, so each phase gets one. It also takes only one
series, and no echo loop, as its source. It is therefore given a plain stand-in for each slice, and
the references are then pointed at the real images and frames.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import MRImageStorage
from pydicom.uid import UltrasoundImageStorage as StillEcho
from pydicom.valuerep import DA, TM, format_number_as_ds

from cardiotrack import __version__
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.io.dicom_sources import SourceFrame, SourceFrames

EQUIPMENT: dict[str, Any] = {
    "manufacturer": "cardiotrack",
    "manufacturer_model_name": "cardiotrack",
    "software_versions": __version__,
    "device_serial_number": "none",
}
_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber"),
)
"""They may be empty, and are where an anonymiser has removed or spoilt them."""
_OPTIONAL = ("IssuerOfPatientID", "PatientIdentityRemoved", "DeidentificationMethod")
_VALIDATORS: dict[str, Any] = {
    "PatientBirthDate": DA,
    "StudyDate": DA,
    "StudyTime": TM,
    "PatientSex": hd.PatientSexValues,
}


def dataset(**elements: Any) -> Dataset:
    made = Dataset()
    for keyword, value in elements.items():
        setattr(made, keyword, value)
    return made


def identity_of(header: Dataset) -> dict[str, Any]:
    """The patient's and the study's elements, by which an archive files a derived object."""
    identity: dict[str, Any] = dict.fromkeys(_REQUIRED, "")
    for keyword in filter(header.get, (*_REQUIRED, *_OPTIONAL)):
        with suppress(ValueError):
            _VALIDATORS.get(keyword, str)(text := str(header.get(keyword)))
            identity[keyword] = text if keyword in _REQUIRED else header.get(keyword)
    return identity | {"SpecificCharacterSet": "ISO_IR 192"}


def describe_segments(
    structures: Mapping[int, tuple[str, Code]], *, is_automatic: bool
) -> dict[int, hd.seg.SegmentDescription]:
    """By label, given each one's name and code. Segments are numbered from 1 without a gap."""
    return {
        label: hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=name,
            segmented_property_category=codes.SCT.AnatomicalStructure,
            segmented_property_type=code,
            algorithm_type="AUTOMATIC" if is_automatic else "SEMIAUTOMATIC",
            algorithm_identification=hd.AlgorithmIdentificationSequence(
                "cardiotrack", codes.DCM.DeformableModels, __version__
            ),
            tracking_id=name,
            tracking_uid=hd.UID(),
        )
        for number, (label, (name, code)) in enumerate(structures.items(), 1)
    }


def segmentations(
    labels: Array,
    grid: Grid,
    sources: SourceFrames,
    segments: Mapping[int, hd.seg.SegmentDescription],
    *,
    identity: Mapping[str, Any],
    series_number: int,
    description: str,
) -> dict[int, hd.seg.Segmentation]:
    """One series, by phase, of the ``(phase, z, y, x)`` labels that ``segments`` describe."""
    first = sources[min(sources)]
    header, series, made = first.file.header, hd.UID(), {}
    shared = {**identity, "Rows": grid.shape[1], "Columns": grid.shape[2]}
    shared |= {"SeriesInstanceUID": series, "SOPClassUID": StillEcho, "Modality": "US"}
    if header.get("LossyImageCompression") == "01":
        shared["LossyImageCompression"] = "01"
    if first.position is not None:
        shared |= {
            "SOPClassUID": MRImageStorage,
            "Modality": "MR",
            "FrameOfReferenceUID": header.get("FrameOfReferenceUID") or hd.UID(),
            "ImageOrientationPatient": _decimals(grid.directions.T[:2].ravel()),
            "PixelSpacing": _decimals(grid.spacing[1::-1]),
            # Each slice stands for the whole distance to the next, as it does in the volumes.
            "SliceThickness": _decimals(grid.spacing)[2],
            "SpacingBetweenSlices": _decimals(grid.spacing)[2],
        }
    for phase, volume in enumerate(labels):
        numbers = np.zeros(volume.shape, np.uint8)
        for label, segment in segments.items():
            numbers[volume == label] = segment.segment_number
        if not numbers.any():
            continue
        own = {hd.UID(): sources.get((phase, z)) for z in range(len(volume))}
        stand_ins = [dataset(**shared, SOPInstanceUID=uid) for uid in own]
        for z, image in enumerate(stand_ins if first.position is not None else ()):
            position = getattr(sources.get((phase, z)), "position", grid.to_lps(np.eye(3)[2] * z))
            image.ImagePositionPatient = _decimals(position)
        made[phase] = hd.seg.Segmentation(
            stand_ins,
            numbers,
            "BINARY",
            list(segments.values()),
            series_instance_uid=series,
            series_number=series_number,
            sop_instance_uid=hd.UID(),
            instance_number=phase + 1,
            content_label=f"PHASE_{phase:03d}",
            series_description=description,
            **EQUIPMENT,
        )
        _refer_to(made[phase], own)
    return made


def _decimals(values: Floats) -> list[str]:
    return [format_number_as_ds(round(float(value), 8)) for value in values]


def frame_number(source: SourceFrame) -> int | None:
    """As a reference states it: from 1, and only for a file of several frames."""
    return source.frame + 1 if source.file.options["number_of_frames"] > 1 else None


def _reference(header: Dataset) -> Dataset:
    return dataset(
        ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID
    )


def _refer_to(segmentation: Dataset, sources: Mapping[Any, SourceFrame | None]) -> None:
    """Replace each stand-in, by its UID, with its source."""
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        [derivation] = frame.DerivationImageSequence
        [stand_in] = derivation.SourceImageSequence
        if (source := sources[stand_in.ReferencedSOPInstanceUID]) is None:
            frame.DerivationImageSequence = []
            continue
        image = dataset()  # The stand-in's item may serve several frames.
        image.update(stand_in)
        image.update(_reference(source.file.header))
        if number := frame_number(source):
            image.ReferencedFrameNumber = number
        derivation.SourceImageSequence = [image]
    headers = [file.header for file in dict.fromkeys(one.file for one in sources.values() if one)]
    segmentation.SourceImageSequence = [_reference(header) for header in headers]
    studies = defaultdict(list)
    for header in headers:
        studies[header.StudyInstanceUID].append(header)
    del segmentation.ReferencedSeriesSequence
    if own := studies.pop(segmentation.StudyInstanceUID, None):
        segmentation.ReferencedSeriesSequence = _by_series(own)
    if studies:  # Some anonymisers give every image a study of its own.
        segmentation.StudiesContainingOtherReferencedInstancesSequence = [
            dataset(StudyInstanceUID=uid, ReferencedSeriesSequence=_by_series(others))
            for uid, others in studies.items()
        ]


def _by_series(headers: Sequence[Dataset]) -> list[Dataset]:
    series = defaultdict(list)
    for header in headers:
        series[header.SeriesInstanceUID].append(_reference(header))
    return [
        dataset(SeriesInstanceUID=uid, ReferencedInstanceSequence=images)
        for uid, images in series.items()
    ]
