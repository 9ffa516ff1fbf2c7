"""MR slices of the random hearts, in random surroundings and with random contrast."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.arrays import Array, Floats
from cardiotrack.segment.region import Region, heart_region, unit_grid
from cardiotrack.training.phantom import Anatomy, blend, draw_slice
from cardiotrack.training.samples import Sample, smooth_noise, to_bytes

_SIZE, _PIXEL_MM = 160, 1.55


class _Canvas:
    """Layers through one slice's thickness, painted back to front.

    Fat is painted negative where it is out of phase with water, which leaves the black line
    between the two that steady-state images have.
    """

    def __init__(self, rng: Generator, *, tagged: bool) -> None:
        self.rng = rng
        self.y, self.x = np.moveaxis(unit_grid(_SIZE) * (_SIZE * _PIXEL_MM), -1, 0).copy()
        self.values: Floats = np.zeros((_SIZE, _SIZE), np.float32)
        self.tagged = tagged
        if tagged:
            self.blood, self.muscle, self.fat = (
                rng.uniform(0, 0.45),
                1.0,
                1.8 * rng.random() ** 1.5 + 0.05,
            )
        else:
            after_contrast = rng.random() < 0.2
            self.blood = 1.0
            self.muscle = rng.uniform(0.36, 0.7) if after_contrast else rng.uniform(0.08, 0.36)
            self.fat = rng.uniform(0.5, 1.6) * (-1 if rng.random() < 0.7 else 1)

    def noise(self, grain_pixels: float) -> Floats:
        return smooth_noise(self.rng, grain_pixels, _SIZE)

    def paint(self, distance: Floats, value: Floats | float) -> None:
        cover = np.clip(0.5 - distance / _PIXEL_MM, 0, 1)
        self.values = self.values + cover * (value - self.values)

    def disc(self, centre_mm: float, radius_mm: float) -> Floats:
        """A rough disc in a random direction from the image's centre."""
        angle = self.rng.uniform(0, 2 * np.pi)
        x, y = centre_mm * float(np.cos(angle)), centre_mm * float(np.sin(angle))
        rough = self.noise(8) * min(0.12 * radius_mm, 3)
        return np.sqrt((self.x - x) ** 2 + (self.y - y) ** 2) - radius_mm + rough


def mr_phantom(
    rng: Generator, view: str, chests: Sequence[Sample] = (), *, tagged: bool = False
) -> Sample:
    """A cine image, or the strength of its tags once blood has lost them.

    The view "other" has no heart. Half the hearts are set into one of the real ``chests``, and half
    the long-axis views take their wall from one.
    """
    canvas, middle = _Canvas(rng, tagged=tagged), (_SIZE - 1) / 2
    _paint_surroundings(canvas)
    if chests and rng.random() < 0.5:
        _paint_real_chest(canvas, chests[int(rng.integers(len(chests)))])
    labels, region = np.zeros((_SIZE, _SIZE), np.uint8), Region(middle, middle, 170 / _PIXEL_MM)
    unlabelled: tuple[int, ...] = ()
    if view != "other":
        down, right = canvas.y + 0.5 * canvas.noise(5), canvas.x + 0.5 * canvas.noise(5)
        depths = rng.uniform(5, 10) * np.array([-0.36, 0, 0.36], np.float32)
        heart = draw_slice(rng, view, down, right, depths)
        ring = _like(rng, heart, chests) if view != "sax" and rng.random() < 0.5 else None
        if ring is not None:
            blood, muscle = (np.median(ring.image[ring.labels == n]) for n in (CAVITY, MYOCARDIUM))
            canvas.muscle, unlabelled = float(muscle / blood), ring.unlabelled
        _paint_heart(canvas, heart)
        labels = heart.labels(short_axis=view == "sax")
        if ring is not None:
            labels = _paint_real_wall(canvas, heart, labels, ring, has_septum=view != "2ch")
        if view == "sax":  # The whole stack's region, which this one slice does not show.
            if CAVITY not in labels and RIGHT_VENTRICLE in labels:
                # Experts end the right ventricle by rules that these shapes do not follow.
                labels, unlabelled = np.zeros_like(labels), (RIGHT_VENTRICLE,)
            side_mm = 2.6 * (heart.build.radius + heart.build.wall) + 65
            region = Region(middle + 14 / _PIXEL_MM, middle, side_mm / _PIXEL_MM)
        else:
            region = heart_region(labels[np.newaxis]) or region
    image = _acquire(canvas)
    # 3-D tagging images only a box around the ventricle.
    if tagged and view == "sax" and rng.random() < 0.4:
        turn, half_mm = rng.uniform(0, np.pi), rng.uniform(44, 62)
        turned = (canvas.x + 1j * canvas.y) * np.exp(1j * turn)
        outside = np.maximum(abs(turned.real), abs(turned.imag)) > half_mm
        image[outside], labels[outside] = 0, 0
    return Sample(to_bytes(image), labels, region, view, unlabelled)


def _like(rng: Generator, heart: Anatomy, slices: Sequence[Sample]) -> Sample | None:
    """Of some real slices, that whose ring has most nearly the heart's proportions."""
    wanted, rings = (1 + heart.build.wall / heart.build.radius) ** 2 - 1, {}
    for one in (slices[n] for n in rng.permutation(len(slices))[:16]):
        cavity, wall = one.labels == CAVITY, one.labels == MYOCARDIUM
        if cavity.sum() > 200 and (cavity | wall)[ndimage.binary_dilation(cavity)].all():
            rings[one] = abs(np.log(wall.sum() / cavity.sum() / wanted))
    return min(rings, key=rings.__getitem__, default=None)


def _paint_real_wall(
    canvas: _Canvas, heart: Anatomy, labels: Array, ring: Sample, *, has_septum: bool
) -> Array:
    """Bend a real short-axis ring onto a long-axis wall, up to near the valve. Returns the labels.

    No real long-axis image has labels. This gives them real trabeculae, fat and neighbours.
    """
    rng, build, endo, epi = canvas.rng, heart.build, heart.endo[1], heart.epi[1]
    around = np.arctan2(canvas.x, -canvas.y * build.radius / (0.75 * build.length))
    turn = 1.5 * around - rng.uniform(1.6, 2.4) if has_septum else np.pi + 1.3 * np.sin(around)
    bearing = ring.region.angle + rng.choice([-1, 1]) * turn
    centre, bearings = np.argwhere(ring.labels == CAVITY).mean(axis=0), np.arange(72) * np.pi / 36

    def read(values: Array, radii: Floats, angles: Floats, order: int) -> Array:
        points = [centre[0] + radii * np.cos(angles), centre[1] + radii * np.sin(angles)]
        return ndimage.map_coordinates(values, points, order=order, mode="reflect")

    def border(*inside: int) -> Floats:
        mask = np.isin(ring.labels, inside).astype(np.float32)
        radii = read(mask, np.arange(0.5, 45)[:, np.newaxis], bearings, 1).sum(axis=0)
        radii = ndimage.gaussian_filter1d(radii, 1.5, mode="wrap")
        return np.interp(bearing, bearings, radii, period=2 * np.pi)

    inner, outer = border(CAVITY), border(CAVITY, MYOCARDIUM)
    beyond = np.minimum(endo, 0) + np.maximum(epi, 0)
    radii = inner + (outer - inner) * np.clip(endo / (endo - epi), 0, 1)
    radii += beyond * inner.mean() / build.radius
    real = read(ring.image / np.median(ring.image[ring.labels == CAVITY]), radii, bearing, 3)
    cover = np.clip((-heart.height[1] - rng.uniform(0, 8)) / 10, 0, 1)
    cover *= np.clip(radii / inner * 4 - 0.6, 0, 1) * np.clip(
        (rng.uniform(25, 55) - epi) / 12, 0, 1
    )
    # Fat that was painted negative must not cancel the real image.
    canvas.values = abs(canvas.values.mean(axis=0)) * (1 - cover) + real * cover
    is_right = (read(ring.labels, radii, bearing, 0) == RIGHT_VENTRICLE) * RIGHT_VENTRICLE
    is_replaced = (cover > 0.5) & np.isin(labels, (0, RIGHT_VENTRICLE))
    return np.where(is_replaced, is_right, labels).astype(np.uint8)


def _paint_real_chest(canvas: _Canvas, chest: Sample) -> None:
    """A real slice in any rotation, but for its own heart."""
    rng, heart = canvas.rng, chest.region
    region = Region(heart.row, heart.column, heart.side * rng.uniform(1.1, 1.6), rng.uniform(0, 7))
    pixels = np.moveaxis(region.to_image(unit_grid(_SIZE)), -1, 0)
    real = ndimage.map_coordinates(chest.image / np.float32(200), pixels, order=1, mode="reflect")
    hidden = ndimage.map_coordinates(
        np.float32(1) * (chest.labels > 0), pixels, order=0, mode="reflect"
    )
    cover = np.minimum(2.5 * ndimage.gaussian_filter(hidden, 3), 1)
    canvas.values = real * float(np.sign(canvas.fat)) * (1 - cover) + canvas.values * cover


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
    for _ in range(rng.integers(0, 6)):  # Great vessels and the stomach, which mimic a ventricle.
        lumen = canvas.disc(uniform(30, 105), uniform(4, 22))
        canvas.paint(lumen - uniform(0, 4), canvas.muscle * uniform(0.3, 1.2))
        canvas.paint(lumen, uniform(0.5, 1.4) * (1 + 0.08 * noise(3)))


def _paint_heart(canvas: _Canvas, heart: Anatomy) -> None:
    rng, noise, uniform = canvas.rng, canvas.noise, canvas.rng.uniform
    muscle = canvas.muscle * (1 + uniform(0, 0.1) * noise(1) + uniform(0, 0.14) * noise(8))
    muscle = muscle * (1 + uniform(-0.1, 0.35) * np.cos(heart.angle[1] + rng.normal(0, 0.8)))
    muscle = muscle if canvas.tagged else np.minimum(muscle, 0.82)
    swirl = uniform(0, 0.07) * noise(1) + uniform(0, 0.08) * noise(3) + 0.04 * noise(8)
    blood = canvas.blood + swirl
    wall = np.maximum(heart.epi, heart.height - 1)
    right = np.minimum(heart.right_ventricle, heart.right_atrium_and_artery)
    left = np.minimum(blend(heart.left_atrium, heart.veins, 4), heart.outflow)
    thin_walls = np.minimum(right - uniform(1, 5) - 0.5 * noise(3), left - uniform(1, 2.5))
    apical = heart.level.clip(0, 1.2) ** 2
    sac = blend(wall, thin_walls, uniform(5, 30))
    sac = sac - uniform(-7, 3) - uniform(1, 4.5) * noise(8) - uniform(0, 7) * apical
    sac = sac + uniform(0, 7) * np.clip(-np.cos(heart.angle), 0, 1)  # The free wall meets lung.
    if rng.random() < 0.3 + 0.4 * apical.mean():  # Fat outside the pericardium.
        pad = sac - uniform(-4, 9) - 7 * noise(12) - uniform(0, 14) * apical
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
    # The label ends at the mitral ring's plane. Neither the leaflets nor the atrium's own tone may
    # mark that plane, as in patients they reach into the ventricle, and far when the valve is open.
    is_open = rng.random() < 0.4
    slope = uniform(0.8, 3) if is_open else uniform(-0.2, 0.7)
    valve = heart.height - slope * heart.endo.clip(-uniform(6, 20), 0) + noise(3)
    flow = rng.normal(0, 0.13) * (1 + np.tanh(valve / uniform(2, 15))) / 2
    canvas.paint(np.minimum(cavity, left), blood + flow)
    if rng.random() < 0.8:
        leaflets = abs(valve) / float(np.hypot(1, slope)) - uniform(0, 1)
        tips = np.maximum(heart.endo, -heart.height - uniform(10, 24))
        canvas.paint(np.maximum(leaflets, tips), blood + uniform(0.3, 0.8) * (muscle - blood))
    canvas.paint(np.maximum(heart.papillary + 0.9 * noise(1.5), cavity - 1), muscle)
    _paint_trabeculae(canvas, heart, muscle + uniform(0, 0.4) * (blood - muscle))


def _paint_trabeculae(canvas: _Canvas, heart: Anatomy, tone: Floats) -> None:
    """They line the free wall, most of all near the apex, and count as cavity."""
    noise, uniform = canvas.noise, canvas.rng.uniform
    away_from_septum = np.clip(0.85 - 0.7 * np.cos(heart.angle), 0, 1)
    depth = uniform(1, 12) * np.clip(2 * heart.level, 0, 1) * away_from_septum
    depth = np.minimum(depth, 0.5 * heart.build.radius) * (1 + 0.4 * noise(3))
    layer = np.maximum(heart.endo + uniform(-0.8, 1.3), -heart.endo - depth)
    grain = noise(canvas.rng.choice([0.7, 1, 1.5]).item())
    strands = np.stack([grain + 0.5 * noise(1) for _ in heart.endo]) + uniform(-1.2, 0.5)
    canvas.paint(np.maximum(np.maximum(layer, heart.height + 8), 1.5 * strands), tone)


def _acquire(canvas: _Canvas) -> Floats:
    """Average the layers, then add the scanner's blur, shading and noise."""
    rng, noise = canvas.rng, canvas.noise
    image = canvas.values.reshape(-1, _SIZE, _SIZE).mean(axis=0)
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
