"""Decide what an opened input is: echo or MR, and for MR which views."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.slices import THINNEST_MR_MM, in_usual_order
from cardiotrack.image.cycle import cut_to_beat, find_beats
from cardiotrack.image.sequence import DIMS, grid_of, with_notes
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError
from cardiotrack.segment.echo_images import is_fan
from cardiotrack.segment.wall_profiles import wall_contrast

if TYPE_CHECKING:
    from cardiotrack.segment.views import Views

MODALITIES = ("echo", "mr", "tagged")

_THICK_SLICES = 2.5  # Times the pixel size. Echo volumes are resampled to nearly cubic voxels.
_CLEAR_CONTRAST = 0.15
_SURELY_ONE_BEAT = 40  # Phases. Fewer are tracked whole, whatever they hold.
_MOST_BYTES_HELD = 200 * 2**20


@dataclass(frozen=True, eq=False)
class Images:
    """An input that is ready to track."""

    modality: str
    sequence: xr.DataArray
    """The sequence whose grid and phases all outputs follow."""
    views: "Views | None" = None
    """For MR."""


def understand(
    opened: xr.DataArray | Study,
    contour: Contour | None = None,
    *,
    modality: str | None = None,
    series: Mapping[str, str] | None = None,
) -> Images:
    """Sort a study, or settle a sequence's modality, which a ``contour`` can help to show.

    ``series`` overrides the sorting, as in ``{"7": "3ch"}``.
    """
    if modality not in (None, *MODALITIES):
        raise InputError(f"There is no modality {modality!r}. Choose {', '.join(MODALITIES)}.")
    if isinstance(opened, Study):
        return _sorted_study(opened, modality, series)
    if series:
        raise InputError("`series` sorts a DICOM study, and this input is a single sequence.")
    check_sequence(opened)
    if modality is None:
        opened = with_modality(opened, contour)
        if (modality := opened.attrs.get("modality")) is None:
            raise InputError(
                f"{name_of(opened)} does not show whether it is echo or MR. "
                "Say which with `modality` echo, mr or tagged."
            )
    sequence = opened.assign_attrs(modality=modality)
    if modality == "echo":
        return Images(modality, sequence)
    from cardiotrack.mr.sorting import views_of_sequence

    views = views_of_sequence(in_usual_order(sequence), modality)
    return Images(modality, views.reference, views)


def check_sequence(sequence: xr.DataArray) -> None:
    if sequence.sizes.get("phase", 1) < 2:
        raise InputError(
            f"{name_of(sequence)} holds a single frame, and tracking needs at least two."
        )
    if sequence.dims != DIMS or "patient_frame" not in sequence.coords:
        raise InputError(
            f"A sequence has the axes {DIMS} and a place in the patient, as make_sequence gives. "
            "To keep one slice, select it as isel(z=[n])."
        )


def name_of(sequence: xr.DataArray) -> str:
    return str(sequence.attrs.get("source", "The sequence"))


def beats_of(sequence: xr.DataArray, anchor: int = 0) -> list[range]:
    """The phases of each whole beat, which starts where the heart is as it is at ``anchor``."""
    if sequence.sizes["phase"] <= _SURELY_ONE_BEAT or "first_phase" in sequence.attrs:
        return [range(sequence.sizes["phase"])]
    return find_beats(sequence, anchor=anchor)


def one_beat(sequence: xr.DataArray, ed_phase: int | None = None) -> xr.DataArray:
    """Of a recording of several beats, the one that starts at ED or else nearest to it."""
    anchor = ed_phase or 0
    beats = beats_of(sequence, anchor)
    nearest = min(beats, key=lambda beat: abs(beat.start - anchor))
    return cut_to_beat(sequence, nearest, of=len(beats))


def held_in_memory(sequence: xr.DataArray) -> xr.DataArray:
    """Several steps read the images, and unpacking them is slow. A large input stays on disk."""
    return sequence.persist() if sequence.nbytes <= _MOST_BYTES_HELD else sequence


def _sorted_study(study: Study, modality: str | None, series: Mapping[str, str] | None) -> Images:
    from cardiotrack.mr.sorting import sort_study

    if modality == "echo":
        raise InputError("The input is an MR study, so `modality` echo does not apply.")
    views = sort_study(study, overrides=series)
    return Images("mr" if views.short_axis or views.long_axis else "tagged", views.reference, views)


def with_modality(sequence: xr.DataArray, contour: Contour | None = None) -> xr.DataArray:
    """The sequence with the modality that its images show, if its header names none."""
    if "modality" in sequence.attrs or (shown := _shown_modality(sequence, contour)) is None:
        return sequence
    modality, sign = shown
    note = f"The images were taken as {modality}, since {sign}. `modality` overrides this."
    return with_notes(sequence, note).assign_attrs(modality=modality)


def _shown_modality(sequence: xr.DataArray, contour: Contour | None) -> tuple[str, str] | None:
    grid = grid_of(sequence)
    is_thick = grid.spacing.max() > max(_THICK_SLICES * np.median(grid.spacing), THINNEST_MR_MM)
    if (grid.is_plane or not is_thick) and is_fan(sequence):
        return "echo", "they fill a fan"
    from cardiotrack.image.tags import tag_waves

    stack = in_usual_order(sequence)
    first, grid = stack[0].values, grid_of(stack)
    if len(tag_waves(first, grid)):
        return "tagged", "they show tags"
    if is_thick:
        return "mr", "their slices are thick"
    contrast = 0.0 if contour is None else wall_contrast(first, grid, contour.endo)
    if abs(contrast) < _CLEAR_CONTRAST:
        return None
    return ("echo", "their blood is dark") if contrast > 0 else ("mr", "their blood is bright")
