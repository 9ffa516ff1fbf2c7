"""Segment the left ventricle at end-diastole in an MR study.

Detect the heart, choose ED, predict each view's tissues, register the atlas, label, and outline.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cardiotrack.anatomy.axes import heart_frame, septum_from_patient_axes
from cardiotrack.anatomy.contour import Contour, LabelMap
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.arrays import Floats
from cardiotrack.image.cycle import known_ed_phase
from cardiotrack.image.parallel import serial_algebra
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.segment.atlas import Atlas, default_atlas
from cardiotrack.segment.atlas_em import Labelling, label_under_atlas
from cardiotrack.segment.atlas_network import predict_stack
from cardiotrack.segment.atlas_registration import STAGES, atlas_surfaces, initial_alignment
from cardiotrack.segment.checks import disagreement_warnings, mr_warnings
from cardiotrack.segment.mr_detection import HeartDetection, find_ed_phase, find_heart
from cardiotrack.segment.outline import (
    Outline,
    SlicePrediction,
    base_direction,
    draw_outlines,
    ventricle_slices,
)
from cardiotrack.segment.slices import CAVITY, MYOCARDIUM, SliceStack
from cardiotrack.segment.surface import draw_surfaces, fit_to_outlines
from cardiotrack.segment.views import Views

_NO_HEART = 0.3
_USABLE_VIEW = 0.5
_ALONG_AXIS = np.sin(np.radians(20))


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The ED contour and what led to it. The lists start with the reference's windows."""

    contour: Contour
    detection: HeartDetection
    predictions: list[SlicePrediction]
    """The network's own probabilities."""
    labelling: Labelling


def segment_ed(
    views: Views, *, ed_phase: int | None = None, atlas: Atlas | None = None, refine: bool = True
) -> Contour:
    """Segment the left ventricle at end-diastole in an MR study, with no input.

    Parameters
    ----------
    views
        The study, as ``sort_study`` gives it.
    ed_phase
        The phase of ``views.reference`` to segment, counted from 0. By default it is the one that
        the file states, else that of the largest cavity.
    atlas
        An atlas from ``load_atlas`` or ``train_atlas``, in place of the one that ships.
    refine
        Whether the network's predictions label the pixels. If not, the atlas and EM do, as in the
        paper.

    Returns
    -------
    Contour
        ``endo`` and ``epi`` in LPS mm, their ``phase``, any ``warnings``, and ``labels`` on the
        reference's grid: 1 for cavity and 2 for myocardium.

    Examples
    --------
    >>> contour = ct.segment_ed(ct.sort_study(ct.open_study("study.zip")))  # doctest: +SKIP
    """
    return analyse_ed(views, ed_phase=ed_phase, atlas=atlas, refine=refine).contour


@serial_algebra
def analyse_ed(
    views: Views,
    *,
    ed_phase: int | None = None,
    atlas: Atlas | None = None,
    refine: bool = True,
    stages: Sequence[str] = STAGES,
) -> Segmentation:
    """``segment_ed`` with every step's product. ``stages`` limits the atlas's registration."""
    atlas = atlas or default_atlas()
    ed_phase = known_ed_phase(views.reference, ed_phase)
    detection = find_heart(_main_stack(views), atlas.network)
    if detection is None or detection.score < _NO_HEART:
        raise _no_heart(views)
    if ed_phase is None:
        ed_phase = find_ed_phase(detection, atlas.network)
    predictions = _predict_views(views, detection, ed_phase, atlas)
    rings, long_axis = _outlines(views, predictions)
    start, septum = initial_alignment(rings, long_axis, predictions[0].grid.affine[:3, 2])
    tissues = atlas.tissues if refine else atlas.tissues_for_em
    labelling = label_under_atlas(predictions, tissues, start, refine=refine, stages=stages)
    try:
        contour = _contour(views, detection, labelling, atlas, septum)
    except InputError as error:  # What was outlined has no ventricle's shape.
        raise _no_heart(views) from error
    contour = replace(
        contour,
        phase=ed_phase,
        warnings=(
            *contour.warnings,
            *mr_warnings(contour, detection, rings, long_axis),
            *disagreement_warnings(predictions, labelling.posteriors),
        ),
        notes=(*contour.notes, _source_note(contour, rings, long_axis)),
    )
    return Segmentation(_with_usual_septum(contour, views), detection, predictions, labelling)


def _no_heart(views: Views) -> InputError:
    name = views.reference.attrs.get("source", "the images")
    return InputError(f"No left ventricle was found in {name}. Give its outline with `contour`.")


def _main_stack(views: Views) -> SliceStack:
    reference = views.reference
    view = "sa" if reference.sizes["z"] > 1 else reference.attrs.get("view")
    waves = views.tagged[0].waves if reference.attrs.get("modality") == "tagged" else None
    return SliceStack(reference, view == "sa" if view else None, waves)


def _predict_views(
    views: Views, detection: HeartDetection, ed_phase: int, atlas: Atlas
) -> list[SlicePrediction]:
    """The reference at ED, and each long-axis view that shows the ventricle."""

    def read(stack: SliceStack) -> SlicePrediction:
        count = stack.sequence.sizes["phase"]
        phase = round(ed_phase * count / views.reference.sizes["phase"]) % count
        if stack.waves is not None:
            phase = min(max(phase, detection.phase), count - 1)
        return predict_stack(stack, phase, detection.centre, detection.pixel_mm, atlas.network)

    main = read(detection.stack)
    sides = [read(stack) for stack in _side_stacks(views, detection.stack)]
    return [main, *(s for s in sides if (one := s.outlines[0]) and one.quality > _USABLE_VIEW)]


def _side_stacks(views: Views, main: SliceStack) -> list[SliceStack]:
    stacks = [SliceStack(sequence, False) for sequence in views.long_axis.values()]
    if main.waves is not None and not stacks:
        stacks = [
            SliceStack(t.sequence, False, t.waves) for t in views.tagged if len(t.slices) == 1
        ]
    limit = _ALONG_AXIS if main.short_axis else np.cos(np.radians(10))
    return [stack for stack in stacks if abs(stack.grid.normal @ main.grid.normal) < limit]


def _outlines(
    views: Views, predictions: list[SlicePrediction]
) -> tuple[dict[int, Outline], list[Outline]]:
    """The short-axis rings by slice, and the long-axis outlines."""
    rings = ventricle_slices(predictions[0]) if predictions[0].short_axis else {}
    long_axis = [one for r in predictions if not r.short_axis for one in r.outlines if one]
    if not rings and not long_axis:
        raise _no_heart(views)
    return rings, long_axis


def _contour(
    views: Views,
    detection: HeartDetection,
    labelling: Labelling,
    atlas: Atlas,
    septum: Floats | None,
) -> Contour:
    grid = grid_of(views.reference)
    rings, long_axis = _outlines(views, labelling.posteriors)
    if len(labelling.posteriors) == 1 and detection.stack.stride == 1:
        outlines = [*_without_gaps(rings), *long_axis]
        return fit_mask(
            draw_outlines(outlines, grid),
            grid,
            cavity=CAVITY,
            myocardium=MYOCARDIUM,
            geometry="ring" if rings else "apical",
            septum=septum,
            towards_base=base_direction(rings),
        )
    aligned = [one.moved(labelling.shifts[0][z]) for z, one in rings.items()]
    contour = atlas_surfaces(atlas.tissues, labelling.warp, septum)
    contour = fit_to_outlines(contour, [*_below_valve(aligned, contour), *long_axis])
    labels = LabelMap(draw_surfaces(contour, rings, grid), grid, CAVITY, MYOCARDIUM)
    return replace(contour, labels=labels, notes=())


def _without_gaps(rings: dict[int, Outline]) -> list[Outline]:
    """The rings, with the mean of its neighbours in any slice between them that shows none."""
    filled = [
        replace(one, endo=(one.endo + after.endo) / 2, epi=(one.epi + after.epi) / 2)
        for z, one in rings.items()
        if z + 1 not in rings and (after := rings.get(z + 2))
    ]
    return [*rings.values(), *filled]


def _below_valve(rings: list[Outline], contour: Contour) -> list[Outline]:
    frame = heart_frame(contour.endo)
    return [one for one in rings if frame.to_local(one.centre)[2] > 0.06 * frame.length]


def _with_usual_septum(contour: Contour, views: Views) -> Contour:
    if contour.septum is not None or views.reference.attrs.get("orientation") != "patient":
        return contour
    return replace(contour, septum=septum_from_patient_axes(contour.endo))


def _source_note(contour: Contour, rings: dict[int, Outline], long_axis: list[Outline]) -> str:
    counts = {"short-axis": len(rings), "long-axis": len(long_axis)}
    used = " and ".join(f"{n} {name} slice{'s' * (n > 1)}" for name, n in counts.items() if n)
    note = f"The ED contour was found automatically, in {used}."
    if contour.template.geometry != "surface" or (rings and long_axis):
        return note
    if rings:
        return f"{note} Without a long-axis view, the base is known to about one slice."
    return f"{note} Between them, the surface follows the atlas."
