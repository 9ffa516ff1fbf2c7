"""Work beside the server's event loop, so that one user's tracking holds up no other."""

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import panel as pn
import param
from tornado.ioloop import IOLoop

from cardiotrack.messages import InputError, with_plain_words, without_folders
from cardiotrack.progress import Progress, while_compiling

Outcome = TypeVar("Outcome")

logger = logging.getLogger(__name__)


def plain_words(error: Exception) -> str:
    """What to tell a visitor. A fault of ours goes to the log, since it may name server paths."""
    if isinstance(error, InputError):
        return with_plain_words(without_folders(error))
    if isinstance(error, OSError) and error.strerror:
        return f"The server could not read or write a file: {error.strerror}."
    logger.error("A page's work failed", exc_info=error)
    return "That did not work, through a fault in cardiotrack. Nothing that you did is lost."


class Worker(param.Parameterized):
    """One thread of one tab, on which only the newest request counts.

    A request waits while another runs, and a newer one takes its place, so a drag never builds a
    queue. Outcomes and errors are handed over on the event loop.
    """

    busy = param.Boolean(False)
    compiling = param.Boolean(False)
    step = param.String()
    done = param.Magnitude(0.0)

    def __init__(self, on_error: Callable[[Exception], object]) -> None:
        super().__init__()
        self._on_error = on_error
        self._document = pn.state.curdoc
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._waiting: tuple[Callable, Callable] | None = None
        self._running = self._closed = False
        self._cancellations = 0

    @property
    def activity(self) -> str:
        return f"{self.step or 'Working'}{' (compiling, on the first run only)' * self.compiling}…"

    def submit(
        self,
        work: Callable[[Progress], Outcome],
        then: Callable[[Outcome], object],
        *,
        quiet: bool = False,
    ) -> None:
        """Run ``work`` once the running request has been shown, then pass its outcome on.

        A ``quiet`` request is too short to count as busy.
        """
        self._waiting = (work, then)
        self.busy = self.busy or not quiet
        if not self._running:
            self._start_next()

    def forget(self) -> None:
        """Drop all requests. Running work stops when it next reports progress."""
        self._waiting = None
        self._cancellations += 1

    def cancel(self) -> None:
        """``forget``, when nothing is to follow."""
        self.forget()
        self.param.update(busy=False, step="", done=0.0)

    def close(self) -> None:
        self._closed = True
        self.forget()
        self._thread.shutdown(wait=False)

    def _start_next(self) -> None:
        self._running = self._waiting is not None
        if self._waiting is None:
            self.param.update(busy=False, compiling=False, step="", done=0.0)
            return
        (work, then), self._waiting = self._waiting, None
        self._loop = IOLoop.current()
        future = self._thread.submit(self._run, work, self._cancellations)
        finish = partial(self._finish, self._cancellations, then)
        future.add_done_callback(lambda done: self._on_event_loop(partial(finish, done)))

    def _run(self, work: Callable[[Progress], Outcome], ticket: int) -> Outcome:
        def notify(compiling: bool) -> None:
            self._on_event_loop(partial(setattr, self, "compiling", compiling))

        with while_compiling(notify):
            return work(partial(self._report, ticket))

    def _report(self, ticket: int, step: str, done: float) -> None:
        if ticket != self._cancellations:
            raise CancelledError
        self._on_event_loop(partial(self._show_progress, ticket, step, done))

    def _show_progress(self, ticket: int, step: str, done: float) -> None:
        if ticket == self._cancellations:
            self.param.update(step=step, done=min(max(float(done), 0.0), 1.0))

    def _finish(self, ticket: int, then: Callable[[Any], object], future: Future) -> None:
        try:
            if ticket == self._cancellations:
                then(future.result())
        except Exception as error:
            self._on_error(error)
        self._start_next()

    def _on_event_loop(self, callback: Callable[[], None]) -> None:
        """Only the loop's thread may touch the document: Panel can lose what another schedules."""
        self._loop.add_callback(self._deliver, callback)

    def _deliver(self, callback: Callable[[], None]) -> None:
        if self._document is None:  # In a notebook.
            callback()
        elif not self._closed:
            self._document.add_next_tick_callback(callback)
