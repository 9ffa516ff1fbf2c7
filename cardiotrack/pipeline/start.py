"""Segment every phase, and settle where tracking starts: the contour, its phase and directions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import CAVITY, Contour
from cardiotrack.anatomy.geometry import dice, voxelise
from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.cycle import known_ed_phase
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.masks import contour_from_other_grid
from cardiotrack.io.mesh import check_on_image
from cardiotrack.messages import InputError
from cardiotrack.pipeline.images import Images
from cardiotrack.segment.checks import border_warnings
from cardiotrack.segment.echo_view import (
    as_ring_if_short_axis,
    clicked_in_view,
    contour_in_view,
    segment_view,
    shows_ventricle,
)
from cardiotrack.segment.network import Network, load_network
from cardiotrack.segment.phases import REFERENCE, Segmentation
from cardiotrack.segment.volume import contour_in_volume, segment_volume
from cardiotrack.segment.wall_profiles import phase_of_contour

CONTOUR_OPTIONS = ("contour", "clicks", "atlas", "network", "slices", "septum", "towards_base")
_SAME_CAVITY, _CLEARLY_BETTER = 0.9, 0.05  # Of the Dice between a contour and the segmented cavity.


def segment_views(
    images: Images,
    network: Network | None = None,
    clicks: Points | None = None,
    *,
    has_contour: bool = False,
) -> dict[str, Segmentation]:
    """The images' own sequence as ``REFERENCE``, and a study's other long-axis cines by name.

    A 3-D echo has planes through its long axis instead, unless it ``has_contour``.
    """
    is_volume = images.views is None and not grid_of(images.sequence).is_plane
    kind = "echo3d" if is_volume else images.modality
    if network and (given := network.metadata["modality"]) != kind:
        raise InputError(f"The `network` was trained as {given}, and these images need {kind}.")
    if images.views is not None:
        from cardiotrack.segment.mr import segment_cines

        return segment_cines(images.views, network)
    if has_contour and clicks is not None:
        raise InputError("`clicks` serve to find a contour, and one is already given.")
    if not is_volume:
        return {REFERENCE: segment_view(images.sequence, network or load_network("echo"), clicks)}
    if has_contour:
        return {}
    return segment_volume(images.sequence, network or load_network("echo3d"), clicks)


def starting_contour(
    images: Images,
    record: Mapping[str, Any],
    ed_phase: int | None,
    segmentations: Mapping[str, Segmentation],
) -> Contour:
    """The user's contour, or else the one that is found, with its phase and directions."""
    if "contour" not in record:
        contour = _found_contour(images, record, ed_phase, segmentations)
    else:
        contour = record["contour"]
        if view := segmentations.get(REFERENCE) if images.views is None else None:
            contour = as_ring_if_short_axis(contour, images.sequence, view)
        contour = placed_contour(contour, images, ed_phase, view)
        if images.views is not None and REFERENCE in segmentations:
            from cardiotrack.segment.mr import with_seen_septum

            contour = with_seen_septum(contour, images.sequence, segmentations[REFERENCE])
    if "towards_base" in record and contour.template.geometry == "ring":
        contour = replace(contour, towards_base=unit(np.array(record["towards_base"])))
    if "septum" in record:
        frame = heart_frame(
            contour.endo, np.array(record["septum"]), towards_base=contour.towards_base
        )
        contour = replace(contour, septum=frame.septum)
    return contour


def _found_contour(
    images: Images,
    record: Mapping[str, Any],
    ed_phase: int | None,
    segmentations: Mapping[str, Segmentation],
) -> Contour:
    if images.views is not None:
        from cardiotrack.segment.mr import analyse_ed

        given = {name: record.get(name) for name in ("atlas", "slices", "network")}
        refine = record.get("method") != "paper"
        return analyse_ed(
            images.views, segmentations, ed_phase=ed_phase, refine=refine, **given
        ).contour
    if (view := segmentations.get(REFERENCE)) is not None:
        if "clicks" in record:
            return clicked_in_view(images.sequence, view, ed_phase, record["clicks"])
        return contour_in_view(images.sequence, view, ed_phase)
    return contour_in_volume(images.sequence, segmentations, ed_phase, record.get("clicks"))


def placed_contour(
    contour: Contour, images: Images, ed_phase: int | None, view: Segmentation | None = None
) -> Contour:
    """The user's contour, checked against the images and with its phase settled.

    In a 2-D echo the edges are weak evidence, so the segmented ``view`` overrules them.
    """
    contour, overlaps = _on_grid(contour, images.sequence), np.zeros(len(images.sequence))
    if view and shows_ventricle(view) and (drawn := voxelise(contour.endo, view.grid)).any():
        overlaps = np.array([dice(drawn, seen) for seen in view.probability(CAVITY) > 0.5])
    contour = _with_phase(contour, images, ed_phase, overlaps)
    if overlaps[contour.phase] >= _SAME_CAVITY:
        return contour
    misfits = border_warnings(images.sequence, contour.endo, contour.phase or 0, images.modality)
    return replace(contour, warnings=tuple(dict.fromkeys([*contour.warnings, *misfits])))


def _on_grid(contour: Contour, sequence: xr.DataArray) -> Contour:
    """The sequence may have been cropped or flipped since the contour was opened."""
    grid, labels = grid_of(sequence), contour.labels
    check_on_image(contour.endo, grid)
    if grid.is_plane and contour.template.geometry == "surface":
        raise InputError("The contour is a surface and the images are one plane. Open it on them.")
    if labels is None or labels.grid.matches(grid):
        return contour
    roles = {"cavity": labels.cavity, "myocardium": labels.myocardium}
    named = {role: value for role, value in roles.items() if value is not None}
    moved = contour_from_other_grid(labels.values, labels.grid, sequence, named)
    return replace(contour, labels=moved.labels)


def _with_phase(
    contour: Contour, images: Images, ed_phase: int | None, overlaps: Floats
) -> Contour:
    ed_phase = known_ed_phase(images.sequence.assign_attrs(modality=images.modality), ed_phase)
    if ed_phase is None:
        ed_phase = phase_of_contour(
            images.sequence, contour.endo, dark_blood=images.modality == "echo"
        )
        if overlaps[0] > overlaps[ed_phase] + _CLEARLY_BETTER:
            ed_phase = 0
        if ed_phase:
            note = (
                f"The contour was taken to belong to phase {ed_phase}, where the cavity is fullest "
                "and fits it better than at phase 0. `ed_phase` overrides this."
            )
            contour = replace(contour, notes=(*contour.notes, note))
    return replace(contour, phase=int(ed_phase or 0))
