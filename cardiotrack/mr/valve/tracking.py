"""Follow all hinges through the cycle together, by template matching (section 4.3 of the paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter, map_coordinates

from cardiotrack.arrays import Array, Floats
from cardiotrack.mr.valve.boosting import Boosted
from cardiotrack.mr.valve.features import haar_features

_TEMPLATE, _SEARCH = 10, 9  # Half widths, in pixels of the search box.
_STEPS = np.arange(-_SEARCH, _SEARCH + 1)
_ED_SHARE = 0.2  # The ED template stops drift, and the last frame's follows changes of appearance.
_STRAYING = 0.004  # The correlation that a squared pixel away from the common step costs.
_VOTE_WEIGHT = 0.5  # The correlation that a unanimous vote of the classifier is worth.
_WINDOW = np.outer(*2 * [np.exp(-0.5 * (np.arange(-_TEMPLATE, _TEMPLATE + 1) / 6) ** 2)])
_WINDOW /= _WINDOW.sum()


@dataclass(frozen=True, eq=False)
class Hinge:
    """A point to follow through a ``(frame, y, x)`` movie of its search box."""

    movie: Floats
    side: int
    start: Floats
    classifier: Boosted | None
    """The detector's first layer, whose vote keeps the point from sliding along the wall."""

    def match(self, frame: int, ed_frame: int, last_frame: int, last: Floats) -> Floats:
        """The templates' correlation for each step (y, x) from the pixel ``last``."""
        area = _patch(self.movie[frame], last, _TEMPLATE + _SEARCH)
        with_ed = _correlate(area, _patch(self.movie[ed_frame], self.start, _TEMPLATE))
        with_last = _correlate(area, _patch(self.movie[last_frame], last, _TEMPLATE))
        return _ED_SHARE * with_ed + (1 - _ED_SHARE) * with_last

    def vote(self, frame: int, last: Floats) -> Floats | float:
        """The classifier's margin for each step, smoothed, since it varies from pixel to pixel."""
        if self.classifier is None:
            return 0.0
        picture, steps = self.movie[frame], _STEPS[::2]
        nearest = np.rint(last).astype(int)
        pixels = nearest + np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        pixels = np.clip(pixels, 0, np.subtract(picture.shape[::-1], 1))
        margins = self.classifier.margin(haar_features(picture, pixels, self.side))
        coarse = gaussian_filter(margins.reshape(len(steps), -1), 0.6, mode="nearest")
        at = np.indices((len(_STEPS),) * 2) + (last - nearest)[::-1, np.newaxis, np.newaxis]
        return map_coordinates(coarse, at / 2, order=2, mode="nearest")


def track_hinges(hinges: Sequence[Hinge], *, ed_frame: int, closed: bool) -> tuple[Floats, Floats]:
    """Each hinge's pixel ``(frame, hinge, 2)``, and how well its templates matched there.

    The hinges are followed both ways from ED. In a ``closed`` cycle both ways go all round, and
    each counts most where it has come least far.
    """
    count = len(hinges[0].movie)
    found, weights = np.zeros((count, len(hinges), 3)), np.zeros((count, 1, 1))
    for direction, remaining in ((1, count - ed_frame), (-1, ed_frame + 1)):
        steps = np.arange(count if closed else remaining)
        order = (ed_frame + direction * steps) % count
        weight = (count - steps)[:, np.newaxis, np.newaxis] ** 2
        found[order] += weight * np.dstack(_follow(hinges, order))
        weights[order] += weight
    found /= weights
    return found[..., :2], found[..., 2]


def _follow(hinges: Sequence[Hinge], order: Array) -> tuple[Floats, Floats]:
    track, correlations = [np.array([hinge.start for hinge in hinges])], [np.ones(len(hinges))]
    for last_frame, frame in pairwise(order):
        lasts = list(zip(hinges, track[-1], strict=True))
        matches = np.array([hinge.match(frame, order[0], last_frame, at) for hinge, at in lasts])
        scores = matches - _STRAYING * _STEPS**2
        for score, (hinge, at) in zip(scores, lasts, strict=True):
            score += _VOTE_WEIGHT * hinge.vote(frame, at)
        # The ring moves mainly along the long axis, and as one: the hinges agree on that step.
        common = _STEPS[scores.max(axis=2).sum(axis=0).argmax()]
        scores -= _STRAYING * (_STEPS[:, np.newaxis] - common) ** 2
        track.append(track[-1] + [_peak(score) for score in scores])
        best = scores.reshape(len(hinges), -1).argmax(axis=1)
        correlations.append(matches.reshape(len(hinges), -1)[np.arange(len(hinges)), best])
    return np.array(track), np.array(correlations)


def _patch(picture: Floats, centre: Floats, half_width: int) -> Floats:
    offsets = np.indices((2 * half_width + 1,) * 2) - half_width
    at = offsets + centre[::-1, np.newaxis, np.newaxis]
    return map_coordinates(picture, at, order=1, mode="nearest")


def _correlate(area: Floats, template: Floats) -> Floats:
    """The normalised cross-correlation at every step, weighted to the template's middle."""
    template = template - np.sum(_WINDOW * template)

    def weighted(values: Floats, weights: Floats) -> Floats:
        return np.tensordot(sliding_window_view(values, weights.shape), weights)

    variance = weighted(area**2, _WINDOW) - weighted(area, _WINDOW) ** 2
    spread = np.sqrt(np.maximum(variance * np.sum(_WINDOW * template**2), 1e-12))
    return weighted(area, _WINDOW * template) / spread


def _peak(score: Floats) -> Floats:
    """The step (x, y) with the highest score, refined by a parabola on each axis."""
    y, x = np.add(np.unravel_index(score[1:-1, 1:-1].argmax(), np.subtract(score.shape, 2)), 1)
    before, after = score[[y, y - 1], [x - 1, x]], score[[y, y + 1], [x + 1, x]]
    curvature = np.maximum(2 * score[y, x] - before - after, 1e-9)
    return _STEPS[[x, y]] + np.clip((after - before) / (2 * curvature), -1, 1)
