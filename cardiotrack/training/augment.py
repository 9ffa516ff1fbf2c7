"""Augmentation: a random pose, then what another scanner would have made of the image."""

import io
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import ndimage
from torch.nn import functional

from cardiotrack.arrays import Array, Floats
from cardiotrack.segment.region import SIZE, Region, unit_grid
from cardiotrack.training.samples import Sample, smooth_noise

Augmentation = Callable[[Generator, Sample, Floats], tuple[Floats, Array]]
"""From a sample and the label points' offset, to an image and its labels at half resolution."""

_Y, _X = np.moveaxis(unit_grid(SIZE), -1, 0).copy()


def augment_echo(rng: Generator, sample: Sample, offset: Floats) -> tuple[Floats, Array]:
    uniform = rng.uniform
    image, labels, pixels, zoom = _pose(rng, sample, offset, wide=0.18, widest=2.4, reflect=False)
    if rng.random() < 0.5:  # Half stay as they are, so that borders are learnt at their clearest.
        return image ** np.exp(rng.normal(0.05, 0.25)), labels
    # Across and along the heart, in sides of its region, from a point above the apex.
    heart = sample.region
    (a, b), (c, d) = (heart.axes / heart.side**2).tolist()
    y, x = pixels[0] - heart.row, pixels[1] - heart.column
    along, across = a * y + b * x, c * y + d * x
    along, across = along + uniform(0.45, 0.75), across + rng.normal(0, 0.08)
    bearing, depth = np.arctan2(across, along), np.hypot(across, along)
    seen = image > 0.01
    if rng.random() < 0.2:  # No sector: tissue all around, as in a fetus.
        tissue = 1 + 0.3 * _noise(rng, 8) + 0.25 * _noise(rng, 3) + 0.2 * _noise(rng, 0.7)
        image = np.where(seen, image, uniform(0.15, 0.5) * np.abs(tissue))
        seen = np.ones_like(seen)
    elif rng.random() < 0.3 and sample.view != "sax":
        seen &= (np.abs(bearing) < uniform(0.36, 0.7)) & (depth < uniform(0.8, 1.3))
    if rng.random() < 0.4:  # A rib's shadow, a wall that lies along the beam, or clutter over it.
        middle = rng.normal(rng.choice([-0.33, 0.33]), 0.15)
        shadow = ((bearing - middle) / uniform(0.06, 0.35)) ** 2
        shadow = shadow + ((depth - uniform(0.2, 0.8)) / uniform(0.15, 0.8)) ** 2
        cover = 0.5 * rng.random() ** 2 * np.abs(1 + 0.3 * _noise(rng, 1))
        image = image + np.exp(-(shadow**2)) * min(uniform(0.6, 1.2), 1) * (cover - image)
    if rng.random() < 0.25:  # Clutter in the near field.
        haze = np.exp(-((depth / uniform(0.2, 0.6)) ** 2)) * (1 + 0.3 * _noise(rng, 1))
        image = np.hypot(image, uniform(0.1, 0.5) * haze)
    gain = uniform(0, 0.2) * _noise(rng, 16) + rng.normal(0, 0.3) * (depth - 0.5)
    speckle = uniform(0, 0.2) * _noise(rng, rng.choice([0.5, 0.7, 1, 1.5]).item())
    image = np.clip(image * np.exp(gain + speckle * (rng.random() < 0.5)), 0, 1.2)
    black = uniform(0, 0.9) * float(np.mean(image, where=seen)) if seen.any() else 0
    image = _grey_map(rng, np.maximum(image - black * (rng.random() < 0.4), 0), 0.35) * seen
    if rng.random() < 0.3:
        top, left = rng.integers(3 * SIZE, size=2)
        image = np.maximum(image, uniform(0.4, 1) * _marks()[top : top + SIZE, left : left + SIZE])
    if rng.random() < 0.55:
        pixels_across = int(min(uniform(40, 110) * zoom, SIZE))
        dark = uniform(0.4, 1) * image ** uniform(1, 1.6)
        image = _video(dark, pixels_across, rng.choice(["JPEG", "WEBP"]), int(rng.integers(10, 85)))
    return image, labels


def augment_mr(rng: Generator, sample: Sample, offset: Floats) -> tuple[Floats, Array]:
    uniform = rng.uniform
    reflect = rng.random() < 0.75
    image, labels, _, zoom = _pose(
        rng, sample, offset, wide=0.27, widest=3.3, reflect=reflect, bent=0.026
    )
    if rng.random() < 0.2:
        return image, labels
    if rng.random() < 0.3:  # Gadolinium brightens muscle, and flow changes each chamber's blood.
        lifts = np.array([0, *rng.normal([0, 0.12, 0, 0], 0.12)], np.float32)
        lift = ndimage.gaussian_filter(lifts[labels], uniform(1.5, 3)).repeat(2, 0).repeat(2, 1)
        image = image + lift * np.where(lift > 0, 1 - image, 2 * image)
    if rng.random() < 0.2:  # Ghosts of breathing and flow, or the chest wrapped round.
        ghost = np.roll(image, rng.integers(SIZE, size=2), axis=(0, 1))
        image = abs(image + uniform(0.05, 0.3) * ghost**2 * _noise(rng, 8))
    shading = uniform(0, 0.2) * _noise(rng, 24) + rng.normal(0, 0.4) * _X + rng.normal(0, 0.4) * _Y
    image = image * np.exp(shading)
    if rng.random() < 0.1:  # An off-resonance band.
        band = _X * rng.normal() + _Y * rng.normal() + rng.normal(0, 0.4) + 0.03 * _noise(rng, 16)
        image = image * (1 - uniform(0.3, 0.9) * np.exp(-((band / 0.03) ** 2)))
    image = _grey_map(rng, image, 0.3)
    if rng.random() < 0.35:
        image = ndimage.gaussian_filter(image, uniform(0.3, 1.4, 2) / zoom)
    elif rng.random() < 0.3:
        image = image + uniform(0, 1.5) * (image - ndimage.gaussian_filter(image, 1.2))
    level, grain = uniform(0, 0.24) ** 2, rng.choice([0.3, 0.5, 0.7]).item()
    image = np.sqrt((image + level * _noise(rng, grain)) ** 2 + (level * _noise(rng, grain)) ** 2)
    if zoom > 1.3 and rng.random() < 0.4:  # A rectangular field of view.
        image = image * (np.abs(_X) < uniform(0.33, 0.5))
    return image, labels


def _pose(
    rng: Generator,
    sample: Sample,
    offset: Floats,
    *,
    wide: float,
    widest: float,
    reflect: bool,
    bent: float = 0.014,
) -> tuple[Floats, Array, Floats, float]:
    """Resample as either pass of prediction would: a whole field of view, or the upright heart.

    ``wide`` is the share of whole fields of view. Returns the image, its labels, where each pixel
    came from, and the zoom.
    """
    heart = sample.region
    if rng.random() < wide:
        zoom = float(np.exp(rng.uniform(np.log(0.7), np.log(widest))))
        turn = rng.choice([0, np.pi, rng.uniform(0, 2 * np.pi)]) + rng.normal(0, 0.3)
        shift = rng.uniform(-1, 1, 2) * max(0.4 * (zoom - 0.7), 0.1)
    else:
        zoom, turn = float(np.exp(rng.normal(0, 0.12))), rng.normal(0, 0.2)
        shift = rng.normal(0, 0.04, 2)
    row, column = heart.to_image(shift).tolist()
    region = Region(row, column, heart.side * zoom, heart.angle + turn)
    stretch = np.diag([1, rng.choice([-1, 1])]) + rng.normal(0, 0.05, (2, 2))
    bend = rng.uniform(0, bent) / zoom
    down, right = _Y + bend * _noise(rng, 16), _X + bend * _noise(rng, 16)
    (a, b), (c, d) = (stretch @ region.axes).tolist()
    y, x = pixels = np.stack([row + a * down + c * right, column + b * down + d * right])
    height, width = sample.image.shape
    y, x = (2 * y + 1) / height - 1, (2 * x + 1) / width - 1
    grid = torch.from_numpy(np.stack([x, y], axis=-1))[None]
    source = torch.from_numpy(sample.image / np.float32(255))[None, None]
    if region.side > 1.4 * SIZE:  # Average before subsampling, against aliasing.
        scale = rng.uniform(1.1, 1.6) * SIZE / region.side
        shape = [round(count * scale) for count in (height, width)]
        source = functional.interpolate(source, shape, mode="bilinear", antialias=True)
    image = functional.grid_sample(
        source, grid, padding_mode="reflection" if reflect else "zeros", align_corners=False
    )[0, 0].numpy()
    lower, further = (0.5 + offset).tolist()
    rows = pixels[:, ::2] * (1 - lower) + pixels[:, 1::2] * lower
    points = np.rint(rows[..., ::2] * (1 - further) + rows[..., 1::2] * further).astype(np.intp)
    within = _mirrored(points[0], height), _mirrored(points[1], width)
    labels, is_real = sample.labels[within], (within[0] == points[0]) & (within[1] == points[1])
    if reflect and (ghost := (labels > 0) & ~is_real).any():
        # Mirrored chest fills the field of view, but a mirrored heart must not show.
        cover = ndimage.gaussian_filter(np.float32(4) * ghost, 2.5).clip(0, 1) * ~is_real
        tissue = rng.uniform(0.02, 0.4) * np.exp(0.4 * _noise(rng, 5) + 0.2 * _noise(rng, 1.5))
        image = image + cover.repeat(2, axis=0).repeat(2, axis=1) * (tissue - image)
    return image, labels * is_real, pixels, zoom


def _mirrored(indices: Array, count: int) -> Array:
    folded = indices % (2 * count)
    return np.minimum(folded, 2 * count - 1 - folded)


def _noise(rng: Generator, grain_pixels: float) -> Floats:
    return smooth_noise(rng, grain_pixels, SIZE)


def _grey_map(rng: Generator, image: Floats, spread: float) -> Floats:
    """A random rising curve: a gamma, with uneven steps and sometimes saturation."""
    white = float(np.percentile(image[::4, ::4], 99.5 - 6 * rng.random() ** 3)) + 1e-3
    levels = np.cumsum([0, *np.exp(rng.normal(0, spread, 4))])
    curve = np.interp(np.linspace(0, 4, 512), range(5), levels / levels[-1])
    curve = (curve ** np.exp(rng.normal(0, spread))).astype(np.float32)
    return curve[(np.clip(image / white, 0, 1) * 511).astype(np.intp)]


def _video(image: Floats, size: int, codec: str, quality: int) -> Floats:
    """JPEG leaves blocks. WebP, like H.264, smooths faint texture away."""
    small = Image.fromarray((image * 255).astype(np.uint8)).resize((size, size))
    small.save(buffer := io.BytesIO(), codec, quality=quality, method=0)
    restored = Image.open(buffer).convert("L").resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    return np.asarray(restored, np.float32) / 255


@cache
def _marks() -> Floats:
    """A sheet of what scanners burn in: text, ECG traces and depth markers."""
    rng, sheet = np.random.default_rng(0), Image.new("L", (8 * SIZE, 8 * SIZE))
    draw = ImageDraw.Draw(sheet)
    for x, y in rng.integers(8 * SIZE, size=(70, 2)).tolist():
        text = "".join(rng.choice(list("ABEFHMRTz 0123456789%/\n"), rng.integers(3, 14)))
        draw.text((x, y), text, fill=255, font_size=int(rng.integers(8, 18)))
    for x, y in rng.integers(8 * SIZE, size=(14, 2)).tolist():
        trace = rng.normal(0, 0.7, 70) - rng.uniform(10, 35) * (np.arange(70) % 24 == 9)
        draw.line([(x + 4 * n, y + height) for n, height in enumerate(trace)], fill=255, width=2)
        for n in range(10):
            draw.circle((y, x + 22 * n), 2, fill=255)
    return np.asarray(sheet.reduce(2), np.float32) / 255
