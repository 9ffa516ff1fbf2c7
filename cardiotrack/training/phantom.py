"""Still hearts of random shape, as signed distances, from which the networks learn.

They vary far more than patients do, so that real hearts fall well inside what was learnt. They
share nothing with the beating heart in ``simulate``.

Points are in mm, in the heart's frame: x towards the septum, y anterior, z from the mitral
valve's centre away from the apex. Distances are negative inside.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from cardiotrack.anatomy.contour import CAVITY, LEFT_ATRIUM, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.arrays import Array, Floats

Coordinates = tuple[Floats, Floats, Floats]
Triple = tuple[float, float, float]
LONG_AXIS_DEGREES = {"4ch": -25, "3ch": 38, "2ch": 100}
"""Each view's plane, about the long axis from the septum."""


@dataclass(frozen=True)
class Build:
    """The left ventricle's main dimensions in mm."""

    radius: float
    length: float
    wall: float

    @classmethod
    def draw(cls, rng: Generator) -> "Build":
        if rng.random() < 0.4:  # Hypertrophic, or in systole.
            return cls(rng.uniform(11, 25), rng.uniform(55, 88), rng.uniform(9, 17))
        radius = rng.uniform(20, 36)
        return cls(radius, 42 + radius * rng.uniform(1.05, 1.9), rng.uniform(4.2, 9.5))


@dataclass(frozen=True, eq=False)
class Anatomy:
    build: Build
    endo: Floats
    epi: Floats
    """Like ``endo``, it runs on past the valve."""
    height: Floats
    """Above the mitral valve."""
    outflow: Floats
    papillary: Floats
    right_ventricle: Floats
    left_atrium: Floats
    veins: Floats
    right_atrium_and_artery: Floats
    angle: Floats
    """About the long axis, in radians from the septum."""
    level: Floats
    """From 0 at the valve to 1 at the apex."""

    def labels(self, *, short_axis: bool) -> Array:
        """The labels of the middle layer."""
        # A short-axis slice counts as ventricle or as atrium as a whole, as experts draw it.
        middle = self.height[len(self.height) // 2]
        is_ventricle = np.median(middle) < -2 if short_axis else self.height < 0
        labels = np.zeros(self.endo.shape, np.uint8)
        labels[self.right_ventricle < 0] = RIGHT_VENTRICLE
        labels[(self.left_atrium < 0) & (self.height >= 0) & (not short_axis)] = LEFT_ATRIUM
        labels[(self.epi < 0) & (self.outflow > 0) & is_ventricle] = MYOCARDIUM
        labels[(self.endo < 0) & is_ventricle] = CAVITY
        return labels[len(labels) // 2]


def draw_slice(
    rng: Generator, view: str, down: Floats, right: Floats, depths_mm: Floats
) -> Anatomy:
    """Layers through a random heart, at image coordinates in mm from the ventricle's centre.

    The atrium lies downwards in a long-axis view, and the right ventricle in a short-axis view.
    """
    build, depth = Build.draw(rng), depths_mm[:, np.newaxis, np.newaxis]
    if view == "sax":
        span = [(-0.25, 0.15), (0.8, 1.25), (0, 1)][rng.choice(3, p=[0.22, 0.13, 0.65])]
        level = rng.uniform(*span) if len(depths_mm) > 1 else rng.uniform(0.1, 0.75)
        tilt = rng.normal(0, 0.08, 2).tolist()
        x, y, z = down, right, depth + tilt[0] * down + tilt[1] * right - level * build.length
    else:
        angle = math.radians(LONG_AXIS_DEGREES[view] + rng.normal(0, 9))
        through = depth + rng.normal(0, 2.5) + rng.normal(0, 0.06) * down
        x = right * math.cos(angle) - through * math.sin(angle)
        y = right * math.sin(angle) + through * math.cos(angle)
        z = down - 0.25 * build.length
    return draw_anatomy(rng, build, np.stack(np.broadcast_arrays(x, y, z), axis=-1))


def draw_anatomy(rng: Generator, build: Build, points: Floats) -> Anatomy:
    x, y, z = at = _bent(rng, points)
    uniform = rng.uniform
    angle = np.arctan2(y, x)
    level = -z / build.length
    endo = _endocardium(rng, build, at, angle)
    height = z + rng.normal(0, 0.14) * x + rng.normal(0, 0.12) * y
    epi = endo - _wall(rng, build, angle, level, height)
    r, outer = build.radius, build.radius + build.wall
    root, arch = (0.5 * r, 0.4 * r, -uniform(0, 9)), (outer * uniform(0.9, 1.4), 0.9 * outer, 50.0)
    aorta = _tube(at, root, arch, min(uniform(10, 15), 0.55 * r))
    size = uniform(12, 34)
    centre = (uniform(-7, 7), uniform(-9, 2), size * uniform(0.55, 0.85))
    atrium = _ellipsoid(at, centre, (uniform(0.7, 1.25) * max(r, 24), uniform(18, 32), size))
    # The mitral ring joins the two chambers, however narrow the atrium is.
    atrium = blend(atrium, np.maximum(endo + uniform(0, 3), abs(height - 2) - 4), 8)
    atrium = np.maximum(atrium, 2.5 - aorta)
    veins = [  # Pulmonary veins and the appendage hold blood, but count as no part of the atrium.
        _tube(at, centre, (45 * math.cos(turn), 45 * math.sin(turn), top), uniform(3, 7))
        for turn, top in zip(
            rng.normal([-0.4, 2.75, 1.65, 4.8], 0.25).tolist(),
            (size * rng.uniform([1.3, 1.1, 0.3, 1.5], [2.2, 2.2, 0.7, 2.5])).tolist(),
            strict=True,
        )
    ]
    centre = (outer + uniform(6, 20), uniform(-27, -12), uniform(4, 24))
    right_atrium = _ellipsoid(at, centre, (uniform(18, 32), uniform(22, 32), uniform(18, 32)))
    artery = _tube(at, (outer + 8, 32, -14), (uniform(-15, 15), outer + 12, 55), uniform(9, 14))
    left_side = np.minimum(np.maximum(epi, height - 3), np.minimum(aorta, atrium) - 2.5)
    right_ventricle = blend(_right_ventricle(rng, build, at), -left_side, -uniform(1, 6))
    right_ventricle = blend(right_ventricle, uniform(0, 0.3) * outer - x, -10)
    # The tricuspid valve lies nearer the apex than the mitral; the outflow tract rises past both.
    tricuspid = height + uniform(0, 10) + rng.normal(0, 0.15) * (x - outer) - 0.5 * y.clip(0, 30)
    right_atrium = np.maximum(right_atrium, -tricuspid - 1)
    return Anatomy(
        build=build,
        endo=endo,
        epi=epi,
        height=height,
        outflow=aorta,
        papillary=_papillary_muscles(rng, build, at),
        right_ventricle=blend(right_ventricle, tricuspid, -uniform(1, 8)),
        left_atrium=atrium,
        veins=np.maximum(np.minimum.reduce(veins), 4 - height),
        right_atrium_and_artery=np.maximum(np.minimum(right_atrium, artery), -left_side),
        angle=angle,
        level=level,
    )


def _bent(rng: Generator, points: Floats) -> Coordinates:
    """Coordinates under a gentle random wave, so that no shape is a pure quadric."""
    points = points.astype(np.float32)
    waves = rng.normal(0, 0.035, (3, 4)).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, 4).astype(np.float32)
    moves = rng.normal(0, 1.7, (4, 3)).astype(np.float32)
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
    depth = uniform(0.5, 0.85) * build.length
    along = np.where(z < equator, z - equator, (z - equator) * depth / uniform(25, 40))
    across = y + rng.normal(0, 0.2) * (x - outer)
    x = x + uniform(0, 0.3) * np.maximum(equator - z, 0)  # Its apex leans on the septum.
    radii = (0.4 * outer + uniform(10, 40), outer * uniform(0.85, 1.15) + uniform(0, 9), depth)
    return _ellipsoid((x, across, along), (outer * uniform(0.6, 0.95), uniform(-10, 2), 0), radii)


def _papillary_muscles(rng: Generator, build: Build, at: Coordinates) -> Floats:
    def on_ring(angle: float, share: float, level: float) -> Triple:
        radius = share * build.radius
        return radius * float(np.cos(angle)), radius * float(np.sin(angle)), -level * build.length

    heads = []
    for degrees in [135, 255, 135, 255][: rng.integers(2, 5)]:
        angle = float(np.radians(degrees + rng.normal(0, 22)))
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
