"""The left ventricle at end-diastole in an MR study, from the networks' segmentation.

One stack or one slice gives a mask, to which the template is fitted. Views in several orientations
are joined by registering the atlas to them, as the paper does for every study.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame, septum_from_patient_axes
from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, Contour, LabelMap
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.cycle import choose_ed, covers_cycle, known_ed_phase
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.tags import tag_strength
from cardiotrack.image.timing import cine_positions
from cardiotrack.messages import InputError
from cardiotrack.segment.atlas import (
    Atlas,
    atlas_surfaces,
    default_atlas,
    initial_alignment,
)
from cardiotrack.segment.atlas_em import Labelling, label_under_atlas
from cardiotrack.segment.checks import disagreement_warnings, mr_warnings
from cardiotrack.segment.coverage import check_stack
from cardiotrack.segment.network import Network, load_network
from cardiotrack.segment.outline import (
    CONFIDENT,
    RECOGNISED,
    Outline,
    SlicePrediction,
    draw_outlines,
    long_axis_ends,
    septum_direction,
)
from cardiotrack.segment.phases import REFERENCE, Segmentation, segment_phases
from cardiotrack.segment.stack import (
    SliceChoices,
    VentricleSlices,
    slice_choices,
    slice_numbers,
    ventricle_slices,
    without_strays,
)
from cardiotrack.segment.surface import draw_surfaces, fit_to_outlines
from cardiotrack.segment.views import Views

_ALONG_AXIS = np.sin(np.radians(20))
_ED_TOLERANCE = {True: 0.025, False: 0.05}
"""``choose_ed``'s tolerance as a share of the largest area, in short and in long axis. In the
latter the open valve lets part of the atrium pass for cavity."""
_FEW_PHASES = 2  # So few cost little to average with their mirror images, which steadies them.
_TAGGED_PHASES = 3
_MOST_TAGGED_PLANES = 4  # Of a fan of long-axis planes. Finding the heart in each takes time.
_TAGGED_WIDEN = 1.5
"""Tags hardly show the right ventricle, and a square around the left alone cuts a thick wall."""
_AS_CLEAR = 0.92


@dataclass(frozen=True, eq=False)
class EdSegmentation:
    """The ED contour and what led to it. The lists start with the reference's slices."""

    contour: Contour
    predictions: list[SlicePrediction]
    """The network's own probabilities."""
    labelling: Labelling | None
    """None where the atlas had no part."""


def segment_cines(views: Views, network: Network | None = None) -> dict[str, Segmentation]:
    """Every phase of the reference, as ``REFERENCE``, and of the other long-axis cines by name.

    A tagged reference is left out: tags fade, so that only its first frames show a border.
    """
    cines = {name: cine for name, cine in views.long_axis.items() if cine is not views.reference}
    if views.reference.attrs.get("modality") != "tagged":
        cines = {REFERENCE: views.reference, **cines}
    found = map_tasks(
        lambda one: segment_phases(
            one, network or load_network("mr"), flips=len(one) <= _FEW_PHASES
        ),
        cines.values(),
    )
    return dict(zip(cines, found, strict=True))


def checked_cines(views: Views) -> dict[str, Segmentation]:
    """``segment_cines``, after refusing slices that are no stack."""
    segmentations = segment_cines(views)
    if REFERENCE in segmentations:
        check_stack(segmentations[REFERENCE], views.reference)
    return segmentations


def predict_first_phase(
    sequence: xr.DataArray,
    waves: Floats | None = None,
    *,
    short_axis: bool | None = None,
    network: Network | None = None,
) -> SlicePrediction:
    """A series' first image or, with the ``waves`` of its tags, the first that shows the wall well.

    Blood has tags too, until it has moved on.
    """
    if waves is None:
        first, network = sequence[:1], network or load_network("mr")
    else:
        first, network = sequence[:_TAGGED_PHASES], network or load_network("tagged")
        strengths = [tag_strength(frame, grid_of(first), waves) for frame in first.values]
        first = first.copy(data=np.stack(strengths)).chunk(phase=1)
    segmentation = segment_phases(first, network, widen=1.0 if waves is None else _TAGGED_WIDEN)
    segmentation, _, short_axis = ventricle_in(segmentation, short_axis)
    predictions = [
        SlicePrediction.of(segmentation, first, phase, short_axis=short_axis)
        for phase in range(len(first))
    ]
    best = max(one.score for one in predictions)
    return next(one for one in predictions if one.score >= _AS_CLEAR * best)


def ventricle_in(
    segmentation: Segmentation, short_axis: bool | None, choices: SliceChoices | None = None
) -> tuple[Segmentation, VentricleSlices | None, bool]:
    """One ventricle in each image, a short-axis stack's slices, and whether the view is that."""
    if short_axis is None:
        shares = segmentation.view_probabilities.mean(axis=(0, 1))
        views = dict(zip(segmentation.network.views, shares, strict=True))
        short_axis = bool(views["sax"] > views["2ch"] + views["3ch"] + views["4ch"])
    is_stack = short_axis and not segmentation.grid.is_plane
    if is_stack and (stack := ventricle_slices(segmentation, choices)):
        return stack.segmentation, stack, True
    return without_strays(segmentation), None, short_axis


def segment_ed(
    views: Views,
    *,
    ed_phase: int | None = None,
    atlas: Atlas | None = None,
    refine: bool = True,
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
        An atlas from ``load_atlas`` or ``train_atlas``, as the prior of each pixel's label.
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
    >>> contour = ct.segment_ed(ct.sort_study(ct.open_study("study.zip")))
    """
    return analyse_ed(views, ed_phase=ed_phase, atlas=atlas, refine=refine).contour


@serial_algebra
def analyse_ed(
    views: Views,
    segmentations: Mapping[str, Segmentation] | None = None,
    *,
    ed_phase: int | None = None,
    atlas: Atlas | None = None,
    refine: bool = True,
    slices: Mapping[str, str] | None = None,
    network: Network | None = None,
) -> EdSegmentation:
    """``segment_ed`` with every step's product.

    ``segmentations`` are those of ``segment_cines``, and ``network`` reads a tagged reference.
    """
    segmentations = checked_cines(views) if segmentations is None else segmentations
    reference, stack = views.reference, None
    ed_phase = known_ed_phase(reference, ed_phase)
    view = "sa" if reference.sizes["z"] > 1 else reference.attrs.get("view")
    short_axis = view == "sa" if view else None
    if is_tagged := REFERENCE not in segmentations:
        ed_phase, waves = ed_phase or 0, views.tagged[0].waves
        main = predict_first_phase(
            reference[ed_phase:], waves, short_axis=short_axis, network=network
        )
    else:
        choices = slice_choices(slices, reference)
        segmentation, stack, short_axis = ventricle_in(
            segmentations[REFERENCE], short_axis, choices
        )
        if ed_phase is None:
            sizes = stack.sizes if stack else segmentation.areas(CAVITY).sum(axis=1)
            ed_phase = choose_ed(sizes, tolerance=_ED_TOLERANCE[short_axis] * sizes.max())
        main = SlicePrediction.of(segmentation, reference, ed_phase, short_axis=short_axis)
    if main.score < RECOGNISED:
        raise _no_heart(views)
    predictions = [main, *_side_views(views, segmentations, main, ed_phase, network)]
    if stack and len(predictions) > 1:
        predictions[0] = _closed_at_apex(main, _outlines(predictions)[1], stack.step_to_base)
    rings, long_axis = _outlines(predictions)
    septum, labelling = septum_direction(list(rings.values()) or long_axis), None
    try:
        if len(predictions) > 1 or atlas or not refine:
            # EM has no model of tags' intensities.
            contour, labelling = _under_atlas(
                views, predictions, atlas or default_atlas(), refine or is_tagged
            )
        elif is_tagged:
            contour = _fitted(views, draw_outlines(main.found, grid_of(reference)), main)
        else:
            contour = _fitted(views, ventricle_labels(segmentation, reference, ed_phase), main)
    except InputError as error:  # What was outlined has no ventricle's shape.
        raise _no_heart(views) from error
    unread = stack.interpolated if stack else 0
    warnings = [*contour.warnings, *mr_warnings(predictions, unread=unread, tagged=is_tagged)]
    if labelling:
        warnings += disagreement_warnings(predictions, labelling.posteriors)
    if septum is not None:
        septum = heart_frame(contour.endo, septum).septum
    elif reference.attrs.get("orientation") == "patient":
        septum = septum_from_patient_axes(contour.endo)
    notes: tuple[str, ...] = (_source_note(contour, rings, long_axis),)
    if stack and refine and not (views.long_axis or views.tagged):
        notes += (_basal_note(stack, reference, ed_phase),)
    contour = replace(contour, phase=ed_phase, septum=septum, warnings=tuple(warnings), notes=notes)
    return EdSegmentation(contour, predictions, labelling)


def with_seen_septum(contour: Contour, sequence: xr.DataArray, seen: Segmentation) -> Contour:
    """A user's contour with the septum that the right ventricle marks, if it has none."""
    if contour.septum is not None:
        return contour
    is_short_axis = not seen.is_long_axis
    at_ed = SlicePrediction.of(seen, sequence, contour.phase or 0, short_axis=is_short_axis)
    if at_ed.score < CONFIDENT or (septum := septum_direction(at_ed.found)) is None:
        return contour
    sideways = across(septum, heart_frame(contour.endo).towards_apex)
    return replace(contour, septum=unit(sideways)) if length(sideways) > 0.5 else contour


def ventricle_labels(segmentation: Segmentation, sequence: xr.DataArray, phase: int) -> Array:
    """One phase's cavity and myocardium, on the sequence's grid."""
    labels = segmentation.labels_on(grid_of(sequence), phase)
    return labels * (labels <= MYOCARDIUM)


def _no_heart(views: Views) -> InputError:
    name = views.reference.attrs.get("source", "the images")
    return InputError(f"No left ventricle was found in {name}. Give its outline with `contour`.")


def _side_views(
    views: Views,
    segmentations: Mapping[str, Segmentation],
    main: SlicePrediction,
    ed_phase: int,
    network: Network | None,
) -> list[SlicePrediction]:
    """Each further long-axis view that shows the ventricle: cines, or failing those tagged ones."""
    limit = _ALONG_AXIS if main.short_axis else np.cos(np.radians(10))

    def crosses(series: xr.DataArray) -> bool:
        return bool(abs(grid_of(series).normal @ main.grid.normal) < limit)

    sides, is_whole = [], covers_cycle(views.reference) is not False
    for name, cine in views.long_axis.items():
        position = cine_positions(cine, views.reference, full_cycle=is_whole)[ed_phase]
        if name in segmentations and crosses(cine) and np.isfinite(position):
            own, phase = without_strays(segmentations[name]), round(position) % len(cine)
            sides.append(SlicePrediction.of(own, cine, phase, short_axis=False))
    if not segmentations:
        planes = [one for one in views.tagged if len(one.slices) == 1 and crosses(one.sequence)]
        sides = [
            predict_first_phase(one.sequence, one.waves, short_axis=False, network=network)
            for one in planes[:: 1 + len(planes) // (_MOST_TAGGED_PLANES + 1)]
        ]
    return [one for one in sides if one.score > RECOGNISED]


def _outlines(predictions: list[SlicePrediction]) -> tuple[dict[int, Outline], list[Outline]]:
    """The short-axis rings by slice, and the long-axis outlines."""
    main = predictions[0]
    rings = {z: one for z, one in enumerate(main.outlines) if one and main.short_axis}
    return rings, [one for view in predictions if not view.short_axis for one in view.found]


def _closed_at_apex(
    stack: SlicePrediction, long_axis: list[Outline], step_to_base: int
) -> SlicePrediction:
    """The stack with no cavity beyond the furthest apex that a long-axis view shows.

    A slice through the apical cap shows muscle inside fat, which the network may take for a ring.
    """
    apexes = stack.grid.to_index(np.array([long_axis_ends(one)[1] for one in long_axis]))[:, 2]
    beyond = step_to_base * np.arange(len(stack.tissues)) < (step_to_base * apexes).min()
    tissues = stack.tissues.copy()
    tissues[beyond, ..., MYOCARDIUM] += tissues[beyond, ..., CAVITY]
    tissues[beyond, ..., CAVITY] = 0
    return replace(stack, tissues=tissues)


def _fitted(views: Views, labels: Array, main: SlicePrediction) -> Contour:
    if main.short_axis:
        towards_base = main.towards_base
    else:
        towards_base = np.subtract(*long_axis_ends(main.found[0]))
    return fit_mask(
        labels,
        grid_of(views.reference),
        cavity=CAVITY,
        myocardium=MYOCARDIUM,
        geometry="ring" if main.short_axis else "apical",
        septum=septum_direction(main.found),
        towards_base=towards_base,
    )


def _under_atlas(
    views: Views, predictions: list[SlicePrediction], atlas: Atlas, refine: bool
) -> tuple[Contour, Labelling]:
    """The paper's steps: register the atlas, label each pixel under it, and outline the labels."""
    grid, main = grid_of(views.reference), predictions[0]
    start, septum = initial_alignment(*_outlines(predictions), main)
    tissues = atlas.tissues if refine else atlas.tissues_for_em
    labelling = label_under_atlas(predictions, tissues, start, refine=refine)
    rings, long_axis = _outlines(labelling.posteriors)
    # The network has chosen the slices.
    rings = {z: one for z, one in rings.items() if main.outlines[z]}
    if not (outlines := [*rings.values(), *long_axis]):
        raise _no_heart(views)
    if len(predictions) == 1:
        return _fitted(views, draw_outlines(outlines, grid), main), labelling
    contour = atlas_surfaces(atlas.tissues, labelling.warp, septum)
    frame = heart_frame(contour.endo)
    aligned = [one.moved(labelling.shifts[0][z]) for z, one in rings.items()]
    below_valve = [one for one in aligned if frame.to_local(one.centre)[2] > 0.06 * frame.length]
    contour = fit_to_outlines(contour, [*below_valve, *long_axis])
    labels = LabelMap(draw_surfaces(contour, rings, grid), grid, CAVITY, MYOCARDIUM)
    return replace(contour, labels=labels), labelling


def _basal_note(stack: VentricleSlices, sequence: xr.DataArray, ed_phase: int) -> str:
    """Experts differ on this slice, so the user is told what depends on it."""
    z, areas = stack.basal[ed_phase], stack.segmentation.areas(CAVITY)[ed_phase]
    return (
        f"At ED the basal slice is number {slice_numbers(sequence)[z]}, with "
        f"{100 * areas[z] / areas.sum():.0f} % of the cavity. A slice through the outflow tract "
        "counts, unless `slices` leaves it out."
    )


def _source_note(contour: Contour, rings: dict[int, Outline], long_axis: list[Outline]) -> str:
    counts = {"short-axis": len(rings), "long-axis": len(long_axis)}
    used = " and ".join(f"{n} {name} slice{'s' * (n > 1)}" for name, n in counts.items() if n)
    note = f"The ED contour was found automatically, in {used}."
    if contour.template.geometry == "surface" and not rings:
        return f"{note} Between them, the surface follows the atlas."
    return note
