"""Teach the network from labelled slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from cardiotrack.arrays import Array, Floats
from cardiotrack.mr.segmentation.network import (
    PIXEL_MM,
    WINDOW,
    Slopes,
    Weights,
    network_input,
    probabilities,
)
from cardiotrack.mr.segmentation.phantom_images import draw_slice
from cardiotrack.mr.segmentation.tissues import TISSUE_COUNT
from cardiotrack.progress import Progress, silent

BATCH = 8
_TAGGED_SHARE = 0.16
_SHORT_AXIS_SHARE = 0.65
_TISSUE_WEIGHTS = np.array([1.0, 1.2, 1.5, 0.7], np.float32)
_MOMENTUM = 0.92
_DECAY = 0.02


@dataclass(frozen=True, eq=False)
class Example:
    """A ``WINDOW`` by ``WINDOW`` slice and its tissue classes."""

    image: Floats
    labels: Array
    tagged: bool = False
    short_axis: bool = True


def phantom_examples(rng: Generator, count: int) -> list[Example]:
    examples = []
    for tagged, short_axis in (
        rng.random((count, 2)) < (_TAGGED_SHARE, _SHORT_AXIS_SHARE)
    ).tolist():
        image, labels = draw_slice(rng, WINDOW, PIXEL_MM, tagged=tagged, short_axis=short_axis)
        examples.append(Example(image.astype(np.float16), labels, tagged, short_axis))
    return examples


def train_network(
    weights: Weights,
    examples: Sequence[Example],
    rng: Generator,
    *,
    steps: int,
    rate: float,
    progress: Progress = silent,
) -> dict[str, Floats]:
    """Go on from ``weights`` by gradient descent on the cross-entropy, at a falling ``rate``."""
    trained = {name: values.copy() for name, values in weights.items()}
    momenta = {name: np.zeros_like(values) for name, values in weights.items()}
    for step in range(steps):
        progress("Training the network", step / steps)
        batch = [_augmented(examples[n], rng) for n in rng.integers(len(examples), size=BATCH)]
        features, labels = (np.stack(part) for part in zip(*batch, strict=True))
        size = rate * min((step + 1) / 50, 1) * (1 - step / steps)
        for name, slope in loss_and_slopes(trained, features, labels)[1].items():
            momenta[name] = _MOMENTUM * momenta[name] + slope
            direction = _whitened(slope + _MOMENTUM * momenta[name])
            trained[name] -= size * (direction + _DECAY * trained[name])
    return trained


def loss_and_slopes(weights: Weights, features: Floats, labels: Array) -> tuple[float, Slopes]:
    """The weighted cross-entropy of a batch, and its slope by each weight."""
    predicted, backward = probabilities(weights, features)
    truth = np.eye(TISSUE_COUNT, dtype=np.float32).take(labels, axis=0)
    importance = _TISSUE_WEIGHTS.take(labels)[..., np.newaxis] / labels.size
    slopes: Slopes = {}
    backward((predicted - truth) * importance, slopes)
    return -float(np.vdot(importance * truth, np.log(predicted + 1e-12))), slopes


def _augmented(example: Example, rng: Generator) -> tuple[Floats, Array]:
    image, labels = example.image.astype(np.float32) ** rng.uniform(0.7, 1.35), example.labels
    if rng.random() < 0.5:
        image, labels = image.T, labels.T
    turns = int(rng.integers(4))
    [features] = network_input(
        np.rot90(image, turns)[None], tagged=example.tagged, short_axis=example.short_axis
    )
    features[..., int(example.tagged)] *= np.exp(rng.normal(0, 0.18))
    features[..., int(example.tagged)] += rng.normal(0, 0.2)
    return features, np.rot90(labels, turns)


def _whitened(slope: Floats) -> Floats:
    """The slope with its singular values all brought near 1, by Newton-Schulz steps.

    This is the Muon optimiser's update. Its coefficients favour speed over exactness.
    """
    unit = slope / (np.linalg.norm(slope) + 1e-20)
    if slope.ndim == 1:
        return 0.5 * unit
    tall = unit if unit.shape[0] >= unit.shape[1] else unit.T
    for _ in range(5):
        gram = tall.T @ tall
        tall = 3.4445 * tall + tall @ (2.0315 * gram @ gram - 4.775 * gram)
    return tall if unit.shape[0] >= unit.shape[1] else tall.T
