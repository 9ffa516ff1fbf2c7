"""A simulated heart: a ventricle of known shape, and the true motion of every point near it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from cardiotrack.anatomy.contour import SURFACE, Contour
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.arrays import Floats, Points
from cardiotrack.messages import InputError
from cardiotrack.simulate.motion import HeartMotion, RegionalContraction, Rhythm
from cardiotrack.simulate.shape import RIM_HEIGHT, VentricleShape, WallPatch, to_prolate

Choice = TypeVar("Choice")
Range = tuple[float, float]
_CHUNK = 32768  # Points a step, so that the intermediate arrays stay in the processor's cache.


@dataclass(frozen=True)
class _Population:
    """The ranges from which one kind of heart is drawn."""

    radius_mm: Range
    length_mm: Range
    wall_mm: Range
    ejection_fraction: Range
    ring_descent: Range
    """How far the mitral ring moves to the apex, as a share of the cavity's length."""
    twist_degrees: Range


_POPULATIONS = {
    "normal": _Population((23, 27), (82, 96), (7.5, 10), (0.55, 0.66), (0.13, 0.16), (10, 16)),
    "dilated": _Population((30, 35), (94, 104), (6.5, 8.5), (0.2, 0.36), (0.05, 0.08), (3, 7)),
    "hypertrophic": _Population((20, 24), (80, 94), (12, 15), (0.6, 0.7), (0.1, 0.13), (12, 19)),
    "infarcted": _Population((25, 30), (86, 100), (8, 10), (0.36, 0.5), (0.09, 0.12), (6, 11)),
    "dyssynchronous": _Population((27, 32), (88, 102), (8, 10), (0.3, 0.44), (0.07, 0.1), (2, 7)),
}
KINDS = tuple(_POPULATIONS)
TRAITS = {"compressible": KINDS, "tethered": ("infarcted",), "small-lesion": ("infarcted",)}
"""Departures from what the trackers assume, each with the kinds that can have it."""


@dataclass(frozen=True, eq=False)
class Heart:
    """A simulated heart, with the true motion of every point in and around it.

    Positions are in LPS mm, and times are fractions of the cycle from ED. ``endo`` and ``epi`` are
    the ED surfaces.
    """

    kind: str
    seed: int
    scale: float
    cycle_ms: float
    motion: HeartMotion
    axes: Floats
    """The unit directions to the lateral wall, the anterior wall and the base, as columns."""
    centre: Points
    valve_slope: tuple[float, float]
    """The tilt of the mitral plane against the long axis."""

    def __repr__(self) -> str:
        return f"Heart({self.kind!r}, seed={self.seed}, scale={self.scale:g})"

    @property
    def shape(self) -> VentricleShape:
        return self.motion.shape

    @property
    def septum(self) -> Floats:
        return -self.axes[:, 0]

    @property
    def towards_base(self) -> Floats:
        return self.axes[:, 2]

    @property
    def end_systole(self) -> float:
        return self.motion.rhythm.end_systole

    @cached_property
    def endo(self) -> Points:
        return self.unit_to_lps(self.shape.surface(0.0))

    @cached_property
    def epi(self) -> Points:
        return self.unit_to_lps(self.shape.surface(1.0))

    @cached_property
    def _steps(self) -> Floats:
        shear = np.eye(3)
        shear[2, :2] = self.valve_slope
        return self.axes @ shear * self.shape.radii_mm

    def unit_to_lps(self, unit: Floats) -> Points:
        return (self._steps.astype(unit.dtype) @ unit).T + self.centre.astype(unit.dtype)

    def lps_to_unit(self, points: Points) -> Floats:
        offsets = points.reshape(-1, 3) - self.centre.astype(points.dtype)
        return np.linalg.inv(self._steps).astype(points.dtype) @ offsets.T

    def move(self, ed_points: Points, cycle_fraction: float) -> Points:
        """Where tissue that lies at ``ed_points`` at ED is later in the cycle."""
        return self._map(self.motion.ed_to_time, ed_points, cycle_fraction)

    def move_back(self, points: Points, cycle_fraction: float) -> Points:
        """The exact inverse of ``move``."""
        return self._map(self.motion.time_to_ed, points, cycle_fraction)

    def trajectories(self, ed_points: Points, times: Iterable[float]) -> Points:
        """``move`` for several times, on a new first axis."""
        return np.stack([self.move(ed_points, fraction) for fraction in times])

    def scar(self, ed_points: Points) -> Floats:
        """How far the wall is scarred at each of ``(n, 3)`` points, from 0 to 1."""
        rays, _ = to_prolate(self.lps_to_unit(ed_points))
        return self.motion.regions[-1].cover(rays) * (self.kind == "infarcted")

    def _map(self, step: Callable[[Floats, float], Floats], points: Points, time: float) -> Points:
        points = np.asarray(points)
        flat = points.reshape(-1, 3).astype(np.result_type(points, np.float32), copy=False)
        moved = np.empty_like(flat)
        for start in range(0, len(flat), _CHUNK):
            part = slice(start, start + _CHUNK)
            moved[part] = self.unit_to_lps(step(self.lps_to_unit(flat[part]), float(time) % 1))
        return moved.reshape(points.shape)


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedPatient:
    """The truth behind simulated images. ED is phase 0."""

    heart: Heart
    contour: Contour
    """The true ED surfaces, with their label mask."""
    positions: Points
    """The true endocardium in LPS mm, ``(phase, vertex, 3)``."""
    epi_positions: Points

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.heart}, {len(self.positions)} phases)"


def make_heart(
    kind: str = "normal", *, seed: int = 0, scale: float = 1.0, traits: Collection[str] = ()
) -> Heart:
    """Draw a random heart, lying as in a chest.

    Parameters
    ----------
    kind
        "normal", "dilated", "hypertrophic", "infarcted" or "dyssynchronous".
    seed
        Which patient to draw, from 0. The same kind and seed give the same heart.
    scale
        Multiplies all lengths, from 0.05 to 2. An adult is 1.
    traits
        Any of "compressible" (contracting muscle loses 12 % of its volume), "tethered" (a scar
        is dragged inwards without strain, and weakens the wall around it) and "small-lesion" (a
        scar of about one segment, in a ventricle that otherwise beats normally).

    Examples
    --------
    >>> heart = make_heart("dilated", seed=3)
    >>> bool(enclosed_volume(heart.move(heart.endo, 0.4)) < enclosed_volume(heart.endo))
    True
    """
    population = choose("kind", kind, _POPULATIONS)
    if not 0.05 <= scale <= 2:
        raise InputError(f"The heart's scale must lie between 0.05 and 2, not {scale}.")
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    for trait in traits:
        if kind not in choose("trait", trait, TRAITS):
            raise InputError(f"The trait {trait!r} needs an infarcted heart, not a {kind} one.")
    if "small-lesion" in traits:
        population = replace(_POPULATIONS["normal"], ejection_fraction=(0.5, 0.6))
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    regions, thickenings = _disease(kind, traits, rng)
    shape = _draw_shape(population, thickenings, scale, rng)
    motion = _draw_motion(shape, regions, population, rng)
    motion = replace(
        motion,
        volume_loss=0.12 * ("compressible" in traits),
        tethering=0.6 * ("tethered" in traits),
    )
    targets = rng.uniform(*population.ejection_fraction), rng.uniform(*population.ring_descent)
    motion = _calibrate(motion, *targets)
    cycle_ms = round(rng.uniform(750, 1050) * scale**0.5)
    slope = (rng.normal(0, 0.05), rng.normal(0, 0.05))
    centre = scale * (np.array([35.0, -25.0, 0.0]) + rng.normal(0, 5, 3))
    return Heart(kind, seed, scale, float(cycle_ms), motion, _draw_axes(rng), centre, slope)


def choose(option: str, name: str, choices: Mapping[str, Choice]) -> Choice:
    if name not in choices:
        raise InputError(f"There is no {option} {name!r}. Choose from {', '.join(choices)}.")
    return choices[name]


def cycle_fractions(phases: int) -> Floats:
    """The times of evenly spaced phases that start at ED."""
    if not 2 <= phases <= 200:
        raise InputError(f"A simulated cycle has 2 to 200 phases, not {phases}.")
    return np.arange(phases) / phases


def _disease(
    kind: str, traits: Collection[str], rng: np.random.Generator
) -> tuple[list[RegionalContraction], list[tuple[WallPatch, float]]]:
    """The regions that move abnormally, and those whose wall is abnormally thick or thin."""
    if kind == "infarcted":
        territories = [(120, -0.6), (255, -0.05), (350, -0.1)]  # LAD, RCA, LCX
        degrees, height = territories[rng.integers(len(territories))]
        sharpness = 2.5 if "small-lesion" in traits else 1.0
        scar = WallPatch(degrees + rng.normal(0, 12), height, sharpness * rng.uniform(3, 5))
        border_zone = [RegionalContraction(replace(scar, sharpness=scar.sharpness / 2), 0.8)]
        core = RegionalContraction(scar, rng.uniform(-0.05, 0.2), 0.08)
        return [*border_zone * ("tethered" in traits), core], [(scar, -0.35)]
    if kind == "dyssynchronous":
        early = RegionalContraction(WallPatch(180, -0.1, 2.5), 0.6, -rng.uniform(0.08, 0.13))
        late = RegionalContraction(WallPatch(350, 0.0, 2.0), 1.1, rng.uniform(0.1, 0.16))
        return [early, late], []
    if kind == "hypertrophic":
        septum = WallPatch(rng.normal(165, 12), rng.uniform(-0.2, 0.2), 3.5)
        return [RegionalContraction(septum, 0.7)], [(septum, rng.uniform(0.25, 0.55))]
    return [], []


def _random_patch(rng: np.random.Generator) -> WallPatch:
    return WallPatch(rng.uniform(0, 360), rng.uniform(-0.8, 0.4), rng.uniform(3, 7))


def _draw_shape(
    population: _Population,
    thickenings: list[tuple[WallPatch, float]],
    scale: float,
    rng: np.random.Generator,
) -> VentricleShape:
    radius, flattening = scale * rng.uniform(*population.radius_mm), rng.uniform(0.94, 1.0)
    half_length = scale * rng.uniform(*population.length_mm) / (1 + RIM_HEIGHT)
    return VentricleShape(
        radii_mm=(radius * flattening, radius / flattening, half_length),
        wall_mm=scale * rng.uniform(*population.wall_mm),
        taper=rng.uniform(-0.02, 0.05),
        shoulder=rng.uniform(0.06, 0.18),
        bulges=tuple((_random_patch(rng), rng.uniform(-0.08, 0.08)) for _ in range(3)),
        thickenings=((WallPatch(190, 0.0, 2.0), rng.uniform(0, 0.2)), *thickenings),
    )


def _draw_motion(
    shape: VentricleShape,
    diseased: list[RegionalContraction],
    population: _Population,
    rng: np.random.Generator,
) -> HeartMotion:
    uneven = [
        RegionalContraction(_random_patch(rng), rng.uniform(0.8, 1.2), rng.normal(0, 0.015))
        for _ in range(3)
    ]
    twist = np.radians(rng.uniform(*population.twist_degrees))
    apical_share = rng.uniform(0.55, 0.75)
    return HeartMotion(
        shape,
        Rhythm(end_systole=rng.uniform(0.33, 0.44), early_filling=rng.uniform(0.6, 0.82)),
        regions=(*uneven, *diseased),
        ejection=0.8,
        shortening=0.12,
        apical_turn=float(twist * apical_share),
        basal_turn=float(twist * (apical_share - 1)),
        swing=(rng.normal(0, 0.05), rng.normal(0, 0.05)),
        rocking=(rng.normal(-0.015, 0.008), rng.normal(0.005, 0.008)),
        drift=(rng.normal(-0.02, 0.025), rng.normal(0, 0.025), rng.uniform(0, 0.02)),
    )


def _calibrate(motion: HeartMotion, ejection_fraction: float, ring_descent: float) -> HeartMotion:
    """Set the two main amplitudes so that the ventricle ejects and shortens as much as asked."""
    ed = motion.shape.surface()
    for _ in range(8):
        es = motion.ed_to_time(ed, motion.rhythm.end_systole)
        ejected = 1 - enclosed_volume(es.T) / enclosed_volume(ed.T)
        descended = (RIM_HEIGHT - es[2, SURFACE.rim].mean()) / (RIM_HEIGHT - ed[2, 0])
        motion = replace(
            motion,
            ejection=float(motion.ejection * (ejection_fraction / ejected) ** 1.3),
            shortening=float(motion.shortening + ring_descent - descended),
        )
    return motion


def _draw_axes(rng: np.random.Generator) -> Floats:
    """The apex points left, forwards and down, and the septum faces right and forwards."""
    towards_base = np.array([-0.65, 0.55, 0.5]) + rng.normal(0, 0.1, 3)
    anterior = np.cross(towards_base, np.array([-0.7, -0.7, -0.1]) + rng.normal(0, 0.1, 3))
    axes = np.column_stack([np.cross(towards_base, anterior), anterior, towards_base])
    return axes / np.linalg.norm(axes, axis=0)
