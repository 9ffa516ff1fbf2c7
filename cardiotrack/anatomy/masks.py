"""Read a label mask: tell which labels are the cavity and wall, repair both, find the septum."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.axes import HeartFrame
from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, LabelMap
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid, thick_axis
from cardiotrack.messages import CaseWarning, InputError

_MOST_LABELS = 32
_SURROUNDED = 0.5  # Of a border. An apical cavity's is open at the valve.
_TOUCHING = 0.03
_CLOSED = 0.9

_STRUCTURES = {
    "other": r"\b(sa)?(rv|la\b|ra\b|[lr]a(bp|endo))|right|atri|aort|papil|tricusp|pulmon",
    "valve": r"mitral|\bmv\b",
    "wall": r"myo|wall|epi|scar|\blvm\b|ocontour",
    "cavity": r"cav|blood|pool|endo|lumen|\blv(bp|c)\b|icontour",
    "ventricle": r"\blv\b|left ?ventric",
}
_FEWEST_VOXELS = 12
# Shares of the cavity that a repair may change before it gets a note, and a warning.
_NOTE_SHARE, _WARNING_SHARE = 0.005, 0.05


def structure_named(name: str) -> str | None:
    """Which kind of structure a segment's or a contour's name stands for, if any.

    >>> [structure_named(name) for name in ("LVBP", "SAX_LV_EPICARDIAL", "RVendo", "Segment_1")]
    ['cavity', 'wall', 'other', None]
    """
    words = re.sub(r"[^a-z]+", " ", name.casefold())
    return next((kind for kind, pattern in _STRUCTURES.items() if re.search(pattern, words)), None)


def identify_labels(
    values: Array, grid: Grid, *, cavity: int | None = None, myocardium: int | None = None
) -> LabelMap:
    """Name the labels, and refuse given names that the shapes contradict.

    The cavity is the only label, or the one that others surround.
    """
    if not values.any():
        raise InputError("The mask is empty.")
    part, part_grid = crop_to_content(values, grid)
    found = np.unique(part[part != 0])
    if len(found) > _MOST_LABELS or not np.array_equal(found, np.round(found)):
        raise InputError(f"This is not a label mask: it holds {len(found)} values or fractions.")
    present = [int(label) for label in found]
    for role, label in (("cavity", cavity), ("myocardium", myocardium)):
        if label is not None and label not in present:
            raise InputError(f"The mask has no label {label} for the {role}. It holds {present}.")
    if cavity is not None and cavity == myocardium:
        raise InputError(f"Label {cavity} cannot be both the cavity and the myocardium.")

    enclosed = enclosed_labels(part, part_grid)
    if cavity is None:
        others = [label for label in enclosed or present if label != myocardium]
        if not others or (not enclosed and len(others) > 1):
            raise InputError(
                f"Cannot tell which of the mask's labels {present} is the left ventricle's cavity. "
                "Name it with `labels`, as in cavity=3,myocardium=2."
            )
        cavity = others[0]
    elif enclosed and cavity not in enclosed:
        raise InputError(
            f"Label {cavity} is not the left ventricle's cavity, since no wall surrounds it. "
            f"Label {enclosed[0]} looks like the cavity. Correct `labels`, or leave it out."
        )
    wall = _wall_labels(part, part_grid, cavity)
    if myocardium is not None and myocardium not in wall:
        if wall or _contacts(part, part_grid, [cavity]).get(myocardium, 0) < _TOUCHING:
            likely = f" Label {wall[0]} looks like the myocardium." if wall else ""
            raise InputError(f"Label {myocardium} is no wall around label {cavity}.{likely}")
    elif wall:
        myocardium = myocardium or wall[0]
    return LabelMap(values, grid, cavity, myocardium, tuple(n for n in wall if n != myocardium))


def _contacts(values: Array, grid: Grid, labels: list[int]) -> dict[int, float]:
    """The share of these labels' common border that each other one covers."""
    beyond = neighbours(values, np.isin(values, labels), grid)
    others, counts = np.unique(beyond[beyond != 0], return_counts=True)
    return dict(zip(others.astype(int).tolist(), counts / len(beyond), strict=True))


def _radius(region: Array, grid: Grid) -> float:
    """Of the widest circle that fits into the region's largest slice, in pixels."""
    axis = thick_axis(grid)
    slices = np.moveaxis(region, 0 if axis is None else 2 - axis, 0)
    return float(ndimage.distance_transform_edt(slices[slices.sum(axis=(1, 2)).argmax()]).max())


def enclosed_labels(values: Array, grid: Grid) -> list[int]:
    """The labels that could be a cavity within its wall, the likeliest first.

    Papillary muscles and scar may be surrounded too, but they are narrower than the cavity.
    ``values`` must not touch its grid's edge.
    """
    present = np.unique(values[values != 0]).astype(int).tolist()
    covered = {label: sum(_contacts(values, grid, [label]).values()) for label in present}
    # The wall's own border is half covered by the cavity, and further by other chambers.
    least = max(_SURROUNDED, 0.8 * max(covered.values()))
    enclosed = [label for label in present if covered[label] > least]
    if len(enclosed) < 2:
        return enclosed
    radii = {label: _radius(values == label, grid) for label in enclosed}
    widest = sorted(enclosed, key=lambda label: -radii[label])
    return [label for label in widest if radii[label] > radii[widest[0]] / 2]


def _wall_labels(values: Array, grid: Grid, cavity: int) -> list[int]:
    """The labels that make up a wall around the cavity, the largest first, if there is one."""
    contacts = _contacts(values, grid, [cavity])
    if sum(contacts.values()) <= _SURROUNDED:
        return []
    others = [int(label) for label in np.unique(values) if label not in (0, cavity)]
    if len(others) == 1:
        return others
    sizes = {label: np.count_nonzero(values == label) for label in others}
    distance = ndimage.distance_transform_edt(values != cavity, grid.spacing[::-1])

    def reach(labels: list[int]) -> float:
        return float(np.percentile(distance[np.isin(values, labels)], 90))

    # An atrium or the aorta touches the cavity too, but reaches much further from it.
    reaches = {label: reach([label]) for label in contacts if contacts[label] > _TOUCHING}
    weights = [contacts[label] for label in reaches]
    usual = np.quantile(list(reaches.values()), 0.5, weights=weights, method="inverted_cdf")
    pixel = grid.spacing[:2].min()
    thickest = max(1.5 * usual, 0.6 * pixel * _radius(values == cavity, grid))
    wall = [label for label in reaches if reaches[label] <= thickest]
    # An atrium that the picture cuts short closes the wall too. But a scar that does so lies
    # against muscle on both its sides, all through its thickness.
    if grid.is_plane and sum(contacts[label] for label in wall) > _CLOSED:
        sides = {n: np.isin(neighbours(values, values == n, grid), wall).sum() for n in wall}
        heights = {n: pixel * sides[n] / reaches[n] for n in wall if contacts[n] < _SURROUNDED}
        if heights and min(heights.values()) < 1.5:
            wall.remove(min(heights, key=heights.__getitem__))
    # Muscle may lie outside a scar, and a scar within the muscle or along its outside.
    around, inner = _contacts(values, grid, [cavity, *wall]), sum(sizes[label] for label in wall)
    wall += [n for n in around if around[n] > _SURROUNDED and inner < sizes[n] < 10 * inner]
    outermost = 1.2 * reach(wall)
    for label in set(others) - set(wall):
        against = sum(share for n, share in _contacts(values, grid, [label]).items() if n in wall)
        if against > _SURROUNDED / 2 and reach([label]) < outermost:
            wall.append(label)
    return sorted(wall, key=lambda label: -sizes[label])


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
    classes[np.isin(labels.values, labels.wall)] = MYOCARDIUM
    classes, grid = crop_to_content(classes, labels.grid)
    notes: list[str] = []
    warnings: list[CaseWarning] = []
    if labels.more_wall:
        notes.append(f"The labels {sorted(labels.wall)} together were taken as the wall.")
    if bridged := _bridge_slices(classes, grid):
        notes.append(
            f"The mask skips {bridged} of its slices, which took their neighbours' labels."
        )
    labelled = classes == CAVITY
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
    with_wall = (
        None if labels.myocardium is None else _largest_filled(cavity | (classes == MYOCARDIUM))
    )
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
        if high - low > 1 and ((slices[low] == CAVITY) & (slices[high] == CAVITY)).any():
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
