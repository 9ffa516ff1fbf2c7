"""Run whole cases on dask.distributed, a task a case."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any, TypeVar

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.system import MEMORY_LIMIT

from cardiotrack.messages import InputError

Item = TypeVar("Item")

_BYTES_PER_WORKER = 2 * 2**30  # What a whole MR study may take.
_CONNECT_SECONDS = 10
_QUIET_SECONDS = 5  # After so long without a finished case, the workers are counted.
_LOST = "The dask scheduler was lost. Run again to do the remaining cases."
_LOCAL_WORKERS = {
    # The profiler, which only a dashboard shows, keeps more the longer a batch runs.
    "distributed.worker.profile.enabled": False,
    # Returning each freed array to the system at once makes an MR stack take 1.4 times as long.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
_SETTINGS: list[dask.config.set] = []  # One for each case that runs in this process.
_SETTINGS_LOCK = Lock()


@contextmanager
def connect(scheduler: str | None, *, workers: int | None, most: int) -> Iterator[Client]:
    """A client of ``scheduler``, or of local worker processes that listen on loopback only."""
    with ExitStack() as stack:
        cluster: Any = scheduler
        if scheduler is None:
            count = min(workers or min(CPU_COUNT, MEMORY_LIMIT // _BYTES_PER_WORKER or 1), most)
            stack.enter_context(dask.config.set(_LOCAL_WORKERS))
            with _interrupts_held():
                cluster = stack.enter_context(
                    LocalCluster(
                        n_workers=count,
                        threads_per_worker=1,
                        host="127.0.0.1",
                        dashboard_address="127.0.0.1:0",
                        scheduler_kwargs={"dashboard": False},
                        silence_logs=logging.CRITICAL,
                    )
                )
        try:
            client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No dask scheduler answers at {scheduler}.") from error
        yield stack.enter_context(client)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Ctrl-C waits for the block's end, and never reaches the processes that start in it.

    A terminal sends it to the workers too, and each would print a traceback.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Started later, it would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run_each(
    client: Client,
    work: Callable[[Item], Any],
    items: Sequence[Item],
    *,
    on_idle: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Item, Any]]:
    """Each item with its outcome or its exception, as they finish.

    Dask runs a lost worker's tasks again, and gives up on all that were at a worker too often when
    it died. So those get a last try alone, which only the guilty one fails. With no worker at all,
    as while a cluster's jobs are queued, it calls ``on_idle`` and waits.
    """
    suspects = []
    for item, outcome in _submit(client, work, items, on_idle):
        if isinstance(outcome, KilledWorker):
            suspects.append(item)
        else:
            yield item, outcome
    for item in suspects:
        yield from _submit(client, work, [item], on_idle)


def _submit(
    client: Client, work: Callable[[Item], Any], items: Sequence[Item], on_idle: Callable[[], None]
) -> Iterator[tuple[Item, Any]]:
    waiting = {client.submit(_in_own_thread, work, item, pure=False): item for item in items}
    done: SimpleQueue[Future] = SimpleQueue()
    for future in waiting:
        future.add_done_callback(done.put)
    while waiting:
        future = _next_done(client, done, on_idle)
        try:
            outcome = future.result()
        except Exception as error:
            if future.status != "error":
                raise InputError(_LOST) from error
            outcome = error
        yield waiting.pop(future), outcome
        future.release()


def _next_done(client: Client, done: SimpleQueue[Future], on_idle: Callable[[], None]) -> Future:
    is_told = False
    while True:
        with suppress(Empty):
            return done.get(timeout=_QUIET_SECONDS)
        # A scheduler that does not answer is lost, and its futures are then cancelled.
        with suppress(OSError):
            if not is_told and client.status == "running" and not client.nthreads():
                is_told = True
                on_idle()


def _in_own_thread(work: Callable[[Item], Any], item: Item) -> Any:
    """Keep a case's own dask arrays off the cluster, where they would wait for its thread.

    The setting is the whole process's, so it holds until a worker's last running case ends.
    """
    with _SETTINGS_LOCK:
        _SETTINGS.append(dask.config.set(scheduler="synchronous"))
    try:
        return work(item)
    finally:
        with _SETTINGS_LOCK:
            _SETTINGS.pop().__exit__(None, None, None)
