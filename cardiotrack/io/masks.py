"""Turn a label mask, on any grid and for one phase or all, into a contour on a sequence."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.masks import (
    crop_to_content,
    enclosed_labels,
    identify_labels,
    structure_named,
)
from cardiotrack.arrays import Array
from cardiotrack.image.cycle import choose_ed
from cardiotrack.image.grid import THINNEST_MR_MM, Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.frames import slices_as_phases, without_extension
from cardiotrack.io.mesh import check_on_image, plane_geometry
from cardiotrack.io.recording import Recording
from cardiotrack.messages import InputError

LabelValues = Mapping[str, Any]
"""The values of ``cavity`` and ``myocardium``, where given."""

ED_TOLERANCE = 0.02  # Of the largest cavity: a cycle that starts at ED ends at much the same size.

_SMALLEST_CAVITY = 0.1  # Of the ring's area. Papillary muscles may be larger, but lie off centre.


def contour_of_mask(
    mask: Recording, sequence: xr.DataArray, labels: LabelValues, phase: int | None
) -> Contour:
    """Fit the template to one phase of a mask, whether or not it shares the images' grid."""
    grid = grid_of(sequence)
    recorded = sequence.attrs.get("recorded_phases", sequence.sizes["phase"])
    names: dict[int, str] = {}
    if "segments" in mask.attrs:
        values, names = _merge_segments(mask)
    else:
        if grid.is_plane and mask.shape == (1, recorded, *grid.shape[1:]):
            mask = slices_as_phases(mask)
        if mask.phases == 1:
            values = mask.frame(0)
        else:
            values, phase = _pick_phase(mask, sequence, labels, phase)
    values, labels, notes = _with_enclosed_cavity(as_labels(values), labels)
    labels = labels or _named_labels(values, mask.grid, names)
    if _shares_voxels(mask, sequence):
        contour = _fit(values, grid, sequence, labels)
        note = "The mask's header places it nowhere, so it was laid on the image voxel by voxel."
        stated = mask.grid.matches(grid) or "stated_affine" in sequence.attrs
        contour = replace(contour, notes=(*contour.notes, *[note] * (not stated)))
    else:
        contour = contour_from_other_grid(values, _respaced(mask.grid, sequence), sequence, labels)
    return replace(contour, phase=phase, notes=(*notes, *contour.notes))


def _fit(values: Array, grid: Grid, sequence: xr.DataArray, labels: LabelValues) -> Contour:
    modality = sequence.attrs.get("modality")
    is_mr = modality != "echo" if modality else grid_of(sequence).spacing[2] > THINNEST_MR_MM
    return fit_mask(values, grid, geometry=plane_geometry(sequence), is_mr=is_mr, **labels)


def as_labels(values: Array) -> Array:
    """Whole numbers in the smallest type that holds them."""
    whole = np.rint(values) if values.dtype.kind == "f" else values
    if whole is not values and np.abs(whole - values).max() > 0.01:
        raise InputError("This is not a label mask: it holds fractions.")
    low, high = int(whole.min()), int(whole.max())
    return whole.astype(
        np.result_type(np.min_scalar_type(low), np.min_scalar_type(high)), copy=False
    )


def _pick_phase(
    mask: Recording, sequence: xr.DataArray, labels: LabelValues, phase: int | None
) -> tuple[Array, int]:
    """The phase that was asked for, else the stated ED, else that of the largest cavity."""
    phases, first = sequence.sizes["phase"], sequence.attrs.get("first_phase", 0)
    if mask.phases == phases:
        first = 0
    elif mask.phases != sequence.attrs.get("recorded_phases"):
        raise InputError(f"The mask has {mask.phases} phases, and the images have {phases}.")
    stated = sequence.attrs.get("ed_phase")
    if phase is None and stated is not None and mask.frame(first + stated).any():
        phase = stated
    if phase is None:
        cavity, sizes = labels.get("cavity"), np.zeros(phases)
        for n in range(phases):
            if (values := mask.frame(first + n)).any():
                cavity = cavity or identify_labels(as_labels(values), mask.grid, **labels).cavity
                sizes[n] = np.count_nonzero(values == cavity)
        phase = choose_ed(sizes, tolerance=ED_TOLERANCE * sizes.max())
    return mask.frame(first + phase), phase


def _shares_voxels(mask: Recording, sequence: xr.DataArray) -> bool:
    """Whether the mask is on the sequence's grid, or has its shape and no geometry of its own."""
    grid = grid_of(sequence)
    stated = Grid(grid.shape, sequence.attrs.get("stated_affine", grid.affine))
    if mask.grid.shape != grid.shape:
        return False
    if "stored_axes" in sequence.attrs:  # Its voxels are no longer in the file's order.
        return mask.grid.matches(grid)
    if mask.grid.matches(grid) or mask.grid.matches(stated):
        return True
    axes = slice(2 if grid.is_plane else 3)
    spacing = mask.grid.spacing[axes]
    same_spacing = np.allclose(spacing, grid.spacing[axes], rtol=0.01)
    return _has_default_geometry(mask.grid) and (
        np.allclose(spacing, 1)
        or (_has_default_geometry(grid) and (same_spacing or not sequence.attrs["spacing_known"]))
    )


def _respaced(own: Grid, sequence: xr.DataArray) -> Grid:
    """The mask's grid, rescaled like the images' if the user replaced a spacing that they share."""
    stated = Grid(own.shape, sequence.attrs.get("stated_affine", own.affine))
    if "stated_affine" not in sequence.attrs or not np.allclose(own.spacing, stated.spacing, 0.01):
        return own
    return Grid(own.shape, grid_of(sequence).affine @ np.linalg.inv(stated.affine) @ own.affine)


def _has_default_geometry(grid: Grid) -> bool:
    return not grid.affine[:3, 3].any() and np.allclose(np.abs(grid.directions), np.eye(3))


def contour_from_other_grid(
    values: Array, own: Grid, sequence: xr.DataArray, labels: LabelValues
) -> Contour:
    """The contour of a mask whose grid is not the sequence's, with its labels resampled to that.

    It is fitted on the mask's own grid where possible, since resampling would change its volume.
    """
    grid = grid_of(sequence)
    to_own = (np.linalg.inv(own.affine) @ grid.affine)[[2, 1, 0, 3]][:, [2, 1, 0, 3]]
    resampled = ndimage.affine_transform(
        values, to_own, output_shape=grid.shape, order=0, mode="grid-constant"
    )
    if values.any() and not resampled.any():
        raise InputError("The mask lies off the image. Was it drawn on another one?")
    if grid.is_plane != own.is_plane:
        contour = _fit(resampled, grid, sequence, labels)
    else:
        contour = _fit(values, own, sequence, labels)
        check_on_image(contour.endo, grid)
    assert contour.labels is not None
    return replace(
        contour,
        labels=replace(contour.labels, values=resampled, grid=grid),
        notes=(*contour.notes, "The mask is on another grid than the image, and was resampled."),
    )


def phase_in_name(stem: str, sequence: xr.DataArray) -> int | None:
    """The phase that a name such as ``patient01_frame04_gt`` or ``4CH_ED_gt`` states."""
    attrs = sequence.attrs
    if "frame_numbers" in attrs:
        for phase, name in enumerate(attrs["files"]):
            if re.match(re.escape(without_extension(name)) + r"(?!\d)", stem):
                return phase
    elif "es_phase" in attrs and (numbered := re.search(r"_frame(\d+)_gt", stem)):
        return int(numbered[1]) - 1  # ACDC counts from 1.
    named = re.search(r"(?<![a-z0-9])(ed|es)(?![a-z0-9])", stem)
    return attrs.get(f"{named[1]}_phase") if named else None


def _with_enclosed_cavity(
    values: Array, labels: Mapping[str, int]
) -> tuple[Array, Mapping[str, int], tuple[str, ...]]:
    """The mask, its labels and a note, with the inside of a lone ring labelled as the cavity.

    Taken for a cavity with a hole, the ring would give the epicardium's strain as endocardial.
    """
    present = np.unique(values[values != 0])
    if len(present) != 1 or "cavity" in labels:
        return values, labels, ()
    wall = int(present[0])
    if labels.get("myocardium", wall) != wall:
        return values, labels, ()
    inside = _inside_of_ring(values == wall)
    if inside is None:
        if "myocardium" in labels:
            raise InputError(
                "The mask holds the myocardium alone, and not as a closed ring in one slice. "
                "Label the cavity as well."
            )
        return values, labels, ()
    cavity = 2 if wall == 1 else 1
    note = (
        f"The mask is a ring, so label {wall} was taken as the myocardium, "
        f"and its inside became the cavity with label {cavity}."
    )
    filled = np.where(inside, cavity, values).astype(values.dtype)
    return filled, {"cavity": cavity, "myocardium": wall}, (note,)


def _inside_of_ring(wall: Array) -> Array | None:
    """The hole at the centre of a mask that lies in one slice."""
    slices = np.flatnonzero(wall.any(axis=(1, 2)))
    if len(slices) > 1:
        return None
    ring = wall[slices[0]]
    solid = ndimage.binary_fill_holes(ring)
    holes, _ = ndimage.label(solid & ~ring)
    central = holes[tuple(np.rint(ndimage.center_of_mass(solid)).astype(int))]
    inside = np.zeros_like(wall)
    inside[slices[0]] = holes == central
    return inside if central and inside.sum() > _SMALLEST_CAVITY * ring.sum() else None


def _merge_segments(segmentation: Recording) -> tuple[Array, dict[int, str]]:
    """A 3D Slicer segmentation's layers as one mask, and the name of each label that it holds."""
    segments = segmentation.attrs["segments"]
    layers = [segmentation.frame(layer) for layer in range(segmentation.phases)]
    stored = [value for _, _, value in segments]
    labels = stored if len(set(stored)) == len(stored) else range(1, len(stored) + 1)
    regions = {
        label: layers[layer] == value
        for label, (_, layer, value) in zip(labels, segments, strict=True)
    }
    merged = np.zeros(segmentation.shape[1:], np.min_scalar_type(max(labels)))
    # The largest first, so that a filled epicardium does not hide the cavity.
    for label in sorted(regions, key=lambda label: -np.count_nonzero(regions[label])):
        merged[regions[label]] = label
    names = zip(labels, (name for name, _, _ in segments), strict=True)
    return merged, {label: name for label, name in names if (merged == label).any()}


def _named_labels(values: Array, grid: Grid, names: dict[int, str]) -> LabelValues:
    """The cavity's label from the segments' names, unless a wall around it identifies it."""
    if not names or enclosed_labels(*crop_to_content(values, grid)):
        return {}
    roles = {label: structure_named(name) for label, name in names.items()}
    if set(roles.values()) == {"other"}:
        raise InputError(
            f"None of the segments {list(names.values())} is named as the left ventricle. "
            "If one is its cavity, give that value with `labels`."
        )
    for role in ("cavity", "ventricle"):
        if len(found := [label for label in roles if roles[label] == role]) == 1:
            return {"cavity": found[0]}
    return {}
