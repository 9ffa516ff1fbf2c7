"""Follow all hinges through the cycle together, by template matching (section 4.3 of the paper)."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import map_coordinates

from cardiotrack.arrays import Floats

_TEMPLATE, _SEARCH = 10, 9  # Half widths, in pixels of the search box.
_STEPS = np.arange(-_SEARCH, _SEARCH + 1)
_ED_SHARE = 0.4  # The ED template stops drift, and the last frame's follows changes of appearance.
_STRAYING = 0.004  # The correlation that a squared pixel away from the common step costs.
_WINDOW = np.outer(*2 * [np.exp(-0.5 * (np.arange(-_TEMPLATE, _TEMPLATE + 1) / 6) ** 2)])
_WINDOW /= _WINDOW.sum()


def track_hinges(
    movies: Sequence[Floats], start: Floats, *, ed_frame: int, closed: bool
) -> tuple[Floats, Floats]:
    """Each hinge's pixel ``(frame, hinge, 2)``, and how well its templates matched there.

    Each hinge has its ``(frame, y, x)`` movie, and is followed both ways from ``start`` at ED. In a
    ``closed`` cycle both ways go all round, and each counts most where it has come least far.
    """
    count = len(movies[0])
    found, weights = np.zeros((count, len(start), 3)), np.zeros((count, 1, 1))
    for direction, remaining in ((1, count - ed_frame), (-1, ed_frame + 1)):
        steps = np.arange(count if closed else remaining)
        order = (ed_frame + direction * steps) % count
        weight = (count - steps)[:, np.newaxis, np.newaxis] ** 2
        found[order] += weight * np.dstack(_follow([movie[order] for movie in movies], start))
        weights[order] += weight
    found /= weights
    return found[..., :2], found[..., 2]


def _follow(movies: Sequence[Floats], start: Floats) -> tuple[Floats, Floats]:
    track, correlations = [start], [np.ones(len(start))]
    for frame in range(1, len(movies[0])):
        maps = []
        for movie, first, last in zip(movies, start, track[-1], strict=True):
            area = _patch(movie[frame], last, _TEMPLATE + _SEARCH)
            with_ed = _correlate(area, _patch(movie[0], first, _TEMPLATE))
            with_last = _correlate(area, _patch(movie[frame - 1], last, _TEMPLATE))
            maps.append(_ED_SHARE * with_ed + (1 - _ED_SHARE) * with_last)
        # The ring moves mainly along the long axis, and as one: the hinges vote on that step.
        scores = np.array(maps) - _STRAYING * _STEPS**2
        common = _STEPS[scores.max(axis=2).sum(axis=0).argmax()]
        scores -= _STRAYING * (_STEPS[:, np.newaxis] - common) ** 2
        track.append(track[-1] + [_peak(score) for score in scores])
        correlations.append(scores.max(axis=(1, 2)))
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
