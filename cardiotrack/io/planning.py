"""Which slices the operator planned as one stack, and which of them were taken again.

A slice that breathing or an ectopic beat spoilt is repeated, often a few mm or degrees off, and so
is a whole stack. Other scans are planned on the same planes, and differ in their protocol.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.sequence import grid_of

PARALLEL, REPLANNED = 2.0, 20.0
"""Degrees between the slices of one plan, and between two plans of one stack."""
OFF_GRID = 0.15  # Of the slice distance: more than positions rounded to whole millimetres give.

_MOST_TILT = 8.0  # Degrees by which a slice may lean and still stand for its place in a stack.
_SAME_HEIGHT = 0.2  # Of the slice's thickness.
_OVERLAPPING = 0.9  # Of the slice's thickness.
_ROUNDED_MM = 1.1  # The error of a distance between positions that were rounded to whole mm.
_MOSTLY, _NEARLY_ALL = 0.6, 0.75
_WIDEST_GAP_MM = 20.0
_SAME_PROTOCOL = (1.5, 1.3, 1.3, 1.6, 2.0)
"""The factors by which phase count, pixel size, thickness, echo time and flip angle may differ."""


@dataclass(frozen=True, eq=False)
class UnusedSlice:
    """A slice that tracking leaves out."""

    sequence: xr.DataArray
    reason: str


def series_name(piece: xr.DataArray) -> str:
    """The series number, or the name that sorting gave to a series without one."""
    return str(piece.attrs.get("series_number", piece.attrs.get("series_name", "")))


def depths(slices: Sequence[xr.DataArray], direction: Floats) -> Floats:
    """How far along ``direction`` each slice's centre lies."""
    return np.array([grid_of(piece).corners().mean(axis=0) @ direction for piece in slices])


def ordered_along(slices: Sequence[xr.DataArray], direction: Floats) -> list[xr.DataArray]:
    return [slices[index] for index in np.argsort(depths(slices, direction), kind="stable")]


def parallel_groups(
    series: Iterable[xr.DataArray], degrees: float = PARALLEL
) -> list[list[xr.DataArray]]:
    """Slices that share their orientation to within ``degrees``, the largest group first."""
    slices, groups = list(series), []
    normals = np.array([grid_of(piece).normal for piece in slices]).reshape(-1, 3)
    tilts = np.degrees(np.arccos(abs(normals @ normals.T).clip(max=1)))
    is_left = np.ones(len(slices), bool)
    while is_left.any():
        seed = np.argmax(is_left * ((tilts < PARALLEL) & is_left).sum(axis=1))
        members = np.flatnonzero(is_left & (tilts[seed] < degrees))
        groups.append([slices[n] for n in members])
        is_left[members] = False
    return sorted(groups, key=len, reverse=True)


def same_protocol(slices: Sequence[xr.DataArray]) -> Array:
    """For each pair of slices, whether they were acquired alike, as far as headers tell."""
    settings = np.array(
        [
            [len(piece), grid_of(piece).spacing[0], *piece.attrs.get("settings", [None] * 3)]
            for piece in slices
        ],
        float,
    )
    logs = np.log(np.where(settings > 0, settings, np.nan))
    return ~np.any(abs(logs[:, np.newaxis] - logs) >= np.log(_SAME_PROTOCOL), axis=-1)


def of_main_protocol(
    slices: Sequence[xr.DataArray], *, prefer: Collection[str] = ()
) -> tuple[list[xr.DataArray], list[UnusedSlice]]:
    """Of nearly parallel slices, those of the protocol that covers the most, and the others.

    Of protocols that cover about as much, that with the most phases and finest pixels wins.
    """
    alike, along = same_protocol(slices), depths(slices, grid_of(slices[0]).normal)
    covered = np.array(
        [np.diff(np.sort(along[row])).clip(0, _WIDEST_GAP_MM).sum() for row in alike]
    )

    def merit(n: int) -> tuple[float, ...]:
        is_wide = covered[n] >= _NEARLY_ALL * covered.max()
        pixel_mm = grid_of(slices[n]).spacing[0]
        # A slice with an odd count must not stand for a protocol that others share more widely.
        is_typical = covered[n] == covered[alike[n]].max()
        return series_name(slices[n]) in prefer, is_wide, is_typical, len(slices[n]), -pixel_mm

    is_kept = alike[max(range(len(slices)), key=merit)]
    reason = "in the cine's orientation, but acquired with other phases, pixels or contrast"
    return (
        [piece for piece, kept in zip(slices, is_kept, strict=True) if kept],
        [
            UnusedSlice(piece, reason)
            for piece, kept in zip(slices, is_kept, strict=True)
            if not kept
        ],
    )


def planned_step(positions: Floats, may_adjoin: Array | bool = True) -> float:
    """The distance between slices: the least that is about as common as any other.

    ``may_adjoin`` says for each pair of ``positions`` whether it can be neighbours in one stack.
    """
    apart = np.triu(abs(positions[:, np.newaxis] - positions) * may_adjoin)
    distances = np.sort(apart[apart > 0])[: 4 * len(positions)]
    if not len(distances):
        return np.inf
    tolerance = _SAME_HEIGHT * np.median(np.diff(np.sort(positions)))
    alike = abs(distances[:, np.newaxis] - distances) <= tolerance
    counts = alike.sum(axis=1)
    return float(distances[alike[np.argmax(counts > _NEARLY_ALL * counts.max())]].mean())


def last_acquired(
    slices: Sequence[xr.DataArray], *, prefer: Collection[str] = ()
) -> tuple[list[xr.DataArray], list[UnusedSlice]]:
    """One slice for each place of the last whole plan, in order along it, and the others.

    The series that the user would ``prefer`` count as the last, and derived copies as the first.
    """

    def recency(piece: xr.DataArray) -> tuple[object, ...]:
        attrs = piece.attrs
        acquired = attrs.get("series_number", 0), attrs.get("acquired", ())
        return series_name(piece) in prefer, not attrs.get("derived"), acquired

    latest_first = sorted(slices, key=recency)[::-1]
    places, is_planned = _places(latest_first)
    is_placed = np.isfinite(places)

    def holders(may_hold: Array) -> dict[float, int]:
        return {places[n]: n for n in np.flatnonzero(may_hold)[::-1]}

    held = holders(is_placed)
    is_displaced = is_placed & ~np.isin(np.arange(len(places)), list(held.values()))
    # What is left of a stack that was planned anew goes with the rest of it.
    is_earlier = ~is_planned & (np.arange(len(places)) > np.flatnonzero(is_planned)[-1])
    if 2 * np.sum(is_earlier & is_displaced) > is_earlier.sum():
        held = holders(is_placed & ~is_earlier)
    # A repeat that was broken off would leave half of the stack out of step with the other.
    if 3 * sum(not is_planned[held[place]] for place in set(places[is_planned])) > len(held):
        held = holders(is_planned)
    unused = [
        UnusedSlice(piece, f"repeated by series {series_name(latest_first[held[place]])}")
        if held.get(place, n) < n
        else UnusedSlice(piece, "not planned with the stack that was used")
        for n, (piece, place) in enumerate(zip(latest_first, places, strict=True))
        if held.get(place) != n
    ]
    return [latest_first[held[place]] for place in sorted(held)], unused[::-1]


def _places(latest_first: Sequence[xr.DataArray]) -> tuple[Floats, Array]:
    """Each slice's place in the last whole plan, or NaN, and whether it is of that plan."""
    grids = [grid_of(piece) for piece in latest_first]
    normals = np.array([grid.normal for grid in grids])
    tilts = np.degrees(np.arccos(abs(normals @ normals.T).clip(max=1)))
    along = normals @ np.array([grid.corners().mean(axis=0) for grid in grids]).T
    heights = along - np.diag(along)[:, np.newaxis]  # Of each slice, over each other one.
    thickness = np.median([grid.spacing[2] for grid in grids])
    is_parallel = tilts < PARALLEL
    first_there = np.argmax(abs(heights) < _SAME_HEIGHT * thickness, axis=1)

    # Slices that overlap are neighbours only if they were acquired together or in turn.
    names, order = np.array([series_name(piece) for piece in latest_first]), np.arange(len(grids))
    together = (names[:, np.newaxis] == names) | (abs(order[:, np.newaxis] - order) == 1)
    may_adjoin = is_parallel & (together | (abs(heights) > _OVERLAPPING * thickness))
    seed = is_parallel.sum(axis=1).argmax()
    is_repeat = np.triu(is_parallel & (abs(heights) < _SAME_HEIGHT * thickness), 1).any(axis=0)
    distinct = np.flatnonzero(is_parallel[seed] & ~is_repeat)
    step = planned_step(heights[seed, distinct], may_adjoin[np.ix_(distinct, distinct)])

    places = np.rint(heights / step)
    in_plan = is_parallel & (abs(heights / step - places) < min(OFF_GRID, _ROUNDED_MM / step))
    members = [np.unique(own[row]) for own, row in zip(places, in_plan, strict=True)]
    sizes = np.array([len(one) * (np.sum(np.diff(one) == 1) > 1) for one in members])
    if np.mean(sizes > 0) < _MOSTLY:  # Without a plan, only slices at one height are repeats.
        return heights[0, first_there], np.ones(len(grids), bool)
    plan = np.argmax(sizes >= _NEARLY_ALL * sizes.max())
    ends = np.sort(places[plan, in_plan[plan]])[[0, -1]]
    # A lone slice far from the stack shows something else, such as the aorta.
    is_near = (sizes > 0) | (abs(places[plan] - ends.mean()) <= np.ptp(ends) / 2 + 2)
    is_placed = is_near & (tilts[plan] < _MOST_TILT)
    # Slices half-way between two places must all go the same way, whatever their rounding.
    return np.where(is_placed, np.floor(heights[plan] / step + 0.47), np.nan), in_plan[plan]
