"""The simulated heartbeat, as a chain of maps of unit space that each have an exact inverse.

In the ventricle's wall every map keeps volume, so the wall is incompressible by construction:

1. The atria stretch, above the valve only, so that their roof stays while the valve descends.
2. Along each ray from the cavity's centre, the cube of the radius falls by the volume that the
   region ejects. The wall thickens, most at the endocardium.
3. Each ring turns about the long axis.
4. The heart shortens and widens, its apex swings and its base rocks.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.simulate.shape import RIM_HEIGHT, Patch, Shape, lengths, smoothstep

_RIGHT_VENTRICLE = Patch(180.0, 0.0, 3.0)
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
class Region:
    """A part of the wall that contracts more, less or later than the rest."""

    patch: Patch
    strength: float = 1.0
    delay: float = 0.0


@dataclass(frozen=True)
class Motion:
    """Amplitudes are those at end-systole, in unit space and radians."""

    shape: Shape
    rhythm: Rhythm
    regions: tuple[Region, ...]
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
        volumes = _Volumes(endo**3, outside, self._ejected_share(rays, time), squeeze)
        return rays * np.cbrt((volumes.refill if back else volumes.empty)(radius**3))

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
def _sway_terms(motion: Motion, time: float) -> tuple[float, list[float], list[float], list[float]]:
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


@dataclass(frozen=True)
class _Volumes:
    """How the cubed radius changes along each ray: only the two ventricles' blood gives way."""

    cavity: Floats
    outside: Floats
    ejected: Floats
    right_squeeze: Floats

    def empty(self, volume: Floats) -> Floats:
        blood = np.minimum(volume, self.cavity)
        # This ratio has slope 1 at the endocardium, so the motion has no kink there.
        kept = blood * (1 - self.ejected) ** 2 / (1 - self.ejected * blood / self.cavity)
        right = np.clip(volume - self.outside, 0, _RIGHT_VENTRICLE_VOLUME)
        return kept + (volume - blood) - self.right_squeeze * right

    def refill(self, volume: Floats) -> Floats:
        kept = np.minimum(volume, self.cavity * (1 - self.ejected))
        blood = kept / ((1 - self.ejected) ** 2 + self.ejected * kept / self.cavity)
        beyond = volume + self.ejected * self.cavity - self.outside
        right = np.clip(beyond / (1 - self.right_squeeze), 0, _RIGHT_VENTRICLE_VOLUME)
        return blood + (volume - kept) + self.right_squeeze * right
