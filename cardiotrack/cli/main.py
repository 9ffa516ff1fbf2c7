"""The ``cardiotrack`` command. Each subcommand is imported only when it is run."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cyclopts import App, CycloptsError, Parameter

from cardiotrack import __version__
from cardiotrack.messages import InputError, with_flags

USER_ERROR, INTERRUPTED = 2, 130

COMMANDS = {
    "main:serve": "Open the app in a browser.",
    "track:track": "Track one study and write its measures, masks, meshes and report.",
    "track:batch": "Track a cohort and write one table.",
    "track:inspect": "Show what is understood of a file or study, and what was repaired.",
    "track:combine": "Combine a patient's apical views into biplane EF and one bull's-eye.",
    "simulate:simulate": "Write a simulated patient with known motion.",
    "train:train": "Build a model from your own labels.",
    "train:evaluate": "Score the trackers against known contours.",
    "data:data": "List, fetch and verify the public data sets.",
}
"""Each command's module and function, and its line in the help."""

app = App(
    name="cardiotrack",
    help="Track the left ventricle through the heartbeat in echo and MR.",
    help_format="plaintext",  # A Markdown parser would add a quarter to the wait for help.
    version=__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_int_as_exit_code_else_zero",
)
for rank, (place, summary) in enumerate(COMMANDS.items()):
    app.command(f"cardiotrack.cli.{place}", name=place.split(":")[1], help=summary, sort_key=rank)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    # Dask owns the threads. The pool that BLAS starts with NumPy would only compete with them.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Searching the libraries' objects for cycles, on import and at exit, takes a fifth of a run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        return app(arguments, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError, OSError) as error:
        print(f"Error: {with_flags(error)}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        print("Stopped. Whatever was finished is kept.", file=sys.stderr)
        return INTERRUPTED


@contextmanager
def importing() -> Iterator[None]:
    """Libraries' objects live for ever, so the garbage collector need not search them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # They are now in the oldest generation, which is seldom searched.
        gc.enable()


def serve(
    *,
    data: Path | None = None,
    port: int = 5006,
    show: bool = False,
    address: str = "localhost",
    login: Path | None = None,
    origin: tuple[str, ...] = (),
) -> None:
    """Serve the browser app.

    Parameters
    ----------
    data
        A folder of studies, contours, results and cohorts that visitors may open.
    port
        The port to listen on.
    show
        Open the app in a browser.
    address
        The address to listen on. Any but this computer's own needs --login.
    login
        A JSON file of user names and their passwords.
    origin
        How browsers reach the server: HOST:PORT, or a proxy's https://HOST. Needs --login.
    """
    import webbrowser

    from cardiotrack.ui.server import make_server

    server = make_server(data=data, port=port, address=address, login=login, origins=origin)
    url = f"http://{address}:{port}/explorer"
    print(f"cardiotrack is at {url} (Ctrl+C stops it)", flush=True)
    if show:
        server.io_loop.add_callback(webbrowser.open, url)
    server.run_until_shutdown()
