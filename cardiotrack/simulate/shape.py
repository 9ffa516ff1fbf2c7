"""The simulated left ventricle's shape at ED.

It is defined in *unit space*, where the endocardium is close to the unit sphere. There x points to
the lateral wall, y to the anterior wall and z to the base, and arrays are shaped ``(3, n)``. One
affine takes unit space to the patient.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import map_coordinates

from cardiotrack.anatomy.axes import COLUMN_DEGREES
from cardiotrack.anatomy.contour import CAP_RINGS, LEVELS
from cardiotrack.arrays import Floats

RIM_HEIGHT = 0.55
OUTFLOW_DEGREES = 150.0
# The unit sphere is a spheroid with these half-axes, in focal lengths. A rounder one would thicken
# the apex more, and a longer one less.
_SPHEROID = (0.65, 0.65, (1 + 0.65**2) ** 0.5)
_TABLE_STEP = np.pi / 48


def smoothstep(value: Floats | float, start: float, stop: float) -> Floats:
    """Rise from 0 at ``start`` to 1 at ``stop``, with no slope at either."""
    share = np.clip((value - start) / (stop - start), 0.0, 1.0)
    return share * share * (3 - 2 * share)


def lengths(vectors: Floats) -> Floats:
    """The length of each column, kept above zero so that it can divide."""
    return np.sqrt(np.einsum("i...,i...->...", vectors, vectors)) + 1e-12


def to_prolate(points: Floats) -> tuple[Floats, Floats]:
    """Prolate spheroidal coordinates, whose hyperbolas cross the wall nearly at right angles.

    A hyperbola is named by its *ray*, the point where it meets the unit sphere. The place along it
    is the *volume* between the long axis and the point, for each unit of the rays' solid angle.
    """
    x, y, z = points * np.array(_SPHEROID, points.dtype)[:, np.newaxis]
    off_axis = x * x + y * y
    half = (1 - off_axis - z * z) / 2
    root = np.sqrt(half * half + off_axis) + np.abs(half) + 1e-12
    minor_squared = np.where(half > 0, off_axis / root, root) + 1e-14
    minor, major = np.sqrt(minor_squared), np.sqrt(1 + minor_squared)
    beyond_focus = minor_squared / (1 + major)
    volume = beyond_focus * (off_axis / minor_squared + beyond_focus * (1 + beyond_focus / 3))
    return np.stack([x / minor, y / minor, z / major]), volume


def from_prolate(rays: Floats, volume: Floats) -> Floats:
    """The inverse of ``to_prolate``, by Newton's method on the volume's cubic."""
    slope = rays[0] ** 2 + rays[1] ** 2 + 1e-12
    beyond = np.minimum(np.cbrt(3 * volume), 2 * volume / (slope + np.sqrt(slope**2 + 4 * volume)))
    for _ in range(4):
        excess = beyond * (slope + beyond * (1 + beyond / 3)) - volume
        beyond -= excess / (slope + beyond * (2 + beyond))
    minor = np.sqrt(beyond * (2 + beyond)) / _SPHEROID[0]
    return rays * np.stack([minor, minor, (1 + beyond) / _SPHEROID[2]])


def rays_at(azimuth: Floats, height: Floats) -> Floats:
    """Points of the unit sphere, ``(3, ...)``."""
    across = np.sqrt(np.maximum(1 - height**2, 0))
    return np.stack(np.broadcast_arrays(across * np.cos(azimuth), across * np.sin(azimuth), height))


@dataclass(frozen=True)
class WallPatch:
    """A soft-edged region of the wall, ``height`` running from -1 at the apex to 0.6 at the rim."""

    degrees: float
    height: float
    sharpness: float

    def weight(self, rays: Floats) -> Floats:
        """1 in the patch's centre and 0 far from it, for unit vectors from the cavity's centre."""
        centre = rays_at(np.radians(self.degrees), np.array(self.height)).astype(rays.dtype)
        return np.exp(self.sharpness * (centre @ rays - 1))


_OUTFLOW = WallPatch(OUTFLOW_DEGREES, 0.6, 7.0)


@dataclass(frozen=True)
class VentricleShape:
    """A ventricle as a radius along each ray from its centre."""

    radii_mm: tuple[float, float, float]
    wall_mm: float
    taper: float
    """How much narrower than an ellipsoid the apical half is."""
    shoulder: float
    """How far the wall curves in towards the mitral ring."""
    bulges: tuple[tuple[WallPatch, float], ...]
    """Regions of the endocardium, each with the share by which it stands out."""
    thickenings: tuple[tuple[WallPatch, float], ...]
    """Regions of the wall, each with the share by which it is thicker."""

    def endo_radius(self, rays: Floats) -> Floats:
        height = rays[2]
        outflow = _OUTFLOW.weight(rays)
        radius = 1 - self.shoulder * smoothstep(height, 0.25, 0.8) * (1 - 1.5 * outflow)
        radius -= self.taper * np.minimum(height, 0) ** 2 * (1 - height**2) * 4
        for patch, share in self.bulges:
            radius += share * patch.weight(rays) * (1 - height**2)
        return radius

    def units_per_mm(self, rays: Floats) -> Floats:
        """The step along each ray that takes a point one millimetre further from the wall."""
        return lengths(rays / np.array(self.radii_mm, rays.dtype)[:, np.newaxis])

    def wall_depth(self, rays: Floats) -> Floats:
        """The distance from endocardium to epicardium along each ray, in unit space."""
        share = 1 - 0.35 * smoothstep(-rays[2], 0.6, 1.0) - 0.5 * smoothstep(rays[2], 0.3, 0.62)
        for patch, gain in self.thickenings:
            share *= 1 + gain * patch.weight(rays)
        return self.wall_mm * share * self.units_per_mm(rays)

    def onto_wall(self, points: Floats, depth: float = 0.0) -> Floats:
        """Move points along their rays to a layer, from 0 (endocardium) to 1 (epicardium)."""
        rays = points / lengths(points)
        return rays * (self.endo_radius(rays) + depth * self.wall_depth(rays))

    def volumes(self, rays: Floats) -> tuple[Floats, Floats]:
        """The prolate volumes of the cavity, and of the wall with a margin, along some rays."""
        x, y, z = rays
        angles = np.stack([np.arctan2(np.sqrt(x * x + y * y), z), np.arctan2(y, x) + np.pi])
        cavity, wall = (
            map_coordinates(table, angles / _TABLE_STEP, rays.dtype, order=1, mode="nearest")
            for table in self._volume_tables
        )
        return cavity, wall

    @cached_property
    def _volume_tables(self) -> tuple[Floats, Floats]:
        """By polar angle and azimuth, found by bisection."""
        polar, azimuth = np.ogrid[: np.pi + 1e-9 : _TABLE_STEP, -np.pi : np.pi + 1e-9 : _TABLE_STEP]
        rays = rays_at(azimuth, np.cos(polar)).reshape(3, -1).astype(np.float32)
        found = []
        for depth in (0.0, 1.15):
            root = np.ones_like(rays[0])
            for halving in range(1, 14):
                points = from_prolate(rays, root**2)
                root += (
                    np.sign(lengths(self.onto_wall(points, depth)) - lengths(points)) / 2**halving
                )
            found.append(root.reshape(polar.size, -1).astype(float) ** 2)
        return found[0], found[1] - found[0]

    def surface(self, depth: float = 0.0) -> Floats:
        """Template vertices of a layer, in unit space."""
        angles = np.radians(COLUMN_DEGREES)
        meridians = np.stack([self.meridian(angle, depth) for angle in angles], axis=-1)
        rim = meridians[:, -1]
        centre = rim.mean(axis=1, keepdims=True)
        cap = [centre + share * (rim - centre) for share in np.linspace(1, 0, CAP_RINGS + 2)[1:-1]]
        return np.hstack([meridians[:, 0, :1], meridians[:, 1:].reshape(3, -1), *cap, centre])

    def meridian(self, angle: float, depth: float = 0.0) -> Floats:
        """``LEVELS + 1`` evenly spaced points from the apex to the rim, at a bull's-eye angle."""
        radii = np.array(self.radii_mm)
        turn = np.arctan2(np.sin(angle) / radii[1], np.cos(angle) / radii[0])
        polar = np.linspace(0, 0.85 * np.pi, 300)
        rays = np.stack(
            [np.sin(polar) * np.cos(turn), np.sin(polar) * np.sin(turn), -np.cos(polar)]
        )
        line = self.onto_wall(rays, depth)
        arc = np.cumsum(lengths(np.diff(line, prepend=line[:, :1]) * radii[:, np.newaxis]))
        crossing = int(np.argmax(line[2] > RIM_HEIGHT))
        around = slice(crossing - 1, crossing + 1)
        stops = np.linspace(0, np.interp(RIM_HEIGHT, line[2, around], arc[around]), LEVELS + 1)
        return np.stack([np.interp(stops, arc, coordinate) for coordinate in line])
