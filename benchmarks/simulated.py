"""Simulated cases, kept under CARDIOTRACK_CACHE so that benchmarks share them."""

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cardiotrack import simulate
from cardiotrack.simulate.echo import SimulatedEcho, simulate_echo
from cardiotrack.simulate.mr import SimulatedStudy, simulate_mr

_CODE = [path.read_text() for path in sorted(Path(simulate.__file__).parent.glob("*.py"))]
SIMULATOR_VERSION = hashlib.sha256(repr(_CODE).encode()).hexdigest()[:8]
"""Part of the name of anything that is cached from simulated patients."""


def cached_echo(**keywords: Any) -> SimulatedEcho:
    """``simulate_echo(**keywords)``, computed once for each version of the simulator."""
    return _cached(simulate_echo, keywords)


def cached_mr(**keywords: Any) -> SimulatedStudy:
    """``simulate_mr(**keywords)``, computed once for each version of the simulator."""
    return _cached(simulate_mr, keywords)


def _cached(simulator: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    if not (folder := os.environ.get("CARDIOTRACK_CACHE")):
        return simulator(**keywords)
    key = hashlib.sha256(repr(sorted(keywords.items())).encode()).hexdigest()[:16]
    path = Path(folder) / f"{simulator.__name__}-{SIMULATOR_VERSION}-{key}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
            pickle.dump(simulator(**keywords), partial)
        Path(partial.name).replace(path)
    return pickle.loads(path.read_bytes())
