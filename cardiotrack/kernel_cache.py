"""Numba refuses to load a cached kernel unless it has somewhere to write the cache."""

import atexit
import os
import sys
from pathlib import Path


def ensure_kernel_cache() -> None:
    """If the package and the user's cache are both read-only, use a folder of this process's."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    places = (Path(__file__).parent, os.environ.get("NUMBA_CACHE_DIR"), Path(home, "numba"))
    if any(_can_write(Path(place).absolute()) for place in places if place):
        return
    import shutil
    import tempfile

    # Not a fixed name, under which another user could plant code. Workers inherit the folder.
    os.environ["NUMBA_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="cardiotrack-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()


def _can_write(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return os.access(nearest, os.W_OK | os.X_OK)
