"""Images of a result that are computed a phase at a time, and only when read."""

from collections.abc import Callable

import dask
import dask.array as da
from numpy.typing import DTypeLike

from cardiotrack.arrays import Array


def stack_phases(
    compute: Callable[[int], Array], phase_count: int, shape: tuple[int, ...], dtype: DTypeLike
) -> da.Array:
    """``compute(phase)`` for every phase on a new first axis, a chunk each."""
    task = dask.delayed(compute, pure=False)
    return da.stack([da.from_delayed(task(phase), shape, dtype) for phase in range(phase_count)])
