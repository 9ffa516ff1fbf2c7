"""Tell an interface when it is waiting for numba, which compiles each kernel once a machine."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core.event import Event, Listener, install_listener


class _CompilerListener(Listener):
    def __init__(self, notify: Callable[[bool], None]) -> None:
        self._notify = notify
        self._depth = 0  # A kernel compiles those that it calls. Numba's lock keeps this serial.

    def on_start(self, event: Event) -> None:
        self._depth += 1
        self._notify(True)

    def on_end(self, event: Event) -> None:
        self._depth -= 1
        self._notify(self._depth > 0)


def while_compiling(notify: Callable[[bool], None]) -> AbstractContextManager[None]:
    """Within the block, ``notify(busy)`` follows the compiler. Cached kernels cause no call."""
    return install_listener("numba:compile", _CompilerListener(notify))
