"""Move labels, points and voxels from ED to every phase of a result."""

from collections.abc import Callable

import dask
import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, LabelMap, template_of
from cardiotrack.anatomy.geometry import cavity_size, outward_normals, voxelise, voxelise_polygon
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid, thick_axis
from cardiotrack.image.sequence import DIMS, make_sequence
from cardiotrack.result.chambers import chambers_of
from cardiotrack.result.corrections import UNEDITED
from cardiotrack.result.dataset import (
    LAYERS,
    as_stored,
    contour_of,
    deformation_of,
    image_grid_of,
    shifts_of,
)
from cardiotrack.result.warping import MaskWarper

_TOLERANCE = 0.005  # A mask whose volume is this near to its surface's is left as it is.
_SUBSLICES = 7
_MOST_BEYOND_STACK = 1.06
_USUAL_WALL = 0.35  # Of the cavity's radius.


def move_labels(result: xr.Dataset) -> xr.DataArray:
    """Every phase's labels, as a lazy ``(phase, z, y, x)`` sequence on the input's grid.

    A result that started from a mask carries each of its labels that is tracked, with its value.
    Otherwise the cavity is 1, the myocardium 2, the right ventricle 3 and the left atrium 4.
    Counting the cavity's voxels gives the volume in the table, also in thick slices.
    """
    grid, painter = image_grid_of(result), _LabelPainter(result)
    labels = stack_phases(painter.at, result.sizes["phase"], grid.shape, painter.dtype)
    labels, stored = as_stored(labels, result)
    spacing_known = bool(result.attrs["spacing_known"])
    times = result["time_ms"].values
    return make_sequence(labels, stored.affine, time_ms=times, spacing_known=spacing_known)


class _LabelPainter:
    """A result's labels, prepared once and then drawn for any phase."""

    def __init__(self, result: xr.Dataset) -> None:
        self._edited = result
        names = [name for name in LAYERS.values() if UNEDITED + name in result]
        result = result.assign({name: result[UNEDITED + name] for name in names})
        self._result, self._grid, contour = result, image_grid_of(result), contour_of(result)
        self._start = start = contour.labels
        self._chambers = [one for one in chambers_of(result) if one.label]
        self.dtype, self._cavity, self._wall = np.dtype(np.uint8), [CAVITY], MYOCARDIUM
        self._is_segmented = False
        if start is None:
            return
        self.dtype, self._wall = start.values.dtype, start.myocardium or 0
        # Papillary muscles with a label of their own count as cavity.
        self._cavity = [start.cavity, *_further_labels(result, start, contour.endo, inside=True)]
        ventricle = np.where(np.isin(start.values, _beside(result, start)), 0, start.values)
        self._warper = MaskWarper(ventricle, self._grid, deformation_of(result), shifts_of(result))
        # Only warping can carry further labels, such as a scar's.
        if "segmented_labels" in result:
            self._is_segmented = bool(np.isin(ventricle, [0, start.cavity, self._wall]).all())

    def at(self, phase: int) -> Array:
        if self._start is not None and phase == self._result.attrs["ed_phase"]:
            values = self._start.values
            labels = np.where(np.isin(values, untracked_labels(self._result)), 0, values)
        else:
            labels = self._left_ventricle(phase)
        self._follow_drags(labels, phase)
        for chamber in self._chambers:
            for outline in () if chamber.label in labels else chamber.outlines_at(phase):
                labels[voxelise_polygon(outline, self._grid) & (labels == 0)] = chamber.label
        return labels

    def _follow_drags(self, labels: Array, phase: int) -> None:
        """Change the labels only between where a layer was tracked and where it was dragged."""
        layers = [("epi_positions", self._wall, 0), ("positions", self._cavity[0], self._wall)]
        as_acquired = shifts_of(self._result).aligned_to_acquired
        for name, inside, outside in layers:
            if inside and UNEDITED + name in self._edited:
                was, now = (
                    voxelise(as_acquired(one[name].values[phase]), self._grid)
                    for one in (self._result, self._edited)
                )
                labels[now & ~was], labels[was & ~now & (labels != 0)] = inside, outside

    def _left_ventricle(self, phase: int) -> Array:
        """The starting mask warped, or else the surfaces filled, brought to the surfaces' volumes.

        Where a phase is segmented and nobody has corrected it, the network's mask is the start.
        """
        result, grid, cavity, wall = self._result, self._grid, self._cavity[0], self._wall
        size = cavity_size(result["positions"].values[phase])
        if self._is_segmented and np.isclose(size, result["segmented_size"].values[phase]):
            segmented = result["segmented_labels"]
            labels = np.array([0, cavity, wall], self.dtype)[segmented.values[phase]]
            excess = np.sum(labels == cavity) * grid.voxel_volume / size - 1
            if segmented.attrs["is_start"] and abs(excess) <= _TOLERANCE:
                return labels
        else:
            labels = self._warper.at(phase) if self._start else np.zeros(grid.shape, self.dtype)
        layers = [("positions", cavity, 0)]
        if "epi_positions" in result and not self._start and result.attrs["geometry"] == "apical":
            # Closing the epicardium by its own chord would lay muscle across the valve.
            outer, inner = (result[name].values[phase] for name in ("epi_positions", "positions"))
            labels[voxelise_polygon(np.concatenate([outer, inner[::-1]]), grid)] = wall
        elif wall and "epi_positions" in result:
            layers = [("epi_positions", wall, 0), ("positions", cavity, wall)]
        for name, label, outside in layers:
            vertices = shifts_of(result).aligned_to_acquired(result[name].values[phase])
            box = grid.box_around(vertices, grid.spacing.max())
            part, part_grid = labels[box["z"], box["y"], box["x"]], grid.crop(box)
            if self._start is None:
                part[voxelise(vertices, part_grid)] = label
            region = np.isin(part, self._cavity) if label == cavity else part != 0
            resized = _resized(region, vertices, part_grid, cavity_size(result[name].values[phase]))
            part[resized & ~region], part[region & ~resized] = label, outside
        return labels


def ventricle_labels(result: xr.Dataset) -> tuple[int, int]:
    """The values of the cavity and the myocardium in the masks. The latter is 0 if it has none."""
    start = contour_of(result).labels
    return (CAVITY, MYOCARDIUM) if start is None else (start.cavity, start.myocardium or 0)


def untracked_labels(result: xr.Dataset) -> list[int]:
    """The starting mask's labels that neither move with the ventricle nor are another chamber."""
    start, chambers = contour_of(result).labels, {one.label for one in chambers_of(result)}
    return [label for label in _beside(result, start) if label not in chambers] if start else []


def _beside(result: xr.Dataset, start: LabelMap) -> list[int]:
    """The labels that lie mostly outside the left ventricle, where its motion does not reach."""
    contour = contour_of(result)
    outer = contour.epi
    if outer is None:
        radius = length(contour.endo - contour.endo.mean(axis=0)).mean()
        outer = contour.endo + _USUAL_WALL * radius * outward_normals(contour.endo)
    return _further_labels(result, start, outer, inside=False)


def _further_labels(
    result: xr.Dataset, start: LabelMap, layer: Points, *, inside: bool
) -> list[int]:
    """Of the labels that are neither cavity nor wall, those mostly inside or outside a layer."""
    values = start.values
    others = set(np.unique(values[values != 0]).tolist()) - {start.cavity, *start.wall}
    if not others:
        return []
    enclosed = voxelise(shifts_of(result).aligned_to_acquired(layer), start.grid)
    return sorted(label for label in others if (enclosed[values == label].mean() > 0.5) == inside)


def _resized(region: Array, vertices: Points, grid: Grid, volume: Floats) -> Array:
    """A region with as many voxels as the contour encloses, by the least change.

    The valve moves through thick slices, so by its voxels' centres a whole slice is either in or
    out. Here voxels join in the order of the share of them that the contour covers, and leave in
    the reverse order. A slice that is half covered therefore gets a smaller outline.
    """
    axis, is_surface = thick_axis(grid), template_of(vertices).geometry == "surface"
    if axis is None or not is_surface:
        coverage = voxelise(vertices, grid).astype(np.float32)
        count = coverage.sum()
    else:
        depths = ((np.arange(_SUBSLICES) + 0.5) / _SUBSLICES - 0.5)[:, np.newaxis]
        coverage = np.mean(
            [voxelise(vertices + d, grid) for d in depths * grid.affine[:3, axis]], 0
        )
        # A surface may stand a little beyond the last slice that it was fitted to.
        count = min(volume / grid.voxel_volume, _MOST_BEYOND_STACK * coverage.sum())
    excess = np.count_nonzero(region) - round(float(count))
    if abs(excess) <= _TOLERANCE * count:
        return region
    # Among equally covered voxels, the innermost come first.
    sigmas = np.where(np.arange(3) == (2 if grid.is_plane else axis), 0, 4)[::-1]
    rank = coverage + 0.5 * ndimage.gaussian_filter(coverage, sigmas)
    candidates = np.flatnonzero(region if excess > 0 else ~region)
    order = np.argsort(np.sign(excess) * rank.ravel()[candidates], kind="stable")
    resized = region.copy()
    resized.flat[candidates[order[: abs(excess)]]] = excess < 0
    return resized


def move_points(result: xr.Dataset, ed_points: Points) -> xr.DataArray:
    """Follow tissue through the cycle.

    ``ed_points`` are ``(point, 3)`` positions at ED in LPS mm. The answer holds their positions in
    every phase, as ``(point, phase, xyz)`` in LPS mm.

    >>> import cardiotrack as ct
    >>> echo = ct.simulate_echo(size="plane", phases=8)
    >>> result = ct.track(echo.sequence, echo.contour)
    >>> ct.move_points(result, echo.contour.epi[:5]).shape
    (5, 8, 3)
    """
    ed_points = np.asarray(ed_points, dtype=float)
    aligned = shifts_of(result).acquired_to_aligned(ed_points)
    moved = (ed_points + deformation_of(result).trajectories(aligned) - aligned).swapaxes(0, 1)
    coords = {**result.coords, "point": np.arange(len(ed_points))}
    return xr.DataArray(moved, coords, dims=("point", "phase", "xyz"), attrs={"units": "mm"})


def motion_field(result: xr.Dataset) -> xr.DataArray:
    """Each voxel's displacement from ED in LPS mm, as a lazy ``(phase, z, y, x, xyz)`` array.

    Only the ventricle is tracked. The field is zero beyond the deformation's control points.
    """
    grid, deformation = image_grid_of(result), deformation_of(result)
    box = grid.box_around(deformation.lattice.corners(), 0.0)
    centres = shifts_of(result).acquired_to_aligned(grid.crop(box).centres())

    def displacement(phase: int) -> Floats:
        field = np.zeros((*grid.shape, 3), np.float32)
        field[box["z"], box["y"], box["x"]] = deformation.displacement(centres, phase)
        return field

    fields = stack_phases(displacement, result.sizes["phase"], (*grid.shape, 3), np.float32)
    fields, _ = as_stored(fields, result)
    return xr.DataArray(fields, result.coords, dims=(*DIMS, "xyz"), attrs={"units": "mm"})


def stack_phases(
    compute: Callable[[int], Array], phase_count: int, shape: tuple[int, ...], dtype: DTypeLike
) -> da.Array:
    """``compute(phase)`` for every phase on a new first axis, a chunk each."""
    task = dask.delayed(compute, pure=False)
    return da.stack([da.from_delayed(task(phase), shape, dtype) for phase in range(phase_count)])
