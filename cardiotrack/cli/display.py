"""Progress and tables in the terminal. Text from files is never read as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from cardiotrack.progress import Progress

COMPILING = "Compiling for this machine (first run only)"


@contextmanager
def show_progress(*, log_steps: bool = False) -> Iterator[Progress]:
    """A progress bar on stderr, which also says when the wait is for the compiler.

    Where stderr is no terminal, ``log_steps`` prints a line a step instead.
    """
    from rich.console import Console
    from rich.progress import BarColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bars

    from cardiotrack.progress import while_compiling

    console = Console(stderr=True)
    step = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), step, BarColumn(), TimeElapsedColumn()
    with Bars(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        work = bars.add_task("Starting", total=1.0)
        compiler = bars.add_task(COMPILING, total=None, visible=False, start=False)
        announced = False

        def show_compiler(busy: bool) -> None:
            nonlocal announced
            bars.start_task(compiler)
            bars.update(compiler, visible=busy)
            if not console.is_terminal and not announced:
                print(f"{COMPILING}...", file=sys.stderr)
            announced = True

        def show_step(name: str, done: float) -> None:
            bars.update(work, description=name, completed=done)
            if log_steps and not console.is_terminal:
                print(name, file=sys.stderr)

        with while_compiling(show_compiler):
            yield show_step


def print_table(rows: Iterable[Iterable[object]], *, header: Sequence[str] = ()) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, show_header=bool(header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell), overflow="fold") for cell in row))
    Console().print(table)
