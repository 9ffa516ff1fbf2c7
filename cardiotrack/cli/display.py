"""Progress and tables in the terminal. Text from files is never read as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic

from cardiotrack.progress import Progress, while_compiling

COMPILING = "Compiling for this machine (first run only)"
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 60.0


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Progress on stderr, which also says when the wait is for the compiler."""
    with _bars() if sys.stderr.isatty() else _lines() as progress:
        yield progress


@contextmanager
def _bars() -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import BarColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bars

    step = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), step, BarColumn(), TimeElapsedColumn()
    with Bars(*columns, console=Console(stderr=True), transient=True) as bars:
        work = bars.add_task("Starting", total=1.0)
        compiler = bars.add_task(COMPILING, total=None, visible=False, start=False)

        def show_compiler(busy: bool) -> None:
            bars.start_task(compiler)
            bars.update(compiler, visible=busy)

        with while_compiling(show_compiler):
            yield lambda name, done: bars.update(work, description=name, completed=done)


@contextmanager
def _lines() -> Iterator[Progress]:
    """For a log: the latest step, at pauses that grow to a tenth of the time so far.

    A thread prints them, so a long step is named while it runs, and again after the longest pause.
    """
    began, has_ended, is_announced = monotonic(), Event(), False
    steps: dict[str, str] = {"latest": "", "printed": ""}

    def note(name: str, done: float) -> None:
        steps["latest"] = f"{name} ({done:.0%})" if done else name

    def report() -> None:
        steps["printed"] = step = steps["latest"]
        print(f"{step}, after {monotonic() - began:.0f} s", file=sys.stderr, flush=True)

    def keep_reporting() -> None:
        last = began
        while not has_ended.wait(min(max(SHORTEST_PAUSE_S, (last - began) / 10), LONGEST_PAUSE_S)):
            is_overdue = steps["latest"] and monotonic() - last >= LONGEST_PAUSE_S
            if steps["latest"] != steps["printed"] or is_overdue:
                report()
                last = monotonic()

    def show_compiler(_: bool) -> None:
        nonlocal is_announced
        if not is_announced:
            print(f"{COMPILING}...", file=sys.stderr)
        is_announced = True

    (reporter := Thread(target=keep_reporting, daemon=True)).start()
    try:
        with while_compiling(show_compiler):
            yield note
    finally:
        has_ended.set()
        reporter.join()
    if steps["latest"] != steps["printed"]:
        report()


def print_table(rows: Iterable[Iterable[object]], *, header: Sequence[str] = ()) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, show_header=bool(header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell), overflow="fold") for cell in row))
    Console().print(table)
