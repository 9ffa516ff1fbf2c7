"""Train the atlas's U-Net on labelled slices, by backpropagation and the Muon optimiser."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from cardiotrack.arrays import Array, Floats
from cardiotrack.progress import Progress, silent
from cardiotrack.segment.atlas_network import (
    Gradients,
    Weights,
    network_input,
    probabilities,
    weight_shapes,
)
from cardiotrack.segment.slices import PIXEL_MM, TISSUE_COUNT, WINDOW
from cardiotrack.training.atlas_phantoms import draw_slice

BATCH = 8
_TAGGED_SHARE = 0.16
_SHORT_AXIS_SHARE = 0.65
_TISSUE_WEIGHTS = np.array([1.0, 1.2, 1.5, 0.7], np.float32)
_MOMENTUM = 0.92
_DECAY = 0.02


@dataclass(frozen=True, eq=False)
class LabelledSlice:
    """A ``WINDOW`` by ``WINDOW`` slice and its tissue classes."""

    image: Floats
    labels: Array
    tagged: bool = False
    short_axis: bool = True


def phantom_examples(rng: Generator, count: int) -> list[LabelledSlice]:
    examples = []
    for tagged, short_axis in (
        rng.random((count, 2)) < (_TAGGED_SHARE, _SHORT_AXIS_SHARE)
    ).tolist():
        image, labels = draw_slice(rng, WINDOW, PIXEL_MM, tagged=tagged, short_axis=short_axis)
        examples.append(LabelledSlice(image.astype(np.float16), labels, tagged, short_axis))
    return examples


def train_network(
    weights: Weights,
    examples: Sequence[LabelledSlice],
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
        for name, gradient in loss_and_gradients(trained, features, labels)[1].items():
            momenta[name] = _MOMENTUM * momenta[name] + gradient
            direction = _orthogonalised(gradient + _MOMENTUM * momenta[name])
            trained[name] -= size * (direction + _DECAY * trained[name])
    return trained


def loss_and_gradients(
    weights: Weights, features: Floats, labels: Array
) -> tuple[float, Gradients]:
    """The weighted cross-entropy of a batch, and its gradient by each weight."""
    predicted, backward = probabilities(weights, features)
    truth = np.eye(TISSUE_COUNT, dtype=np.float32).take(labels, axis=0)
    importance = _TISSUE_WEIGHTS.take(labels)[..., np.newaxis] / labels.size
    gradients: Gradients = {}
    backward((predicted - truth) * importance, gradients)
    return -float(np.vdot(importance * truth, np.log(predicted + 1e-12))), gradients


def _augmented(example: LabelledSlice, rng: Generator) -> tuple[Floats, Array]:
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


def _orthogonalised(gradient: Floats) -> Floats:
    """The gradient with its singular values all brought near 1, by Newton-Schulz steps.

    This is the Muon optimiser's update. Its coefficients favour speed over exactness.
    """
    unit = gradient / (np.linalg.norm(gradient) + 1e-20)
    if gradient.ndim == 1:
        return 0.5 * unit
    tall = unit if unit.shape[0] >= unit.shape[1] else unit.T
    for _ in range(5):
        gram = tall.T @ tall
        tall = 3.4445 * tall + tall @ (2.0315 * gram @ gram - 4.775 * gram)
    return tall if unit.shape[0] >= unit.shape[1] else tall.T


def initial_weights(rng: Generator) -> dict[str, Floats]:
    weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes().items()}
    for values in weights.values():
        if values.ndim > 1:
            values[:] = rng.normal(0, 0.7 / np.sqrt(len(values)), values.shape)
    return weights
