"""Tell tagged images from cine, by the peaks that tags put in the spectrum."""

import numpy as np
from scipy import fft, ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid

TAG_SPACING_MM = (3.0, 16.0)
THROUGH_PLANE_MM = 4.0
"""Slices further apart than this cannot resolve tags that run parallel to them."""
CLEAR_PEAK = 14.0
"""How many times a tag's peak exceeds the median of the spectrum at the same spatial frequency."""
FAINT_PEAK = 7.0
"""Enough where the user says that there are tags."""
_SECOND_DIRECTION = 0.2  # Of the first peak. A grid's two are alike, but may fall between bins.


def tag_waves(volume: Array, grid: Grid, *, clear_peak: float = CLEAR_PEAK) -> Floats:
    """Each tag direction's LPS normal in tags per mm, ``(direction, 3)``. Cine has none."""
    spectrum, waves = _spectrum(volume, grid)
    frequency = np.linalg.norm(waves, axis=-1)
    in_band = (frequency > 1 / TAG_SPACING_MM[1]) & (frequency < 1 / TAG_SPACING_MM[0])
    in_band &= spectrum == ndimage.maximum_filter(spectrum, 3, mode="wrap")
    found: list[Floats] = []
    heights, candidates = spectrum[in_band], waves[in_band]
    floor = 0.0
    for index in np.argsort(-heights)[:12]:
        wave = candidates[index]
        size = np.linalg.norm(wave)
        if heights[index] < floor:
            break
        if any(abs(wave @ other) > 0.5 * size * np.linalg.norm(other) for other in found):
            continue
        if heights[index] > clear_peak * np.median(spectrum[abs(frequency - size) < 0.1 * size]):
            floor = max(floor, _SECOND_DIRECTION * heights[index])
            found.append(wave)
    return np.reshape(found, (-1, 3))


def resolves_depth(slices: int, step_mm: float) -> bool:
    return slices >= 8 and step_mm <= THROUGH_PLANE_MM


def _spectrum(volume: Array, grid: Grid) -> tuple[Floats, Floats]:
    """The amplitude spectrum, in 3-D or averaged over thick slices, and each bin's wave vector."""
    # The square root keeps bright fat, whose edges reach every frequency, from dominating.
    image = np.sqrt(np.clip(volume, 0, None), dtype=np.float32)
    in_depth = resolves_depth(grid.shape[0], grid.spacing[2])
    axes = (0, 1, 2) if in_depth else (1, 2)
    image = image - image.mean(axis=axes, keepdims=True)
    for axis in axes:
        shape = np.where(np.arange(3) == axis, -1, 1)
        image *= np.sqrt(np.hanning(image.shape[axis])).reshape(shape).astype(np.float32)
    spectrum = abs(fft.rfftn(image, axes=axes))
    if not in_depth:
        spectrum = spectrum.mean(axis=0, keepdims=True)
    z, y, x = np.meshgrid(
        fft.fftfreq(len(spectrum)),
        fft.fftfreq(grid.shape[1]),
        fft.rfftfreq(grid.shape[2]),
        indexing="ij",
    )
    return spectrum, np.stack([x, y, z], axis=-1) @ np.linalg.inv(grid.affine[:3, :3])


def tag_strength(volume: Array, grid: Grid, waves: Floats) -> Floats:
    """The tags' amplitude, by demodulation. Blood loses them in a frame or two, unlike muscle."""
    period = 1 / np.linalg.norm(waves, axis=1).mean() / grid.spacing[::-1]
    period[0] *= period[0] > 2  # Thick slices each carry their own pattern.
    volume = volume.astype(np.float32)
    tags, strength = volume - ndimage.gaussian_filter(volume, 0.55 * period), np.zeros_like(volume)
    z, y, x = np.ogrid[: len(volume), : volume.shape[1], : volume.shape[2]]
    for along_x, along_y, along_z in 2j * np.pi * waves @ grid.affine[:3, :3]:
        carrier = np.exp(along_z * z) * np.exp(along_y * y) * np.exp(along_x * x)
        strength += abs(ndimage.gaussian_filter(tags * carrier.astype("c8"), 0.36 * period))
    return strength
