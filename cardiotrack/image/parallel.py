"""Run compiled kernels side by side on dask's current scheduler."""

from collections.abc import Callable, Iterable
from contextlib import ContextDecorator
from functools import partial
from threading import Lock
from typing import TypeVar

import dask
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _SerialAlgebra(ContextDecorator):
    """Keep BLAS to one thread for as long as any thread is within the block.

    Its idle threads spin, which slows dask's tenfold on a busy machine.
    """

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = threadpool_limits(1, "blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


serial_algebra = _SerialAlgebra()


def map_tasks(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Call ``work`` on each item, a dask task an item, and return the outcomes in order."""
    # Bound inside the callable, the arguments' large arrays are neither hashed nor searched.
    tasks = [dask.delayed(partial(work, item), pure=False)() for item in items]
    return list(dask.compute(*tasks))
