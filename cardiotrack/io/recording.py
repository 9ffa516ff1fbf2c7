"""What every reader returns: frames that are read on demand, and what the header says of them."""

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
from cardiotrack.io.limits import check_shape
from cardiotrack.messages import InputError

Shape = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class Recording:
    """One or more ``(z, y, x)`` frames. ``read`` takes a phase, and can be pickled."""

    name: str
    read: Callable[[int], Array]
    shape: Shape
    dtype: np.dtype[Any]
    affine: Floats
    time_ms: Floats | None = None
    spacing_known: bool = True
    orientation: Orientation = "unknown"
    notes: tuple[str, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further attributes of the sequence, such as ``modality`` and ``cycle_ms``."""

    def __post_init__(self) -> None:
        check_shape(self.name, self.shape, self.dtype.itemsize)

    @property
    def phases(self) -> int:
        return self.shape[0]

    @property
    def grid(self) -> Grid:
        return Grid(self.shape[1:], self.affine)

    def noting(self, *notes: str, **facts: Any) -> "Recording":
        return replace(self, notes=(*self.notes, *notes), facts={**self.facts, **facts})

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
            **self.facts,
        )


def _chunk(recording: Recording, phase: int) -> Array:
    return recording.frame(phase)[np.newaxis]


def grey(colours: Array) -> Array:
    """The brightness of ``(..., 3)`` RGB values. Any fourth channel is ignored."""
    luma = colours[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)
    return np.rint(luma).astype(colours.dtype)
