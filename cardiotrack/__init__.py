"""Track the left ventricle through the heartbeat in echo and MR."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that the command line starts without the numerical libraries.
_PUBLIC = {
    "InputError": "errors",
    "make_sequence": "image.sequence",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'cardiotrack' has no attribute {name!r}")
    return getattr(import_module(f"cardiotrack.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*_PUBLIC, "__version__"]
