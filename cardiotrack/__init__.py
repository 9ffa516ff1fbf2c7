"""Track the left ventricle through the heartbeat in echo and MR."""

import lazy_loader

from cardiotrack.kernel_cache import ensure_kernel_cache as _ensure_kernel_cache

__version__ = "0.2.0"

_ensure_kernel_cache()

# The names in __init__.pyi load on first use, so the command line starts without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
