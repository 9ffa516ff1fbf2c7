"""Run compiled kernels side by side on dask's current scheduler."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar
from uuid import uuid4

import dask.threaded
from dask.base import get_scheduler
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

serial_algebra = threadpool_limits.wrap(1, "blas")
"""A decorator. BLAS's idle threads spin, which slows dask's tenfold on a busy machine."""


def map_tasks(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Call ``work`` on each item, a dask task an item, and return the outcomes in order."""
    # Bound inside the callable, the arguments' large arrays are neither hashed nor searched.
    name = f"task-{uuid4().hex}"
    graph = {(name, n): (partial(work, item),) for n, item in enumerate(items)}
    # Solvers call this in their loops, and ``dask.delayed`` would take six times as long.
    return list((get_scheduler() or dask.threaded.get)(graph, list(graph)))
