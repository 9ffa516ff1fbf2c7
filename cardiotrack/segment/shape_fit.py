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
"""What each sign counts for. No one of the valve's is needed, since many images lack it."""

# The beam's width and the trabeculae both put the visible edge a little inside the endocardium.
_INSIDE, _OUTSIDE = 0.042, 0.033
_CLEAR_STEP = 0.6
_USUAL_SIZE = 0.16  # The widest radius, as a share of the sector's depth.


class _SamplerSettings(NamedTuple):
    inverse_temperature: float
    """Roughly how many independent patches of wall a score is the mean of."""
    quick_size: int
    size: int
    runs: int


# A curve is scored sooner than a surface, and has more rivals.
_PLANE = _SamplerSettings(inverse_temperature=30.0, quick_size=240, size=300, runs=6)
_VOLUME = _SamplerSettings(inverse_temperature=70.0, quick_size=120, size=220, runs=2)


@dataclass(frozen=True, eq=False)
class Particles:
    shapes: Floats
    """``(shape, parameter)``, drawn from the posterior."""
    scores: Floats
    log_evidence: float
    """How well the prior as a whole explains the images, for a choice between priors."""


def sample_shapes(
    prior: GaussianPrior, features: FeatureMaps, *, thorough: bool = False
) -> Particles:
    effort = _PLANE if features.is_plane else _VOLUME
    search = partial(
        anneal,
        partial(score_shapes, features=features),
        prior,
        inverse_temperature=effort.inverse_temperature,
    )
    if not thorough:
        return search(size=effort.quick_size, steps=16)
    return pooled(
        map_tasks(lambda seed: search(size=effort.size, steps=45, seed=seed), range(effort.runs))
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
    """Sample ``prior * exp(inverse_temperature * score)``. The same input gives the same particles."""
    random = np.random.default_rng(seed)
    first_size = 4 * size  # More at first, when each draw is a fresh look at the whole image.
    draws = random.standard_normal((first_size, len(prior.factors)))
    scores = score(prior.mean + draws @ prior.factors)
    log_evidence, previous = 0.0, 0.0
    for current in inverse_temperature * np.geomspace(0.06, 1, steps):
        gains = (current - previous) * scores
        weights = np.exp(gains - gains.max())
        log_evidence += gains.max() + np.log(weights.mean())
        kept = np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) / size * weights.sum())
        draws, scores, previous = draws[kept], scores[kept], current

        moved = draws + _proposal_steps(draws, random)
        moved_scores = score(prior.mean + moved @ prior.factors)
        odds = current * (moved_scores - scores) - 0.5 * (moved**2 - draws**2).sum(axis=1)
        accept = np.log(random.random(size)) < odds
        draws[accept], scores[accept] = moved[accept], moved_scores[accept]
    return Particles(prior.mean + draws @ prior.factors, scores, log_evidence)


def pooled(runs: list[Particles]) -> Particles:
    """Independent runs as one. Each may have settled on a different one of two likely walls."""
    return Particles(
        np.concatenate([particles.shapes for particles in runs]),
        np.concatenate([particles.scores for particles in runs]),
        float(np.mean([particles.log_evidence for particles in runs])),
    )


def _proposal_steps(draws: Floats, random: np.random.Generator) -> Floats:
    """Differences between members, which scale themselves to the particles as it narrows."""
    size, dimensions = draws.shape
    difference = draws[random.permutation(size)] - draws[random.permutation(size)]
    return 1.5 / np.sqrt(dimensions) * difference + 0.08 * random.standard_normal(draws.shape)


def score_shapes(parameters: Floats, features: FeatureMaps) -> Floats:
    """One number for each row of ``parameters``."""
    terms = score_terms(parameters, features)
    return np.sum([TERM_WEIGHTS[name] * values for name, values in terms.items()], axis=0)


def score_terms(parameters: Floats, features: FeatureMaps) -> dict[str, Floats]:
    """How strongly each shape shows each sign, from about -1 to 1."""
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


def _vote(step: Floats, seen: Floats) -> Floats:
    """A mean in which each place has one vote, so that no single bright echo decides."""
    return (np.tanh(step / _CLEAR_STEP) * seen).mean(axis=(1, 2))


def _wall_terms(wall: ShapeWall, features: FeatureMaps) -> dict[str, Floats]:
    outwards = wall.length[:, None, None, None] * wall.normals
    inner, outer = (features.at(wall.points + reach * outwards) for reach in (-_INSIDE, _OUTSIDE))
    rise, seen = outer - inner, outer[SEEN] * inner[SEEN]
    return {
        "wall": _vote(rise[ED], seen),
        "pool_edge": _vote(rise[POOL], seen),
        "wall_moves_in": _vote(-rise[BRIGHTENING], seen),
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
        "clutter": _vote(np.maximum(inside[POOL] - darkest, 0) / 2, inside[SEEN]),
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
        "leaflets": _vote((leaflets[ED] - np.maximum(cavity[ED], atrium[ED])).clip(0), seen),
        "closed_base": _vote(np.maximum(leaflets[ED], atrium[ED]) - cavity[ED], seen),
        "valve_descends": _vote((cavity - leaflets)[BRIGHTENING], seen),
        "ring_descends": _vote(-change[BRIGHTENING], ring_seen),
        # The ring may be brighter than the muscle or darker.
        "wall_ends": np.abs(_vote(change[ED][muscle], ring_seen[muscle])),
        "motion_ends": np.abs(_vote(change[BRIGHTENING][muscle], ring_seen[muscle])),
    }
