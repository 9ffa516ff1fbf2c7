"""Settle where tracking starts: the contour, its phase and its directions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.masks import contour_from_other_grid
from cardiotrack.io.mesh import check_on_image
from cardiotrack.messages import InputError
from cardiotrack.pipeline.images import Images, name_of
from cardiotrack.segment.checks import border_warnings
from cardiotrack.segment.echo import contour_from_clicks, find_contour
from cardiotrack.segment.wall_profiles import phase_of_contour

if TYPE_CHECKING:
    from cardiotrack.segment.atlas import Atlas

Direction = Floats | Sequence[float]


def check_phase(phase: int | None, sequence: xr.DataArray) -> None:
    last = sequence.sizes["phase"] - 1
    if phase is not None and not 0 <= phase <= last:
        raise InputError(f"There is no phase {phase}: {name_of(sequence)} has phases 0 to {last}.")


def found_contour(
    images: Images,
    ed_phase: int | None,
    *,
    clicks: Points | None = None,
    atlas: "Atlas | None" = None,
    method: str | None = None,
) -> Contour:
    """The ventricle at ED, with that phase, from the images alone or from three clicks."""
    if images.views is not None:
        from cardiotrack.segment.mr import segment_ed

        if clicks is not None:
            raise InputError("Clicks start an echo. For MR, give `contour` or nothing.")
        return segment_ed(images.views, ed_phase=ed_phase, atlas=atlas, refine=method != "paper")
    if atlas is not None:
        raise InputError("An atlas serves MR, and these images are echo.")
    if images.sequence.attrs.get("view") == "sa":
        raise InputError("A short-axis echo needs `contour`: only apical views are found unaided.")
    if clicks is None:
        return find_contour(images.sequence, ed_phase=ed_phase)
    if np.shape(clicks) != (3, 3):
        raise InputError("Give three clicks: the apex, then two opposite mitral hinges.")
    return contour_from_clicks(images.sequence, ed_phase, *clicks)


def placed_contour(contour: Contour, images: Images, ed_phase: int | None) -> Contour:
    """The user's contour, checked against the images and with its phase settled."""
    contour = _with_phase(_on_grid(contour, images.sequence), images, ed_phase)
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


def _with_phase(contour: Contour, images: Images, ed_phase: int | None) -> Contour:
    if ed_phase is None:
        ed_phase = images.sequence.attrs.get("ed_phase")
    if ed_phase is None and images.modality != "tagged":  # Tags are laid down at ED.
        ed_phase = phase_of_contour(
            images.sequence, contour.endo, dark_blood=images.modality == "echo"
        )
        if ed_phase:
            note = (
                f"The contour was taken to belong to phase {ed_phase}, where the cavity is fullest "
                "and fits it better than at phase 0. `ed_phase` overrides this."
            )
            contour = replace(contour, notes=(*contour.notes, note))
    return replace(contour, phase=int(ed_phase or 0))


def with_directions(
    contour: Contour, *, septum: Direction | None = None, towards_base: Direction | None = None
) -> Contour:
    """The contour with the user's LPS directions to the mid-septum and, for a ring, the base."""
    for name, direction in (("septum", septum), ("base", towards_base)):
        if direction is not None and not (
            np.shape(direction) == (3,) and length(np.asarray(direction, float)) > 0
        ):
            raise InputError(f"The direction to the {name} must be three numbers, not all zero.")
    if towards_base is not None and contour.template.geometry == "ring":
        contour = replace(contour, towards_base=unit(np.asarray(towards_base, float)))
    if septum is not None:
        contour = replace(
            contour, septum=heart_frame(contour.endo, np.asarray(septum, float)).septum
        )
    return contour
