"""Group parallel slices, and join them into one regular sequence."""

from collections.abc import Iterable, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.mr.views.model import Unused, series_name

PARALLEL_DEGREES = 3.0
SAME_POSITION_MM = 0.4
_ON_STEP = 0.15  # Of a step: rounded positions stay this close to their place in the stack.


def parallel_groups(slices: Iterable[xr.DataArray]) -> list[list[xr.DataArray]]:
    groups: list[tuple[Floats, list[xr.DataArray]]] = []
    for piece in slices:
        normal = grid_of(piece).normal
        for other, members in groups:
            if abs(normal @ other) > np.cos(np.radians(PARALLEL_DEGREES)):
                members.append(piece)
                break
        else:
            groups.append((normal, [piece]))
    return [members for _, members in groups]


def depths(slices: Sequence[xr.DataArray], direction: Floats) -> Floats:
    """How far along ``direction`` each slice's centre lies."""
    return np.array([grid_of(piece).corners().mean(axis=0) @ direction for piece in slices])


def ordered_along(slices: Sequence[xr.DataArray], direction: Floats) -> list[xr.DataArray]:
    return [slices[index] for index in np.argsort(depths(slices, direction), kind="stable")]


def without_repeats(slices: Sequence[xr.DataArray]) -> tuple[list[xr.DataArray], list[Unused]]:
    """One slice a position, in order. An operator repeats a bad slice, so the last one stays."""
    along = depths(slices, grid_of(slices[0]).normal)
    order = np.argsort(along, kind="stable")
    kept, repeated = [], []
    for place in np.split(order, 1 + np.flatnonzero(np.diff(along[order]) > SAME_POSITION_MM)):
        *earlier, last = sorted(
            (slices[index] for index in place), key=lambda s: s.attrs.get("series_number", 0)
        )
        kept.append(last)
        repeated += [Unused(piece, f"repeated by series {series_name(last)}") for piece in earlier]
    return kept, repeated


def stack_slices(slices: Sequence[xr.DataArray]) -> xr.DataArray:
    """Join parallel slices, given in order, on the grid and phases that most of them have.

    Where a slice is missing, its neighbours are blended and the sequence's notes say so.
    """
    if len(slices) == 1:
        return slices[0]
    model = _typical(slices)
    plane = grid_of(model)
    along = depths(slices, plane.normal)
    step = _step(along)
    places = (along - along[0]) / step
    places = np.where(abs(places - places.round()) < _ON_STEP, places.round(), places)
    origin = plane.affine[:3, 3] + (along[0] - plane.affine[:3, 3] @ plane.normal) * plane.normal
    steps = np.column_stack([plane.affine[:3, :2], step * plane.normal])
    layers = [_like(piece, model) for piece in slices]
    count = round(places[-1]) + 1
    voxels = da.concatenate([_layer_at(z, places, layers) for z in range(count)], axis=1)
    notes = [note for piece in slices for note in piece.attrs.get("notes", ())]
    if blended := [str(z) for z in range(count) if z not in places]:
        notes.append(
            f"No slice was acquired at position {', '.join(blended)} of the stack, counted from 0: "
            "its neighbours were interpolated."
        )
    alike = [piece for piece in slices if piece.sizes["phase"] == model.sizes["phase"]]
    facts = {**model.attrs, "notes": tuple(dict.fromkeys(notes))}
    if cycles := [piece.attrs["cycle_ms"] for piece in alike if "cycle_ms" in piece.attrs]:
        facts["cycle_ms"] = float(np.median(cycles))
    times = np.median([piece.coords["time_ms"].values for piece in alike], axis=0)
    grid = Grid.from_axes((count, *plane.shape[1:]), steps, origin)
    return make_sequence(voxels, grid.affine, time_ms=times, **facts)


def _typical(slices: Sequence[xr.DataArray]) -> xr.DataArray:
    shapes = [piece.shape for piece in slices]
    return slices[shapes.index(max(shapes, key=shapes.count))]


def _step(along: Floats) -> float:
    gaps = np.diff(along)
    usual = np.quantile(abs(gaps), 0.5, method="lower")
    return float((along[-1] - along[0]) / round(abs(along[-1] - along[0]) / usual))


def _layer_at(z: int, places: Floats, layers: list[da.Array]) -> da.Array:
    position = float(np.interp(z, places, np.arange(len(places))))
    before, share = int(position), position % 1
    if share == 0:
        return layers[before]
    blend = (1 - share) * layers[before] + share * layers[before + 1]
    return blend.astype(layers[before].dtype)


def _like(piece: xr.DataArray, model: xr.DataArray) -> da.Array:
    """A slice's voxels at the phases of ``model``, and on its pixels as seen along the normal."""
    have, want = piece.sizes["phase"], model.sizes["phase"]
    voxels = piece.data
    if have != want:
        voxels = voxels[np.minimum(np.rint(np.arange(want) * have / want).astype(int), have - 1)]
    own, target = grid_of(piece), grid_of(model)
    apart = (own.affine[:3, 3] - target.affine[:3, 3]) @ target.normal * target.normal
    moved = Grid.from_axes(target.shape, target.affine[:3, :3], target.affine[:3, 3] + apart)
    if own.shape == moved.shape and abs(own.corners() - moved.corners()).max() < SAME_POSITION_MM:
        return voxels

    def resample(block: Array) -> Array:
        points = moved.centres()
        return np.stack([sample(frame, own, points) for frame in block]).astype(block.dtype)

    chunks = (voxels.chunks[0], *((count,) for count in target.shape))
    return voxels.map_blocks(resample, chunks=chunks, meta=np.empty((0,) * 4, voxels.dtype))
