"""The image sequence: a lazy ``(phase, z, y, x)`` array that knows where and when it is."""

from collections.abc import Callable, Iterable, Sequence
from itertools import permutations
from typing import Any, Literal

import dask.array as da
import numpy as np
import xarray as xr

from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid, thick_axis
from cardiotrack.messages import InputError

DIMS = ("phase", "z", "y", "x")

Modality = Literal["echo", "mr", "tagged"]

Orientation = Literal["patient", "handed", "unknown"]
"""How far a header's axes can be trusted: as true patient directions, only as unmirrored (a probe's
own frame), or not at all."""
# Where rows and columns run in sagittal, coronal and transverse pictures, in LPS.
_USUAL_AXES = np.array([[[0, 1, 0], [0, 0, -1]], [[1, 0, 0], [0, 0, -1]], [[1, 0, 0], [0, 1, 0]]])
_TIE_BREAK = np.array([3e-4, 2e-4, 1e-4])  # For axes at 45 degrees, and above headers' rounding.


def make_sequence(
    voxels: Any,
    affine: Floats,
    *,
    time_ms: Iterable[float] | None = None,
    spacing_known: bool = True,
    orientation: Orientation = "unknown",
    modality: Modality | None = None,
    notes: Iterable[str] = (),
    **facts: Any,
) -> xr.DataArray:
    """Label ``(phase, z, y, x)`` voxels, a numpy or dask array, as a sequence.

    ``affine`` takes the voxel index ``(x, y, z, 1)`` to LPS mm. The coordinates hold the stored
    indices, so ``grid_of`` stays right through any crop, stride or flip. Unknown times are NaN.

    ``facts`` are further attributes that the source states: ``ed_phase``, ``view``, ``cycle_ms``,
    ``full_cycle``, ``description``. Those that are None are left out.
    """
    if np.ndim(voxels) != len(DIMS):
        raise InputError(f"A sequence has the axes {DIMS}, but this array has {np.ndim(voxels)}.")
    chunks = (1, -1, -1, -1)
    if isinstance(voxels, da.Array):
        lazy = voxels.rechunk(chunks)
    else:
        lazy = da.from_array(voxels, chunks=chunks, name=False)
    times = np.full(len(voxels), np.nan) if time_ms is None else np.fromiter(time_ms, float)
    coords: dict[str, Any] = {dim: np.arange(n) for dim, n in zip(DIMS, voxels.shape, strict=True)}
    coords["time_ms"] = ("phase", times)
    # A coordinate, since arithmetic and reductions keep those and may drop attributes.
    coords["patient_frame"] = ((), 0, {"index_to_lps": np.array(affine, dtype=float).ravel()})
    attrs = {
        "spacing_known": spacing_known,
        "orientation": orientation,
        "modality": modality,
        "notes": tuple(notes),
        **facts,
    }
    stated = {name: value for name, value in attrs.items() if value is not None}
    return xr.DataArray(lazy, dims=DIMS, coords=coords, attrs=stated, name="sequence")


def grid_of(image: xr.DataArray) -> Grid:
    """The grid of a sequence or of any regular selection from one."""
    coords = image.coords.variables  # Indexing ``coords`` itself would build a DataArray each time.
    stored = np.reshape(coords["patient_frame"].attrs["index_to_lps"], (4, 4))
    selection = np.eye(4)
    for column, axis in enumerate("xyz"):
        index = np.atleast_1d(coords[axis].values).astype(float)
        steps = np.diff(index)
        if steps.size and np.ptp(steps) > 1e-5 * abs(steps[0]):
            raise InputError(f"The voxels selected along {axis} are not evenly spaced.")
        selection[column, column] = steps[0] if steps.size else 1.0
        selection[column, 3] = index[0]
    z, y, x = (coords[axis].size for axis in "zyx")
    return Grid((z, y, x), stored @ selection)


def whole_phases(sequence: xr.DataArray) -> da.Array:
    """The voxels with a chunk a phase, so that no filter's answer depends on the chunks given."""
    if set(sequence.dims) != set(DIMS):
        raise InputError(
            f"A sequence has the axes {DIMS}, but this has {sequence.dims}. "
            "Select with a list, as in isel(z=[3]), to keep an axis."
        )
    return sequence.transpose(*DIMS).chunk({"phase": 1, "z": -1, "y": -1, "x": -1}).data


def vector_field(
    of_phase: Callable[..., Floats], sequences: Sequence[xr.DataArray], *, name: str, units: str
) -> xr.DataArray:
    """A lazy ``(phase, z, y, x, xyz)`` array with the first sequence's coordinates.

    ``of_phase`` takes a ``(1, z, y, x)`` block of each sequence, and gives a vector for each voxel.
    """
    blocks = [whole_phases(sequence) for sequence in sequences]
    lazy = da.map_blocks(
        of_phase,
        *blocks,
        new_axis=4,
        chunks=(*blocks[0].chunks, 3),
        meta=np.empty((0,) * 5, np.float32),
    )
    coords = {**sequences[0].coords, "xyz": list("xyz")}
    return xr.DataArray(lazy, coords, (*DIMS, "xyz"), name=name, attrs={"units": units})


def times_of(labelled: xr.DataArray | xr.Dataset) -> Floats | None:
    """Each phase's time in ms, for a sequence or a result, or None without a time base."""
    times = labelled.coords["time_ms"].values
    return None if np.isnan(times).any() else times


def with_notes(sequence: xr.DataArray, *notes: str) -> xr.DataArray:
    """The sequence with further remarks on what was assumed or repaired."""
    return sequence.assign_attrs(notes=(*sequence.attrs.get("notes", ()), *notes))


def name_of(sequence: xr.DataArray) -> str:
    """What a message calls the sequence."""
    return str(sequence.attrs.get("source", "The sequence"))


def in_usual_order(sequence: xr.DataArray) -> xr.DataArray:
    """The sequence with its voxels in a scanner's order, each keeping its place in the patient.

    MR is segmented slice by slice along z, by a network that answers a little differently for a
    mirrored image. One order for every file makes the result independent of how it was stored. If
    the order changes, the attribute ``stored_axes`` keeps the file's own.
    """
    grid = grid_of(sequence)
    voxels, usual = reordered(sequence.data, grid, _usual_directions(grid))
    if np.allclose(usual.directions, grid.directions):
        return sequence
    facts: dict[str, Any] = {"stored_axes": grid.directions.ravel(), **sequence.attrs}
    return make_sequence(voxels, usual.affine, time_ms=sequence["time_ms"].values, **facts)


def _usual_directions(grid: Grid) -> Floats:
    """The grid's own axes, as columns, with z through the slices."""
    axes = list(grid.directions.T)
    through = thick_axis(grid)
    z = axes.pop(2 if through is None else through)
    wanted = _USUAL_AXES[np.argmax(np.abs(z) + _TIE_BREAK)] + [_TIE_BREAK, np.zeros(3)]
    pair = max(permutations(axes), key=lambda pair: np.abs((pair * wanted).sum(axis=1)).sum())
    x, y = (np.copysign(1, axis @ aim) * axis for axis, aim in zip(pair, wanted, strict=True))
    is_backwards = np.cross(x, y) @ z < 0 and not grid.is_plane
    return np.column_stack([x, y, -z if is_backwards else z])


def reordered(values: Any, grid: Grid, directions: Floats) -> tuple[Any, Grid]:
    """``(phase, z, y, x, ...)`` values and their grid, with these of its axes as x, y and z."""
    turn = np.rint(np.linalg.solve(grid.directions, directions))
    sources, is_flipped = np.abs(turn).argmax(axis=0), turn.sum(axis=1) < 0
    flips = tuple(slice(None, None, -1 if flip else 1) for flip in is_flipped[::-1])
    order = (0, *(3 - sources[::-1]).tolist(), *range(4, values.ndim))
    values = values[(slice(None), *flips)].transpose(order)
    origin = grid.to_lps(is_flipped * (grid.size - 1))
    return values, Grid.from_axes(values.shape[1:4], grid.affine[:3, :3] @ turn, origin)
