"""Haar-like features of one hinge, and steerable features of a pair. Both read a search box."""

from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats

_HAAR_SIZES = (3, 7)
_HAAR_OFFSETS = np.array(list(product((-14, -8, -4, -2, 0, 2, 4, 8, 14), repeat=2)))
_MARGIN = 14

# Along the line between the hinges: a share of its length, plus pixels.
_ALONG = np.array(
    [(end, pixels) for end in (0, 1) for pixels in (-10, -5, -2, 0, 2, 5)]
    + [(share, 0) for share in (0.3, 0.5, 0.7)]
)
_ACROSS = np.array([-26, -15, -8, -3, 0, 3, 8, 15, 24])


def haar_features(picture: Floats, pixels: Array, side: int) -> Floats:
    """``(pixel, feature)``. Side 1 is mirrored, so that one classifier serves both hinges."""
    if side:
        picture, pixels = picture[:, ::-1], pixels * [-1, 1] + [picture.shape[1] - 1, 0]
    padded = np.pad(picture, _MARGIN, mode="edge")
    responses = []
    for size in _HAAR_SIZES:
        mean = uniform_filter(padded, size)
        responses.append(mean)
        for axis in (0, 1):
            before, after = (np.roll(mean, step, axis) for step in (size - 1, 1 - size))
            responses += [after - before, before + after - 2 * mean]  # An edge and a line.
    x, y = np.moveaxis(pixels[:, np.newaxis] + _HAAR_OFFSETS + _MARGIN, -1, 0)
    return np.stack(responses, axis=-1)[y, x].reshape(len(pixels), -1)


def steerable_features(picture: Floats, pairs: Floats) -> Floats:
    """``(pair, feature)``, sampled on a pattern that turns and stretches with each pair."""
    chord = pairs[:, 0] - pairs[:, 1]
    along = chord / length(chord)[:, np.newaxis]
    up = along[:, ::-1] * [-1, 1]
    stations = pairs[:, 1:] + _ALONG[:, :1] * chord[:, np.newaxis] + _ALONG[:, 1:] * along[:, None]
    pattern = stations[:, :, np.newaxis] + _ACROSS[:, np.newaxis] * up[:, np.newaxis, np.newaxis]
    limits = np.array(picture.shape[::-1]) - 1
    x, y = np.moveaxis(np.clip(np.rint(pattern), 0, limits).astype(int), -1, 0)
    orders = ((0, 0), (0, 1), (1, 0), (2, 0))
    maps = np.stack([gaussian_filter(picture, 1.5, order) for order in orders])
    value, slope_x, slope_y, ridge = maps[:, y, x].reshape(4, len(pairs), -1)
    slopes = [slope_x * axis[:, :1] + slope_y * axis[:, 1:] for axis in (along, up)]
    return np.hstack([value, *slopes, np.hypot(slope_x, slope_y), ridge], dtype=np.float32)
