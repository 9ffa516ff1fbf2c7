"""The first stages: read the input, and classify it as echo or as MR's views."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.image.grid import THINNEST_MR_MM
from cardiotrack.image.sector import is_fan
from cardiotrack.image.sequence import DIMS, grid_of, in_usual_order, name_of, with_notes
from cardiotrack.io.sequence import open_input, open_source
from cardiotrack.io.source import Source
from cardiotrack.io.study import Study
from cardiotrack.io.units import with_units
from cardiotrack.messages import InputError
from cardiotrack.pipeline.record import FilePath
from cardiotrack.pipeline.saved import pixel_digest
from cardiotrack.segment.echo_view import shows_ventricle
from cardiotrack.segment.network import load_network
from cardiotrack.segment.phases import Segmentation, segment_phases
from cardiotrack.segment.wall_profiles import wall_contrast

if TYPE_CHECKING:
    from cardiotrack.segment.views import Views

Input = FilePath | xr.DataArray | Study

READING_OPTIONS: tuple[str, ...] = (
    "spacing",
    "frame_ms",
    "beat",
    "modality",
    "view",
    "cycle",
    "series",
)

_THICK_SLICES = 2.5  # Times the pixel size. Echo volumes are resampled to nearly cubic voxels.
_CLEAR_CONTRAST = 0.15
_MOST_BYTES_HELD = 200 * 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """An input that is ready to track."""

    modality: str
    sequence: xr.DataArray
    """The sequence whose grid and phases all outputs follow."""
    views: "Views | None" = None
    """For MR."""
    first_phase: int = 0
    """Where the sequence begins in what was read, if that held several beats."""
    segmentations: dict[str, Segmentation] | None = None
    """By view, if the search for beats has made them."""

    @cached_property
    def digest(self) -> str:
        return pixel_digest(self.sequence)

    def __repr__(self) -> str:
        return f"<Images: {self.modality}, {' x '.join(map(str, self.sequence.shape))}>"


def read(
    source: Input | Images | Source, record: Mapping[str, Any], *, root: Path | None = None
) -> xr.DataArray | Images:
    """A sorted study, or a sequence with all that the record and its own images say of it.

    A sequence may still hold several beats, and lack a modality that only a contour can show.
    """
    spacing, frame_ms = record.get("spacing"), record.get("frame_ms")
    if isinstance(source, Images):
        return source
    if isinstance(source, xr.DataArray):
        check_sequence(source)
        opened: xr.DataArray | Study = with_units(source, spacing, frame_ms)
    elif isinstance(source, Study):
        series = (with_units(one, spacing, frame_ms) for one in source.series)
        opened = replace(source, series=tuple(series))
    elif isinstance(source, Source):
        opened = open_source(source, spacing, frame_ms)
    else:
        opened = open_input(source, spacing=spacing, frame_ms=frame_ms, root=root)
    if isinstance(opened, Study):
        return _sorted_study(opened, record)
    if record.get("series"):
        raise InputError("`series` sorts a study or an exam, and this input is a single sequence.")
    if record.get("view", "sa") != "sa" and not grid_of(opened).is_plane:
        raise InputError(f"`view` {record['view']} names one plane, and the input is a volume.")
    stated = {name: record[name] for name in ("modality", "view") if name in record}
    if "cycle" in record:
        stated["full_cycle"] = record["cycle"] == "full"
    return with_modality(opened.assign_attrs(stated))


def sequence_of(opened: xr.DataArray | Images) -> xr.DataArray:
    return opened.sequence if isinstance(opened, Images) else opened


def classify(
    opened: xr.DataArray | Images, contour: Contour | None = None, *, hold: bool = True
) -> Images:
    """The whole recording as echo or as MR's views, in memory if it is small enough to ``hold``."""
    if isinstance(opened, Images):
        return opened
    sequence = with_modality(held(opened) if hold else opened, contour)
    if "modality" not in sequence.attrs and (seen := _recognised_modality(sequence)):
        sequence = _taken_as(sequence, seen, "only that network recognises a heart in them")
    if "modality" not in sequence.attrs:
        raise InputError(
            f"{name_of(opened)} does not show whether it is echo or MR. "
            "Say which with `modality`: echo, mr or tagged."
        )
    return images_of(sequence)


def held(sequence: xr.DataArray) -> xr.DataArray:
    """Several steps read the images, and unpacking them is slow. A large input stays on disk."""
    return sequence.persist() if sequence.nbytes <= _MOST_BYTES_HELD else sequence


def images_of(sequence: xr.DataArray) -> Images:
    """For a sequence whose modality is known."""
    if (modality := sequence.attrs["modality"]) == "echo":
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


def _sorted_study(study: Study, record: Mapping[str, Any]) -> Images:
    from cardiotrack.mr.sorting import sort_study

    if "view" in record or "cycle" in record:
        raise InputError("`view` and `cycle` describe one sequence. For a study, use `series`.")
    if record.get("modality") == "echo":
        raise InputError("The input is an MR study, so its `modality` cannot be echo.")
    views = sort_study(study, overrides=record.get("series"))
    return Images("mr" if views.short_axis or views.long_axis else "tagged", views.reference, views)


def with_modality(sequence: xr.DataArray, contour: Contour | None = None) -> xr.DataArray:
    """The sequence with the modality that its images show, if its header names none."""
    if "modality" in sequence.attrs or (shown := _shown_modality(sequence, contour)) is None:
        return sequence
    return _taken_as(sequence, *shown)


def _taken_as(sequence: xr.DataArray, modality: str, sign: str) -> xr.DataArray:
    note = f"The images were taken as {modality}, since {sign}. `modality` overrides this."
    return with_notes(sequence, note).assign_attrs(modality=modality)


def _recognised_modality(sequence: xr.DataArray) -> str | None:
    """The modality whose network sees a ventricle in a plane, if just one does."""
    if not grid_of(sequence).is_plane:
        return None
    few = sequence[:: max(1, len(sequence) // 4)]
    seen = [
        name for name in ("echo", "mr") if shows_ventricle(segment_phases(few, load_network(name)))
    ]
    return seen[0] if len(seen) == 1 else None


def _shown_modality(sequence: xr.DataArray, contour: Contour | None) -> tuple[str, str] | None:
    grid = grid_of(sequence)
    thinnest = THINNEST_MR_MM if grid.is_plane else 0  # A stack shows itself at any scale.
    is_thick = grid.spacing.max() > max(_THICK_SLICES * np.median(grid.spacing), thinnest)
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
