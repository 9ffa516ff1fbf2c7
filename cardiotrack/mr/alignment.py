"""Undo the shifts between breath-holds.

``align_views`` chooses a method of ``slice_registration``, and moves the slices. The other
functions carry contours and points between the acquired and the aligned frame.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour, LabelMap
from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.image.timing import frame_positions
from cardiotrack.mr.slice_registration import (
    CroppedSeries,
    align_to_anatomy,
    anatomy_of,
    crop_series,
    intersection_shifts,
    outline_shifts,
)
from cardiotrack.mr.weights import VentricleWall
from cardiotrack.segment.views import Views, is_volume

_PHASES = 6
_AROUND_MM = 75.0


@dataclass(frozen=True, eq=False)
class Alignment:
    """Where the cine slices were found to lie. Lengths are LPS mm."""

    views: Views
    """The views once aligned. The reference keeps its grid, with each slice moved in its plane."""
    method: str = "none"
    """Aligned by ``3-D tagging``, ``intersections``, ``outline`` or ``none``."""
    transforms: tuple[Floats, ...] = ()
    """The matrix from stated to true position of each short-axis, then each long-axis slice."""
    shifts: Floats | None = None
    """How far each transform moves the point of its slice that is nearest to the heart's centre."""
    slice_shifts: Floats | None = None
    """For each ``z`` of the reference, its aligned place less its acquired one, in its plane."""
    anatomy: CroppedSeries | None = None
    """The pseudo-anatomical image at the phases that were compared."""

    @property
    def placements(self) -> dict[str, Floats]:
        """The transform of each long-axis view that was moved."""
        matrices = self.transforms[len(self.views.short_axis) :]
        return dict(zip(self.views.long_axis, matrices, strict=False))


def placed(piece: xr.DataArray, matrix: Floats) -> xr.DataArray:
    """The same voxels, at the place to which one of ``Alignment.transforms`` takes them."""
    affine, times = matrix @ grid_of(piece).affine, piece.coords["time_ms"].values
    return make_sequence(piece.data, affine, time_ms=times, **piece.attrs)


def _shift_slices(block: Array, pixels: Floats) -> Floats:
    shifted = block.astype(np.float32)
    for z, axis in np.argwhere(pixels):
        whole, fraction = divmod(-float(pixels[z, axis]), 1)
        below = np.arange(block.shape[2 + axis]) + int(whole)
        # Linear interpolation by whole rows or columns, at a quarter of ``ndimage.shift``'s time.
        low, high = (shifted[:, z].take(below + n, 1 + axis, mode="clip") for n in (0, 1))
        shifted[:, z] = low + fraction * (high - low)
    return shifted


def shifted_stack(stack: xr.DataArray, slice_shifts: Floats) -> xr.DataArray:
    """The stack on its own grid, with each slice moved by its row of ``slice_shifts``."""
    pixels = (slice_shifts @ np.linalg.inv(grid_of(stack).affine[:3, :3]).T)[:, 1::-1]
    meta = np.empty((0,) * 4, np.float32)
    return stack.copy(data=stack.data.map_blocks(_shift_slices, pixels=pixels, meta=meta))


def _by_depth(depths: Floats, known: Array, vectors: Floats) -> Floats:
    """Vectors at the ``known`` slice depths, interpolated linearly to ``depths``."""
    order = np.argsort(known)
    return np.column_stack([np.interp(depths, known[order], part[order]) for part in vectors.T])


def _translations(shifts: Floats) -> list[Floats]:
    matrices = np.tile(np.eye(4), (len(shifts), 1, 1))
    matrices[:, :3, 3] = shifts
    return list(matrices)


def _transforms(
    views: Views, wall: VentricleWall, *, full_cycle: bool, phase_count: int
) -> tuple[str, list[Floats], CroppedSeries | None]:
    """The method's name, each cine slice's matrix, and any pseudo-anatomical image."""
    cine, reference = [*views.short_axis, *views.long_axis.values()], views.reference
    centre = wall.epi.mean(axis=0)
    around = centre + _AROUND_MM * wall.scale * np.concatenate([np.eye(3), -np.eye(3)])
    stacks = [stack for stack in views.tagged if is_volume(stack)]
    reached = [frame_positions(stack.sequence, reference, whole=False) for stack in stacks]
    phases = np.flatnonzero(np.isfinite([np.zeros(len(reference)), *reached]).all(axis=0))
    if not (cine and len(phases) and (stacks or (views.long_axis and len(cine) > 1))):
        return "none", [], None
    evenly_spaced = ((np.arange(phase_count) + 0.5) * len(phases) / phase_count).astype(int)
    phases = np.unique(phases[evenly_spaced])
    crop = partial(crop_series, reference=reference, phases=phases, around=around)
    pieces = [crop(piece, whole=full_cycle) for piece in cine]
    if not stacks:
        shifts = intersection_shifts(pieces, centre, scale=wall.scale)
        return "intersections", _translations(shifts), None
    waves = [stack.waves for stack in stacks]
    anatomy = anatomy_of([crop(stack.sequence, whole=False) for stack in stacks], waves, wall.scale)
    align = partial(align_to_anatomy, anatomy=anatomy, waves=waves, scale=wall.scale)
    return "3-D tagging", map_tasks(align, pieces), anatomy


def align_views(
    views: Views,
    wall: VentricleWall,
    *,
    labels: LabelMap | None = None,
    full_cycle: bool = True,
    phase_count: int = _PHASES,
) -> Alignment:
    """Align the cine slices to 3-D tagging if there is any, else to each other where they cross.

    A slice's misplacement is found from ``phase_count`` phases, and holds for all of them. A lone
    stack has nothing to cross, and is aligned by its ED ``labels`` if they are given.
    """
    method, matrices, anatomy = _transforms(
        views, wall, full_cycle=full_cycle, phase_count=phase_count
    )
    if not matrices and views.short_axis and labels is not None:
        by_slice = outline_shifts(labels, scale=wall.scale)
        if by_slice.any():
            origins = np.array([grid_of(piece).affine[:3, 3] for piece in views.short_axis])
            depths = np.rint(labels.grid.to_index(origins)[:, 2]).astype(int)
            method, matrices = "outline", _translations(by_slice.take(depths, axis=0, mode="clip"))
    if not matrices:
        return Alignment(views)
    cine, count = [*views.short_axis, *views.long_axis.values()], len(views.short_axis)
    moved = [placed(piece, matrix) for piece, matrix in zip(cine, matrices, strict=True)]
    nearest = np.array([_nearest_in(grid_of(piece), wall.epi.mean(axis=0)) for piece in cine])
    shifts = _moved(nearest, np.array(matrices)) - nearest
    grid = grid_of(views.reference)
    own = slice(count) if count else [[p is views.reference for p in cine].index(True)]
    depths = grid.to_index(nearest[own])[:, 2]
    slice_shifts = _by_depth(np.arange(grid.size[2]), depths, across(shifts[own], grid.normal))
    aligned = replace(
        views,
        reference=shifted_stack(views.reference, slice_shifts),
        short_axis=tuple(moved[:count]),
        long_axis=dict(zip(views.long_axis, moved[count:], strict=True)),
    )
    return Alignment(aligned, method, tuple(matrices), shifts, slice_shifts, anatomy)


def _nearest_in(grid: Grid, point: Points) -> Points:
    origin = grid.affine[:3, 3]
    return origin + across(point - origin, grid.normal)


def to_aligned(points: Points, acquired: Views, alignment: Alignment) -> Points:
    """Points marked on the acquired long-axis views, each moved with the view that it lies in."""
    if not alignment.placements:
        return points
    grids = [grid_of(view) for view in acquired.long_axis.values()]
    nearest = np.argmin([length(_nearest_in(grid, points) - points) for grid in grids], axis=0)
    return _moved(points, np.array([*alignment.placements.values()])[nearest])


def to_acquired(points: Points, views: Array, alignment: Alignment) -> Points:
    """Aligned ``(..., point, 3)`` positions, each where its acquired view shows it."""
    return _moved(points, np.linalg.inv([alignment.placements.get(v, np.eye(4)) for v in views]))


def _moved(points: Points, matrices: Floats) -> Points:
    return np.einsum("nij,...nj->...ni", matrices[:, :3, :3], points) + matrices[:, :3, 3]


def align_contour(contour: Contour, slice_shifts: Floats | None) -> Contour:
    """The contour with each level centred on its mask's slice, once that has been aligned.

    A contour without a mask belongs to no slice, and stays.
    """
    if slice_shifts is None or contour.labels is None:
        return contour
    grid, drawn = contour.labels.grid, contour.labels.values == contour.labels.cavity
    fitted = voxelise(contour.endo, grid)
    areas = np.array([drawn.sum(axis=(1, 2)), fitted.sum(axis=(1, 2))])
    # Where the surface cuts a slice obliquely, as at the valve, its centroid is unreliable.
    whole = np.flatnonzero(areas.min(axis=0) > 0.8 * areas.max(axis=0))
    if not len(whole):
        return contour
    apart = [
        np.argwhere(drawn[z]).mean(axis=0) - np.argwhere(fitted[z]).mean(axis=0) for z in whole
    ]
    offsets = np.array(apart)[:, ::-1] @ grid.affine[:3, :2].T + slice_shifts[whole]

    def aligned(vertices: Points) -> Points:
        return vertices + _by_depth(grid.to_index(vertices)[:, 2], whole, offsets)

    epi = None if contour.epi is None else aligned(contour.epi)
    return replace(contour, endo=aligned(contour.endo), epi=epi)


def alignment_notes(alignment: Alignment) -> list[str]:
    if alignment.shifts is None:
        return []
    sizes = length(alignment.shifts)
    return [
        f"Cine slices were aligned by {alignment.method}: {np.count_nonzero(sizes)} of "
        f"{len(sizes)} moved, by up to {sizes.max():.1f} mm."
    ]
