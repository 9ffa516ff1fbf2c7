"""Sizes past which input is refused before memory is taken. All are well above real studies."""

from math import prod

from cardiotrack.messages import InputError

GIB = 2**30

FRAME_VOXELS = 512**3
PHASES = 10_000
FILES = 50_000
UNPACKED_BYTES = 16 * GIB
WHOLE_FILE_BYTES = 2 * GIB
"""For files that are loaded whole: results, models, meshes and tables."""


def check_limit(name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{name} is too large: it has {count:,} {unit}; the limit is {limit:,}.")


def check_shape(name: str, shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse a ``(phase, z, y, x)`` shape that is empty or past the limits."""
    if min(shape) < 1:
        raise InputError(f"{name} holds no voxels: its header gives the size {shape[::-1]}.")
    check_limit(name, prod(shape[1:]), FRAME_VOXELS, "voxels a frame")
    check_limit(name, shape[0], PHASES, "phases")
    check_limit(name, prod(shape) * itemsize, UNPACKED_BYTES, "bytes of voxels")
