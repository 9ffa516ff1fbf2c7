"""An 18-parameter model of the endocardium, and Gaussian priors over its parameters.

An apical view is the surface's two meridians in the plane ``y = 0``. Coordinates are the
``Beam``'s. ``wall_of`` takes any number of parameter rows at once.
"""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.axes import COLUMN_DEGREES
from cardiotrack.anatomy.contour import CAP_RINGS, LEVELS
from cardiotrack.anatomy.vectors import resample_line
from cardiotrack.arrays import Floats, Points
from cardiotrack.segment.echo_images import Beam, axes_along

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

_X, _Y, _Z = range(3)


@dataclass(frozen=True, eq=False)
class ShapeWall:
    """``(..., level, angle, 3)`` points with their outward directions, and the axis of each."""

    points: Floats
    normals: Floats
    axis: Floats
    """``(..., 3)``, the unit direction from apex to base."""
    length: Floats


def wall_of(parameters: Floats, levels: Floats, angles: Floats) -> ShapeWall:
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
    return ShapeWall(points + apex[..., None, None, :], normals @ axes, axes[..., 0, 2, :], length)


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """Parameters are ``mean + z @ factors`` for independent standard normal ``z``."""

    mean: Floats
    factors: Floats


@dataclass(frozen=True)
class PosePrior:
    """Where apex and base are expected in the beam's frame."""

    name: str
    apex: tuple[float, float, float]
    base: tuple[float, float, float]
    apex_spread: tuple[float, float]
    """Across the beam and along it."""
    base_spread: tuple[float, float]
    log_odds: float = 0.0
    """Against the usual apical view."""


def _change(*terms: tuple[int, float]) -> Floats:
    change = np.zeros(PARAMETER_COUNT)
    for parameter, amount in terms:
        change[parameter] = amount
    return change


def shape_prior(pose: PosePrior, *, is_plane: bool) -> GaussianPrior:
    """Healthy to dilated ventricles in a pose."""
    mean = _change((WIDTH, np.log(0.29)), (RING, np.log(0.24)), (BLUNTNESS, 0.05))
    mean[APEX], mean[BASE] = pose.apex, pose.base
    factors = [
        _change((APEX.start + _Z, pose.apex_spread[1])),
        _change((BASE.start + _Z, pose.base_spread[1])),
        _change((WIDTH, 0.16), (RING, 0.14)),
        _change((RING, 0.07)),
        _change((BLUNTNESS, 0.2 if is_plane else 0.15)),
        _change((WAIST, 0.04)),
    ]
    for side in (_X,) if is_plane else (_X, _Y):
        tilt, bend, swerve = (part.start + side for part in (TILT, BEND, SWERVE))
        factors += [
            _change((APEX.start + side, pose.apex_spread[0])),
            _change((BASE.start + side, pose.base_spread[0])),
            _change((tilt, 0.12)),
            _change((bend, 0.045 if is_plane else 0.025)),
            _change((swerve, 0.022 if is_plane else 0.012)),
        ]
        if is_plane:  # The free wall bulges, and the apex leans away from it.
            factors.append(_change((bend, 0.035), (APEX.start, -0.035), (tilt, -0.05)))
        else:
            factors.append(_change((OVALNESS.start + side, 0.06)))
    return GaussianPrior(mean, np.array(factors))


def clicked_prior(apex: Floats, hinges: Floats, *, is_plane: bool) -> GaussianPrior:
    """The shapes through an apex and two opposite hinges, which lie along z and x in ``y = 0``."""
    base = hinges.mean(axis=0)
    across, _, along = (hinges[1] - base) / np.linalg.norm(base - apex)
    usual = shape_prior(
        PosePrior("clicked", tuple(apex), tuple(base), (0, 0), (0, 0)), is_plane=is_plane
    )
    mean, factors = usual.mean.copy(), usual.factors.copy()
    mean[TILT.start] = along / across
    mean[RING] = np.log(abs(across))
    # A wide ring makes a wide ventricle likelier, but users place their hinges unalike.
    mean[WIDTH] += 0.4 * (mean[RING] - usual.mean[RING])
    factors[:, WIDTH] *= 0.65
    factors[:, [APEX.start, TILT.start, RING]] = 0
    return GaussianPrior(mean, factors[factors.any(axis=1)])


def mean_wall(shapes: Floats, beam: Beam, *, is_plane: bool) -> tuple[Points, Floats]:
    """The LPS ``(level, angle, 3)`` points and normals of the mean of some shapes."""
    # The bull's-eye looks from the apex, and the shape's axis points the other way.
    angles = np.array([np.pi, 0.0]) if is_plane else -np.radians(COLUMN_DEGREES)
    wall = wall_of(shapes.mean(axis=0), np.linspace(0, 1, LEVELS + 1), angles)
    return beam.to_lps(wall.points), wall.normals @ beam.axes


def template_vertices(wall: Points) -> Points:
    """A surface with a flat valve, or for two meridians an apical curve."""
    meridians = np.stack([resample_line(line, LEVELS + 1) for line in wall.swapaxes(0, 1)], axis=1)
    if wall.shape[1] == 2:
        return np.vstack([meridians[:0:-1, 0], meridians[:, 1]])
    rim, centre = meridians[-1], meridians[-1].mean(axis=0)
    cap = np.linspace(rim, centre, CAP_RINGS + 2)[1:-1]
    return np.vstack([meridians[0, 0], *meridians[1:], *cap, centre])
