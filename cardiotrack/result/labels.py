"""Every phase's label mask, with the volumes that the measures report."""

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import LabelMap, template_of
from cardiotrack.anatomy.geometry import cavity_size, outward_normals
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
_TOLERANCE = 0.005  # A mask whose volume is this near to its surface's is left as it is.
_SUBSLICES = 7
_USUAL_WALL = 0.35  # Of the cavity's radius.


def move_labels(result: xr.Dataset) -> xr.DataArray:
    """Every phase's labels, as a lazy ``(phase, z, y, x)`` sequence on the input's grid.

    A result that started from a mask carries each of its labels that is tracked, with its value.
    Otherwise the cavity is 1, the myocardium 2, the right ventricle 3 and the left atrium 4.
    Counting the cavity's voxels gives the volume in the table, also in thick slices.
    """
    grid, start, ed_phase = (
        image_grid_of(result),
        contour_of(result).labels,
        result.attrs["ed_phase"],
    )
    chambers = [one for one in chambers_of(result) if one.label]
    dtype, warper, at_ed = np.dtype(np.uint8), None, None
    is_segmented = False
    if start is not None:
        dtype, values = start.values.dtype, start.values
        ventricle = np.where(np.isin(values, _beside(result, start)), 0, values)
        warper = MaskWarper(ventricle, grid, deformation_of(result), shifts_of(result))
        # Only warping can carry further labels, such as a scar's.
        is_plain = np.isin(ventricle, [0, start.cavity, start.myocardium or 0]).all()
        is_segmented = "segmented_labels" in result and bool(is_plain)
        at_ed = np.where(np.isin(values, untracked_labels(result)), 0, values)

    def labels_at(phase: int) -> Array:
        if at_ed is not None and phase == ed_phase:
            labels = at_ed.copy()
        else:
            labels = _left_ventricle(result, phase, start, warper, is_segmented)
        for chamber in chambers:
            for outline in () if chamber.label in labels else chamber.outlines_at(phase):
                labels[voxelise_polygon(outline, grid) & (labels == 0)] = chamber.label
        return labels

    labels = stack_phases(labels_at, result.sizes["phase"], grid.shape, dtype)
    labels, stored = as_stored(labels, result)
    spacing_known = bool(result.attrs["spacing_known"])
    times = result["time_ms"].values
    return make_sequence(labels, stored.affine, time_ms=times, spacing_known=spacing_known)


def _left_ventricle(
    result: xr.Dataset,
    phase: int,
    start: LabelMap | None,
    warper: MaskWarper | None,
    is_segmented: bool,
) -> Array:
    """The starting mask warped, or else the surfaces filled, and then brought to their volumes.

    Where a phase ``is_segmented`` and nobody has corrected it, the network's mask is the start.
    """
    grid = image_grid_of(result)
    cavity, wall = (start.cavity, start.myocardium) if start else (CAVITY, MYOCARDIUM)
    size = cavity_size(result["positions"].values[phase])
    if is_segmented and np.isclose(size, result["segmented_size"].values[phase]):
        values = np.array([0, cavity, wall or 0], result["ed_labels"].dtype)
        labels = values[result["segmented_labels"].values[phase]]
        if result["segmented_labels"].attrs["is_start"] and (
            abs(np.sum(labels == cavity) * grid.voxel_volume / size - 1) <= _TOLERANCE
        ):
            return labels
    else:
        labels = warper.at(phase) if warper else np.zeros(grid.shape, np.uint8)
    layers = [("positions", cavity, 0)]
    if wall and "epi_positions" in result:
        layers = [("epi_positions", wall, 0), ("positions", cavity, wall)]
    for name, label, outside in layers:
        vertices = shifts_of(result).aligned_to_acquired(result[name].values[phase])
        box = grid.box_around(vertices, grid.spacing.max())
        part, part_grid = labels[box["z"], box["y"], box["x"]], grid.crop(box)
        if warper is None:
            part[voxelise(vertices, part_grid)] = label
        region = part == cavity if label == cavity else part != 0
        resized = _resized(region, vertices, part_grid)
        part[resized & ~region], part[region & ~resized] = label, outside
    return labels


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
