"""Run compiled kernels side by side on dask's current scheduler."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import dask
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

serial_algebra = threadpool_limits.wrap(1, "blas")
"""A decorator. BLAS's idle threads spin, which slows dask's tenfold on a busy machine."""


def map_tasks(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Call ``work`` on each item, a dask task an item, and return the outcomes in order."""
    # Bound inside the callable, the arguments' large arrays are neither hashed nor searched.
    tasks = [dask.delayed(partial(work, item), pure=False)() for item in items]
    return list(dask.compute(*tasks))
