"""Every phase's label mask, with the volumes that the measures report."""

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import LabelMap, template_of
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.anatomy.vectors import length
from cardiotrack.anatomy.voxelise import voxelise, voxelise_polygon
from cardiotrack.arrays import Array, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.result.chambers import chambers_of
from cardiotrack.result.dataset import (
    as_stored,
    contour_of,
    deformation_of,
    image_grid_of,
    shifts_of,
)
from cardiotrack.result.motion import stack_phases
from cardiotrack.result.warping import MaskWarper

CAVITY, MYOCARDIUM = 1, 2
_TOLERANCE = 0.01  # A mask whose volume is this near to its surface's is left as it is.
_SUBSLICES = 7
_USUAL_WALL = 0.35  # Of the cavity's radius.


def move_labels(result: xr.Dataset) -> xr.DataArray:
    """Every phase's labels, as a lazy ``(phase, z, y, x)`` sequence on the input's grid.

    A result that started from a mask carries each of its labels that is tracked, with its value.
    Otherwise the cavity is 1, the myocardium 2, the right ventricle 3 and the left atrium 4.
    Counting the cavity's voxels gives the volume in the table, also in thick slices.
    """
    grid, shifts, start = image_grid_of(result), shifts_of(result), contour_of(result).labels
    chambers = [one for one in chambers_of(result) if one.label]
    cavity, wall = (start.cavity, start.myocardium or 0) if start else (CAVITY, MYOCARDIUM)
    dtype = start.values.dtype if start else np.dtype(np.uint8)
    if start is not None:
        ventricle = np.where(np.isin(start.values, _beside(result, start)), 0, start.values)
        warper = MaskWarper(ventricle, grid, deformation_of(result), shifts)
    layers = {
        label: result[name].values
        for name, label in (("epi_positions", wall), ("positions", cavity))
        if name in result and label
    }

    def labels_at(phase: int) -> Array:
        is_given = start is not None and phase == result.attrs["ed_phase"]
        labels = warper.at(phase) if start else np.zeros(grid.shape, dtype)
        for label, track in () if is_given else layers.items():
            vertices = shifts.aligned_to_acquired(track[phase])
            box = grid.box_around(vertices, grid.spacing.max())
            part, part_grid = labels[box["z"], box["y"], box["x"]], grid.crop(box)
            if start is None:
                part[voxelise(vertices, part_grid)] = label
            region = part == cavity if label == cavity else part != 0
            resized = _resized(region, vertices, part_grid)
            part[resized & ~region] = label
            part[region & ~resized] = wall if label == cavity and wall in layers else 0
        for chamber in chambers:
            if is_given and start is not None and (start.values == chamber.label).any():
                inside = start.values == chamber.label
            else:
                inside = np.zeros(grid.shape, bool)
                for outline in chamber.outlines_at(phase):
                    inside |= voxelise_polygon(outline, grid)
            labels[inside & (labels == 0)] = chamber.label
        return labels

    labels = stack_phases(labels_at, result.sizes["phase"], grid.shape, dtype)
    labels, stored = as_stored(labels, result)
    spacing_known = bool(result.attrs["spacing_known"])
    times = result["time_ms"].values
    return make_sequence(labels, stored.affine, time_ms=times, spacing_known=spacing_known)


def untracked_labels(result: xr.Dataset) -> list[int]:
    """The starting mask's labels that neither move with the ventricle nor are another chamber."""
    start, chambers = contour_of(result).labels, {one.label for one in chambers_of(result)}
    return [label for label in _beside(result, start) if label not in chambers] if start else []


def _beside(result: xr.Dataset, start: LabelMap) -> list[int]:
    """The labels that lie mostly outside the left ventricle, where its motion does not reach."""
    values = start.values
    others = set(np.unique(values[values != 0]).tolist()) - {start.cavity, start.myocardium}
    if not others:
        return []
    contour = contour_of(result)
    outer = contour.epi
    if outer is None:
        radius = length(contour.endo - contour.endo.mean(axis=0)).mean()
        outer = contour.endo + _USUAL_WALL * radius * outward_normals(contour.endo)
    inside = voxelise(shifts_of(result).aligned_to_acquired(outer), start.grid)
    return sorted(label for label in others if inside[values == label].mean() < 0.5)


def _resized(region: Array, vertices: Points, grid: Grid) -> Array:
    """A region with as many voxels as the contour encloses, by the least change.

    The valve moves through thick slices, so by its voxels' centres a whole slice is either in or
    out. Here voxels join in the order of the share of them that the contour covers, and leave in
    the reverse order. A slice that is half covered therefore gets a smaller outline.
    """
    axis, is_surface = thick_axis(grid), template_of(vertices).geometry == "surface"
    if axis is None or not is_surface:
        coverage = voxelise(vertices, grid).astype(np.float32)
    else:
        depths = ((np.arange(_SUBSLICES) + 0.5) / _SUBSLICES - 0.5)[:, np.newaxis]
        coverage = np.mean(
            [voxelise(vertices + d, grid) for d in depths * grid.affine[:3, axis]], 0
        )
    excess = np.count_nonzero(region) - round(coverage.sum())
    if abs(excess) <= _TOLERANCE * coverage.sum():
        return region
    # Among equally covered voxels, the innermost come first.
    sigmas = np.where(np.arange(3) == (2 if grid.is_plane else axis), 0, 4)[::-1]
    rank = coverage + 0.5 * ndimage.gaussian_filter(coverage, sigmas)
    candidates = np.flatnonzero(region if excess > 0 else ~region)
    order = np.argsort(np.sign(excess) * rank.ravel()[candidates], kind="stable")
    resized = region.copy()
    resized.flat[candidates[order[: abs(excess)]]] = excess < 0
    return resized
