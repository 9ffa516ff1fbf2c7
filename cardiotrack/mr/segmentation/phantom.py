"""Still hearts of random shape, as signed distances, from which atlas and network learn.

They vary far more than patients do, so that real hearts fall well inside what was learnt. They
share nothing with the beating heart in ``simulate``, which therefore remains a fair test.

Points are in mm, in the heart's frame: x towards the septum, y anterior, z from the mitral
valve's centre away from the apex. Distances are negative inside.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from cardiotrack.arrays import Array, Floats
from cardiotrack.mr.segmentation.tissues import CAVITY, MYOCARDIUM, OTHER, RIGHT_VENTRICLE

Coordinates = tuple[Floats, Floats, Floats]
Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Build:
    """The left ventricle's main dimensions in mm."""

    radius: float
    length: float
    wall: float

    @classmethod
    def draw(cls, rng: Generator) -> "Build":
        if rng.random() < 0.27:  # Hypertrophic, or in systole.
            return cls(rng.uniform(11, 25), rng.uniform(60, 92), rng.uniform(10, 18))
        radius = rng.uniform(20, 36)
        return cls(radius, 42 + radius * rng.uniform(1.05, 1.9), rng.uniform(4.2, 9.5))


@dataclass(frozen=True, eq=False)
class Anatomy:
    endo: Floats
    epi: Floats
    """Like ``endo``, it runs on past the valve."""
    height: Floats
    """Above the mitral valve."""
    outflow: Floats
    papillary: Floats
    right_ventricle: Floats
    left_atrium: Floats
    right_atrium_and_artery: Floats
    angle: Floats
    """About the long axis, in radians from the septum."""
    level: Floats
    """From 0 at the valve to 1 at the apex."""

    @property
    def is_blood(self) -> Array:
        """Whether each point is in a chamber or artery other than the left ventricle."""
        pools = self.outflow, self.left_atrium, self.right_ventricle, self.right_atrium_and_artery
        return np.minimum.reduce(pools) < 0

    def labels(self, in_ventricle: Array | bool) -> Array:
        """Tissue classes, given where the left ventricle counts as such."""
        labels = np.full(self.endo.shape, OTHER, np.uint8)
        labels[(self.right_ventricle < 0) & (self.height < 3)] = RIGHT_VENTRICLE
        labels[(self.epi < 0) & (self.outflow > 0) & in_ventricle] = MYOCARDIUM
        labels[(self.endo < 0) & in_ventricle] = CAVITY
        return labels


def draw_anatomy(rng: Generator, build: Build, points: Floats) -> Anatomy:
    x, y, z = at = _bent(rng, points)
    uniform = rng.uniform
    angle = np.arctan2(y, x)
    level = -z / build.length
    endo = _endocardium(rng, build, at, angle)
    height = z + rng.normal(0, 0.1) * x + rng.normal(0, 0.1) * y
    epi = endo - _wall(rng, build, angle, level, height)
    r, outer = build.radius, build.radius + build.wall
    root, arch = (0.4 * r, 0.2 * r, -uniform(0, 11)), (outer * uniform(0.9, 1.4), 0.6 * outer, 50.0)
    aorta = _tube(at, root, arch, min(uniform(10, 15), 0.6 * r))
    size = uniform(17, 34)
    centre = (uniform(-5, 3), uniform(-9, 0), size * uniform(0.55, 0.8))
    left_atrium = _ellipsoid(at, centre, (uniform(0.65, 1.1) * max(r, 22), uniform(18, 32), size))
    centre = (outer + uniform(10, 22), uniform(-25, -5), uniform(15, 25))
    right_atrium = _ellipsoid(at, centre, (uniform(18, 28), uniform(20, 30), uniform(22, 32)))
    artery = _tube(at, (outer + 8, 24, -14), (uniform(0, 25), outer + 12, 45), uniform(9, 15))
    left_side = np.minimum(np.minimum(epi, aorta - 2.5), left_atrium - 2.5)
    return Anatomy(
        endo=endo,
        epi=epi,
        height=height,
        outflow=aorta,
        papillary=_papillary_muscles(rng, build, at),
        right_ventricle=blend(_right_ventricle(rng, build, at), -left_side, -uniform(1, 6)),
        left_atrium=np.maximum(left_atrium, 2.5 - aorta),
        right_atrium_and_artery=np.maximum(np.minimum(right_atrium, artery), -left_side),
        angle=angle,
        level=level,
    )


def _bent(rng: Generator, points: Floats) -> Coordinates:
    """Coordinates under a gentle random wave, so that no shape is a pure quadric."""
    points = points.astype(np.float32)
    waves = rng.normal(0, 0.035, (3, 4)).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, 4).astype(np.float32)
    moves = rng.normal(0, 1.3, (4, 3)).astype(np.float32)
    moved = points + (np.sin(points @ waves + phases) - np.sin(phases)) @ moves
    x, y, z = np.ascontiguousarray(np.moveaxis(moved, -1, 0))
    return x, y, z


def _harmonics(rng: Generator, angle: Floats, spreads: dict[int, float]) -> Floats:
    return sum(
        (rng.normal(0, s) * np.cos(k * angle + rng.uniform(0, 7)) for k, s in spreads.items()),
        np.ones_like(angle),
    )


def _endocardium(rng: Generator, build: Build, at: Coordinates, angle: Floats) -> Floats:
    x, y, z = at
    outline = _harmonics(rng, angle, {2: 0.06, 3: 0.02, 4: 0.008})
    equator = -rng.uniform(0.22, 0.4) * build.length
    below, above = build.length + equator, -equator / rng.uniform(0.35, 0.83)
    along = np.where(z < equator, (equator - z) / below, (z - equator) / above)
    blunt = below * along ** rng.uniform(0.85, 1.35)
    radii = (build.radius, build.radius, below)
    endo = _ellipsoid((x / outline, y / outline, blunt), (0, 0, 0), radii)
    if rng.random() < 0.2:  # A loaded right ventricle flattens the septum.
        endo = blend(endo, x - build.radius * rng.uniform(0.55, 0.9), -8)
    return endo


def _wall(rng: Generator, build: Build, angle: Floats, level: Floats, height: Floats) -> Floats:
    wall = build.wall * _harmonics(rng, angle, {1: 0.1, 2: 0.07, 3: 0.04})
    wall *= 1 + rng.uniform(-0.05, 0.35) * np.cos(angle)
    wall *= 1 - rng.uniform(0.1, 0.65) * np.clip(level, 0, 1) ** 3
    wall *= 1 - rng.uniform(0, 0.6) * np.clip(1 + height / 10, 0, 1) ** 2
    if rng.random() < 0.2:  # An infarct's thin scar.
        wall *= 1 - rng.uniform(0.3, 0.6) * np.exp(2.5 * (np.cos(angle - rng.uniform(0, 7)) - 1))
    return np.maximum(wall, 2.5)


def _right_ventricle(rng: Generator, build: Build, at: Coordinates) -> Floats:
    x, y, z = at
    outer, uniform = build.radius + build.wall, rng.uniform
    equator = -0.2 * build.length
    depth = uniform(0.6, 0.95) * build.length
    along = np.where(z < equator, z - equator, (z - equator) * depth / uniform(25, 40))
    across = y + rng.normal(0, 0.2) * (x - outer)
    radii = (0.4 * outer + uniform(14, 44), outer * uniform(0.85, 1.15) + uniform(0, 9), depth)
    return _ellipsoid((x, across, along), (outer * uniform(0.6, 0.95), uniform(-7, 4), 0), radii)


def _papillary_muscles(rng: Generator, build: Build, at: Coordinates) -> Floats:
    def on_ring(angle: float, share: float, level: float) -> Triple:
        radius = share * build.radius
        return radius * float(np.cos(angle)), radius * float(np.sin(angle)), -level * build.length

    heads = []
    for degrees in [125, 245, 125, 245][: rng.integers(2, 5)]:
        angle = float(np.radians(degrees + rng.normal(0, 18)))
        tip = on_ring(angle, rng.uniform(0.5, 0.9), rng.uniform(0.2, 0.42))
        foot = on_ring(angle, rng.uniform(0.7, 1.0), rng.uniform(0.6, 0.78))
        heads.append(_tube(at, tip, foot, rng.uniform(1.5, 5.5) + 0.12 * build.wall))
    return np.minimum.reduce(heads)


def _ellipsoid(at: Coordinates, centre: Triple, radii: Triple) -> Floats:
    squares = [((a - c) / r) ** 2 for a, c, r in zip(at, centre, radii, strict=True)]
    size = np.sqrt(sum(squares))
    slope = np.sqrt(sum(square / r**2 for square, r in zip(squares, radii, strict=True)))
    return (size + 1e-4) * (size - 1) / (slope + 1e-4 / min(radii))


def _tube(at: Coordinates, start: Triple, end: Triple, radius: float) -> Floats:
    offsets = [a - s for a, s in zip(at, start, strict=True)]
    axis = [e - s for e, s in zip(end, start, strict=True)]
    along = sum(o * a for o, a in zip(offsets, axis, strict=True)) / sum(a * a for a in axis)
    along = np.clip(along, 0, 1)
    return np.sqrt(sum((o - along * a) ** 2 for o, a in zip(offsets, axis, strict=True))) - radius


def blend(first: Floats, second: Floats, width: float) -> Floats:
    """The union of two shapes with a fillet of ``width``. A negative width gives their overlap."""
    gap = np.maximum(abs(width) - abs(first - second), 0) ** 2 / (4 * width)
    return (np.minimum if width > 0 else np.maximum)(first, second) - gap
