"""A ventricle in eighteen numbers, which covers 3-D surfaces and 2-D apical views alike.

An apical view is the surface's two meridians in the plane ``y = 0``. Every function takes any
number of parameter rows at once.
"""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.echo.finding.beam import axes_along

APEX = slice(0, 3)
BASE = slice(3, 6)
"""The centre of the mitral ring."""
WIDTH = 6
"""The logarithm of the radius at the widest level, as a share of the length."""
RING = 7
"""Likewise for the mitral ring."""
BLUNTNESS = 8
TILT = slice(9, 11)
"""The slope of the mitral plane along x and y."""
BEND = slice(11, 13)
"""How far the middle is bowed along x and y, as a share of the length."""
SWERVE = slice(13, 15)
"""Likewise for an S-shaped bow."""
OVALNESS = slice(15, 17)
WAIST = 17
PARAMETER_COUNT = 18

_RIM_LATITUDE = np.float32(
    np.radians(120)
)  # The ellipsoid is cut off 30 degrees beyond its equator.


@dataclass(frozen=True, eq=False)
class Wall:
    """``(..., level, angle, 3)`` points with their outward directions, and the axis of each."""

    points: Floats
    normals: Floats
    axis: Floats
    """``(..., 3)``, the unit direction from apex to base."""
    length: Floats


def wall_of(parameters: Floats, levels: Floats, angles: Floats) -> Wall:
    """The wall at ``levels`` from 0 (apex) to 1 (rim) and ``angles`` about the axis."""
    levels, angles = levels.astype(parameters.dtype), angles.astype(parameters.dtype)
    latitude = (levels * _RIM_LATITUDE)[:, np.newaxis]
    height = (1 - np.cos(latitude)) / (1 - np.cos(_RIM_LATITUDE))
    around = np.stack([np.cos(angles), np.sin(angles)])
    twice_around = np.stack([np.cos(2 * angles), np.sin(2 * angles)])

    def value(index: int) -> Floats:
        return parameters[..., index, np.newaxis, np.newaxis]

    def wave(index: slice, waves: Floats) -> Floats:
        return (parameters[..., index] @ waves)[..., np.newaxis, :]

    near_rim, middle = height**4, 4 * height * (1 - height)
    radius = np.sin(latitude) * np.exp(
        value(WIDTH) * (1 - near_rim)
        + (value(RING) - np.log(np.sin(_RIM_LATITUDE))) * near_rim
        + value(BLUNTNESS) * (1 - height) ** 3
        + value(WAIST) * middle**4
        + wave(OVALNESS, twice_around) * (1 - near_rim)
    )
    rise = height + radius * height**2 * wave(TILT, around)
    bow, swerve = middle, np.sin(2 * np.pi * height)
    x, y = (
        radius * around[n] + value(BEND.start + n) * bow + value(SWERVE.start + n) * swerve
        for n in range(2)
    )
    # The normals of the mean shape, which are close enough to look across any wall.
    across, up = np.sin(latitude), -0.42 * np.cos(latitude)
    normals = np.stack(np.broadcast_arrays(*(across * side for side in around), up), axis=-1)
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)

    apex, base = parameters[..., APEX], parameters[..., BASE]
    length = np.linalg.norm(base - apex, axis=-1)
    axes = axes_along(base - apex, np.eye(3, dtype=parameters.dtype)[0])[..., np.newaxis, :, :]
    points = np.stack([x, y, rise], axis=-1) @ (axes * length[..., None, None, None])
    return Wall(points + apex[..., None, None, :], normals @ axes, axes[..., 0, 2, :], length)
