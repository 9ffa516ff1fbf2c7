"""Repair the cavity and wall of a label mask, and find its septum."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.axes import HeartFrame
from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.messages import CaseWarning, InputError

_CAVITY, _WALL = 1, 2
_FEWEST_VOXELS = 12
# Shares of the cavity that a repair may change before it gets a note, and a warning.
_NOTE_SHARE, _WARNING_SHARE = 0.005, 0.05


def crop_to_content(values: Array, grid: Grid) -> tuple[Array, Grid]:
    """The box around what is not zero, with a margin of three voxels. One slice stays a plane."""
    occupied = [np.flatnonzero(values.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    box = tuple(slice(found[0], found[-1] + 1) for found in occupied)
    margins = np.array([0 if len(occupied[0]) == 1 else 3, 3, 3])
    part = np.pad(values[box], np.column_stack([margins, margins]))
    origin = grid.to_lps((np.array([side.start for side in box]) - margins)[::-1])
    return part, Grid.from_axes(part.shape, grid.affine[:3, :3], origin)


def neighbours(values: Array, inside: Array, grid: Grid) -> Array:
    """The value beyond each face of the region ``inside``, which must not touch the grid's edge.

    Thick or lone slices were labelled one by one, so only faces within a slice count.
    """
    axes = [n for n in range(3) if 2 - n != (2 if len(values) == 1 else thick_axis(grid))]
    return np.concatenate(
        [values[np.roll(inside, step, axis) & ~inside] for axis in axes for step in (-1, 1)]
    )


def septum_from_labels(labels: LabelMap, frame: HeartFrame) -> tuple[Floats, int] | None:
    """The direction and label of the right ventricle: a large label beside the wall."""
    values, grid = crop_to_content(labels.values, labels.grid)
    is_left = np.isin(values, [labels.cavity, *labels.wall])
    others = np.argwhere((values != 0) & ~is_left)
    offsets = grid.to_lps(others[:, ::-1].astype(float)) - frame.base
    depth = offsets @ frame.towards_apex
    # Above this level lie the atria and the outflow tracts.
    is_beside = (depth >= 0.25 * frame.length) & (depth <= 0.8 * frame.length)
    is_beside |= frame.length == 0
    found, counts = np.unique(values[tuple(others[is_beside].T)], return_counts=True)
    large = found[counts > 0.08 * np.count_nonzero(values == labels.cavity)]
    if len(large) != 1:
        return None
    chosen = is_beside & (values[tuple(others.T)] == large[0])
    directions = unit(across(offsets[chosen], frame.towards_apex))
    mean = directions.mean(axis=0)
    if length(mean) < 0.6:
        return None
    # The mid-septum is halfway between the insertions, wherever the bulk of the ventricle lies.
    ahead = unit(mean)
    aside = np.cross(frame.towards_apex, ahead)
    middle = np.percentile(np.arctan2(directions @ aside, directions @ ahead), [1, 99]).mean()
    return np.cos(middle) * ahead + np.sin(middle) * aside, int(large[0])


@dataclass(frozen=True, eq=False)
class VentricleMask:
    """The cavity, and the cavity with its wall, on a small grid whose edge they do not touch."""

    cavity: Array
    with_wall: Array | None
    grid: Grid
    notes: tuple[str, ...]
    warnings: tuple[CaseWarning, ...]


def repair_mask(labels: LabelMap) -> VentricleMask:
    """Keep the cavity's and the wall's largest piece, fill holes and bridge skipped slices."""
    classes = (labels.values == labels.cavity).astype(np.uint8)
    classes[np.isin(labels.values, labels.wall)] = _WALL
    classes, grid = crop_to_content(classes, labels.grid)
    notes: list[str] = []
    warnings: list[CaseWarning] = []
    if labels.more_wall:
        notes.append(f"The labels {sorted(labels.wall)} together were taken as the wall.")
    if bridged := _bridge_slices(classes, grid):
        notes.append(
            f"The mask skips {bridged} of its slices, which took their neighbours' labels."
        )
    labelled = classes == _CAVITY
    cavity = _largest_filled(labelled)
    if cavity.sum() < _FEWEST_VOXELS:
        raise InputError(
            f"The mask's cavity (label {labels.cavity}) is too small to be a ventricle: "
            f"its largest piece has {cavity.sum()} voxels."
        )
    if (stray := (labelled & ~cavity).sum() / labelled.sum()) > _NOTE_SHARE:
        remark = f"{stray:.1%} of the mask's cavity lay apart from the rest and was left out."
        if stray > _WARNING_SHARE:
            warnings.append(CaseWarning("mask-in-pieces", remark))
        else:
            notes.append(remark)
    if (holes := (cavity & ~labelled).sum() / labelled.sum()) > _NOTE_SHARE:
        notes.append(f"Holes in the mask's cavity were filled, which added {holes:.1%}.")
    if _reaches_edge(labels):
        notes.append("The cavity reaches the edge of the image, so part of it may be missing.")
    with_wall = None if labels.myocardium is None else _largest_filled(cavity | (classes == _WALL))
    return VentricleMask(cavity, with_wall, grid, tuple(notes), tuple(warnings))


def _reaches_edge(labels: LabelMap) -> bool:
    """A stack's first and last slices do not count: it is planned to end where the cavity does."""
    through = 2 if labels.grid.is_plane else thick_axis(labels.grid)
    edges = (labels.values.take([0, -1], 2 - axis) for axis in range(3) if axis != through)
    return any((edge == labels.cavity).any() for edge in edges)


def _bridge_slices(classes: Array, grid: Grid) -> int:
    """Fill, in place, empty thick slices in the middle of the cavity, and count them."""
    if (axis := thick_axis(grid)) is None:
        return 0
    slices, count = np.moveaxis(classes, 2 - axis, 0), 0
    for low, high in pairwise(np.flatnonzero(slices.any(axis=(1, 2)))):
        if high - low > 1 and ((slices[low] == _CAVITY) & (slices[high] == _CAVITY)).any():
            for n in range(low + 1, high):
                slices[n] = slices[low if n - low < high - n else high]
                count += 1
    return count


def largest_part(mask: Array, weights: Floats | None = None) -> Array:
    """The connected component with the most voxels, or with the greatest sum of ``weights``."""
    parts, count = ndimage.label(mask)
    if count < 2:
        return parts == 1
    sizes = np.bincount(parts.ravel(), None if weights is None else weights.ravel())
    return parts == 1 + sizes[1:].argmax()


def _largest_filled(mask: Array) -> Array:
    """The largest connected piece, with its holes filled."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    largest = pieces == np.bincount(pieces[mask]).argmax()
    around, _ = ndimage.label(~largest)
    return around != around[0, 0, 0]
