"""The simulated heartbeat, in the unit space of ``shape``.

The motion is a chain of maps that each have an exact inverse. In the ventricle's wall every map
keeps volume, so the wall is incompressible by construction, unless it is given a volume loss:

1. The atria fill, above the valve only, so that their roof stays while the valve descends.
2. Along each line across the wall, both ventricles lose the blood that the region ejects. The
   wall thickens, most at the endocardium.
3. Each ring turns about the long axis.
4. Each meridian shortens through the whole wall, as much as its regions contract.
5. The apex swings and the base rocks.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.integrate import cumulative_trapezoid

from cardiotrack.arrays import Array, Floats
from cardiotrack.simulate.shape import (
    RIM_HEIGHT,
    VentricleShape,
    WallPatch,
    from_prolate,
    rays_at,
    smoothstep,
    to_prolate,
)

_RIGHT_VENTRICLE = WallPatch(175.0, -0.2, 1.5)
_RIGHT_VENTRICLE_VOLUME = 1.6  # Prolate, from the septum to the free wall.
_ATRIUM_FLOOR, _ATRIUM_HEIGHT = RIM_HEIGHT + 0.04, 0.9
# Shortening is tabulated at these heights, and linear between them.
_HEIGHTS, _HEIGHT_STEP = np.linspace(-1, 1.4, 13, retstep=True)
_AZIMUTHS, _AZIMUTH_STEP = np.linspace(-np.pi, np.pi, 97, retstep=True)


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

    def cover(self, rays: Floats) -> Floats:
        """1 over the region's core, falling to 0 away from it."""
        return np.minimum(1.3 * self.patch.weight(rays), 1)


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
    volume_loss: float = 0.0
    """The share of its volume that fully contracted muscle loses."""
    tethering: float = 0.0
    """The share of its neighbours' inward motion that the last region follows, without strain."""

    def ed_to_time(self, points: Floats, time: float) -> Floats:
        points = self.contract(self._fill_atria(points, time, back=False), time)
        points = self.shorten(self._twist(points, time, back=False), time, back=False)
        return self._sway(points, time)

    def time_to_ed(self, points: Floats, time: float) -> Floats:
        points = self.shorten(self._unsway(points, time), time, back=True)
        points = self._relax(self._twist(points, time, back=True), time)
        return self._fill_atria(points, time, back=True)

    def contraction(self, rays: Floats, time: float, *, dragged: bool = False) -> Floats:
        """Each ray's share of a healthy wall's full contraction, or of its inward motion."""
        contraction = np.full_like(rays[2], self.rhythm.contraction(time))
        for region in self.regions:
            own = region.strength * self.rhythm.contraction(time, delay=region.delay)
            kept = 1 - self.tethering * (dragged and region is self.regions[-1])
            contraction += kept * region.cover(rays) * (own - contraction)
        return contraction

    def _fill_atria(self, points: Floats, time: float, *, back: bool) -> Floats:
        filling = self.shortening * self.rhythm.contraction(time)
        x, y, z = points
        lift = 3.2 * filling
        share = np.clip((z - _ATRIUM_FLOOR) / (_ATRIUM_HEIGHT + back * lift), 0, 1)
        # The left atrium also widens, within a ventricle's radius of the axis.
        gain, area = 8 * filling * np.sin(np.pi * share), x * x + y * y + 1e-12
        added = -gain * np.minimum(area / (1 + gain), 1) if back else gain * np.minimum(area, 1)
        width = np.sqrt(1 + added / area)
        return np.stack([x * width, y * width, z + (-lift if back else lift) * share])

    def _ejected_share(self, rays: Floats, time: float, *, dragged: bool = True) -> Floats:
        # As in healthy adults, strain rises a little towards the apex, and the ring narrows least.
        profile = 1 + 0.15 * smoothstep(-rays[2], 0.0, 1.0) - 0.5 * smoothstep(rays[2], 0.25, 0.85)
        return 0.92 * np.tanh(
            self.ejection * profile * self.contraction(rays, time, dragged=dragged)
        )

    def _kept_shares(self, rays: Floats, time: float) -> tuple[Floats | float, Floats]:
        """The shares of their volume that the wall and the right ventricle keep."""
        wall = 1 - self.volume_loss * self.contraction(rays, time) if self.volume_loss else 1.0
        below_valve = smoothstep(rays[2], 0.55, 0.3)
        emptied = 0.8 * self.rhythm.contraction(time) * _RIGHT_VENTRICLE.weight(rays)
        return wall, 1 - emptied * below_valve

    def contract(self, points: Floats, time: float) -> Floats:
        ed_rays, volume = to_prolate(points)
        cavity, wall = self.shape.volumes(ed_rays)
        blood, muscle = np.minimum(volume / cavity, 1), np.clip(volume - cavity, 0, wall)
        beyond = np.maximum(volume - cavity - wall, 0)
        wall_kept, right_kept = self._kept_shares(ed_rays, time)
        beyond -= (1 - right_kept) * np.minimum(beyond, _RIGHT_VENTRICLE_VOLUME)
        rays, spread = self._slide(ed_rays, time, back=False)
        cavity = self.shape.volumes(rays)[0] if self.tethering else cavity
        ejected = self._ejected_share(rays, time)
        # This ratio has slope 1 at the endocardium, so the motion has no kink there.
        kept = cavity * blood * (1 - ejected) ** 2 / (1 - ejected * blood)
        return from_prolate(rays, kept + muscle * wall_kept / spread + beyond)

    def _relax(self, points: Floats, time: float) -> Floats:
        """The inverse of ``contract``."""
        rays, volume = to_prolate(points)
        (cavity, wall), ejected = self.shape.volumes(rays), self._ejected_share(rays, time)
        kept = np.minimum(volume / cavity, 1 - ejected)
        blood = kept / ((1 - ejected) ** 2 + ejected * kept)
        outside = np.maximum(volume - cavity * (1 - ejected), 0)
        ed_rays, spread = self._slide(rays, time, back=True)
        cavity, wall = self.shape.volumes(ed_rays) if self.tethering else (cavity, wall)
        wall_kept, right_kept = self._kept_shares(ed_rays, time)
        muscle = np.minimum(outside * spread / wall_kept, wall)
        beyond = np.maximum(outside - wall * wall_kept / spread, 0)
        beyond += (1 - right_kept) * np.minimum(beyond / right_kept, _RIGHT_VENTRICLE_VOLUME)
        return from_prolate(ed_rays, cavity * blood + muscle + beyond)

    def _slide(self, rays: Floats, time: float, *, back: bool) -> tuple[Floats, Floats | float]:
        """Spread a tethered region round the axis, to undo the shortening that its drag implies.

        Returns the new rays, and the factor by which their solid angle has grown since ED.
        """
        if not self.tethering:
            return rays, 1.0
        patch, (x, y, z) = self.regions[-1].patch, rays
        centre = rays_at(np.full_like(z, np.radians(patch.degrees)), z)
        own, dragged = (self._ejected_share(centre, time, dragged=one) for one in (False, True))
        gain = (np.sqrt((1 - own) / (1 - dragged)) - 1) * smoothstep(1 - z * z, 0.0, 0.3)
        apart = (np.arctan2(y, x) - float(np.radians(patch.degrees)) + np.pi) % (2 * np.pi) - np.pi
        turn = np.zeros_like(z)
        for _ in range(16 if back else 1):  # Fixed-point iteration, as the gain is far below 1.
            at_ed = apart - turn
            bump = gain * np.exp(patch.sharpness / 2 * (np.cos(at_ed) - 1))
            turn = bump * np.sin(at_ed)
        spread = 1 + bump * (np.cos(at_ed) - patch.sharpness / 2 * np.sin(at_ed) ** 2)
        return _turned(rays, -turn if back else turn), spread

    def _twist(self, points: Floats, time: float, *, back: bool) -> Floats:
        x, y, z = points
        apical = np.clip((RIM_HEIGHT - z) / (RIM_HEIGHT + 1), 0, 1.2)
        turn = self.basal_turn + (self.apical_turn - self.basal_turn) * apical
        # Inner layers turn further than outer ones, and untwisting runs ahead of filling.
        turn *= 1.15 * self.rhythm.contraction(time, delay=-0.03) / (1 + 0.2 * (x * x + y * y) ** 2)
        turn *= 1 - smoothstep(z, RIM_HEIGHT, RIM_HEIGHT + 0.5)
        return _turned(points, -turn if back else turn)

    def shorten(self, points: Floats, time: float, *, back: bool) -> Floats:
        """Stretch each half-plane along the axis, and by the inverse square root across it."""
        x, y, z = points
        place = (np.arctan2(y, x) + np.pi) / float(_AZIMUTH_STEP)
        column = np.minimum(place.astype(int), len(_AZIMUTHS) - 2)
        share = place - column.astype(z.dtype)
        stretches, heights = (table.astype(z.dtype) for table in _shortening_tables(self, time))

        def at(table: Floats, level: Array) -> Floats:
            left = table.take(column * len(_HEIGHTS) + level)
            return left + share * (table[1:].take(column * len(_HEIGHTS) + level) - left)

        step, ed_heights = float(_HEIGHT_STEP), _HEIGHTS.astype(z.dtype)
        level, top = np.zeros_like(column), len(_HEIGHTS) - 2
        for stride in (8, 4, 2, 1):  # A binary search for the tabulated height below each point.
            above = np.minimum(level + stride, top)
            level = np.where(z > (at(heights, above) if back else ed_heights[above]), above, level)
        first, last, floor = at(stretches, level), at(stretches, level + 1), at(heights, level)
        if back:
            rise = np.clip(z - floor, 0, step * (first + last) / 2)
            stretch = np.sqrt(first**2 + 2 * (last - first) * rise / step)
            height = ed_heights[level] + 2 * rise / (first + stretch) + (z - floor - rise) / stretch
            return np.stack([x * np.sqrt(stretch), y * np.sqrt(stretch), height])
        rise = np.clip(z - ed_heights[level], 0, step)
        stretch = first + (last - first) * rise / step
        height = floor + rise * (first + stretch) / 2 + (z - ed_heights[level] - rise) * stretch
        return np.stack([x / np.sqrt(stretch), y / np.sqrt(stretch), height])

    def _sway(self, points: Floats, time: float) -> Floats:
        (x, y, z), (swing, rocking, shift) = points, _sway_terms(self, time)
        lever = smoothstep(z, 1.0, -1.6)
        x, y = x + swing[0] * lever, y + swing[1] * lever
        z = z + rocking[0] * np.tanh(x) + rocking[1] * np.tanh(y)
        return np.stack([x + shift[0], y + shift[1], z + shift[2]])

    def _unsway(self, points: Floats, time: float) -> Floats:
        swing, rocking, shift = _sway_terms(self, time)
        x, y, z = points[0] - shift[0], points[1] - shift[1], points[2] - shift[2]
        z = z - rocking[0] * np.tanh(x) - rocking[1] * np.tanh(y)
        lever = smoothstep(z, 1.0, -1.6)
        return np.stack([x - swing[0] * lever, y - swing[1] * lever, z])


def _turned(points: Floats, turn: Floats) -> Floats:
    (x, y, z), cos, sin = points, np.cos(turn), np.sin(turn)
    return np.stack([cos * x - sin * y, sin * x + cos * y, z])


@lru_cache(maxsize=256)
def _shortening_tables(motion: HeartMotion, time: float) -> tuple[Floats, Floats]:
    """By ``(azimuth, height)``, the stretch along the axis and the height that results."""
    rays = rays_at(_AZIMUTHS[:, np.newaxis], np.minimum(_HEIGHTS, 1))
    contraction = motion.contraction(rays.reshape(3, -1), time).reshape(rays.shape[1:])
    contraction[:, 1] = contraction[:-1, 1].mean()  # All meridians share the apex.
    in_atria = _HEIGHTS > RIM_HEIGHT + _HEIGHT_STEP
    lost = motion.shortening * contraction * ~in_atria
    # The atria make up for the differences between meridians, so that their roof moves as one.
    unevenness = lost.sum(axis=1, keepdims=True) - lost.sum(axis=1).mean()
    lost[:, in_atria & (_HEIGHTS[-1] > _HEIGHTS)] = -unevenness / (in_atria.sum() - 1)
    return 1 - lost, _HEIGHTS[0] + cumulative_trapezoid(1 - lost, _HEIGHTS, initial=0)


@lru_cache(maxsize=256)
def _sway_terms(motion: HeartMotion, time: float) -> tuple[list[float], list[float], list[float]]:
    """The swing, rocking and shift. Each has its timing, so paths are loops."""
    now, early, late = (motion.rhythm.contraction(time, delay=d) for d in (0.0, -0.06, 0.06))
    swing = [motion.swing[0] * early, motion.swing[1] * late]
    rocking = [motion.rocking[0] * now, motion.rocking[1] * late]
    # The pericardium holds the apex against the chest, so it is the base that descends.
    apex = motion.shape.onto_wall(np.array([[0.0], [0.0], [-1.0]]), 1.0)
    held = apex[2, 0] - motion.shorten(motion.contract(apex, time), time, back=False)[2, 0]
    shift = [motion.drift[0] * late, motion.drift[1] * early, float(held) + motion.drift[2] * now]
    return swing, rocking, shift
