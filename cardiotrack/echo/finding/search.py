"""Find the probable shapes by annealed importance sampling.

A crowd of shapes is drawn from the prior and the images are given a growing say. The crowd escapes
the local optima that trap a single fit, its mean is steadier than any one best shape, and its
spread says how sure the images leave us.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats


@dataclass(frozen=True, eq=False)
class Prior:
    """Parameters are ``mean + z @ factors`` for independent standard normal ``z``."""

    mean: Floats
    factors: Floats


@dataclass(frozen=True, eq=False)
class Crowd:
    shapes: Floats
    """``(shape, parameter)``, drawn from the posterior."""
    scores: Floats
    log_evidence: float
    """How well the prior as a whole explains the images, for a choice between priors."""


def anneal(
    score: Callable[[Floats], Floats],
    prior: Prior,
    *,
    sharpness: float,
    size: int,
    steps: int,
    seed: int = 0,
) -> Crowd:
    """Sample ``prior * exp(sharpness * score)``. The same input gives the same crowd."""
    random = np.random.default_rng(seed)
    first_size = 4 * size  # More at first, when each draw is a fresh look at the whole image.
    draws = random.standard_normal((first_size, len(prior.factors)))
    scores = score(prior.mean + draws @ prior.factors)
    log_evidence, previous = 0.0, 0.0
    for current in sharpness * np.geomspace(0.06, 1, steps):
        gains = (current - previous) * scores
        weights = np.exp(gains - gains.max())
        log_evidence += gains.max() + np.log(weights.mean())
        kept = np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) / size * weights.sum())
        draws, scores, previous = draws[kept], scores[kept], current

        moved = draws + _jumps(draws, random)
        moved_scores = score(prior.mean + moved @ prior.factors)
        odds = current * (moved_scores - scores) - 0.5 * (moved**2 - draws**2).sum(axis=1)
        accept = np.log(random.random(size)) < odds
        draws[accept], scores[accept] = moved[accept], moved_scores[accept]
    return Crowd(prior.mean + draws @ prior.factors, scores, log_evidence)


def pooled(crowds: list[Crowd]) -> Crowd:
    """Independent crowds as one. Each may have settled on a different one of two likely walls."""
    return Crowd(
        np.concatenate([crowd.shapes for crowd in crowds]),
        np.concatenate([crowd.scores for crowd in crowds]),
        float(np.mean([crowd.log_evidence for crowd in crowds])),
    )


def _jumps(draws: Floats, random: np.random.Generator) -> Floats:
    """Differences between members, which scale themselves to the crowd as it narrows."""
    size, dimensions = draws.shape
    difference = draws[random.permutation(size)] - draws[random.permutation(size)]
    return 1.5 / np.sqrt(dimensions) * difference + 0.08 * random.standard_normal(draws.shape)
