"""Slices of the random hearts, in random surroundings and with random contrast."""

from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cardiotrack.arrays import Array, Floats
from cardiotrack.mr.segmentation.phantom import Anatomy, Build, blend, draw_anatomy

_SHEET = 384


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
    build = Build.draw(rng)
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


def _short_axis(rng: Generator, build: Build) -> tuple[Floats, Floats]:
    turn = Rotation.from_euler("zxy", [rng.uniform(0, 360), *rng.normal(0, 5, 2)], degrees=True)
    level = rng.uniform(*[(-0.2, 0.15), (0.8, 1.25), (0, 1)][rng.choice(3, p=[0.17, 0.13, 0.7])])
    return turn.as_matrix().T, np.array([0, 0, -level * build.length])


def _long_axis(rng: Generator, build: Build) -> tuple[Floats, Floats]:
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


def _paint_heart(canvas: _Canvas, heart: Anatomy, build: Build) -> None:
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


def _paint_trabeculae(canvas: _Canvas, heart: Anatomy, tone: Floats, build: Build) -> None:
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
