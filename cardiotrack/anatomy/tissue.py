"""Take the cavity and the wall out of a label mask, each as one solid piece."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.labels import crop_to_content
from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.arrays import Array
from cardiotrack.image.grid import Grid
from cardiotrack.messages import CaseWarning, InputError

_BLOOD, _WALL = 1, 2
_FEWEST_VOXELS = 12
# Shares of the cavity that a repair may change without a note, and without a doubt.
_SLIGHT, _GRAVE = 0.005, 0.05


@dataclass(frozen=True, eq=False)
class Tissue:
    """The cavity, and the cavity with its wall, on a small grid whose edge they do not touch."""

    blood: Array
    whole: Array | None
    grid: Grid
    notes: tuple[str, ...]
    warnings: tuple[CaseWarning, ...]


def tissue_of(labels: LabelMap) -> Tissue:
    kinds = (labels.values == labels.cavity).astype(np.uint8)
    if labels.myocardium is not None:
        kinds[labels.values == labels.myocardium] = _WALL
    kinds, grid = _as_plane_if_flat(*crop_to_content(kinds, labels.grid))
    notes: list[str] = []
    warnings: list[CaseWarning] = []
    if bridged := _bridge_slices(kinds, grid):
        notes.append(
            f"The mask skips {bridged} of its slices, which took their neighbours' labels."
        )
    labelled = kinds == _BLOOD
    blood = _solid(labelled)
    if blood.sum() < _FEWEST_VOXELS:
        raise InputError(
            f"The mask's cavity (label {labels.cavity}) is too small to be a ventricle: "
            f"its largest piece has {blood.sum()} voxels."
        )
    if (stray := (labelled & ~blood).sum() / labelled.sum()) > _SLIGHT:
        remark = f"{stray:.1%} of the mask's cavity lay apart from the rest and was left out."
        if stray > _GRAVE:
            warnings.append(CaseWarning("mask-in-pieces", remark))
        else:
            notes.append(remark)
    if (holes := (blood & ~labelled).sum() / labelled.sum()) > _SLIGHT:
        notes.append(f"Holes in the mask's cavity were filled, which added {holes:.1%}.")
    if _reaches_edge(labels):
        notes.append("The cavity reaches the edge of the image, so part of it may be missing.")
    whole = None if labels.myocardium is None else _solid(blood | (kinds == _WALL))
    return Tissue(blood, whole, grid, tuple(notes), tuple(warnings))


def _reaches_edge(labels: LabelMap) -> bool:
    """A stack's first and last slices do not count: it is planned to end where the cavity does."""
    through = 2 if labels.grid.is_plane else thick_axis(labels.grid)
    edges = (labels.values.take([0, -1], 2 - axis) for axis in range(3) if axis != through)
    return any((edge == labels.cavity).any() for edge in edges)


def _as_plane_if_flat(kinds: Array, grid: Grid) -> tuple[Array, Grid]:
    filled = np.flatnonzero(kinds.any(axis=(1, 2)))
    if len(filled) > 1:
        return kinds, grid
    z = slice(filled[0], filled[0] + 1)
    return kinds[z], grid.crop({"z": z, "y": slice(0, grid.shape[1]), "x": slice(0, grid.shape[2])})


def _bridge_slices(kinds: Array, grid: Grid) -> int:
    """Fill, in place, empty thick slices in the middle of the cavity, and count them."""
    if (axis := thick_axis(grid)) is None:
        return 0
    slices, count = np.moveaxis(kinds, 2 - axis, 0), 0
    for low, high in pairwise(np.flatnonzero(slices.any(axis=(1, 2)))):
        if high - low > 1 and ((slices[low] == _BLOOD) & (slices[high] == _BLOOD)).any():
            for n in range(low + 1, high):
                slices[n] = slices[low if n - low < high - n else high]
                count += 1
    return count


def _solid(mask: Array) -> Array:
    """The largest connected piece, with its holes filled."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    largest = pieces == np.bincount(pieces[mask]).argmax()
    around, _ = ndimage.label(~largest)
    return around != around[0, 0, 0]
