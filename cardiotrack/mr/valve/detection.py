"""Find the mitral hinges in all long-axis views at once (sections 4.1 and 4.2 of the paper)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.mr.valve.boosting import Boosted
from cardiotrack.mr.valve.box import CENTRE, REACH, candidates, classify_tissue
from cardiotrack.mr.valve.detector import Cascade, Detector
from cardiotrack.mr.valve.features import haar_features, steerable_features
from cardiotrack.mr.valve.surface import Detection

DERIVED = ("3ch", 0)
"""The hinge beside the aorta, which is no corner of muscle and so has no first layer. It is the
partner that suits the second layer and the level of the other five hinges best."""

_KEPT = 60  # Candidates a side that pass the first layer.
_WIDTHS, _STEEPEST = (16, 60), np.radians(35)
_PRIOR_WEIGHT = 0.02  # A margin's worth of one unit of log density.
_LEVEL_SPREAD = 4.0  # Pixels between views, from breath-holds and the ring's saddle shape.
_SOFTNESS = 0.04  # Pairs within about this score of the best are averaged with it.


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """One view's candidate pairs, ``(pair, side, 2)`` in pixels of its search box."""

    pairs: Floats
    margins: Floats
    """The mean of both layers' margins."""
    log_priors: Floats

    @property
    def scores(self) -> Floats:
        return self.margins + _PRIOR_WEIGHT * self.log_priors


def detect(
    pictures: Mapping[str, Floats], boxes: Mapping[str, Grid], detector: Detector
) -> dict[str, Detection]:
    """The valve in each view's search box."""
    found = {name: hypotheses(picture, name, detector[name]) for name, picture in pictures.items()}
    chosen = choose_pairs(found)
    return {
        name: Detection(
            boxes[name],
            picture,
            classify_tissue(picture),
            found[name].pairs,
            found[name].scores,
            *chosen[name],
        )
        for name, picture in pictures.items()
    }


def first_layer(picture: Floats, view: str, hinge: Boosted) -> tuple[Floats, Floats]:
    """The pairs that lie roughly across the long axis and pass the first layer, and its margins."""
    tissue = classify_tissue(picture)
    kept, margins = [], []
    for side in (0, 1):
        if (view, side) == DERIVED:
            pixels = _lattice()
            margin = np.full(len(pixels), np.nan)
        else:
            pixels = candidates(tissue, side)
            if not len(pixels):
                return np.empty((0, 2, 2)), np.empty(0)
            margin = hinge.margin(haar_features(picture, pixels, side))
            best = _best_spread(pixels, margin, _KEPT // (1 + 3 * (view == DERIVED[0])))
            pixels, margin = pixels[best], margin[best]
        kept.append(pixels)
        margins.append(margin)
    one, other = np.indices((len(kept[0]), len(kept[1]))).reshape(2, -1)
    pairs = np.stack([kept[0][one], kept[1][other]], axis=1).astype(float)
    chord = pairs[:, 0] - pairs[:, 1]
    possible = (length(chord) > _WIDTHS[0]) & (length(chord) < _WIDTHS[1])
    possible &= np.abs(np.arctan2(chord[:, 1], chord[:, 0])) < _STEEPEST
    return pairs[possible], np.nanmean([margins[0][one], margins[1][other]], axis=0)[possible]


def _lattice() -> Array:
    x, y = np.meshgrid(np.arange(-6, 28, 2), np.arange(-REACH[1], REACH[1] + 1, 2))
    return (CENTRE + np.column_stack([x.ravel(), y.ravel()])).astype(int)


def _best_spread(pixels: Array, margins: Floats, count: int) -> Array:
    """The best pixels, one in each 2 by 2 cell, so that one strong peak cannot take every place."""
    order = np.argsort(-margins)
    _, firsts = np.unique(pixels[order] // 2, axis=0, return_index=True)
    return order[np.sort(firsts)[:count]]


def hypotheses(picture: Floats, view: str, cascade: Cascade) -> Hypotheses:
    """Run both layers. The first's margins are kept, and count as much as the second's."""
    pairs, first = first_layer(picture, view, cascade.hinge)
    if not len(pairs):
        return Hypotheses(cascade.prior.mean.reshape(1, 2, 2), -np.ones(1), np.zeros(1))
    second = cascade.pair.margin(steerable_features(picture, pairs))
    return Hypotheses(pairs, (first + second) / 2, cascade.prior.log_density(pairs))


def choose_pairs(views: Mapping[str, Hypotheses]) -> dict[str, tuple[Floats, float]]:
    """Each view's pair and its margin, such that all cross the long axis at about one level."""
    levels = CENTRE[1] + np.arange(-REACH[1], REACH[1] + 1)[:, np.newaxis]
    scores = {
        name: found.scores
        - _PRIOR_WEIGHT / 2 * ((found.pairs[:, :, 1].mean(axis=1) - levels) / _LEVEL_SPREAD) ** 2
        for name, found in views.items()
    }
    level = np.argmax(sum(score.max(axis=1) for score in scores.values()))
    chosen = {}
    for name, found in views.items():
        score = scores[name][level]
        best = np.argmax(score)
        is_near = length(found.pairs - found.pairs[best]).max(axis=1) < 5
        weights = is_near * np.exp((score - score[best]) / _SOFTNESS)
        chosen[name] = np.average(found.pairs, axis=0, weights=weights), float(found.margins[best])
    return chosen
