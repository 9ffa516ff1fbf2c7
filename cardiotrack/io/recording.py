"""What every image reader returns, and the repair of its header's geometry and times."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import Orientation, make_sequence
from cardiotrack.io.source import check_shape
from cardiotrack.messages import InputError

Shape = tuple[int, int, int, int]

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])

MM_PER_UNIT = {"m": 1000.0, "meter": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001, "micron": 0.001}
MS_PER_UNIT = {"s": 1000.0, "sec": 1000.0, "ms": 1.0, "msec": 1.0, "usec": 0.001}

EXACT_SKEW = 1e-5  # What single precision leaves of a right angle's cosine.
ROUNDED_SKEW = 0.03  # Directions rounded to two decimals. More than this is a real shear.
UNITLESS_MS = 150.0  # More than a frame, less than a systole, and more than 100 per cent.
FRAME_MS = (0.2, 1000.0)  # From ultrafast imaging to an ED/ES pair of a slow heart.


@dataclass(frozen=True, eq=False)
class Recording:
    """A file's ``(z, y, x)`` frames, read on demand, and what its header says of them.

    Unlike a sequence it is no xarray, and may have one frame, as a mask does. ``read`` takes a
    phase and can be pickled. ``affine`` takes the voxel index ``(x, y, z, 1)`` to LPS mm.
    """

    name: str
    read: Callable[[int], Array]
    shape: Shape
    dtype: np.dtype[Any]
    affine: Floats
    time_ms: Floats | None = None
    spacing_known: bool = True
    orientation: Orientation = "unknown"
    notes: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """Further attributes of the sequence, such as ``modality`` and ``cycle_ms``."""

    def __post_init__(self) -> None:
        check_shape(self.name, self.shape, self.dtype.itemsize)

    @property
    def phases(self) -> int:
        return self.shape[0]

    @property
    def grid(self) -> Grid:
        return Grid(self.shape[1:], self.affine)

    def annotated(self, *notes: str, **attrs: Any) -> "Recording":
        """A copy with further notes and attributes."""
        return replace(self, notes=(*self.notes, *notes), attrs={**self.attrs, **attrs})

    def frame(self, phase: int) -> Array:
        values = self.read(phase).astype(self.dtype, copy=False).reshape(self.shape[1:])
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            count = np.count_nonzero(~np.isfinite(values))
            raise InputError(
                f"{self.name} has {count:,} NaN or infinite voxels in phase {phase}. "
                "Replace them, for example with 0."
            )
        return values

    def to_sequence(self) -> xr.DataArray:
        """A lazy sequence with one dask task for each phase."""
        key = f"read-{uuid4().hex}"
        graph = {(key, phase, 0, 0, 0): (_chunk, self, phase) for phase in range(self.phases)}
        chunks = ((1,) * self.phases, *((count,) for count in self.shape[1:]))
        return make_sequence(
            da.Array(graph, key, chunks, meta=np.empty((0, 0, 0, 0), self.dtype)),
            self.affine,
            time_ms=self.time_ms,
            spacing_known=self.spacing_known,
            orientation=self.orientation,
            notes=dict.fromkeys(self.notes),
            source=self.name,
            **self.attrs,
        )


def _chunk(recording: Recording, phase: int) -> Array:
    return recording.frame(phase)[np.newaxis]


def are_colours(components: int, dtype: np.dtype[Any]) -> bool:
    """Whether a voxel's vector is RGB or RGBA. ITK writes both colours and phases as vectors."""
    return components == 3 or (components == 4 and dtype == np.uint8)


def grey(colours: Array) -> Array:
    """The brightness of ``(..., 3)`` RGB values. Any fourth channel is ignored."""
    luma = colours[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)
    return np.rint(luma).astype(colours.dtype)


def repair_geometry(recording: Recording) -> Recording:
    """Orthonormalise rounded directions, convert metres to mm, and refuse a singular affine."""
    recording = _with_plane_across_z(recording)
    affine, notes = np.array(recording.affine, dtype=float), []
    grid = recording.grid
    if not np.isfinite(affine).all() or grid.voxel_volume <= 1e-3 * grid.spacing.prod():
        raise InputError(f"{recording.name} has no usable voxel spacing or axes in its header.")
    skew = np.abs(grid.directions.T @ grid.directions - np.eye(3)).max()
    if EXACT_SKEW < skew <= ROUNDED_SKEW:
        left, _, right = np.linalg.svd(grid.directions)  # The nearest orthonormal matrix.
        affine[:3, :3] = left @ right * grid.spacing
        notes.append("The header's directions were not quite orthonormal, and were repaired.")
    if (grid.spacing * grid.size)[:2].max() < 1:  # No heart fits in a view of one millimetre.
        in_metres = grid.spacing < 0.1  # The third axis of a 2-D view may hold a plain 1.
        affine[:3] *= np.append(np.where(in_metres, 1000, 1), 1000)
        notes.append("The header's spacing is in metres, and was converted to millimetres.")
    return replace(recording, affine=affine).annotated(*notes)


def _with_plane_across_z(recording: Recording) -> Recording:
    """Make z the normal of a single slice that is stored across x or y. No voxel moves."""
    phases, z, y, x = recording.shape
    if z == 1 or (x == 1) == (y == 1):
        return recording
    axes = "zxyt" if x == 1 else "xzyt"
    affine = recording.affine[:, [axes.index(axis) for axis in "xyzt"]]
    return replace(recording, shape=(phases, 1, z, x * y), affine=affine).annotated(file_axes=axes)


def with_header_orientation(recording: Recording) -> Recording:
    """Take oblique axes as patient directions, and others as correct in handedness only.

    Converters write axes along x, y and z when they do not know the orientation.
    """
    oblique = np.abs(recording.grid.directions).max(axis=0).min() < 0.999
    return replace(recording, orientation="patient" if oblique else "handed")


def with_times(recording: Recording, time_ms: Floats) -> Recording:
    """Give the frames these times, unless they cannot be those of a beating heart."""
    steps = np.diff(time_ms)
    if len(time_ms) != recording.phases or not steps.size or np.all(steps == 1):
        return recording  # A step of 1 is the placeholder of most writers.
    if steps.min() > 0 and FRAME_MS[0] <= np.median(steps) < FRAME_MS[1]:
        return replace(recording, time_ms=np.asarray(time_ms, dtype=float))
    return recording


def with_unitless_times(recording: Recording, times: Floats) -> Recording:
    """Take times as seconds or as ms: at most one of the two gives a heartbeat's frames."""
    for unit in ("s", "ms"):
        time_ms = times * MS_PER_UNIT[unit]
        timed = with_times(recording, time_ms)
        if timed is not recording and np.diff(time_ms).max() < UNITLESS_MS < np.ptp(time_ms):
            return timed.annotated(
                f"The header's times have no unit. By their size they are in {unit}."
            )
    return recording
