"""How long work tells an interface where it is."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the step's name and the share of the work done. It cancels the work by raising."""


def silent(step: str, done: float) -> None:
    """Show no progress."""
