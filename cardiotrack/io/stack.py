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

    Of slices at one position the last is used. A missing slice is interpolated linearly, and one
    with another number of phases is resampled to the nearest frames. The notes name each repair.
    """
    template = grid_of(slices[len(slices) // 2])
    kept, notes = _without_repeats(slices, template)
    if len(kept) == 1:
        return kept[0].assign_attrs(notes=(*kept[0].attrs["notes"], *notes))
    grids = [grid_of(one) for one in kept]
    positions = np.array([grid.affine[:3, 3] @ template.normal for grid in grids])
    indices = _slice_indices(positions, kept[0].attrs.get("source", "The stack"))
    grid = _stack_grid(template, grids, positions, indices)
    counts = [one.sizes["phase"] for one in kept]
    phases = max(set(counts), key=lambda count: (counts.count(count), count))
    regular = [one for one in kept if one.sizes["phase"] == phases]
    planes = {
        index: _resample_in_plane(_resample_phases(one, regular[0]), own, _plane_of(grid, index))
        for index, one, own in zip(indices, kept, grids, strict=True)
    }
    if missing := sorted(set(range(grid.shape[0])) - set(indices)):
        listed = ", ".join(map(str, missing))
        notes.append(f"Slice {listed} (from 0) is missing. The gap was filled from its neighbours.")
    if len(regular) < len(kept):
        notes.append(f"{len(kept) - len(regular)} slices were resampled to {phases} phases.")
    return make_sequence(
        da.concatenate([_plane_or_interpolated(z, planes) for z in range(grid.shape[0])], axis=1),
        grid.affine,
        notes=dict.fromkeys([*(note for one in kept for note in one.attrs["notes"]), *notes]),
        **_shared_attrs(kept, regular),
        files=tuple(
            kept[indices.index(z)].attrs.get("files", ()) if z in indices else ()
            for z in range(grid.shape[0])
        ),
    )


def _without_repeats(
    slices: Sequence[xr.DataArray], template: Grid
) -> tuple[list[xr.DataArray], list[str]]:
    """The last slice at each position along the normal, in rising order, and a note of repeats."""
    kept: dict[float, xr.DataArray] = {}
    for one in slices:
        position = float(grid_of(one).affine[:3, 3] @ template.normal)
        near = (h for h in kept if abs(h - position) < SAME_HEIGHT * template.spacing[2])
        kept[next(near, position)] = one
    repeats = len(slices) - len(kept)
    note = f"{repeats} slices were acquired more than once. The last acquisition was used."
    return [kept[position] for position in sorted(kept)], [note] * bool(repeats)


def _slice_indices(positions: Floats, name: str) -> list[int]:
    """Each slice's index in the coarsest evenly spaced stack that has a place for all."""
    gaps = np.diff(positions)
    typical = np.median(gaps[gaps < 1.5 * gaps.min()])
    for step in typical / np.arange(1, 5):
        indices = np.append(0, np.cumsum(np.rint(gaps / step))).astype(int)
        slope, first = np.polyfit(indices, positions, 1)
        fits = np.abs(first + slope * indices - positions).max() < OFF_GRID * slope
        if fits and np.diff(indices).min() > 0 and indices[-1] < 4 * len(indices):
            return indices.tolist()
    distances = ", ".join(f"{gap:.1f}" for gap in gaps)
    raise InputError(f"The slices parallel to {name} form no regular stack: {distances} mm apart.")


def _stack_grid(template: Grid, grids: list[Grid], positions: Floats, indices: list[int]) -> Grid:
    """A regular grid through the slices: their fitted distance, and their median corner."""
    step, first = np.polyfit(indices, positions, 1)
    normal = template.normal
    alike = [g for g in grids if np.allclose(g.affine[:3, :2], template.affine[:3, :2], atol=0.02)]
    corner = np.median(
        [g.affine[:3, 3] - normal * (g.affine[:3, 3] @ normal) for g in alike or [template]], axis=0
    )
    corner -= normal * (corner @ normal)
    steps = np.column_stack([template.affine[:3, :2], step * normal])
    return Grid.from_axes((indices[-1] + 1, *template.shape[1:]), steps, corner + first * normal)


def _plane_of(grid: Grid, index: int) -> Grid:
    _, rows, columns = grid.shape
    return grid.crop({"x": slice(0, columns), "y": slice(0, rows), "z": slice(index, index + 1)})


def _cycle_fractions(one: xr.DataArray) -> Floats:
    stated = times_of(one)
    times = np.arange(one.sizes["phase"], dtype=float) if stated is None else stated
    return (times - times[0]) / (times[-1] - times[0] + np.median(np.diff(times)))


def _resample_phases(one: xr.DataArray, reference: xr.DataArray) -> Any:
    if one.sizes["phase"] == reference.sizes["phase"]:
        return one.data
    return one.data[
        np.abs(_cycle_fractions(reference)[:, None] - _cycle_fractions(one)).argmin(axis=1)
    ]


def _resample_in_plane(frames: Any, own: Grid, plane: Grid) -> Any:
    """The frames as they are if they lie within half a pixel of the plane's own, else resampled."""
    offsets = own.to_index(plane.corners()) - plane.to_index(plane.corners())
    if own.shape == plane.shape and np.abs(offsets[:, :2]).max() <= 0.5:
        return frames
    return frames.map_blocks(
        _resample, own, plane, chunks=(1, *plane.shape), meta=np.empty((0, 0, 0, 0), frames.dtype)
    )


def _resample(frame: Array, own: Grid, plane: Grid) -> Array:
    return sample(frame[0], own, plane.centres(), outside=0).astype(frame.dtype)[np.newaxis]


def _plane_or_interpolated(index: int, planes: dict[int, Any]) -> Any:
    if index in planes:
        return planes[index]
    below, above = max(z for z in planes if z < index), min(z for z in planes if z > index)
    weight = (index - below) / (above - below)
    return ((1 - weight) * planes[below] + weight * planes[above]).astype(planes[below].dtype)


def _shared_attrs(kept: list[xr.DataArray], regular: list[xr.DataArray]) -> dict[str, Any]:
    """Heart rate differs between slices, so the stack takes the median times and cycle."""
    times = [own for one in regular if (own := times_of(one)) is not None]
    cycles = [one.attrs["cycle_ms"] for one in kept if "cycle_ms" in one.attrs]
    names = ("modality", "orientation", "description", "source", "full_cycle")
    names += ("spacing_supplied", "frame_ms_supplied")
    return {
        **{name: kept[0].attrs[name] for name in names if name in kept[0].attrs},
        "spacing_known": all(one.attrs["spacing_known"] for one in kept),
        "time_ms": np.median(times, axis=0) if times else None,
        "cycle_ms": float(np.median(cycles)) if cycles else None,
    }
