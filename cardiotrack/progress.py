"""How long work tells an interface where it is."""

from collections.abc import Callable
from contextlib import AbstractContextManager

Progress = Callable[[str, float], None]
"""Called with the step's name and the share of the work done. It cancels the work by raising."""


def silent(step: str, done: float) -> None:
    """Show no progress."""


def while_compiling(notify: Callable[[bool], None]) -> AbstractContextManager[None]:
    """Within the block, ``notify(busy)`` follows numba's compiler. Cached kernels cause no call."""
    from numba.core.event import Event, Listener, install_listener

    class CompilerListener(Listener):
        depth = 0  # A kernel compiles those that it calls. Numba's lock keeps this serial.

        def on_start(self, event: Event) -> None:
            self.depth += 1
            notify(True)

        def on_end(self, event: Event) -> None:
            self.depth -= 1
            notify(self.depth > 0)

    return install_listener("numba:compile", CompilerListener())
