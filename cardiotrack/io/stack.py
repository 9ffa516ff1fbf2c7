"""Join parallel slices, each with its own timing, into one regular sequence."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence, times_of
from cardiotrack.io.planning import OFF_GRID, depths, last_acquired, planned_step
from cardiotrack.messages import InputError

_SAME_AXES_MM = 0.02


def stack_slices(slices: Sequence[xr.DataArray]) -> xr.DataArray:
    """One ``(phase, z, y, x)`` sequence, with ``z`` rising along the slices' own normal.

    Of a slice that was taken again the last is used, in its planned place. A missing slice is
    interpolated linearly, and one with another number of phases is resampled to the nearest frames.
    The notes name each repair.
    """
    kept, repeats = last_acquired(slices)
    note = f"{len(repeats)} slices were acquired more than once. The last acquisition was used."
    notes = [note] * bool(repeats)
    if len(kept) == 1:
        return kept[0].assign_attrs(notes=(*kept[0].attrs["notes"], *notes))
    grids = [grid_of(one) for one in kept]
    template = _commonest(grids)
    order = np.argsort(depths(kept, template.normal))
    kept, grids = [kept[n] for n in order], [grids[n] for n in order]
    positions = depths(kept, template.normal)
    indices, step, first = _slice_indices(positions, kept[0].attrs.get("source", "The stack"))
    grid = _stack_grid(template, grids, indices[-1] + 1, step, first)
    if (offset := abs(first + step * np.array(indices) - positions).max()) > OFF_GRID * step:
        notes.append(f"A slice that was planned {offset:.1f} mm off was put in its regular place.")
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
    layers = [_plane_or_interpolated(z, planes).rechunk({0: 1}) for z in range(grid.shape[0])]
    meta = np.empty((0,) * 4, np.result_type(*(layer.dtype for layer in layers)))
    return make_sequence(
        # One task a phase. ``da.concatenate`` would have one a slice, and need rechunking.
        da.map_blocks(_joined, *layers, chunks=(1, *grid.shape), meta=meta),
        grid.affine,
        notes=dict.fromkeys([*(note for one in kept for note in one.attrs["notes"]), *notes]),
        **_shared_attrs(kept, regular),
        files=tuple(
            kept[indices.index(z)].attrs.get("files", ()) if z in indices else ()
            for z in range(grid.shape[0])
        ),
    )


def _joined(*slices: Array) -> Array:
    return np.concatenate(slices, axis=1)


def _commonest(grids: list[Grid]) -> Grid:
    """The middle one of the grids whose axes most others share."""
    axes = np.array([grid.affine[:3, :2].ravel() for grid in grids])
    shared = (abs(axes[:, np.newaxis] - axes).max(axis=2) < _SAME_AXES_MM).sum(axis=1)
    best = np.flatnonzero(shared == shared.max())
    return grids[best[len(best) // 2]]


def _slice_indices(positions: Floats, name: str) -> tuple[list[int], float, float]:
    """Each slice's index in the coarsest regular stack that holds them, its step and its start.

    Up to a third of the slices may lie off their places, as slices that were planned anew do.
    """
    gaps = np.diff(positions)
    shortest = np.median(gaps[gaps < 1.5 * gaps.min()])
    for step, may_be_off in [
        (planned_step(positions), len(positions) // 3 * (len(positions) > 3)),
        *((shortest / parts, 0) for parts in (1, 2, 3, 4)),
    ]:
        indices = np.append(0, np.cumsum(np.rint(gaps / step))).astype(int)
        fitted = np.arange(len(positions))
        if may_be_off:
            places = (positions - positions[:, np.newaxis]) / step
            is_regular = abs(places - np.rint(places)) < OFF_GRID
            anchor = is_regular.sum(axis=1).argmax()
            indices = (np.rint(places[anchor]) - np.rint(places[anchor, 0])).astype(int)
            fitted = fitted[is_regular[anchor]]
        is_partly_off = len(fitted) < len(positions)
        if np.diff(indices).min() < 1 or (
            is_partly_off and indices[-1] - len(fitted) >= may_be_off
        ):
            continue
        slope, first = np.polyfit(indices[fitted], positions[fitted], 1)
        fits = np.abs(first + slope * indices - positions)[fitted].max() < OFF_GRID * slope
        if fits and indices[-1] < 4 * len(indices):
            return indices.tolist(), slope, first
    distances = ", ".join(f"{gap:.1f}" for gap in gaps)
    raise InputError(f"The slices parallel to {name} form no regular stack: {distances} mm apart.")


def _stack_grid(template: Grid, grids: list[Grid], count: int, step: float, first: float) -> Grid:
    """A regular grid through the slices, at their median corner."""
    normal = template.normal
    alike = [
        g
        for g in grids
        if np.allclose(g.affine[:3, :2], template.affine[:3, :2], atol=_SAME_AXES_MM)
    ]
    corner = np.median(
        [g.affine[:3, 3] - normal * (g.affine[:3, 3] @ normal) for g in alike or [template]], axis=0
    )
    corner -= normal * (corner @ normal)
    steps = np.column_stack([template.affine[:3, :2], step * normal])
    return Grid.from_axes((count, *template.shape[1:]), steps, corner + first * normal)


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
    """A slice that lies off the plane, or is tilted against it, is projected onto it."""
    points = own.to_lps(own.to_index(plane.centres()) * [1, 1, 0])
    return sample(frame[0], own, points, outside=0).astype(frame.dtype)[np.newaxis]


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
    supplied = ("spacing_supplied", "frame_ms_supplied")
    return {
        **{name: kept[0].attrs[name] for name in (*names, *supplied) if name in kept[0].attrs},
        "spacing_known": all(one.attrs["spacing_known"] for one in kept),
        "time_ms": np.median(times, axis=0) if times else None,
        "cycle_ms": float(np.median(cycles)) if cycles else None,
    }
