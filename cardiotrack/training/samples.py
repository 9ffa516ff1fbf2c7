"""A labelled image, and the smooth noise that phantoms and augmentation share."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.segment.region import Region

_SHEET = 512


@dataclass(frozen=True, eq=False)
class Sample:
    image: Array
    """8 bits, with square pixels."""
    labels: Array
    """The values of ``region.LABELS``."""
    region: Region
    """Around the whole heart, also where this slice shows little or none of it."""
    view: str | None = None
    """None leaves the view head untrained by this sample."""
    unlabelled: tuple[int, ...] = ()
    """Labels that nobody drew, and that may therefore hide in the background."""
    patient: str = ""
    systole: "Sample | None" = None
    """The end-systolic frame of an end-diastolic one. The two are augmented alike."""


def to_bytes(image: Array) -> Array:
    """Scale to 8 bits, saturating the brightest half percent as prediction does."""
    low, high = float(image.min()), float(np.percentile(image, 99.5))
    return np.clip((image - low) * (255 / (high - low or 1)), 0, 255).astype(np.uint8)


def smooth_noise(rng: Generator, grain_pixels: float, size: int) -> Floats:
    """A square of Gaussian noise with unit spread, cut from a sheet that is filtered once."""
    top, left = rng.integers(_SHEET - size, size=2)
    return _sheet(grain_pixels)[top : top + size, left : left + size]


@cache
def _sheet(grain_pixels: float) -> Floats:
    white = np.random.default_rng(int(10 * grain_pixels)).normal(size=(_SHEET, _SHEET))
    smooth = ndimage.gaussian_filter(white, grain_pixels, mode="wrap")
    return ((smooth - smooth.mean()) / smooth.std()).astype(np.float32)
