"""Three ways to find a cine slice's misplacement, from the most to the least informed.

- ``align_to_anatomy``: rigid registration to 3-D tagging, which is navigated and has no shifts.
- ``intersection_shifts``: make slices agree along the lines in which they cut each other.
- ``outline_shifts``: straighten the centre line of a lone short-axis stack's mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import blur
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.timing import frame_positions, frames_at
from cardiotrack.mr.tag_images import pseudo_anatomical, remove_tags
from cardiotrack.registration.rigid import register_rigidly

_VOXEL_MM = 1.6
_BLUR = 0.22  # Of the tag spacing: about what removing the tags does to an edge.
_EDGE_MM = 5.0  # Kept clear of the tagged volume's faces, so that a shift stays inside it.
_RIGID_PENALTY = (2e-5, 1e-3)  # Breathing shifts the heart far more than it turns it.
_LEAST_POINTS = 200

# For intersections, lengths are in steps, which are a millimetre for an adult.
_REACH = 14
_HALF_LINE = 50
_LEAST_SINE = 0.4
_SHIFT_PENALTY = 4e-4  # The cost of a squared step, beside one minus correlation.
_SWEEPS, _NEWTON_STEPS = 3, 6

_LEAST_SLICES = 5
_ANATOMY_MM = 1.0  # How far a well-placed slice's centre strays from the line.
_REWEIGHTINGS = 8


@dataclass(frozen=True, eq=False)
class CroppedSeries:
    """A series near the heart, at the few phases on which its alignment rests."""

    frames: Floats
    """``(phase, z, y, x)``."""
    grid: Grid


def crop_series(
    series: xr.DataArray, reference: xr.DataArray, phases: Array, around: Points, *, whole: bool
) -> CroppedSeries:
    """The box of ``series`` that holds ``around``, at those of the reference's ``phases``."""
    box = series.isel(grid_of(series).box_around(around, 0.0))
    positions = frame_positions(series, reference, whole=whole)[phases]
    return CroppedSeries(frames_at(np.asarray(box.values, np.float32), positions), grid_of(box))


def anatomy_of(
    stacks: Sequence[CroppedSeries], waves: Sequence[Floats], scale: float
) -> CroppedSeries:
    """The pseudo-anatomical image at each phase of the tagged ``stacks``."""
    first = stacks[0].grid
    counts = np.maximum((first.size - 1) * first.spacing / (_VOXEL_MM * scale), 1).astype(int) + 1
    steps = first.affine[:3, :3] * (first.size - 1) / (counts - 1)
    grid = Grid.from_axes((counts[2], counts[1], counts[0]), steps, first.affine[:3, 3])
    detagged = [remove_tags(one.frames, one.grid, w) for one, w in zip(stacks, waves, strict=True)]
    volumes = [
        pseudo_anatomical([(v, one.grid) for v, one in zip(at_phase, stacks, strict=True)], grid)
        for at_phase in zip(*detagged, strict=True)
    ]
    return CroppedSeries(np.array(volumes), grid)


def align_to_anatomy(
    piece: CroppedSeries, anatomy: CroppedSeries, waves: Sequence[Floats], scale: float
) -> Floats:
    """The matrix from a slice's stated place to its true one. The identity if they hardly meet."""
    stride = max(1, round(1.5 * _VOXEL_MM * scale / piece.grid.spacing[0]))
    points = piece.grid.centres()[0, ::stride, ::stride].reshape(-1, 3)
    index, edge = anatomy.grid.to_index(points), _EDGE_MM * scale / anatomy.grid.spacing
    points = points[np.all((index >= edge) & (index <= anatomy.grid.size - 1 - edge), axis=1)]
    if len(points) < _LEAST_POINTS:
        return np.eye(4)
    frames = blur(piece.frames, piece.grid, _BLUR / length(np.concatenate(waves)).mean())
    values = sample(frames, piece.grid, points)
    shift, turn = np.divide(_RIGID_PENALTY, scale**2)
    return register_rigidly(points, values, anatomy.frames, anatomy.grid, penalty=(shift, turn))


@dataclass(frozen=True, eq=False)
class _Intersection:
    """One minus the correlation of two slices, by the second's shift less the first's."""

    first: int
    second: int
    table: Floats
    grid: Grid

    def cost(self, relative: Floats) -> Floats:
        return sample(self.table, self.grid, relative)

    def gradient_and_hessian(self, relative: Floats) -> tuple[Floats, Floats]:
        """By central differences a step wide, since the table is only piecewise linear."""
        steps = np.concatenate([np.eye(3), -np.eye(3)]) / 2
        costs = self.cost(relative + steps[:, np.newaxis] + steps).astype(float)
        differences = costs[:3] - costs[3:]
        sizes, axes = np.linalg.eigh(differences[:, :3] - differences[:, 3:])
        return differences.mean(axis=1), axes * abs(sizes) @ axes.T


def _strip(piece: CroppedSeries, points: Points, thickness: float) -> Floats:
    """``(across, phase, along)``, averaged across as the other slice is through its thickness."""
    values = sample(piece.frames, piece.grid, points).swapaxes(0, 1)
    return ndimage.gaussian_filter1d(values, thickness / np.sqrt(12), axis=0, mode="nearest")


def _standardised(profiles: Floats) -> Floats:
    flat = profiles.reshape(*profiles.shape[:-2], -1)
    return unit(flat - flat.mean(axis=-1, keepdims=True))


def _cost_table(
    a: CroppedSeries, b: CroppedSeries, centre: Points, step_mm: float
) -> tuple[Floats, Grid] | None:
    """One minus the correlation along two slices' line of intersection, by relative shift.

    It depends on three numbers: where the line lies in each slice, and how far they slide along
    it. None if the slices are nearly parallel, or meet far from the heart.
    """
    normals = np.array([a.grid.normal, b.grid.normal])
    along = np.cross(*normals)
    if length(along) < _LEAST_SINE:
        return None
    frame = np.vstack([normals, unit(along)])
    levels = [normals[0] @ a.grid.affine[:3, 3], normals[1] @ b.grid.affine[:3, 3]]
    middle = np.linalg.solve(frame, [*levels, frame[2] @ centre])
    if length(middle - centre) > 1.3 * _HALF_LINE * step_mm:
        return None
    in_b, in_a, slide = np.linalg.inv(frame).T
    offsets = step_mm * np.arange(-_REACH, _REACH + 1)[:, np.newaxis, np.newaxis]
    line = middle + step_mm * np.outer(
        np.arange(-_HALF_LINE - _REACH, _HALF_LINE + _REACH + 1), slide
    )
    first = _strip(a, line[_REACH:-_REACH] + offsets * in_a, b.grid.spacing[2] / step_mm)
    second = _strip(b, line - offsets * in_b, a.grid.spacing[2] / step_mm)
    slid = np.moveaxis(sliding_window_view(second, 2 * _HALF_LINE + 1, axis=-1), 2, 0)[::-1]
    table = 1 - _standardised(slid) @ _standardised(first).T
    axes = np.column_stack([in_a, in_b, slide])
    return table, Grid.from_axes(table.shape, axes, -_REACH * axes.sum(axis=1))


def _coordinate_search(intersections: list[_Intersection], count: int) -> Floats:
    """Give each slice in turn the best of all integer shifts, which avoids local minima."""
    candidates = np.array(list(product(range(-10, 11), repeat=3)), dtype=float)
    candidates = candidates[length(candidates) <= 10]
    shifts = np.zeros((count, 3))
    busiest_first = np.argsort(
        -np.bincount([n for c in intersections for n in (c.first, c.second)])
    )
    for piece in np.tile(busiest_first, _SWEEPS):
        costs = _SHIFT_PENALTY * np.sum(candidates**2, axis=1)
        for one in intersections:
            if one.first == piece:
                costs += one.cost(shifts[one.second] - candidates)
            elif one.second == piece:
                costs += one.cost(candidates - shifts[one.first])
        shifts[piece] = candidates[costs.argmin()]
    return shifts


def _newton_refine(intersections: list[_Intersection], shifts: Floats) -> Floats:
    for _ in range(_NEWTON_STEPS):
        gradient = 2 * _SHIFT_PENALTY * shifts.ravel()
        hessian = 2 * _SHIFT_PENALTY * np.eye(shifts.size)
        for one in intersections:
            signs = np.zeros(len(shifts))
            signs[[one.first, one.second]] = -1, 1
            own_gradient, own_hessian = one.gradient_and_hessian(signs @ shifts)
            gradient += np.kron(signs, own_gradient)
            hessian += np.kron(np.outer(signs, signs), own_hessian)
        shifts = shifts - 0.7 * np.linalg.solve(hessian, gradient).reshape(-1, 3).clip(-1, 1)
    return shifts


def intersection_shifts(pieces: Sequence[CroppedSeries], centre: Points, *, scale: float) -> Floats:
    """Each slice's true place less its stated one, in mm. They average to about zero."""
    intersections = [
        _Intersection(first, second, *found)
        for first, second in combinations(range(len(pieces)), 2)
        if (found := _cost_table(pieces[first], pieces[second], centre, scale))
    ]
    if not intersections:
        return np.zeros((len(pieces), 3))
    return scale * _newton_refine(intersections, _coordinate_search(intersections, len(pieces)))


def outline_shifts(labels: LabelMap, *, scale: float) -> Floats:
    """Each slice's true place less its stated one, from the ED mask. Most are zero.

    A line is fitted to the slices' centroids with Huber weights, and outliers move towards it. The
    first and last slices cut the ventricle obliquely, and are left out.
    """
    ventricle = np.isin(labels.values, [labels.cavity, *labels.wall])
    slices = np.flatnonzero(ventricle.any(axis=(1, 2)))[1:-1]
    shifts = np.zeros((len(ventricle), 3))
    if len(slices) < _LEAST_SLICES:
        return shifts
    centres = np.array([np.argwhere(ventricle[z]).mean(axis=0)[::-1] for z in slices])
    centres = centres @ labels.grid.affine[:3, :2].T
    line, weights = np.vander(slices, 2), np.ones((len(slices), 1))
    for _ in range(_REWEIGHTINGS):
        to_line = line @ np.linalg.lstsq(weights * line, weights * centres)[0] - centres
        residuals = length(to_line)[:, np.newaxis] / (_ANATOMY_MM * scale)
        weights = 1 / np.sqrt(np.maximum(residuals, 1))
    shifts[slices] = to_line * (1 - 1 / np.maximum(residuals, 1) ** 2)
    return shifts
