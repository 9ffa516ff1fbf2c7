"""Shift slices until they agree along the lines in which they cut each other.

Two slices' agreement depends on three numbers: where the line lies in each, and how far they slide
along it. It is tabled once for each pair, and a search finds the shifts that suit all tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.mr.alignment.slices import Glimpse

# Lengths are in steps, which are a millimetre for an adult.
REACH = 14
HALF_LINE = 50
_LEAST_SINE = 0.4
_RESTRAINT = 4e-4  # The cost of a squared step, beside one minus correlation.
_SWEEPS, _NEWTON_STEPS = 3, 6


@dataclass(frozen=True, eq=False)
class _Crossing:
    """One minus the correlation of two slices, by the second's shift less the first's."""

    first: int
    second: int
    table: Floats
    grid: Grid

    def cost(self, relative: Floats) -> Floats:
        return sample(self.table, self.grid, relative)

    def slope_and_curvature(self, relative: Floats) -> tuple[Floats, Floats]:
        """By differences a step wide, which see through the table's linear interpolation."""
        nudges = np.concatenate([np.eye(3), -np.eye(3)]) / 2
        costs = self.cost(relative + nudges[:, np.newaxis] + nudges).astype(float)
        slopes = costs[:3] - costs[3:]
        sizes, axes = np.linalg.eigh(slopes[:, :3] - slopes[:, 3:])
        return slopes.mean(axis=1), axes * abs(sizes) @ axes.T


def _strip(piece: Glimpse, points: Points, thickness: float) -> Floats:
    """``(across, phase, along)``, averaged across as the other slice is through its thickness."""
    values = np.stack([sample(frame, piece.grid, points) for frame in piece.frames], axis=1)
    return ndimage.gaussian_filter1d(values, thickness / np.sqrt(12), axis=0, mode="nearest")


def _standardised(profiles: Floats) -> Floats:
    flat = profiles.reshape(*profiles.shape[:-2], -1)
    return unit(flat - flat.mean(axis=-1, keepdims=True))


def _table(a: Glimpse, b: Glimpse, centre: Points, step_mm: float) -> tuple[Floats, Grid] | None:
    normals = np.array([a.grid.normal, b.grid.normal])
    along = np.cross(*normals)
    if length(along) < _LEAST_SINE:
        return None
    frame = np.vstack([normals, unit(along)])
    levels = [normals[0] @ a.grid.affine[:3, 3], normals[1] @ b.grid.affine[:3, 3]]
    middle = np.linalg.solve(frame, [*levels, frame[2] @ centre])
    if length(middle - centre) > 1.3 * HALF_LINE * step_mm:
        return None
    in_b, in_a, slide = np.linalg.inv(frame).T
    offsets = step_mm * np.arange(-REACH, REACH + 1)[:, np.newaxis, np.newaxis]
    line = middle + step_mm * np.outer(np.arange(-HALF_LINE - REACH, HALF_LINE + REACH + 1), slide)
    first = _strip(a, line[REACH:-REACH] + offsets * in_a, b.grid.spacing[2] / step_mm)
    second = _strip(b, line - offsets * in_b, a.grid.spacing[2] / step_mm)
    slid = np.moveaxis(sliding_window_view(second, 2 * HALF_LINE + 1, axis=-1), 2, 0)[::-1]
    table = 1 - _standardised(slid) @ _standardised(first).T
    axes = np.column_stack([in_a, in_b, slide])
    return table, Grid.from_axes(table.shape, axes, -REACH * axes.sum(axis=1))


def _search(crossings: list[_Crossing], count: int) -> Floats:
    """Give each slice in turn the best of all whole shifts, which steps over false minima."""
    candidates = np.array(list(product(range(-10, 11), repeat=3)), dtype=float)
    candidates = candidates[length(candidates) <= 10]
    shifts = np.zeros((count, 3))
    busiest_first = np.argsort(-np.bincount([n for c in crossings for n in (c.first, c.second)]))
    for piece in np.tile(busiest_first, _SWEEPS):
        costs = _RESTRAINT * np.sum(candidates**2, axis=1)
        for one in crossings:
            if one.first == piece:
                costs += one.cost(shifts[one.second] - candidates)
            elif one.second == piece:
                costs += one.cost(candidates - shifts[one.first])
        shifts[piece] = candidates[costs.argmin()]
    return shifts


def _polish(crossings: list[_Crossing], shifts: Floats) -> Floats:
    for _ in range(_NEWTON_STEPS):
        slope, curvature = 2 * _RESTRAINT * shifts.ravel(), 2 * _RESTRAINT * np.eye(shifts.size)
        for one in crossings:
            signs = np.zeros(len(shifts))
            signs[[one.first, one.second]] = -1, 1
            own_slope, own_curvature = one.slope_and_curvature(signs @ shifts)
            slope += np.kron(signs, own_slope)
            curvature += np.kron(np.outer(signs, signs), own_curvature)
        shifts = shifts - 0.7 * np.linalg.solve(curvature, slope).reshape(-1, 3).clip(-1, 1)
    return shifts


def intersection_shifts(pieces: Sequence[Glimpse], centre: Points, *, scale: float) -> Floats:
    """Each slice's true place less its stated one, in mm. They average to about zero."""
    crossings = [
        _Crossing(first, second, *found)
        for first, second in combinations(range(len(pieces)), 2)
        if (found := _table(pieces[first], pieces[second], centre, scale))
    ]
    if not crossings:
        return np.zeros((len(pieces), 3))
    return scale * _polish(crossings, _search(crossings, len(pieces)))
