"""Track an MR study: every step from sorted views to the result."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.image.cycle import is_whole_cycle
from cardiotrack.image.parallel import serial_algebra
from cardiotrack.messages import InputError
from cardiotrack.mr.alignment import (
    Alignment,
    align_contour,
    align_views,
    alignment_notes,
    to_acquired,
    to_aligned,
)
from cardiotrack.mr.borders import (
    SeenAnatomy,
    anatomy_seen,
    join_with_borders,
    with_seen_handedness,
)
from cardiotrack.mr.settings import METHOD_SETTINGS, MrSettings
from cardiotrack.mr.tracking import gather_evidence, plan_tracking, track_wall, wall_warnings
from cardiotrack.mr.valve import Valve, find_valve
from cardiotrack.mr.valve_detection import ValveDetector
from cardiotrack.mr.weights import (
    TrackedImage,
    VentricleWall,
    prepare_images,
    shows_long_axis,
    wall_of,
)
from cardiotrack.progress import Progress, silent
from cardiotrack.result.checks import with_checks
from cardiotrack.result.corrections import (
    Corrections,
    check_corrections,
    with_corrections,
)
from cardiotrack.result.dataset import build_result, withhold
from cardiotrack.segment.atlas import Atlas
from cardiotrack.segment.coverage import unseen_parts
from cardiotrack.segment.mr import analyse_ed, checked_cines
from cardiotrack.segment.phases import Segmentation
from cardiotrack.segment.stack import slice_choices
from cardiotrack.segment.views import Views

METHODS = tuple(METHOD_SETTINGS)
"""The first is the most accurate."""


@dataclass(frozen=True, eq=False)
class AlignedStudy:
    """All that tracking needs, and that a moved valve point or a correction leaves as it is."""

    views: Views
    """As acquired."""
    alignment: Alignment
    contour: Contour
    """At ED, in the aligned frame."""
    wall: VentricleWall
    images: list[TrackedImage]
    seen: SeenAnatomy
    unseen: dict[str, str]
    """What the slices or the contour miss, with the reason."""
    full_cycle: bool
    method: str
    settings: MrSettings


@dataclass(frozen=True, eq=False)
class MrAnalysis:
    """The result, and what each step made on the way."""

    result: xr.Dataset
    views: Views
    """As acquired."""
    alignment: Alignment
    contour: Contour
    """At ED, in the aligned frame."""
    images: list[TrackedImage]
    """What was compared, with each image's weight map."""
    valve: Valve | None
    """In the aligned frame. None without a long-axis cine."""

    def __repr__(self) -> str:
        method, phases = self.result.attrs["method"], self.result.sizes["phase"]
        return (
            f"<MrAnalysis: {method}, {phases} phases of {_names(self.images)}; "
            f"alignment: {self.alignment.method}; valve: {'tracked' if self.valve else 'none'}>"
        )


def _names(images: list[TrackedImage]) -> str:
    counts = Counter(image.name for image in images)
    return ", ".join(name if n == 1 else f"{n} {name}s" for name, n in counts.items())


def _record_alignment(result: xr.Dataset, alignment: Alignment, valve: Valve | None) -> None:
    """Store what relates the aligned frame to the acquired images, and the hinges as they show."""
    if alignment.slice_shifts is not None:
        result["slice_shifts"] = (("z", "xyz"), alignment.slice_shifts, {"units": "mm"})
    for view, matrix in alignment.placements.items():
        result.attrs[f"placement_{view}"] = matrix.ravel()
    if valve is not None:
        hinges = to_acquired(valve.points, np.repeat(valve.views, 2), alignment)
        facts = {"units": "mm", "views": " ".join(valve.views)}
        result["valve_points"] = (("phase", "hinge", "xyz"), hinges, facts)


@serial_algebra
def analyse_mr(
    views: Views,
    contour: Contour | None = None,
    *,
    ed_phase: int | None = None,
    method: str | None = None,
    settings: MrSettings | None = None,
    valve_points: Points | None = None,
    atlas: Atlas | None = None,
    detector: ValveDetector | None = None,
    corrections: Corrections | None = None,
    slices: Mapping[str, str] | None = None,
    segmentations: Mapping[str, Segmentation] | None = None,
    progress: Progress = silent,
) -> MrAnalysis:
    """Track the left ventricle in whatever ``views`` holds, and keep each step's product.

    Parameters
    ----------
    views
        The study, from ``sort_study``.
    contour
        The ventricle at end-diastole (ED). By default it is found, and its phase with it.
    ed_phase
        The phase of ``views.reference``, from 0, that the contour belongs to.
    method
        ``"patchwise"`` (the default, and the more accurate) or ``"paper"``.
    settings
        Replace those of the ``method``.
    valve_points
        ``(point, 3)`` mitral hinges at ED in LPS mm, each in place of the nearest detected one.
    atlas, detector
        A trained atlas and valve detector, in place of the shipped ones.
    corrections
        By phase, the endocardial vertices in LPS mm that the track must pass through.
    slices
        Basal slices to count in or out, always or around a phase: ``{"7": "out", "6@12": "in"}``.
    segmentations
        What ``checked_cines`` gives, if it has been run already.
    progress
        Called with the step's name and the share done, from 0 to 1.

    Examples
    --------
    >>> analysis = ct.analyse_mr(ct.sort_study(ct.open_study("study.zip")))
    >>> ef_percent = ct.measure(analysis.result)["ef_percent"]
    """
    method = method or METHODS[0]
    if method not in METHODS:
        raise InputError(f"MR has no method {method!r}. Choose from {', '.join(METHODS)}.")
    if segmentations is None:
        progress("Segmenting the heart", 0.0)
        segmentations = checked_cines(views)
    if contour is None:
        refine = method != "paper"
        contour = analyse_ed(
            views, segmentations, ed_phase=ed_phase, atlas=atlas, refine=refine, slices=slices
        ).contour
    contour = contour if ed_phase is None else replace(contour, phase=ed_phase)
    study = align_study(views, contour, segmentations, method, settings, slices, progress)
    return track_study(study, valve_points, detector, corrections or {}, progress)


@serial_algebra
def align_study(
    views: Views,
    contour: Contour,
    segmentations: Mapping[str, Segmentation],
    method: str,
    settings: MrSettings | None,
    slices: Mapping[str, str] | None,
    progress: Progress,
) -> AlignedStudy:
    """The first half of ``analyse_mr``."""
    settings, ed_phase = settings or METHOD_SETTINGS[method], contour.phase or 0
    unseen = unseen_parts(segmentations, views, contour)
    full_cycle = is_whole_cycle(views.reference, contour.endo)
    progress("Aligning the slices", 0.25)
    alignment = align_views(
        views,
        wall_of(contour),
        labels=contour.labels,
        full_cycle=full_cycle,
        phase_count=settings.alignment_phases,
    )
    contour = align_contour(contour, alignment.slice_shifts)
    wall = wall_of(contour)
    images = prepare_images(
        alignment.views, wall, ed_phase=ed_phase, full_cycle=full_cycle, settings=settings
    )
    # Tags show the tissue itself, more exactly than any border does.
    joins = settings.follows_borders and not views.tagged
    seen = anatomy_seen(
        views,
        alignment,
        segmentations if joins else {},
        contour.endo,
        ed_phase,
        full_cycle=full_cycle,
        slices=slice_choices(slices, views.reference),
    )
    if slices and seen.stack is None:
        raise InputError(
            "`slices` places the base of a short-axis cine that is tracked alone, by the default "
            "method. With long-axis views, give `valve_points`."
        )
    return AlignedStudy(
        views, alignment, contour, wall, images, seen, unseen, full_cycle, method, settings
    )


@serial_algebra
def track_study(
    study: AlignedStudy,
    valve_points: Points | None,
    detector: ValveDetector | None,
    corrections: Corrections,
    progress: Progress,
) -> MrAnalysis:
    """The second half of ``analyse_mr``."""
    views, alignment, contour, wall = study.views, study.alignment, study.contour, study.wall
    images, seen, ed_phase = study.images, study.seen, contour.phase or 0
    check_corrections(corrections, contour.endo, ed_phase, len(views.reference))
    progress("Tracking the valve", 0.35)
    if valve_points is not None:
        valve_points = to_aligned(valve_points, views, alignment)
    valve = find_valve(
        alignment.views, contour, ed_phase=ed_phase, points=valve_points, detector=detector
    )
    plan = plan_tracking(images, wall, valve, study.settings)
    motion = track_wall(plan, ed_phase, full_cycle=study.full_cycle, progress=progress)
    evidence = gather_evidence(motion, wall, ed_phase)
    of_wall = wall_warnings(motion.deformation, wall, images)
    result = build_result(
        views.reference,
        contour,
        motion.deformation,
        ed_phase=ed_phase,
        modality="tagged" if all(image.tagged for image in images) else "mr",
        method=study.method,
        full_cycle=study.full_cycle,
        confidence=evidence["visibility"] * (1 - evidence["residual"]),
        parameters=asdict(study.settings),
        evidence=evidence,
        notes=[
            *views.notes,
            f"Tracked in: {_names(images)}.",
            *alignment_notes(alignment),
            *plan.notes,
        ],
        warnings=[*(valve.warnings if valve else ()), *of_wall],
    )
    result.attrs["long_axis_seen"] = int(shows_long_axis(images, wall))
    result.attrs["tags_seen"] = int(any(image.tagged for image in images))
    _record_alignment(result, alignment, valve)
    if seen.borders:
        result = join_with_borders(result, seen, views.reference, contour)
    result = with_corrections(with_seen_handedness(result, seen.stack), corrections)
    for need, reason in study.unseen.items():
        result = withhold(result, need, reason)
    result = with_checks(result, views.reference)
    return MrAnalysis(result, views, alignment, contour, plan.images, valve)
