"""Synthetic echo, for the views and scanners that the real training set lacks.

Short-axis, apical and heartless images all pass through one renderer, so that the view head
cannot tell them apart by their speckle.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, LEFT_ATRIUM, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.arrays import Array, Floats
from cardiotrack.segment.region import Region, heart_region, unit_grid
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.simulate.heart import KINDS
from cardiotrack.simulate.tissue import HeartAnatomy, TissueType
from cardiotrack.training.phantom import blend, draw_slice
from cardiotrack.training.samples import Sample, smooth_noise, to_bytes

_SIZE = 176
_MIDDLE = (_SIZE - 1) / 2
_WHOLE = Region(_MIDDLE, _MIDDLE, 0.7 * _SIZE)
_FIRST_SEED = 10_000  # Simulated patients below this are for testing.


def echo_phantom(rng: Generator, view: str) -> Sample:
    """A random heart from the apex, the chest wall, or any side as in a fetus or the oesophagus."""
    uniform, is_apical = rng.uniform, view != "sax" and rng.random() < 0.7
    turn = rng.normal(0, 0.12) if is_apical else uniform(0, 2 * np.pi)
    if view == "sax" and rng.random() < 0.7:
        turn = np.pi + rng.normal(0, 0.7)  # The right ventricle lies under the probe.
    side_mm = uniform(140, 190) if view == "sax" else uniform(165, 200)
    points = Region(0, 0, side_mm, turn).to_image(unit_grid(_SIZE)).astype(np.float32)
    heart = draw_slice(rng, view, points[..., 0], points[..., 1], np.zeros(1, np.float32))
    wall = np.maximum(heart.epi, heart.height - 1)
    right = np.minimum(heart.right_ventricle, heart.right_atrium_and_artery)
    pools = np.minimum.reduce([right, heart.left_atrium, heart.outflow, heart.veins + 2])
    cavity, blood = np.maximum(heart.endo, heart.height - 2), uniform(0.02, 0.2)
    sac = blend(wall, pools - uniform(2, 5), 15)
    muscle = blood + uniform(0.15, 0.45) * (1 + 0.25 * _noise(rng, 8) + 0.15 * _noise(rng, 2))
    leaflets = abs(heart.height + uniform(-0.9, 0.4) * heart.endo + _noise(rng, 3)) - uniform(
        0, 1.5
    )
    leaflets = np.maximum.reduce([leaflets, heart.endo, -heart.endo - uniform(8, 40)])
    image = _tissue(rng)
    for distance, tone in [
        (sac - uniform(0, 5) - _noise(rng, 8), uniform(0.4, 0.9) + 0.2 * _noise(rng, 16)),
        (sac, muscle),
        (np.minimum(pools, cavity) + 0.7 * _noise(rng, 2), blood),
        (np.maximum(heart.papillary + _noise(rng, 2), cavity - 1), muscle * uniform(0.6, 1.2)),
        (leaflets, blood if view == "sax" else uniform(0.4, 0.9)),
    ]:
        image = image + np.clip(0.5 - distance[0] / 2, 0, 1) * (tone - image)
    image = image * np.exp(uniform(0.1, 0.35) * _noise(rng, 8) + uniform(0, 0.2) * _noise(rng, 2))
    image = np.hypot(image, uniform(0, 0.5) * _tissue(rng))  # Clutter.
    labels = heart.labels(short_axis=view == "sax")
    labels[labels == RIGHT_VENTRICLE] = 0
    # From the side, a long-axis plane is no apical view; nor is it one that should be refused.
    return _scanned(rng, image, labels, view if is_apical or view == "sax" else None)


def rescanned(rng: Generator, apical: Sample) -> Sample:
    """A real apical frame under the renderer's speckle, from the apex or from the oesophagus."""
    heart, turn = apical.region, rng.choice([0, rng.normal(np.pi, 0.3)])
    region = Region(heart.row, heart.column, heart.side * rng.uniform(1, 1.15), turn)
    image, labels = _read(apical, region.to_image(unit_grid(_SIZE)))
    return _scanned(rng, np.where(image > 0.01, image, _tissue(rng)), labels, apical.view)


def ring_from(rng: Generator, apical: Sample) -> Sample:
    """A short-axis view with real texture: an apical frame's walls, each bent to a half ring."""
    upright = Region(apical.region.row, apical.region.column, _SIZE, apical.region.angle)
    cavity = upright.from_image(np.argwhere(apical.labels == CAVITY).astype(float)) * _SIZE
    top, bottom = cavity[:, 0].min(), cavity[:, 0].max()
    down, right = np.moveaxis(
        Region(0, 0, 1, rng.uniform(0, 7)).to_image(unit_grid(_SIZE)) / rng.uniform(0.09, 0.19),
        -1,
        0,
    )
    radius = np.hypot(down * rng.uniform(0.88, 1.12), right)
    rows = top + (bottom - top) * (0.58 + 0.28 * down / np.maximum(radius, 1))
    index = np.rint(cavity[:, 0] - top).astype(int)
    count = np.maximum(np.bincount(index), 1)
    centre, half_width = (
        np.interp(rows - top, range(len(count)), ndimage.gaussian_filter1d(values, 2))
        for values in (np.bincount(index, cavity[:, 1]) / count, count / 2)
    )
    reach = np.minimum(radius, 1) * half_width + np.maximum(radius - 1, 0) * half_width.mean()
    (left, left_labels), (other, other_labels) = (
        _read(apical, upright.to_image(np.stack([rows, centre + sign * reach], -1) / _SIZE))
        for sign in (-1, 1)
    )
    share = np.clip(0.5 + right / np.maximum(radius, 0.5), 0, 1)
    image = left + share * (other - left)
    beyond = np.maximum(np.clip(radius - rng.uniform(1.8, 2.8), 0, 1), image < 0.02)
    image = image + beyond * (_tissue(rng) * image[radius < 2].mean() / 0.35 - image)
    labels = np.where(share < 0.5, left_labels, other_labels)
    return _scanned(rng, image, labels * (labels != LEFT_ATRIUM), "sax")


def not_cardiac(rng: Generator, mr: Sequence[Sample]) -> Sample:
    """Other organs, noise, an MR slice, or a strip of spectral Doppler or M-mode."""
    empty, kind = np.zeros((_SIZE, _SIZE), np.uint8), rng.integers(6)
    if kind < 2:
        vessels = np.clip(4 * (rng.uniform(0.8, 2.5) - _noise(rng, rng.choice([5, 8]))), 0.1, 1)
        return _scanned(rng, _tissue(rng) * vessels, empty, "other")
    if kind == 2:
        slice_ = mr[int(rng.integers(len(mr)))]
        return Sample(slice_.image, np.zeros_like(slice_.labels), slice_.region, "other")
    y, x = np.moveaxis(unit_grid(_SIZE), -1, 0)
    phase = x * rng.uniform(12, 40)
    wave = np.sin(phase) + rng.uniform(0, 1) * np.sin(2 * phase + rng.uniform(0, 7))
    if kind == 3:
        image = _noise(rng, rng.choice([0.3, 1, 3, 8]))
    elif kind == 4:
        speed = (y - rng.uniform(-0.2, 0.2)) / (rng.uniform(0.1, 0.3) * wave + 1e-6)
        image = ((speed > 0) & (speed < 1)) * (1 + 0.3 * _noise(rng, 0.7)) + 0.04 * _noise(rng, 0.5)
    else:
        depth = y + 0.05 * wave * np.sin(rng.uniform(4, 12) * y)
        image = np.interp(depth, np.linspace(-0.5, 0.5, 40), rng.random(40) ** 3)
        image = image * (1 + 0.2 * _noise(rng, 0.7))
    return Sample(to_bytes(image), empty, _WHOLE, "other")


def simulated_planes(number: int) -> list[Sample]:
    """Planes near the long axis of one simulated 3-D patient, at ED and in systole."""
    rng = np.random.default_rng(number)
    echo = simulate_echo(
        KINDS[number % len(KINDS)],
        seed=_FIRST_SEED + number,
        window=("good", "poor")[number % 2],
        size="paper" if number % 7 == 0 else "small",
        phases=3,
    )
    anatomy, samples = HeartAnatomy(echo.heart), []
    grid = echo.contour.labels.grid  # type: ignore[union-attr]
    for phase in (0, 1) * 8:
        tilt, turn = rng.normal(0, 0.06, 3), rng.uniform(0, 2 * np.pi)
        axes = np.array([[tilt[0], tilt[1], 1], [np.cos(turn), np.sin(turn), tilt[2]]])
        centre = echo.positions[phase].mean(axis=0) + rng.normal(0, 2, 3)
        points = centre + (190 * unit_grid(128) + [15, 0]) @ axes @ echo.heart.axes.T
        points = points.reshape(-1, 3)
        voxels = (points - grid.affine[:3, 3]) @ np.linalg.inv(grid.affine[:3, :3]).T
        image = ndimage.map_coordinates(echo.sequence.values[phase], voxels.T[::-1], order=1)
        layers = anatomy.layers(echo.heart.move_back(points, phase / 3))
        labels = np.zeros(len(points), np.uint8)
        labels[layers[TissueType.MYOCARDIUM] < 0] = MYOCARDIUM
        labels[(layers[TissueType.LEFT_ATRIUM] < 0) & (image > 0)] = LEFT_ATRIUM
        labels[layers[TissueType.CAVITY] < 0] = CAVITY
        if region := heart_region(labels.reshape(1, 128, 128)):
            samples.append(Sample(image.reshape(128, 128), labels.reshape(128, 128), region))
    return samples


def _noise(rng: Generator, grain_pixels: float) -> Floats:
    return smooth_noise(rng, float(grain_pixels), _SIZE)


def _tissue(rng: Generator) -> Floats:
    texture = rng.uniform(0.1, 0.5) * _noise(rng, 12) + rng.uniform(0.1, 0.3) * _noise(rng, 3)
    return rng.uniform(0.12, 0.5) * np.exp(texture)


def _read(sample: Sample, pixels: Floats) -> tuple[Floats, Array]:
    pixels = np.moveaxis(pixels, -1, 0)
    image = ndimage.map_coordinates(sample.image, pixels, np.float32, order=1) / 255
    return image, ndimage.map_coordinates(sample.labels, pixels, order=0)


def _scanned(rng: Generator, brightness: Floats, labels: Array, view: str | None) -> Sample:
    """Scan a map of log-compressed brightness along the beams of a probe above it."""
    uniform, beams = rng.uniform, int(rng.integers(70, _SIZE))
    top, half_angle = uniform(-22, 8), uniform(0.55, 0.8)
    reach = _SIZE * uniform(0.9, 1.05) - top
    depth, bearing = np.linspace(0, reach, _SIZE)[:, None], np.linspace(-1, 1, beams) * half_angle
    along_beams = [top + depth * np.cos(bearing), _MIDDLE + depth * np.sin(bearing)]
    polar = ndimage.map_coordinates(brightness, along_beams, order=1, mode="nearest")
    # A border that faces the probe reflects more than one that lies along the beam.
    polar += uniform(0, 1.5) * abs(np.gradient(polar, axis=0))
    polar = ndimage.gaussian_filter(polar, (uniform(0.4, 1), uniform(0.6, 2)))
    grain = rng.choice([0.5, 0.7, 1])
    speckle = np.log(np.hypot(_noise(rng, grain), _noise(rng, grain)) + 0.1)[:, :beams]
    polar += uniform(0.03, 0.13) * speckle * np.clip(0.4 + 2 * polar, 0, 1.2)
    y, x = np.indices((_SIZE, _SIZE)) - np.array([top, _MIDDLE])[:, None, None]
    rows, columns = np.hypot(y, x) / reach, np.arctan2(x, y) / (2 * half_angle) + 0.5
    image = ndimage.map_coordinates(
        polar.clip(0.015), [rows * (_SIZE - 1), columns * (beams - 1)], order=1
    )
    return Sample(to_bytes(image), labels, heart_region(labels[np.newaxis]) or _WHOLE, view)
