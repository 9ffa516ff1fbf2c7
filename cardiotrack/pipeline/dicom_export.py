"""A case as DICOM: a Segmentation a phase, and a Measurement Report (PS3.16, TID 1500)."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import highdicom as hd
import numpy as np
import xarray as xr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from cardiotrack.anatomy.contour import LEFT_ATRIUM
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.dicom_seg import (
    EQUIPMENT,
    describe_segments,
    frame_number,
    identity_of,
    segmentations,
)
from cardiotrack.io.dicom_sources import Origin, SourceFrame, SourceFrames, source_frames
from cardiotrack.measures.glossary import SECTIONS, STRAINS, describe
from cardiotrack.pipeline.cohort import REJECTED
from cardiotrack.result.chambers import ATRIUM, RIGHT, chambers_of
from cardiotrack.result.motion import move_labels, ventricle_labels

if TYPE_CHECKING:
    from cardiotrack.pipeline.analysis import Analysis

PRIVATE_SCHEME = "99CARDIOTRACK"
"""For measures that have no standard code. The code's value is the summary's key."""
FIRST_SERIES = 9001

CAVITY, WALL = "Left ventricular cavity", "Left ventricular myocardium"
_STRUCTURES = {
    CAVITY: codes.SCT.LeftVentricle,
    WALL: codes.SCT.LeftVentricleMyocardium,
    RIGHT.capitalize(): codes.SCT.RightVentricle,
    ATRIUM.capitalize(): codes.SCT.LeftAtrium,
}
_CODES = {
    "edv_ml": codes.LN.LeftVentricularEDVolume,
    "esv_ml": codes.LN.LeftVentricularESVolume,
    "sv_ml": codes.SCT.StrokeVolume,
    "ef_percent": codes.LN.LeftVentricularEjectionFractionByMR,
    "fac_percent": codes.SCT.LeftVentricularFractionalAreaChange,
    "mass_g": codes.LN.LeftVentricleMass,
    "rv_edv_ml": codes.LN.RightVentricularEDVolume,
    "rv_esv_ml": codes.LN.RightVentricularESVolume,
    "rv_sv_ml": codes.SCT.RVStrokeVolume,
    "rv_ef_percent": codes.LN.RightVentricularEjectionFractionByMR,
    "cardiac_output_l_min": codes.SCT.CardiacOutput,
    "cardiac_output_l_min_m2": codes.SCT.CardiacIndex,
    "heart_rate_bpm": codes.LN.HeartRate,
}
_ECHO_CODES = {
    "edv_ml": codes.LN.LeftVentricularEndDiastolicVolume,
    "esv_ml": codes.LN.LeftVentricularEndSystolicVolume,
    "ef_percent": codes.LN.LeftVentricularEjectionFractionByUS,
}
# Literal, since older releases of pydicom lack the codes of strain.
_DIRECTIONS = {
    "longitudinal": Code("130670", "DCM", "Longitudinal Lagrangian Strain"),
    "circumferential": Code("130677", "DCM", "Circumferential Lagrangian Strain"),
    "radial": Code("130675", "DCM", "Radial Lagrangian Strain"),
}
_LAYERS = {
    "endocardial": Code("130683", "DCM", "Endocardial Method"),
    "mid-wall": Code("130685", "DCM", "Myocardial Midlayer Method"),
    "epicardial": Code("130684", "DCM", "Epicardial Method"),
}
_STRAINS = {f"{one.whole}_percent": one for one in STRAINS}
_OF_A_SEGMENT = {
    "edv_ml": (CAVITY, "ed_phase"),
    "esv_ml": (CAVITY, "es_phase"),
    "mass_g": (WALL, "ed_phase"),
    "rv_edv_ml": (RIGHT.capitalize(), "ed_phase"),
    "rv_esv_ml": (RIGHT.capitalize(), "es_phase"),
}
_COMMENT = "Research software, not a medical device. Strain is global, at end-systole."


def write_dicom(analysis: "Analysis", folder: Path) -> None:
    """Write ``seg_000.dcm`` and so on, the same for each further view, and the report.

    An echo exam's report holds its biplane measures.
    """
    summary, series, at_ends = analysis.summary, {}, list[SourceFrame]()
    identity, groups, left = dict[str, Any](), [], _measurements(summary)
    folder.mkdir(exist_ok=True)
    with warnings.catch_warnings():
        # They concern the source's own malformed values, and would print the patient's name.
        warnings.filterwarnings("ignore", module="pydicom|highdicom")
        for number, (view, case, labels, sources) in enumerate(_masks(analysis), FIRST_SERIES + 1):
            identity = identity or identity_of(sources[min(sources)].file.header)
            is_automatic = not {"contour", "clicks", "correction", "edits"} & set(case.record)
            values = labels.values
            structures = _structures(case.result, values, is_long_axis=view in case.view_masks)
            series[view] = segmentations(
                values,
                grid_of(labels),
                sources,
                describe_segments(structures, is_automatic=is_automatic),
                identity=identity,
                series_number=number,
                description=f"cardiotrack segmentation {view}".strip(),
            )
            for phase, one in series[view].items():
                one.save_as(folder / "_".join(filter(None, ["seg", view, f"{phase:03d}.dcm"])))
            if view not in case.view_masks:
                ends = case.summary["ed_phase"], case.summary["es_phase"]
                at_ends += [source for (phase, _), source in sources.items() if phase in ends]
            if not view:
                groups = _segment_groups(summary, left, series[view], sources)
        evidence = [one for by_phase in series.values() for one in by_phase.values()]
        _report(summary, groups, left, at_ends, evidence).save_as(folder / "measurements.dcm")


def _masks(analysis: "Analysis") -> Iterator[tuple[str, "Analysis", xr.DataArray, SourceFrames]]:
    """Each series' view, analysis, labels and sources. A case's tracked sequence has no view."""
    for view, case in (analysis.views or {"": analysis}).items():
        assert case.sequence is not None
        files = analysis.inputs.get(view, Origin()).dicom_files()
        yield view, case, move_labels(case.result), source_frames(case.sequence, files)
        for name, cine in (case.long_axis or {}).items():
            if name in case.view_masks:
                yield name, case, case.view_masks[name], source_frames(cine, files)


def _structures(
    result: xr.Dataset, values: np.ndarray, *, is_long_axis: bool
) -> dict[int, tuple[str, Code]]:
    """The name and code of each label that the masks hold."""
    names = {one.label: one.name.capitalize() for one in chambers_of(result)}
    names = {LEFT_ATRIUM: ATRIUM.capitalize()} if is_long_axis else names
    names |= dict(zip(ventricle_labels(result), (CAVITY, WALL), strict=True))
    held = {n: names.get(n, f"Label {n}") for n in np.unique(values[values != 0]).tolist()}
    return {label: (name, _STRUCTURES.get(name, codes.SCT.Heart)) for label, name in held.items()}


def _measurements(summary: Mapping[str, Any]) -> dict[str, hd.sr.Measurement]:
    main = [*(key for section in SECTIONS.values() for key in section), *_STRAINS]
    keys = [key + end for key in main for end in ("", "_low", "_high")]
    return {key: _measurement(summary, key) for key in keys if isinstance(summary.get(key), float)}


def _segment_groups(
    summary: Mapping[str, Any],
    measurements: dict[str, hd.sr.Measurement],
    by_phase: Mapping[int, hd.seg.Segmentation],
    sources: SourceFrames,
) -> list[Any]:
    """Take each volume and the mass out of ``measurements``, into a group with its segment."""
    groups = []
    for key, (name, phase_key) in _OF_A_SEGMENT.items():
        segmentation = by_phase[phase := summary[phase_key]]
        numbers = segmentation.get_segment_numbers(segment_label=name)
        if key not in measurements or not numbers:
            continue
        segment = segmentation.get_segment_description(numbers[0])
        shown = (source for (own, _), source in sources.items() if own == phase)
        reference = hd.sr.ReferencedSegment(
            segmentation.SOPClassUID,
            segmentation.SOPInstanceUID,
            numbers[0],
            source_images=_images(hd.sr.SourceImageForSegmentation, shown),
        )
        groups.append(
            hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                hd.sr.TrackingIdentifier(segment.tracking_uid, segment.tracking_id),
                referenced_segment=reference,
                finding_sites=[hd.sr.FindingSite(_STRUCTURES[name])],
                measurements=[measurements.pop(key)],
            )
        )
    return groups


def _report(
    summary: Mapping[str, Any],
    segment_groups: Sequence[Any],
    measurements: Mapping[str, hd.sr.Measurement],
    images: Sequence[SourceFrame],
    masks: Sequence[hd.seg.Segmentation],
) -> hd.sr.ComprehensiveSR:
    """The further ``measurements`` and the notes form one group, which refers to ``images``."""
    whole = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), "Cardiac function"),
        measurements=list(measurements.values()),
        source_images=_images(hd.sr.SourceImageForMeasurementGroup, images),
    )
    doubts = ["This result is unreliable."] * (not summary["reliable"])
    if summary.get("review") == REJECTED:
        doubts.append(f"A reviewer rejected this result: {summary['review_reason']}")
    for text in (_COMMENT, *doubts, *summary["notes"], summary.get("model_terms")):
        if text:
            comment = hd.sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS")
            whole[0].ContentSequence.append(comment)
    device = hd.sr.DeviceObserverIdentifyingAttributes(hd.UID(), name="cardiotrack")
    observer = hd.sr.ObserverContext(codes.DCM.Device, device)
    is_echo = summary["modality"] == "echo"
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=codes.SCT.Echocardiography if is_echo else codes.SCT.CardiacMRI,
        imaging_measurements=[*segment_groups, whole],
        title=codes.DCM.ImagingMeasurementReport,
    )
    return hd.sr.ComprehensiveSR(
        evidence=[*masks, *(one.file.header for one in images)],  # The first names the patient.
        content=content,
        series_instance_uid=hd.UID(),
        series_number=FIRST_SERIES,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        series_description="cardiotrack measurements",
        is_complete=True,
        **EQUIPMENT,
    )


def _images(kind: Any, sources: Iterable[SourceFrame]) -> list[Any]:
    def item(source: SourceFrame) -> Any:
        header, number = source.file.header, frame_number(source)
        return kind(header.SOPClassUID, header.SOPInstanceUID, [number] if number else None)

    return list(map(item, sources))


def _measurement(summary: Mapping[str, Any], key: str) -> hd.sr.Measurement:
    quantity, strain = describe(key), _STRAINS.get(key)
    name = (_CODES | _ECHO_CODES if summary["modality"] == "echo" else _CODES).get(key)
    method = None
    if strain:
        name, method = _DIRECTIONS.get(strain.direction), _LAYERS.get(strain.layer)
    elif key in _ECHO_CODES and "discs" in (how := summary.get("volume_method", "")):
        method = codes.DCM.MethodOfDisksSinglePlane
        method = codes.DCM.MethodOfDisksBiplane if "biplane" in how else method
    unit = _ucum(quantity.unit)
    is_mean = f"{key}_sd" in summary
    return hd.sr.Measurement(
        name or Code(key, PRIVATE_SCHEME, quantity.label),
        quantity.rounded(summary[key]),
        Code(unit, "UCUM", quantity.unit or "no units"),
        method=method,
        derivation=codes.SCT.Mean if is_mean else None,
    )


def _ucum(unit: str) -> str:
    """A glossary's unit in the Unified Code for Units of Measure.

    >>> [_ucum(unit) for unit in ("L/min/m²", "°/s", "% of cycle", "1/min", "")]
    ['l/min/m2', 'deg/s', '%', '/min', '1']
    """
    code = unit.partition(" ")[0].translate(str.maketrans({"L": "l", "²": "2", "°": "deg"}))
    return code.removeprefix("1") or "1"
