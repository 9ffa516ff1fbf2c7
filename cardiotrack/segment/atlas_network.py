"""The atlas's residual 2-D U-Net, which predicts each pixel's tissue probabilities.

It is written on BLAS, so that it needs no learning framework. Features are float32 and shaped
``(image, y, x, channel)``. Each layer returns its output and its backward pass, which takes the
loss's gradient by that output to the gradients by its input and its weights.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.linalg.blas import sgemm

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.segment.outline import SlicePrediction
from cardiotrack.segment.slices import TISSUE_COUNT, SliceStack, cut_windows, window_grid

WIDTHS = (24, 40, 64, 80)
_INPUTS = 3  # Cine, tag strength, and a constant that tells the view.

Weights = Mapping[str, Floats]
Gradients = dict[str, Floats]
BackwardPass = Callable[[Floats, Gradients], Floats]

Backward = Callable[[Floats], tuple[Floats, Floats]]


def predict_windows(
    images: Floats, grid: Grid, stack: SliceStack, network: Weights, *, turns: int = 1
) -> SlicePrediction:
    """The network's probabilities, with test-time augmentation by up to four symmetries."""
    tagged, short_axis = stack.waves is not None, bool(stack.short_axis)
    features = network_input(images, tagged=tagged, short_axis=short_axis)
    total = np.zeros((), np.float32)
    for turn, flips in enumerate([(), (1, 2), (1,), (2,)][:turns]):
        axes = (0, 2, 1, 3) if turn % 2 else (0, 1, 2, 3)
        turned = np.flip(features.transpose(axes), flips)
        # A few images at a time stay in the processor's cache.
        found = [probabilities(network, turned[n : n + 4])[0] for n in range(0, len(turned), 4)]
        total = total + np.flip(np.concatenate(found), flips).transpose(axes)
    return SlicePrediction(images, grid, total / turns, short_axis, tagged)


def predict_stack(
    stack: SliceStack, phase: int, centre: Points, pixel_mm: float, network: Weights
) -> SlicePrediction:
    """Predict every slice of one phase, with all four augmentations."""
    grid = window_grid(stack.grid, centre, pixel_mm)
    images = cut_windows(stack.image(phase), stack.grid, grid)
    return predict_windows(images, grid, stack, network, turns=4)


def _blocks(level: int) -> tuple[list[str], list[str]]:
    """The names of a level's residual blocks, before and after the coarser levels join it."""
    before, after = ((1, 2), (2, 2), (2, 2), (3, 0))[level]
    return [f"in{level}_{n}" for n in range(before)], [f"out{level}_{n}" for n in range(after)]


def weight_shapes() -> dict[str, tuple[int, ...]]:
    shapes = {"stem": (9 * 4 * _INPUTS, WIDTHS[0]), "head": (WIDTHS[0], 4 * TISSUE_COUNT)}
    for level, width in enumerate(WIDTHS):
        shapes |= {name: (9 * width, width) for names in _blocks(level) for name in names}
        if level:
            shapes[f"down{level}"] = (4 * WIDTHS[level - 1], width)
            shapes[f"up{level}"] = (width, 4 * WIDTHS[level - 1])
    return {**shapes, **{f"{name}_bias": shape[1:] for name, shape in shapes.items()}}


def network_input(images: Array, *, tagged: bool, short_axis: bool) -> Floats:
    """Standardise each ``(y, x)`` image, and tell the network what kind it is."""
    roots = np.sqrt(np.clip(images, 0, None), dtype=np.float32)
    roots -= roots.mean(axis=(1, 2), keepdims=True)
    spread = roots.std(axis=(1, 2), keepdims=True)
    features = np.zeros((*roots.shape, _INPUTS), np.float32)
    features[..., int(tagged)] = np.clip(roots / np.maximum(spread, 1e-12), -4, 4)
    features[..., 2] = 1 if short_axis else -1
    return features


def probabilities(weights: Weights, features: Floats) -> tuple[Floats, BackwardPass]:
    """``(image, y, x, tissue)``, and the backward pass from the logits' gradient."""
    stem, back_stem = _layer(weights, "stem", convolve, space_to_depth(features), rectify=False)
    body, back_body = _level(weights, 0, stem)
    head, back_head = _layer(weights, "head", convolve_1x1, body)
    logits = np.moveaxis(depth_to_space(head), -1, 0).copy()
    odds = np.exp(logits - logits.max(axis=0))

    def backward(gradient: Floats, gradients: Gradients) -> Floats:
        return back_stem(
            back_body(back_head(space_to_depth(gradient), gradients), gradients), gradients
        )

    return np.moveaxis(odds / odds.sum(axis=0), 0, -1), backward


def _level(weights: Weights, level: int, features: Floats) -> tuple[Floats, BackwardPass]:
    before, after = _blocks(level)
    branches: list[BackwardPass] = []
    for name in [*before, *(["coarser"] if after else []), *after]:
        if name == "coarser":
            change, back = _coarser(weights, level + 1, features)
        else:
            change, back = _layer(weights, name, convolve, features)
        features = features + change
        branches.append(back)

    def backward(gradient: Floats, gradients: Gradients) -> Floats:
        for back in reversed(branches):
            gradient = gradient + back(gradient, gradients)
        return gradient

    return features, backward


def _coarser(weights: Weights, level: int, features: Floats) -> tuple[Floats, BackwardPass]:
    down, back_down = _layer(weights, f"down{level}", convolve_1x1, space_to_depth(features))
    body, back_body = _level(weights, level, down)
    up, back_up = _layer(weights, f"up{level}", convolve_1x1, body)

    def backward(gradient: Floats, gradients: Gradients) -> Floats:
        return depth_to_space(
            back_down(back_body(back_up(space_to_depth(gradient), gradients), gradients), gradients)
        )

    return depth_to_space(up), backward


def _layer(
    weights: Weights, name: str, operation: Callable, features: Floats, *, rectify: bool = True
) -> tuple[Floats, BackwardPass]:
    output, back = operation(np.maximum(features, 0) if rectify else features, weights[name])

    def backward(gradient: Floats, gradients: Gradients) -> Floats:
        by_input, gradients[name] = back(gradient)
        rows = gradient.reshape(-1, gradient.shape[-1])
        gradients[f"{name}_bias"] = np.ones(len(rows), np.float32) @ rows
        return by_input * (features > 0) if rectify else by_input

    return output + weights[f"{name}_bias"], backward


def convolve_1x1(features: Floats, weights: Floats) -> tuple[Floats, Backward]:
    """Mix each pixel's channels. ``weights`` is ``(channel in, channel out)``."""
    rows = features.reshape(-1, len(weights))

    def backward(gradient: Floats) -> tuple[Floats, Floats]:
        gradient = gradient.reshape(len(rows), -1)
        return (gradient @ weights.T).reshape(features.shape), rows.T @ gradient

    return (rows @ weights).reshape(*features.shape[:-1], -1), backward


def convolve(features: Floats, weights: Floats) -> tuple[Floats, Backward]:
    """Filter by 3 x 3 kernels. ``weights`` is ``(9 * channel in, channel out)``."""
    taps = weights.reshape(9, features.shape[-1], -1)
    shifted = _shifted(features)

    def backward(gradient: Floats) -> tuple[Floats, Floats]:
        shifted_gradient = _shifted(gradient)
        by_weights = np.concatenate([rows.T @ shifted_gradient[4] for rows in shifted])
        turned = np.ascontiguousarray(taps[::-1].transpose(0, 2, 1))
        return _sum_of_products(shifted_gradient, turned, features.shape), by_weights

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


def space_to_depth(features: Floats) -> Floats:
    """Halve the resolution by moving each 2 x 2 block into the channels."""
    count, height, width, channels = features.shape
    blocks = features.reshape(count, height // 2, 2, width // 2, 2 * channels)
    return blocks.swapaxes(2, 3).reshape(count, height // 2, width // 2, 4 * channels)


def depth_to_space(features: Floats) -> Floats:
    """The inverse of ``space_to_depth``, and so also its backward pass."""
    count, height, width, channels = features.shape
    blocks = features.reshape(count, height, width, 2, channels // 2)
    return blocks.swapaxes(2, 3).reshape(count, 2 * height, 2 * width, channels // 4)
