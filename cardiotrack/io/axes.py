"""Build a recording from a header that lists its axes, as NRRD and MetaImage do."""

from math import prod

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.io.recording import Shape
from cardiotrack.messages import InputError


def shape_of(name: str, sizes: list[int], time_axis: int | None) -> tuple[Shape, bool]:
    """The ``(phase, z, y, x)`` of sizes that are listed fastest first, and whether time is that."""
    space = [size for axis, size in enumerate(sizes) if axis != time_axis]
    if len(space) < 2 or prod(space[3:]) > 1 or time_axis not in (None, 0, len(sizes) - 1):
        raise InputError(f"{name} has the axes {sizes}, which are not those of space and time.")
    x, y, z = [*space, 1][:3]
    return (1 if time_axis is None else sizes[time_axis], z, y, x), time_axis == 0


def affine_of(steps: Floats, origin: Floats) -> Floats:
    """From two or three step vectors, as rows, in a space of two or more dimensions."""
    affine = np.eye(4)
    steps, origin = steps[:3, :3], origin[:3]
    affine[: steps.shape[1], : len(steps)] = steps.T
    affine[: len(origin), 3] = origin
    if len(steps) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    return affine
