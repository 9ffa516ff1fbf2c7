"""Join parallel slices, each with its own timing, into one regular sequence."""

from collections.abc import Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence, times_of
from cardiotrack.messages import InputError

PARALLEL = np.cos(np.radians(2))
OFF_GRID = 0.15  # Of the slice distance: more than positions rounded to whole millimetres give.
SAME_HEIGHT = 0.2  # Of the slice's thickness.


def parallel_groups(series: Iterable[xr.DataArray]) -> list[list[xr.DataArray]]:
    """Slices that share their orientation, the largest group first."""
    groups: list[tuple[Floats, list[xr.DataArray]]] = []
    for one in series:
        normal = grid_of(one).normal
        members = next((group for other, group in groups if abs(other @ normal) > PARALLEL), None)
        if members is None:
            groups.append((normal, [one]))
        else:
            members.append(one)
    return sorted((members for _, members in groups), key=len, reverse=True)


def stack_slices(slices: Sequence[xr.DataArray]) -> xr.DataArray:
    """One ``(phase, z, y, x)`` sequence, with ``z`` rising along the slices' own normal.

    Of slices at one place the last counts. A missing slice is interpolated, and a slice with
    another number of phases lends its nearest frames. The notes name each such repair.
    """
    template = grid_of(slices[len(slices) // 2])
    kept, notes = _one_for_each_height(slices, template)
    if len(kept) == 1:
        return kept[0].assign_attrs(notes=(*kept[0].attrs["notes"], *notes))
    grids = [grid_of(one) for one in kept]
    heights = np.array([grid.affine[:3, 3] @ template.normal for grid in grids])
    levels = _levels(heights, kept[0].attrs.get("source", "The stack"))
    grid = _stack_grid(template, grids, heights, levels)
    counts = [one.sizes["phase"] for one in kept]
    phases = max(set(counts), key=lambda count: (counts.count(count), count))
    regular = [one for one in kept if one.sizes["phase"] == phases]
    planes = {
        level: _on_plane(_on_phases(one, regular[0]), own, _plane_of(grid, level))
        for level, one, own in zip(levels, kept, grids, strict=True)
    }
    if missing := sorted(set(range(grid.shape[0])) - set(levels)):
        listed = ", ".join(map(str, missing))
        notes.append(f"Slice {listed} (from 0) is missing. The gap was filled from its neighbours.")
    if len(regular) < len(kept):
        notes.append(f"{len(kept) - len(regular)} slices were resampled to {phases} phases.")
    return make_sequence(
        da.concatenate([_plane_at(z, planes) for z in range(grid.shape[0])], axis=1),
        grid.affine,
        notes=dict.fromkeys([*(note for one in kept for note in one.attrs["notes"]), *notes]),
        **_shared_facts(kept, regular),
        files=tuple(
            _files(kept[levels.index(z)]) if z in levels else () for z in range(grid.shape[0])
        ),
    )


def _files(one: xr.DataArray) -> tuple[str, ...]:
    return one.attrs.get("files", ())


def _one_for_each_height(
    slices: Sequence[xr.DataArray], template: Grid
) -> tuple[list[xr.DataArray], list[str]]:
    kept: dict[float, xr.DataArray] = {}
    for one in slices:
        height = float(grid_of(one).affine[:3, 3] @ template.normal)
        near = (h for h in kept if abs(h - height) < SAME_HEIGHT * template.spacing[2])
        kept[next(near, height)] = one
    repeats = len(slices) - len(kept)
    note = f"{repeats} slices were acquired more than once. The last acquisition was used."
    return [kept[height] for height in sorted(kept)], [note] * bool(repeats)


def _levels(heights: Floats, name: str) -> list[int]:
    """Each slice's index in the coarsest evenly spaced stack that has a place for all."""
    gaps = np.diff(heights)
    usual = np.median(gaps[gaps < 1.5 * gaps.min()])
    for step in usual / np.arange(1, 5):
        levels = np.append(0, np.cumsum(np.rint(gaps / step))).astype(int)
        slope, first = np.polyfit(levels, heights, 1)
        fits = np.abs(first + slope * levels - heights).max() < OFF_GRID * slope
        if fits and np.diff(levels).min() > 0 and levels[-1] < 4 * len(levels):
            return levels.tolist()
    distances = ", ".join(f"{gap:.1f}" for gap in gaps)
    raise InputError(f"The slices parallel to {name} form no regular stack: {distances} mm apart.")


def _stack_grid(template: Grid, grids: list[Grid], heights: Floats, levels: list[int]) -> Grid:
    step, first = np.polyfit(levels, heights, 1)
    normal = template.normal
    alike = [g for g in grids if np.allclose(g.affine[:3, :2], template.affine[:3, :2], atol=0.02)]
    corner = np.median(
        [g.affine[:3, 3] - normal * (g.affine[:3, 3] @ normal) for g in alike or [template]], axis=0
    )
    corner -= normal * (corner @ normal)
    steps = np.column_stack([template.affine[:3, :2], step * normal])
    return Grid.from_axes((levels[-1] + 1, *template.shape[1:]), steps, corner + first * normal)


def _plane_of(grid: Grid, level: int) -> Grid:
    _, rows, columns = grid.shape
    return grid.crop({"x": slice(0, columns), "y": slice(0, rows), "z": slice(level, level + 1)})


def _cycle_shares(one: xr.DataArray) -> Floats:
    stated = times_of(one)
    times = np.arange(one.sizes["phase"], dtype=float) if stated is None else stated
    return (times - times[0]) / (times[-1] - times[0] + np.median(np.diff(times)))


def _on_phases(one: xr.DataArray, reference: xr.DataArray) -> Any:
    if one.sizes["phase"] == reference.sizes["phase"]:
        return one.data
    return one.data[np.abs(_cycle_shares(reference)[:, None] - _cycle_shares(one)).argmin(axis=1)]


def _on_plane(frames: Any, own: Grid, plane: Grid) -> Any:
    """The frames as they are if they lie within half a pixel of the plane's own, else resampled."""
    offsets = own.to_index(plane.corners()) - plane.to_index(plane.corners())
    if own.shape == plane.shape and np.abs(offsets[:, :2]).max() <= 0.5:
        return frames
    return frames.map_blocks(_resample, own, plane, chunks=(1, *plane.shape), meta=frames._meta)


def _resample(frame: Array, own: Grid, plane: Grid) -> Array:
    return sample(frame[0], own, plane.centres(), outside=0).astype(frame.dtype)[np.newaxis]


def _plane_at(level: int, planes: dict[int, Any]) -> Any:
    if level in planes:
        return planes[level]
    below, above = max(z for z in planes if z < level), min(z for z in planes if z > level)
    share = (level - below) / (above - below)
    return ((1 - share) * planes[below] + share * planes[above]).astype(planes[below].dtype)


def _shared_facts(kept: list[xr.DataArray], regular: list[xr.DataArray]) -> dict[str, Any]:
    """Heart rate differs between slices, so the stack takes the median times and cycle."""
    times = [own for one in regular if (own := times_of(one)) is not None]
    cycles = [one.attrs["cycle_ms"] for one in kept if "cycle_ms" in one.attrs]
    names = ("modality", "orientation", "description", "source", "full_cycle")
    return {
        **{name: kept[0].attrs[name] for name in names if name in kept[0].attrs},
        "spacing_known": all(one.attrs["spacing_known"] for one in kept),
        "time_ms": np.median(times, axis=0) if times else None,
        "cycle_ms": float(np.median(cycles)) if cycles else None,
    }
