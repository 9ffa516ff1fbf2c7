"""Tell which labels of a mask are the left ventricle's cavity and wall, by shape or by name."""

import re

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.masks import crop_to_content, neighbours
from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.arrays import Array
from cardiotrack.image.grid import Grid
from cardiotrack.messages import InputError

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
