"""Sample the posterior of the shape model in an echo, by annealed importance sampling.

The log-likelihood is a weighted sum of image terms, times an inverse temperature. A population of
particles escapes the local optima that trap a single fit, its mean is steadier than the best
particle, and its spread is the contour's uncertainty.

Lengths are shares of the shape's long axis, and grey levels are in units of the image's contrast.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.image.parallel import map_tasks
from cardiotrack.segment.echo_images import BRIGHTENING, ED, POOL, SEEN, FeatureMaps
from cardiotrack.segment.shape_model import WIDTH, GaussianPrior, ShapeWall, wall_of

TERM_WEIGHTS = {
    "size": 0.25,
    "wall": 1.0,
    "pool_edge": 1.2,
    "wall_moves_in": 0.4,
    "clutter": -1.15,
    "unseen": -1.0,
    "leaflets": 0.15,
    "closed_base": 0.15,
    "valve_descends": 0.2,
    "ring_descends": 0.15,
    "wall_ends": 0.2,
    "motion_ends": 0.15,
}
"""Each term's weight in the score. The valve's are small, since many images lack one of them."""

# The beam's width and the trabeculae both put the visible edge a little inside the endocardium.
_INSIDE, _OUTSIDE = 0.042, 0.033
_CLEAR_STEP = 0.6
_USUAL_SIZE = 0.16  # The widest radius, as a share of the sector's depth.


class _SamplerSettings(NamedTuple):
    inverse_temperature: float
    """The final one: roughly how many independent patches of wall a score is the mean of."""
    quick_particles: int
    particles: int
    runs: int


# A curve is cheaper to score than a surface, and its posterior has more modes.
_PLANE = _SamplerSettings(inverse_temperature=30.0, quick_particles=240, particles=300, runs=6)
_VOLUME = _SamplerSettings(inverse_temperature=70.0, quick_particles=120, particles=220, runs=2)


@dataclass(frozen=True, eq=False)
class Particles:
    shapes: Floats
    """``(shape, parameter)``, drawn from the posterior."""
    scores: Floats
    log_evidence: float
    """The estimated log marginal likelihood, by which priors are compared."""


def sample_shapes(
    prior: GaussianPrior, features: FeatureMaps, *, thorough: bool = False
) -> Particles:
    """The posterior from one short run or, if ``thorough``, from several long ones."""
    settings = _PLANE if features.is_plane else _VOLUME
    search = partial(
        anneal,
        partial(score_shapes, features=features),
        prior,
        inverse_temperature=settings.inverse_temperature,
    )
    if not thorough:
        return search(size=settings.quick_particles, steps=16)
    return pooled(
        map_tasks(
            lambda seed: search(size=settings.particles, steps=45, seed=seed), range(settings.runs)
        )
    )


def anneal(
    score: Callable[[Floats], Floats],
    prior: GaussianPrior,
    *,
    inverse_temperature: float,
    size: int,
    steps: int,
    seed: int = 0,
) -> Particles:
    """Sample ``prior * exp(inverse_temperature * score)`` with ``size`` particles, repeatably.

    The inverse temperature rises geometrically over ``steps``. Each step weights the particles by
    its rise, resamples them systematically, and makes one Metropolis move. The product of the mean
    weights estimates the marginal likelihood.
    """
    random = np.random.default_rng(seed)
    first_size = 4 * size  # More at first, since only the prior's draws cover the whole image.
    draws = random.standard_normal((first_size, len(prior.factors)))
    scores = score(prior.mean + draws @ prior.factors)
    log_evidence, previous = 0.0, 0.0
    for current in inverse_temperature * np.geomspace(0.06, 1, steps):
        log_weights = (current - previous) * scores
        weights = np.exp(log_weights - log_weights.max())
        log_evidence += log_weights.max() + np.log(weights.mean())
        kept = np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) / size * weights.sum())
        draws, scores, previous = draws[kept], scores[kept], current

        moved = draws + _proposal_steps(draws, random)
        moved_scores = score(prior.mean + moved @ prior.factors)
        odds = current * (moved_scores - scores) - 0.5 * (moved**2 - draws**2).sum(axis=1)
        accept = np.log(random.random(size)) < odds
        draws[accept], scores[accept] = moved[accept], moved_scores[accept]
    return Particles(prior.mean + draws @ prior.factors, scores, log_evidence)


def pooled(runs: list[Particles]) -> Particles:
    """Independent runs as one, since each may have settled on a different mode."""
    return Particles(
        np.concatenate([particles.shapes for particles in runs]),
        np.concatenate([particles.scores for particles in runs]),
        float(np.mean([particles.log_evidence for particles in runs])),
    )


def _proposal_steps(draws: Floats, random: np.random.Generator) -> Floats:
    """Differential-evolution proposals, which scale themselves as the population narrows."""
    size, dimensions = draws.shape
    difference = draws[random.permutation(size)] - draws[random.permutation(size)]
    return 1.5 / np.sqrt(dimensions) * difference + 0.08 * random.standard_normal(draws.shape)


def score_shapes(parameters: Floats, features: FeatureMaps) -> Floats:
    """How much the images around each row of ``parameters`` look like a ventricle at ED."""
    terms = score_terms(parameters, features)
    return np.sum([TERM_WEIGHTS[name] * values for name, values in terms.items()], axis=0)


def score_terms(parameters: Floats, features: FeatureMaps) -> dict[str, Floats]:
    """Each shape's value of each of the ``TERM_WEIGHTS``'s terms, from about -1 to 1."""
    wall = wall_of(parameters.astype(np.float32), *search_grid(is_plane=features.is_plane))
    # The other terms are means, and a large wall holds more evidence than a small one.
    size = {"size": np.log(wall.length) + parameters[:, WIDTH] - np.log(_USUAL_SIZE)}
    return (
        size
        | _wall_terms(wall, features)
        | _cavity_terms(wall, features)
        | _valve_terms(wall, features)
    )


def search_grid(*, is_plane: bool) -> tuple[Floats, Floats]:
    """The levels and angles at which a shape is judged."""
    levels, meridians = (14, 2) if is_plane else (7, 8)
    return np.linspace(0.1, 1, levels), np.arange(meridians) * 2 * np.pi / meridians


def _robust_mean(step: Floats, seen: Floats) -> Floats:
    """A mean of saturated steps, so that no single bright echo decides."""
    return (np.tanh(step / _CLEAR_STEP) * seen).mean(axis=(1, 2))


def _wall_terms(wall: ShapeWall, features: FeatureMaps) -> dict[str, Floats]:
    outwards = wall.length[:, None, None, None] * wall.normals
    inner, outer = (features.at(wall.points + reach * outwards) for reach in (-_INSIDE, _OUTSIDE))
    rise, seen = outer - inner, outer[SEEN] * inner[SEEN]
    return {
        "wall": _robust_mean(rise[ED], seen),
        "pool_edge": _robust_mean(rise[POOL], seen),
        "wall_moves_in": _robust_mean(-rise[BRIGHTENING], seen),
    }


def _cavity_terms(wall: ShapeWall, features: FeatureMaps) -> dict[str, Floats]:
    """A shape that takes in the septum is not evenly dark. Gain changes with depth, so each level
    is compared only with itself."""
    points = wall.points[:, 1:-1]
    centres = points.mean(axis=2, keepdims=True)
    rings = [centres + share * (points - centres) for share in (0.35, 0.7)]
    inside = features.at(np.concatenate([centres, *rings], axis=2))
    darkest = np.where(inside[SEEN] > 0.5, inside[POOL], np.inf).min(axis=2, keepdims=True)
    return {
        "clutter": _robust_mean(np.maximum(inside[POOL] - darkest, 0) / 2, inside[SEEN]),
        "unseen": 1 - inside[SEEN].mean(axis=(1, 2)),
    }


def _valve_terms(wall: ShapeWall, features: FeatureMaps) -> dict[str, Floats]:
    rim = wall.points[:, -1:]
    centre = rim.mean(axis=2, keepdims=True)
    to_atrium = (wall.length[:, None] * wall.axis)[:, None, None]

    def disc(spans: list[float], height: float) -> Floats:
        return features.at(
            centre
            + np.array(spans, np.float32)[:, None, None] * (rim - centre)
            + height * to_atrium
        )

    # Closed leaflets are tented a little into the ventricle.
    orifice = [0.1, 0.3, 0.5, 0.7] if features.is_plane else [0.25, 0.6]
    cavity, leaflets, atrium = (disc(orifice, height) for height in (-0.1, -0.025, 0.04))
    seen = cavity[SEEN] * atrium[SEEN]
    before, beyond = (disc([0.95, 1.25], height) for height in (-0.055, 0.045))
    change, ring_seen = beyond - before, before[SEEN] * beyond[SEEN]
    muscle = np.s_[:, 1:]
    return {
        "leaflets": _robust_mean((leaflets[ED] - np.maximum(cavity[ED], atrium[ED])).clip(0), seen),
        "closed_base": _robust_mean(np.maximum(leaflets[ED], atrium[ED]) - cavity[ED], seen),
        "valve_descends": _robust_mean((cavity - leaflets)[BRIGHTENING], seen),
        "ring_descends": _robust_mean(-change[BRIGHTENING], ring_seen),
        # The ring may be brighter than the muscle or darker.
        "wall_ends": np.abs(_robust_mean(change[ED][muscle], ring_seen[muscle])),
        "motion_ends": np.abs(_robust_mean(change[BRIGHTENING][muscle], ring_seen[muscle])),
    }
