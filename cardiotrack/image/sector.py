"""Find the part of an echo image that the probe scanned."""

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.arrays import Array
from cardiotrack.image.sequence import grid_of

_FAN_PHASES = 4
_FAN_VOXELS = {2: 300, 3: 48}  # Along an axis, by dimensions. The outline needs no more.
_LEAST_TAPER = {2: 0.04, 3: 0.02}
"""A cone's centre of mass lies this share of its length off its middle. A box's or a ball's does
not. By dimensions, since a volume's box often cuts the sides off its pyramid."""

_COMPRESSION_NOISE = 0.02
"""The share of the grey range by which JPEG ripples a video's blank surround."""

_STRAY_SHARE, _CHANGING_SHARE = 0.02, 0.7

_WIDEST_STROKE = 1 / 60
"""Of the image's height. Letters, scales and the ECG trace are drawn thinner."""

_STILL, _LEGIBLE, _FAINT = 0.1, 0.3, 0.08
"""Shares of the grey range: the most that compression changes a letter over the loop, the contrast
that tells such a letter from tissue, and the contrast that does if it never changes at all."""


def fill_between(mask: Array) -> Array:
    """Add what lies between two set voxels along any axis, as a convex shape would."""
    filled = mask.copy()
    for axis, count in enumerate(mask.shape):
        index = np.arange(count).reshape([-1 if n == axis else 1 for n in range(mask.ndim)])
        first = mask.argmax(axis, keepdims=True)
        last = count - 1 - np.flip(mask, axis).argmax(axis, keepdims=True)
        filled |= (index >= first) & (index <= last) & mask.any(axis, keepdims=True)
    return filled


def _moving_picture(changing: Array) -> Array:
    """The largest solid region of a 2-D loop that changes, which burnt-in text does not."""
    stroke = 1 + 2 * round(_WIDEST_STROKE * changing.shape[-2] / 2)
    # In a short loop, some of the picture's pixels stay the same by chance.
    cores = ndimage.uniform_filter(changing.astype(np.float32), stroke) > _CHANGING_SHARE
    solid = ndimage.maximum_filter(cores, stroke) & changing | cores
    regions, _ = ndimage.label(solid)
    sizes = np.bincount(regions[solid], minlength=1)
    return solid & (regions == sizes.argmax())


def sector_mask(frames: Array) -> Array:
    """Which ``(z, y, x)`` voxels of ``(phase, z, y, x)`` frames lie in the scan's sector.

    Blood can be as black as the surround, so whatever the sector encloses belongs to it.
    """
    frames = np.asarray(frames)
    darkest, brightest = frames.min(axis=0), frames.max(axis=0)
    lit = brightest > darkest.min()
    if frames.shape[1] == 1:
        change = np.subtract(brightest, darkest, dtype=np.float32)
        picture = _moving_picture(change > 0)
        # Where only the picture is lit, its faintest change is echo, as in a dark near field.
        if np.count_nonzero(lit & ~picture) > _STRAY_SHARE * picture.sum():
            picture = _moving_picture(change > _COMPRESSION_NOISE * change.max())
        lit = picture if picture.any() else lit
    return fill_between(lit)


def without_text(frames: Array, sector: Array) -> Array:
    """A 2-D loop's ``(phase, z, y, x)`` frames for display, with text in the sector covered.

    Text is thin, stands out in every phase and stays the same, where speckle changes.
    """
    frames = np.array(frames)
    darkest, brightest = (
        frames.min(axis=0).astype(np.float32),
        frames.max(axis=0).astype(np.float32),
    )
    span = brightest.max() - darkest.min()
    stroke = 3 + 2 * round(_WIDEST_STROKE * frames.shape[-2] / 2)
    window, change = (1, stroke, stroke), brightest - darkest
    contrast = np.maximum(
        ndimage.white_tophat(darkest, window), ndimage.black_tophat(brightest, window)
    )
    is_exact = (change == 0) & (contrast > _FAINT * span)
    strokes = is_exact | (change <= _STILL * span) & (contrast > _LEGIBLE * span)
    # In a short loop, single pixels of the picture stay the same by chance.
    regions, _ = ndimage.label(strokes, np.ones((3, 3, 3)))
    strokes &= sector & (np.bincount(regions.ravel())[regions] > stroke // 2)
    # A margin takes in soft edges and missed letters of a line, and leaves no outline to read.
    text = ndimage.maximum_filter(strokes, (1, stroke, 2 * stroke + 1))
    blur = 4 * stroke
    # Only the surroundings of text are filtered, which is much faster than whole frames.
    near_text = ndimage.maximum_filter(text, (1, blur + 1, blur + 1))
    for box in ndimage.find_objects(ndimage.label(near_text)[0]):
        part, covered = frames[:, *box], text[box]
        weight = ndimage.uniform_filter((~covered).astype(np.float32), blur, axes=(-2, -1))
        mean = ndimage.uniform_filter(part * ~covered, blur, np.float32, axes=(-2, -1))
        part[:, covered] = mean[:, covered] / (weight[covered] + 1e-3)
    return frames


def is_fan(sequence: xr.DataArray) -> bool:
    """Whether the picture fills a cone on a blank ground, as only echo does."""
    dimensions = 2 if sequence.sizes["z"] == 1 else 3
    wanted = {"phase": _FAN_PHASES} | dict.fromkeys("zyx", _FAN_VOXELS[dimensions])
    strides = {dim: max(sequence.sizes[dim] // count, 1) for dim, count in wanted.items()}
    coarse = sequence.isel({dim: slice(None, None, n) for dim, n in strides.items()}).compute()
    sector, grid, first = (
        sector_mask(coarse.values),
        grid_of(coarse),
        coarse.values[0].astype(float),
    )
    if not 0.1 < sector.mean() < 0.9:
        return False
    is_blank = np.abs(first[~sector] - np.median(first[~sector])) <= 0.02 * np.ptp(first)
    points = grid.to_lps(np.argwhere(sector)[:, ::-1])
    principal = np.linalg.eigh(np.cov(points.T))[1][:, -dimensions:]
    along = points @ np.hstack([grid.directions[:, :dimensions], principal])
    taper = np.abs((along.mean(axis=0) - along.min(axis=0)) / np.ptp(along, axis=0) - 0.5)
    # Scanners store the beam along an image axis, so an oblique one must taper more to count.
    beam = np.argmax(taper - np.repeat([0, 0.03], dimensions))
    return bool(is_blank.mean() > 0.6 and taper[beam] > _LEAST_TAPER[dimensions])
