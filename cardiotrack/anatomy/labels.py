"""Tell which labels of a mask are the left ventricle's."""

import numpy as np

from cardiotrack.anatomy.axes import HeartFrame
from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.messages import InputError

_MOST_LABELS = 32


def crop_to_content(values: Array, grid: Grid, *, margin: int = 3) -> tuple[Array, Grid]:
    """The box around what is not zero, with ``margin`` empty voxels on every side of it."""
    occupied = [np.flatnonzero(values.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    box = tuple(slice(found[0], found[-1] + 1) for found in occupied)
    margins = np.array([0 if grid.is_plane else margin, margin, margin])
    part = np.pad(values[box], np.column_stack([margins, margins]))
    origin = grid.to_lps((np.array([side.start for side in box]) - margins)[::-1])
    return part, Grid.from_axes(part.shape, grid.affine[:3, :3], origin)


def neighbours(values: Array, inside: Array, grid: Grid) -> Array:
    """The value beyond each face of the region ``inside``, which must not touch the grid's edge.

    Thick or lone slices were labelled one by one, so only faces within a slice count.
    """
    is_flat = np.count_nonzero(values.any(axis=(1, 2))) == 1
    axes = [n for n in range(3) if 2 - n != (2 if is_flat else thick_axis(grid))]
    return np.concatenate(
        [values[np.roll(inside, step, axis) & ~inside] for axis in axes for step in (-1, 1)]
    )


def _surrounding_label(values: Array, grid: Grid, label: int) -> tuple[float, int]:
    """The share of a label's border that one other label covers, and that label."""
    beyond = neighbours(values, values == label, grid)
    others, counts = np.unique(beyond[beyond != 0], return_counts=True)
    return (counts.max() / len(beyond), int(others[counts.argmax()])) if len(others) else (0.0, 0)


def identify_labels(
    values: Array, grid: Grid, *, cavity: int | None = None, myocardium: int | None = None
) -> LabelMap:
    """Name the labels. The cavity is the only label, or the one that another surrounds."""
    if not values.any():
        raise InputError("The mask is empty.")
    part, _ = crop_to_content(values, grid)
    found = np.unique(part[part != 0])
    if len(found) > _MOST_LABELS or not np.array_equal(found, np.round(found)):
        raise InputError(f"This is not a label mask: it holds {len(found)} values or fractions.")
    present = [int(label) for label in found]
    for role, label in (("cavity", cavity), ("myocardium", myocardium)):
        if label is not None and label not in present:
            raise InputError(f"The mask has no label {label} for the {role}. It holds {present}.")
    if cavity is not None and cavity == myocardium:
        raise InputError(f"Label {cavity} cannot be both the cavity and the myocardium.")
    if cavity is None:
        cavity = _find_cavity(part, grid, [n for n in present if n != myocardium], myocardium)
    if myocardium is None:
        share, around = _surrounding_label(part, grid, cavity)
        myocardium = around if share > 0.5 else None
    return LabelMap(values, grid, cavity, myocardium)


def _find_cavity(values: Array, grid: Grid, candidates: list[int], myocardium: int | None) -> int:
    if len(candidates) == 1:
        return candidates[0]
    surrounded = {}
    for label in candidates:
        share, around = _surrounding_label(values, grid, label)
        if share > 0.5 and myocardium in (None, around):
            surrounded[label] = around
    # Papillary muscles or a scar may be surrounded too, but they are smaller than the cavity.
    cavities = [label for label in surrounded if surrounded[label] not in surrounded]
    if not cavities:
        raise InputError(
            f"Cannot tell which of the mask's labels {candidates} is the left ventricle's cavity. "
            "Name it with `labels`, as in cavity=3,myocardium=2."
        )
    return max(cavities, key=lambda label: np.count_nonzero(values == label))


def septum_from_labels(labels: LabelMap, frame: HeartFrame) -> tuple[Floats, int] | None:
    """The direction and label of the right ventricle: a large label beside the wall."""
    values, grid = crop_to_content(labels.values, labels.grid)
    is_left = np.isin(values, [labels.cavity, labels.myocardium or labels.cavity])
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
