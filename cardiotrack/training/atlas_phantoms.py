"""Still hearts of random shape, and MR slices of them, on which atlas and network are trained.

They vary far more than patients do, so that real hearts fall well inside the training data. They
share nothing with the beating heart in ``simulate``, which therefore remains a fair test.

Shapes are signed distances, negative inside. Points are in mm, in the heart's frame: x towards the
septum, y anterior, z from the mitral valve's centre away from the apex.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cardiotrack.arrays import Array, Floats
from cardiotrack.segment.slices import CAVITY, MYOCARDIUM, OTHER, RIGHT_VENTRICLE

Coordinates = tuple[Floats, Floats, Floats]
Triple = tuple[float, float, float]

_SHEET = 384


@dataclass(frozen=True)
class PhantomSize:
    """The left ventricle's main dimensions in mm."""

    radius: float
    length: float
    wall: float

    @classmethod
    def draw(cls, rng: Generator) -> "PhantomSize":
        if rng.random() < 0.27:  # Hypertrophic, or in systole.
            return cls(rng.uniform(11, 25), rng.uniform(60, 92), rng.uniform(10, 18))
        radius = rng.uniform(20, 36)
        return cls(radius, 42 + radius * rng.uniform(1.05, 1.9), rng.uniform(4.2, 9.5))


@dataclass(frozen=True, eq=False)
class PhantomAnatomy:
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


def draw_anatomy(rng: Generator, build: PhantomSize, points: Floats) -> PhantomAnatomy:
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
    return PhantomAnatomy(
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


def _endocardium(rng: Generator, build: PhantomSize, at: Coordinates, angle: Floats) -> Floats:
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


def _wall(
    rng: Generator, build: PhantomSize, angle: Floats, level: Floats, height: Floats
) -> Floats:
    wall = build.wall * _harmonics(rng, angle, {1: 0.1, 2: 0.07, 3: 0.04})
    wall *= 1 + rng.uniform(-0.05, 0.35) * np.cos(angle)
    wall *= 1 - rng.uniform(0.1, 0.65) * np.clip(level, 0, 1) ** 3
    wall *= 1 - rng.uniform(0, 0.6) * np.clip(1 + height / 10, 0, 1) ** 2
    if rng.random() < 0.2:  # An infarct's thin scar.
        wall *= 1 - rng.uniform(0.3, 0.6) * np.exp(2.5 * (np.cos(angle - rng.uniform(0, 7)) - 1))
    return np.maximum(wall, 2.5)


def _right_ventricle(rng: Generator, build: PhantomSize, at: Coordinates) -> Floats:
    x, y, z = at
    outer, uniform = build.radius + build.wall, rng.uniform
    equator = -0.2 * build.length
    depth = uniform(0.6, 0.95) * build.length
    along = np.where(z < equator, z - equator, (z - equator) * depth / uniform(25, 40))
    across = y + rng.normal(0, 0.2) * (x - outer)
    radii = (0.4 * outer + uniform(14, 44), outer * uniform(0.85, 1.15) + uniform(0, 9), depth)
    return _ellipsoid((x, across, along), (outer * uniform(0.6, 0.95), uniform(-7, 4), 0), radii)


def _papillary_muscles(rng: Generator, build: PhantomSize, at: Coordinates) -> Floats:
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
    gradient = np.sqrt(sum(square / r**2 for square, r in zip(squares, radii, strict=True)))
    return (size + 1e-4) * (size - 1) / (gradient + 1e-4 / min(radii))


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


class _Canvas:
    """Layers through one slice's thickness, painted back to front.

    Fat is painted negative where it is out of phase with water, which leaves the black line
    between the two that steady-state images have.
    """

    def __init__(self, rng: Generator, size: int, pixel_mm: float, *, tagged: bool) -> None:
        self.rng, self.size, self.pixel_mm = rng, size, pixel_mm
        steps = (np.arange(size, dtype=np.float32) - size / 2) * pixel_mm
        self.x, self.y = np.meshgrid(steps, steps)
        self.values: Floats = np.zeros((size, size), np.float32)
        self.tagged = tagged
        if tagged:
            self.blood, self.muscle, self.fat = rng.uniform(0, 0.45), 1.0, rng.uniform(0.3, 1.8)
        else:
            after_contrast = rng.random() < 0.28
            self.blood = 1.0
            self.muscle = rng.uniform(0.36, 0.7) if after_contrast else rng.uniform(0.08, 0.36)
            self.fat = rng.uniform(0.5, 1.6) * (-1 if rng.random() < 0.7 else 1)

    def noise(self, grain_pixels: float) -> Floats:
        """Smooth noise of unit spread."""
        top, left = self.rng.integers(_SHEET - self.size, size=2)
        return _noise_sheet(grain_pixels)[top : top + self.size, left : left + self.size]

    def paint(self, distance: Floats, value: Floats | float) -> None:
        cover = np.clip(0.5 - distance / self.pixel_mm, 0, 1)
        self.values = self.values + cover * (value - self.values)

    def disc(self, centre_mm: float, radius_mm: float) -> Floats:
        """A rough disc in a random direction from the image's centre."""
        angle = self.rng.uniform(0, 2 * np.pi)
        x, y = centre_mm * float(np.cos(angle)), centre_mm * float(np.sin(angle))
        rough = self.noise(8) * min(0.12 * radius_mm, 3)
        return np.sqrt((self.x - x) ** 2 + (self.y - y) ** 2) - radius_mm + rough


@cache
def _noise_sheet(grain_pixels: float) -> Floats:
    white = np.random.default_rng(int(10 * grain_pixels)).normal(size=(_SHEET, _SHEET))
    smooth = ndimage.gaussian_filter(white, grain_pixels, mode="wrap")
    return (smooth / smooth.std()).astype(np.float32)


def draw_slice(
    rng: Generator, size: int, pixel_mm: float, *, tagged: bool, short_axis: bool
) -> tuple[Floats, Array]:
    """A square cine image, or the strength of its tags once blood has lost them, with labels."""
    build = PhantomSize.draw(rng)
    canvas = _Canvas(rng, size, pixel_mm * float(np.exp(rng.uniform(-0.2, 0.25))), tagged=tagged)
    _paint_surroundings(canvas)
    if rng.random() < 0.06:
        return _acquire(canvas), np.zeros((size, size), np.uint8)
    axes, centre = _short_axis(rng, build) if short_axis else _long_axis(rng, build)
    astray = 7 if rng.random() < 0.75 else 22
    x, y = (
        values + rng.normal(0, astray) + 0.5 * canvas.noise(5) for values in (canvas.x, canvas.y)
    )
    depth = rng.uniform(5, 10) * np.array([-0.36, 0, 0.36])[:, np.newaxis, np.newaxis]
    anatomy = draw_anatomy(
        rng, build, np.stack(np.broadcast_arrays(x, y, depth), -1) @ axes + centre
    )
    _paint_heart(canvas, anatomy, build)
    # A short-axis slice counts as ventricle or as atrium as a whole, as experts draw it.
    labels = anatomy.labels(bool(centre[2] < -2) if short_axis else anatomy.height < 0)
    return _acquire(canvas), labels[1]


def _short_axis(rng: Generator, build: PhantomSize) -> tuple[Floats, Floats]:
    turn = Rotation.from_euler("zxy", [rng.uniform(0, 360), *rng.normal(0, 5, 2)], degrees=True)
    level = rng.uniform(*[(-0.2, 0.15), (0.8, 1.25), (0, 1)][rng.choice(3, p=[0.17, 0.13, 0.7])])
    return turn.as_matrix().T, np.array([0, 0, -level * build.length])


def _long_axis(rng: Generator, build: PhantomSize) -> tuple[Floats, Floats]:
    about_axis = rng.choice([-30, 30, 90]) + rng.normal(0, 14)
    angles = [rng.uniform(0, 360), 90 + rng.normal(0, 4), about_axis]
    turn = Rotation.from_euler("zxz", angles, degrees=True)
    return turn.as_matrix().T, np.array(
        [*rng.normal(0, 2.5, 2), rng.uniform(-0.55, -0.3) * build.length]
    )


def _paint_surroundings(canvas: _Canvas) -> None:
    rng, noise, uniform = canvas.rng, canvas.noise, canvas.rng.uniform
    vessels = np.clip(noise(1) + 0.5 * noise(8) - uniform(1.5, 3), 0, 1.5)
    canvas.values = uniform(0, 0.5) * min(canvas.muscle, 0.35) + uniform(0.1, 0.6) * vessels
    for _ in range(rng.integers(1, 5)):  # Liver, spleen, bowel and the fat between them.
        radius = uniform(30, 130)
        organ = canvas.disc(radius + uniform(10, 55), radius)
        if rng.random() < 0.5:
            canvas.paint(organ - uniform(1, 8) - 2 * noise(5), canvas.fat)
        tone = canvas.muscle * uniform(0.6, 1.5) if rng.random() < 0.8 else uniform(0.3, 1)
        canvas.paint(organ, tone * (1 + 0.08 * noise(1) + 0.08 * noise(8)))
        if rng.random() < 0.45:
            streaks = 3 * (noise(rng.choice([2, 3, 5]).item()) + uniform(0, 1))
            canvas.paint(np.maximum(organ + 4, streaks), rng.choice([canvas.fat, 0.9, 0.05]).item())
    for _ in range(rng.choice([0, 1, 1, 1, 2])):  # The chest wall's layers.
        radius = uniform(70, 170)
        chest = -canvas.disc(radius - uniform(15, 75), radius)
        for tone in (canvas.fat, canvas.muscle, canvas.fat, canvas.muscle, canvas.fat, 0.0):
            canvas.paint(chest, tone * uniform(0.6, 1.2) * (1 + 0.12 * noise(2)))
            chest = chest + uniform(1, 16) + uniform(0, 6) * noise(5)
    for _ in range(rng.integers(0, 4)):  # Great vessels and the stomach, which mimic a ventricle.
        lumen = canvas.disc(uniform(30, 85), uniform(4, 22))
        canvas.paint(lumen - uniform(0, 4), canvas.muscle * uniform(0.3, 1.2))
        canvas.paint(lumen, uniform(0.5, 1.4) * (1 + 0.08 * noise(3)))


def _paint_heart(canvas: _Canvas, heart: PhantomAnatomy, build: PhantomSize) -> None:
    rng, noise, uniform = canvas.rng, canvas.noise, canvas.rng.uniform
    muscle = canvas.muscle * (1 + uniform(0, 0.1) * noise(1) + uniform(0, 0.14) * noise(8))
    muscle = muscle * (1 + uniform(-0.1, 0.35) * np.cos(heart.angle[1] + rng.normal(0, 0.8)))
    muscle = muscle if canvas.tagged else np.minimum(muscle, 0.82)
    swirl = uniform(0, 0.07) * noise(1) + uniform(0, 0.08) * noise(3) + 0.04 * noise(8)
    blood = canvas.blood + swirl
    wall = np.maximum(heart.epi, heart.height - 1)
    right = np.minimum(heart.right_ventricle, heart.right_atrium_and_artery)
    left = np.minimum(heart.left_atrium, heart.outflow)
    thin_walls = np.minimum(right - uniform(1, 5) - 0.5 * noise(3), left - uniform(1, 2.5))
    sac = blend(wall, thin_walls, uniform(5, 30))
    sac = sac - uniform(-6, 4) - uniform(1, 4.5) * noise(8) - uniform(0, 9) * heart.level**2
    sac = sac + uniform(0, 7) * np.clip(-np.cos(heart.angle), 0, 1)  # The free wall meets lung.
    if rng.random() < 0.3 + 0.4 * heart.level.mean() ** 2:  # Fat outside the pericardium.
        pad = sac - uniform(-4, 9) - 7 * noise(12) - uniform(0, 14) * heart.level**2
        canvas.paint(pad, canvas.fat * (1 + 0.08 * noise(2)))
        canvas.paint(sac - uniform(0, 2), canvas.muscle * uniform(0.3, 1))
    is_fluid = rng.random() < 0.12
    canvas.paint(sac, uniform(0.8, 1.4) if is_fluid else canvas.fat * (1 + 0.12 * noise(1.5)))
    canvas.paint(np.minimum(wall, thin_walls), muscle)
    right_tone = canvas.muscle + (canvas.blood - canvas.muscle) * uniform(0.5, 1.15)
    canvas.paint(right, right_tone + swirl)
    strands = 2 * (uniform(1, 3) - 1.3 * heart.level - noise(1.2))
    canvas.paint(np.maximum(heart.right_ventricle, strands), (muscle + right_tone) / 2)
    cavity = np.maximum(heart.endo, heart.height - 2)
    flow = rng.normal(0, 0.1) * np.tanh(heart.height / uniform(2, 15))  # The atrium's own tone.
    canvas.paint(np.minimum(cavity, left), blood + np.where(heart.height > 0, flow, 0))
    if rng.random() < 0.7:  # The mitral leaflets.
        leaflets = abs(heart.height + uniform(0, 0.4) * heart.endo + noise(3)) - uniform(0, 0.8)
        canvas.paint(np.maximum(leaflets, heart.endo), (muscle + blood) / 2)
    canvas.paint(np.maximum(heart.papillary + 0.9 * noise(1.5), cavity - 1), muscle)
    _paint_trabeculae(canvas, heart, muscle + uniform(0, 0.4) * (blood - muscle), build)


def _paint_trabeculae(
    canvas: _Canvas, heart: PhantomAnatomy, tone: Floats, build: PhantomSize
) -> None:
    """They line the free wall, most of all near the apex, and count as cavity."""
    noise, uniform = canvas.noise, canvas.rng.uniform
    away_from_septum = np.clip(0.85 - 0.7 * np.cos(heart.angle), 0, 1)
    depth = uniform(2, 14) * np.clip(2 * heart.level, 0, 1) * away_from_septum
    depth = np.minimum(depth, 0.5 * build.radius) * (1 + 0.4 * noise(3))
    layer = np.maximum(heart.endo + uniform(-0.8, 1.3), -heart.endo - depth)
    grain = noise(canvas.rng.choice([0.7, 1, 1.5]).item())
    strands = np.stack([grain + 0.5 * noise(1) for _ in heart.endo]) + uniform(-1.2, 0.5)
    canvas.paint(np.maximum(np.maximum(layer, heart.height + 8), 1.5 * strands), tone)


def _acquire(canvas: _Canvas) -> Floats:
    """Average the layers, then add the scanner's blur, shading and noise."""
    rng, noise = canvas.rng, canvas.noise
    image = canvas.values.reshape(-1, canvas.size, canvas.size).mean(axis=0)
    if canvas.tagged:
        image = image * (1 + rng.uniform(0, 0.3) * noise(1.5)) + rng.uniform(0, 0.2) * noise(1)
        image = ndimage.gaussian_filter(image, rng.uniform(1, 1.7))
    image = abs(ndimage.gaussian_filter(image, rng.uniform(0.25, 0.85, 2)))
    if rng.random() < 0.3:
        image += rng.uniform(0, 1) * (image - ndimage.gaussian_filter(image, 1.2))
    image *= np.exp(rng.uniform(0, 0.22) * noise(24) + rng.uniform(0, 0.06) * noise(5))
    if rng.random() < 0.3:  # A surface coil's fall-off.
        image *= np.exp(rng.normal(0, 0.006) * canvas.x + rng.normal(0, 0.006) * canvas.y)
    level = rng.uniform(0.005, 0.07) * abs(canvas.blood - canvas.muscle)
    grain = 1.5 if canvas.tagged else 0.5
    return np.hypot(image + level * noise(grain), level * noise(grain)).astype(np.float32)
