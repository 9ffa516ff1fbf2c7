"""A small residual U-Net that gives each pixel of a slice its tissue probabilities."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import Generator

from cardiotrack.arrays import Array, Floats
from cardiotrack.mr.segmentation.layers import convolve, fold, mix, unfold
from cardiotrack.mr.segmentation.tissues import TISSUE_COUNT

PIXEL_MM = 1.5
WINDOW = 96
"""The width in pixels of the images that it learns from. It misreads larger ones."""
WIDTHS = (24, 40, 64, 80)
_INPUTS = 3  # Cine, tag strength, and a constant that tells the view.

Weights = Mapping[str, Floats]
Slopes = dict[str, Floats]
Step = Callable[[Floats, Slopes], Floats]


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


def initial_weights(rng: Generator) -> dict[str, Floats]:
    weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes().items()}
    for values in weights.values():
        if values.ndim > 1:
            values[:] = rng.normal(0, 0.7 / np.sqrt(len(values)), values.shape)
    return weights


def network_input(images: Array, *, tagged: bool, short_axis: bool) -> Floats:
    """Standardise each ``(y, x)`` image, and tell the network what kind it is."""
    roots = np.sqrt(np.clip(images, 0, None), dtype=np.float32)
    roots -= roots.mean(axis=(1, 2), keepdims=True)
    spread = roots.std(axis=(1, 2), keepdims=True)
    features = np.zeros((*roots.shape, _INPUTS), np.float32)
    features[..., int(tagged)] = np.clip(roots / np.maximum(spread, 1e-12), -4, 4)
    features[..., 2] = 1 if short_axis else -1
    return features


def probabilities(weights: Weights, features: Floats) -> tuple[Floats, Step]:
    """``(image, y, x, tissue)``, and what fills in the weights' slopes from those of the logits."""
    stem, back_stem = _layer(weights, "stem", convolve, fold(features), rectify=False)
    body, back_body = _level(weights, 0, stem)
    head, back_head = _layer(weights, "head", mix, body)
    logits = np.moveaxis(unfold(head), -1, 0).copy()
    odds = np.exp(logits - logits.max(axis=0))

    def backward(slope: Floats, slopes: Slopes) -> Floats:
        return back_stem(back_body(back_head(fold(slope), slopes), slopes), slopes)

    return np.moveaxis(odds / odds.sum(axis=0), 0, -1), backward


def _level(weights: Weights, level: int, features: Floats) -> tuple[Floats, Step]:
    before, after = _blocks(level)
    branches: list[Step] = []
    for name in [*before, *(["coarser"] if after else []), *after]:
        if name == "coarser":
            change, back = _coarser(weights, level + 1, features)
        else:
            change, back = _layer(weights, name, convolve, features)
        features = features + change
        branches.append(back)

    def backward(slope: Floats, slopes: Slopes) -> Floats:
        for back in reversed(branches):
            slope = slope + back(slope, slopes)
        return slope

    return features, backward


def _coarser(weights: Weights, level: int, features: Floats) -> tuple[Floats, Step]:
    down, back_down = _layer(weights, f"down{level}", mix, fold(features))
    body, back_body = _level(weights, level, down)
    up, back_up = _layer(weights, f"up{level}", mix, body)

    def backward(slope: Floats, slopes: Slopes) -> Floats:
        return unfold(back_down(back_body(back_up(fold(slope), slopes), slopes), slopes))

    return unfold(up), backward


def _layer(
    weights: Weights, name: str, operation: Callable, features: Floats, *, rectify: bool = True
) -> tuple[Floats, Step]:
    output, back = operation(np.maximum(features, 0) if rectify else features, weights[name])

    def backward(slope: Floats, slopes: Slopes) -> Floats:
        by_input, slopes[name] = back(slope)
        rows = slope.reshape(-1, slope.shape[-1])
        slopes[f"{name}_bias"] = np.ones(len(rows), np.float32) @ rows
        return by_input * (features > 0) if rectify else by_input

    return output + weights[f"{name}_bias"], backward
