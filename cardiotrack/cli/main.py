"""The ``cardiotrack`` command. Each subcommand is imported only when it is run."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from cardiotrack import __version__
from cardiotrack.messages import InputError, with_flags

USER_ERROR = 2

COMMANDS = {
    "serve": "Open the app in a browser.",
    "track": "Track one study and write its measures, masks, meshes and report.",
    "batch": "Track a cohort and write one table.",
    "inspect": "Show what is understood of a file or study, and what was repaired.",
    "combine": "Combine a patient's apical views into biplane EF and one bull's-eye.",
    "simulate": "Write a simulated patient with known motion.",
    "train": "Build a model from your own labels.",
    "evaluate": "Score the trackers against known contours.",
    "data": "List, fetch and verify the public data sets.",
}

app = App(
    name="cardiotrack",
    help="Track the left ventricle through the heartbeat in echo and MR.",
    help_format="plaintext",  # A Markdown parser would add a quarter to the wait for help.
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_int_as_exit_code_else_zero",
)
for rank, (name, summary) in enumerate(COMMANDS.items()):
    app.command(f"cardiotrack.cli.{name}:{name}", name=name, help=summary, sort_key=rank)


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
