"""The layers of a small convolutional network on BLAS, so that none needs a learning framework.

Features are float32 and shaped ``(image, y, x, channel)``. Each layer returns its output and a
function that takes the loss's slope by that output to the slopes by its input and its weights.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import sgemm

from cardiotrack.arrays import Floats

Backward = Callable[[Floats], tuple[Floats, Floats]]


def mix(features: Floats, weights: Floats) -> tuple[Floats, Backward]:
    """Mix each pixel's channels. ``weights`` is ``(channel in, channel out)``."""
    rows = features.reshape(-1, len(weights))

    def backward(slope: Floats) -> tuple[Floats, Floats]:
        slope = slope.reshape(len(rows), -1)
        return (slope @ weights.T).reshape(features.shape), rows.T @ slope

    return (rows @ weights).reshape(*features.shape[:-1], -1), backward


def convolve(features: Floats, weights: Floats) -> tuple[Floats, Backward]:
    """Filter by 3 x 3 kernels. ``weights`` is ``(9 * channel in, channel out)``."""
    taps = weights.reshape(9, features.shape[-1], -1)
    shifted = _shifted(features)

    def backward(slope: Floats) -> tuple[Floats, Floats]:
        shifted_slope = _shifted(slope)
        by_weights = np.concatenate([rows.T @ shifted_slope[4] for rows in shifted])
        turned = np.ascontiguousarray(taps[::-1].transpose(0, 2, 1))
        return _sum_of_products(shifted_slope, turned, features.shape), by_weights

    return _sum_of_products(shifted, taps, features.shape), backward


def _shifted(features: Floats) -> list[Floats]:
    """Nine views of the pixels as matrix rows, one for each neighbour.

    A row and a column of zeros after each image serve as the border on both sides, so a shift in
    the image is a shift along the rows, and nothing is copied nine times.
    """
    count, height, width, channels = features.shape
    length, margin = count * (height + 1) * (width + 1), width + 2
    rows = np.zeros((length + 2 * margin, channels), np.float32)
    rows[margin:-margin].reshape(count, height + 1, width + 1, channels)[:, :-1, :-1] = features
    starts = [y * (width + 1) + x for y in range(3) for x in range(3)]
    return [rows[start : start + length] for start in starts]


def _sum_of_products(shifted: list[Floats], taps: Floats, shape: tuple[int, ...]) -> Floats:
    total = np.zeros((len(shifted[0]), taps.shape[-1]), np.float32)
    for rows, tap in zip(shifted, taps, strict=True):
        sgemm(1.0, tap.T, rows.T, 1.0, total.T, overwrite_c=True)
    return total.reshape(shape[0], shape[1] + 1, shape[2] + 1, -1)[:, :-1, :-1]


def fold(features: Floats) -> Floats:
    """Halve the resolution by moving each 2 x 2 block into the channels."""
    count, height, width, channels = features.shape
    blocks = features.reshape(count, height // 2, 2, width // 2, 2 * channels)
    return blocks.swapaxes(2, 3).reshape(count, height // 2, width // 2, 4 * channels)


def unfold(features: Floats) -> Floats:
    """The inverse of ``fold``, and so also what takes its slope back."""
    count, height, width, channels = features.shape
    blocks = features.reshape(count, height, width, 2, channels // 2)
    return blocks.swapaxes(2, 3).reshape(count, 2 * height, 2 * width, channels // 4)
