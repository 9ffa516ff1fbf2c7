"""The simulated left ventricle's shape at ED, and its heartbeat.

Both are defined in *unit space*, where the endocardium is close to the unit sphere. There x points
to the lateral wall, y to the anterior wall and z to the base, and arrays are shaped ``(3, n)``. One
affine takes unit space to the patient.

The motion is a chain of maps that each have an exact inverse. In the ventricle's wall every map
keeps volume, so the wall is incompressible by construction:

1. The atria stretch, above the valve only, so that their roof stays while the valve descends.
2. Along each ray from the cavity's centre, the cube of the radius falls by the volume that the
   region ejects. The wall thickens, most at the endocardium.
3. Each ring turns about the long axis.
4. The heart shortens and widens, its apex swings and its base rocks.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cardiotrack.anatomy.axes import COLUMN_DEGREES
from cardiotrack.anatomy.contour import CAP_RINGS, LEVELS
from cardiotrack.arrays import Floats

RIM_HEIGHT = 0.55
OUTFLOW_DEGREES = 150.0


def smoothstep(value: Floats | float, start: float, stop: float) -> Floats:
    """Rise from 0 at ``start`` to 1 at ``stop``, with no slope at either."""
    share = np.clip((value - start) / (stop - start), 0.0, 1.0)
    return share * share * (3 - 2 * share)


def lengths(vectors: Floats) -> Floats:
    """The length of each column, kept above zero so that it can divide."""
    return np.sqrt(np.einsum("i...,i...->...", vectors, vectors)) + 1e-12


@dataclass(frozen=True)
class WallPatch:
    """A soft-edged region of the wall, ``height`` running from -1 at the apex to 0.6 at the rim."""

    degrees: float
    height: float
    sharpness: float

    def weight(self, rays: Floats) -> Floats:
        """1 in the patch's centre and 0 far from it, for unit vectors from the cavity's centre."""
        angle, across = np.radians(self.degrees), np.sqrt(1 - self.height**2)
        centre = np.array([across * np.cos(angle), across * np.sin(angle), self.height], rays.dtype)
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


_RIGHT_VENTRICLE = WallPatch(180.0, 0.0, 3.0)
_RIGHT_VENTRICLE_VOLUME = 14.0  # In cubed radii, from the septum to the free wall.
_ATRIUM_FLOOR, _ATRIUM_HEIGHT = RIM_HEIGHT + 0.04, 0.9


@dataclass(frozen=True)
class Rhythm:
    """The course of contraction, with times as shares of the cycle from ED."""

    end_systole: float
    early_filling: float
    """The share of the stroke that returns before the atrium contracts."""

    def contraction(self, time: float, *, delay: float = 0.0) -> float:
        """0 at ED and 1 at end-systole. A delay shifts the middle of the cycle and not its ends."""
        time -= delay * np.sin(np.pi * time)
        ejected = np.sin(np.pi / 2 * np.clip(time / self.end_systole, 0, 1) ** 1.05) ** 1.7
        early = smoothstep(time, self.end_systole + 0.02, self.end_systole + 0.3)
        slow = smoothstep(time, self.end_systole + 0.1, 0.95)
        late = smoothstep(time, 0.82, 1.0)
        filled = self.early_filling * (0.85 * early + 0.15 * slow) + (1 - self.early_filling) * late
        return float(ejected - filled)

    def valve_opening(self, time: float) -> float:
        """0 while the mitral valve is shut, 1 at the peak of early filling."""
        opened = smoothstep(time, self.end_systole + 0.04, self.end_systole + 0.13)
        drifted = smoothstep(time, self.end_systole + 0.2, 0.8) - smoothstep(time, 0.8, 0.88)
        return float(opened * (1 - 0.6 * drifted) * (1 - smoothstep(time, 0.91, 1.0)))


@dataclass(frozen=True)
class RegionalContraction:
    """A part of the wall that contracts more, less or later than the rest."""

    patch: WallPatch
    strength: float = 1.0
    delay: float = 0.0


@dataclass(frozen=True)
class HeartMotion:
    """Amplitudes are those at end-systole, in unit space and radians."""

    shape: VentricleShape
    rhythm: Rhythm
    regions: tuple[RegionalContraction, ...]
    ejection: float
    shortening: float
    apical_turn: float
    basal_turn: float
    swing: tuple[float, float]
    rocking: tuple[float, float]
    drift: tuple[float, float, float]

    def ed_to_time(self, points: Floats, time: float) -> Floats:
        points = self._stretch_atria(points, time, back=False)
        points = self.contract(points, time, back=False)
        return self._sway(self._twist(points, time, back=False), time)

    def time_to_ed(self, points: Floats, time: float) -> Floats:
        points = self._twist(self._unsway(points, time), time, back=True)
        return self._stretch_atria(self.contract(points, time, back=True), time, back=True)

    def _stretch_atria(self, points: Floats, time: float, *, back: bool) -> Floats:
        lift = (0.25 * self.ejection + 1.5 * self.shortening) * self.rhythm.contraction(time)
        x, y, z = points
        share = np.clip((z - _ATRIUM_FLOOR) / (_ATRIUM_HEIGHT + back * lift), 0, 1)
        return np.stack([x, y, z + (-lift if back else lift) * share])

    def _ejected_share(self, rays: Floats, time: float) -> Floats:
        contraction = np.full_like(rays[2], self.rhythm.contraction(time))
        for region in self.regions:
            own = region.strength * self.rhythm.contraction(time, delay=region.delay)
            contraction += np.minimum(1.3 * region.patch.weight(rays), 1) * (own - contraction)
        # The apex and the fibrous ring move inwards less than the middle of the wall.
        profile = 1 - 0.5 * smoothstep(-rays[2], 0.55, 1.0) - 0.65 * smoothstep(rays[2], 0.1, 0.9)
        return 0.92 * np.tanh(self.ejection * profile * contraction)

    def contract(self, points: Floats, time: float, *, back: bool) -> Floats:
        """The second map alone, or its inverse."""
        radius = lengths(points)
        rays = points / radius
        endo = self.shape.endo_radius(rays)
        outside = (1.05 * (endo + self.shape.wall_depth(rays))) ** 3
        squeeze = 0.4 * self.rhythm.contraction(time) * _RIGHT_VENTRICLE.weight(rays)
        volume, cavity, ejected = radius**3, endo**3, self._ejected_share(rays, time)
        # Along each ray, only the two ventricles' blood gives way.
        if back:
            kept = np.minimum(volume, cavity * (1 - ejected))
            blood = kept / ((1 - ejected) ** 2 + ejected * kept / cavity)
            beyond = (volume + ejected * cavity - outside) / (1 - squeeze)
            right = np.clip(beyond, 0, _RIGHT_VENTRICLE_VOLUME)
            return rays * np.cbrt(blood + (volume - kept) + squeeze * right)
        blood = np.minimum(volume, cavity)
        # This ratio has slope 1 at the endocardium, so the motion has no kink there.
        kept = blood * (1 - ejected) ** 2 / (1 - ejected * blood / cavity)
        right = np.clip(volume - outside, 0, _RIGHT_VENTRICLE_VOLUME)
        return rays * np.cbrt(kept + (volume - blood) - squeeze * right)

    def _twist(self, points: Floats, time: float, *, back: bool) -> Floats:
        x, y, z = points
        apical = np.clip((RIM_HEIGHT - z) / (RIM_HEIGHT + 1), 0, 1.2)
        turn = self.basal_turn + (self.apical_turn - self.basal_turn) * apical
        # Inner layers turn further than outer ones, and untwisting runs ahead of filling.
        turn *= 1.15 * self.rhythm.contraction(time, delay=-0.03) / (1 + 0.2 * (x * x + y * y) ** 2)
        turn *= 1 - smoothstep(z, RIM_HEIGHT, RIM_HEIGHT + 0.5)
        cos, sin = np.cos(turn), np.sin(-turn if back else turn)
        return np.stack([cos * x - sin * y, sin * x + cos * y, z])

    def _sway(self, points: Floats, time: float) -> Floats:
        length, swing, rocking, shift = _sway_terms(self, time)
        x, y, z = points[0] / length**0.5, points[1] / length**0.5, points[2] * length
        lever = smoothstep(z, 1.0, -1.6)
        x, y = x + swing[0] * lever, y + swing[1] * lever
        z = z + rocking[0] * np.tanh(x) + rocking[1] * np.tanh(y)
        return np.stack([x + shift[0], y + shift[1], z + shift[2]])

    def _unsway(self, points: Floats, time: float) -> Floats:
        length, swing, rocking, shift = _sway_terms(self, time)
        x, y, z = points[0] - shift[0], points[1] - shift[1], points[2] - shift[2]
        z = z - rocking[0] * np.tanh(x) - rocking[1] * np.tanh(y)
        lever = smoothstep(z, 1.0, -1.6)
        x, y = x - swing[0] * lever, y - swing[1] * lever
        return np.stack([x * length**0.5, y * length**0.5, z / length])


@lru_cache(maxsize=256)
def _sway_terms(
    motion: HeartMotion, time: float
) -> tuple[float, list[float], list[float], list[float]]:
    """The length factor, swing, rocking and shift. Each has its timing, so paths are loops."""
    now, early, late = (motion.rhythm.contraction(time, delay=d) for d in (0.0, -0.06, 0.06))
    length = 1 - motion.shortening * motion.rhythm.contraction(time, delay=0.015)
    swing = [motion.swing[0] * early, motion.swing[1] * late]
    rocking = [motion.rocking[0] * now, motion.rocking[1] * late]
    # The pericardium holds the apex against the chest, so it is the base that descends.
    apex = motion.shape.onto_wall(np.array([[0.0], [0.0], [-1.0]]), 1.0)
    held = apex[2, 0] - length * motion.contract(apex, time, back=False)[2, 0]
    shift = [motion.drift[0] * late, motion.drift[1] * early, float(held) + motion.drift[2] * now]
    return length, swing, rocking, shift
