"""Detect the mitral hinges in all long-axis views at once (paper, sections 4.1 and 4.2).

Each view is resampled into a search box about the valve. A box has a pixel for each millimetre of
an adult's heart. Its x runs across the ventricle towards the view's first wall in ``VIEW_DEGREES``,
and its y from the apex towards the atrium. A cascade of two AdaBoost classifiers then scores single
hinges by Haar-like features, and pairs of them by steerable features.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from numba import njit
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter, uniform_filter

from cardiotrack.anatomy.axes import VIEW_DEGREES, HeartFrame
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.io.source import PathLike
from cardiotrack.io.store import open_arrays, save_arrays
from cardiotrack.messages import InputError

TREE_DEPTH = 3

SHIPPED = Path(__file__).with_name("valve_detector.npz")
_KIND = "valve detector"

ADULT_LENGTH_MM = 90.0
SHAPE = (121, 129)
CENTRE = np.array([64.0, 66.0])
"""The pixel (x, y) at which the valve's centre is expected."""
REACH = np.array([40, 24])
"""How far from the centre a hinge is looked for."""

_CONTOUR_WEIGHT = 0.1  # Against 1 for each view. It decides only what the views leave open.

_HAAR_SIZES = (3, 7)
_HAAR_OFFSETS = np.array(list(product((-14, -8, -4, -2, 0, 2, 4, 8, 14), repeat=2)))
_MARGIN = 14
_HAAR_REACH = 3 * max(_HAAR_SIZES) // 2  # From a feature's centre to its furthest pixel.

# Along the line between the hinges: a share of its length, plus pixels.
_ALONG = np.array(
    [(end, pixels) for end in (0, 1) for pixels in (-10, -5, -2, 0, 2, 5)]
    + [(share, 0) for share in (0.3, 0.5, 0.7)]
)
_ACROSS = np.array([-26, -15, -8, -3, 0, 3, 8, 15, 24])

DERIVED = ("3ch", 0)
"""The hinge beside the aorta, which is no corner of muscle and so has no first layer. It is the
partner that suits the second layer and the level of the other five hinges best."""

_KEPT = 60  # Candidates a side that pass the first layer.
_WIDTHS, _STEEPEST = (16, 60), np.radians(35)
_PRIOR_WEIGHT = 0.02  # A margin's worth of one unit of log density.
_LEVEL_SPREAD = 4.0  # Pixels between views, from breath-holds and the ring's saddle shape.
_SOFTNESS = 0.04  # Pairs within about this score of the best are averaged with it.


@njit(nogil=True, cache=True)
def _sum_votes(samples: Floats, features: Array, thresholds: Floats, votes: Floats) -> Floats:
    """Unsigned, unchecked indices take under half the time."""
    margins, one = np.zeros(len(samples)), np.uintp(1)
    for n in range(len(samples)):
        row, margin = samples[n], 0.0
        for tree in range(len(votes)):
            node = np.uintp(0)
            for _ in range(TREE_DEPTH):
                is_above = row[np.uintp(features[tree, node])] > thresholds[tree, node]
                node += node + one + np.uintp(is_above)
            margin += votes[tree, node - np.uintp(features.shape[1])]
        margins[n] = margin
    return margins


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """An AdaBoost classifier as plain arrays, so that using it needs no scikit-learn.

    Each row is a full binary tree, with node ``n``'s children at ``2n + 1`` and ``2n + 2``.
    """

    features: Array
    thresholds: Floats
    votes: Floats
    """Each leaf's signed share of the whole vote."""

    def margin(self, samples: Floats) -> Floats:
        """For each row of features, from -1 (every tree says no) to 1."""
        samples = np.ascontiguousarray(samples, np.float32)
        nodes = (len(self.votes), 2**TREE_DEPTH - 1)
        if not (  # The kernel checks no bounds, and the trees may come from a user's file.
            self.features.shape == self.thresholds.shape == nodes
            and self.votes.shape == (nodes[0], 2**TREE_DEPTH)
            and np.all((self.features >= 0) & (self.features < samples.shape[1]))
        ):
            raise InputError("The valve detector's trees are damaged. Train it again.")
        return _sum_votes(samples, self.features, self.thresholds, self.votes)


@dataclass(frozen=True, eq=False)
class HingePrior:
    """A Gaussian over a pair's four pixel coordinates in the search box."""

    mean: Floats
    covariance: Floats

    def log_density(self, pairs: Floats) -> Floats:
        """0 at the mean."""
        offsets = pairs.reshape(-1, 4) - self.mean
        return -0.5 * np.sum(offsets @ np.linalg.inv(self.covariance) * offsets, axis=1)


@dataclass(frozen=True, eq=False)
class Cascade:
    hinge: BoostedTrees
    """The first layer, on one hinge's Haar-like features."""
    pair: BoostedTrees
    """The second layer, on the steerable features of pairs that the first lets through."""
    prior: HingePrior


ValveDetector = Mapping[str, Cascade]


def save_detector(detector: ValveDetector, path: PathLike) -> None:
    arrays = {
        f"{view}.{part}.{name}": values
        for view, cascade in detector.items()
        for part, members in asdict(cascade).items()
        for name, values in members.items()
    }
    save_arrays(path, _KIND, arrays)


def load_detector(path: PathLike) -> ValveDetector:
    """Open a detector that ``cardiotrack train valve`` or ``save_detector`` wrote."""
    arrays = open_arrays(path, _KIND)

    def members(view: str, part: str, kind: type) -> list[Floats]:
        return [arrays[f"{view}.{part}.{member.name}"] for member in fields(kind)]

    try:
        return {
            view: Cascade(
                BoostedTrees(*members(view, "hinge", BoostedTrees)),
                BoostedTrees(*members(view, "pair", BoostedTrees)),
                HingePrior(*members(view, "prior", HingePrior)),
            )
            for view in VIEW_DEGREES
        }
    except KeyError as missing:
        raise InputError(f"{Path(path).name} is not a whole {_KIND}: it lacks {missing}.") from None


@cache
def default_detector() -> ValveDetector:
    return load_detector(SHIPPED)


def box_on(
    view: Grid, centre: Points, towards_base: Floats, side: Floats, length_mm: float
) -> Grid:
    """The box in a view's plane, for a cavity of the given length."""
    up = unit(across(towards_base, view.normal))
    right = np.cross(up, view.normal)
    right *= 1 if right @ side >= 0 else -1
    steps = np.column_stack([right, up, view.normal]) * length_mm / ADULT_LENGTH_MM
    in_plane = centre - (centre - view.affine[:3, 3]) @ view.normal * view.normal
    return Grid.from_axes((1, *SHAPE), steps, in_plane - steps[:, :2] @ CENTRE)


def search_boxes(views: Mapping[str, Grid], frame: HeartFrame) -> dict[str, Grid]:
    """Each view's box, on the line where the views intersect, level with the contour's base."""
    normals = np.array([grid.normal for grid in views.values()])
    gaps = [(grid.affine[:3, 3] - frame.base) @ grid.normal for grid in views.values()]
    off_planes = normals.T @ normals + _CONTOUR_WEIGHT * np.eye(3)
    centre = frame.base + np.linalg.solve(off_planes, normals.T @ gaps)
    towards_base = unit(np.linalg.solve(off_planes, -frame.towards_apex))
    return {
        name: box_on(
            grid, centre, towards_base, frame.direction(VIEW_DEGREES[name][0]), frame.length
        )
        for name, grid in views.items()
    }


def resample_to_box(frame: Array, view: Grid, box: Grid) -> Floats:
    """A ``(1, y, x)`` frame on a box's pixels, scaled so that the cavity's blood is 1."""
    picture = sample(frame, view, box.centres())[0]
    x, y = CENTRE.astype(int)
    blood = np.percentile(picture[y - 30 : y + 10, x - 12 : x + 12], 70)
    return np.clip(picture / max(blood, 1e-6), 0, 1.3).astype(np.float32)


def classify_tissue(picture: Floats) -> Array:
    """0 for air, 1 for soft tissue and 2 for blood, by a mixture of three Gaussians."""
    # EM on a histogram, which keeps scikit-learn's slow import off the tracking path.
    counts, edges = np.histogram(picture, 64, (0, 1.3))
    levels = (edges[:-1, np.newaxis] + edges[1:, np.newaxis]) / 2
    means, variances, shares = np.array([0.05, 0.35, 0.95]), np.full(3, 0.02), np.full(3, 1 / 3)
    for _ in range(20):
        density = shares / variances**0.5 * np.exp(-((levels - means) ** 2) / (2 * variances))
        density += 1e-30
        members = counts[:, np.newaxis] * density / density.sum(axis=1, keepdims=True) + 1e-6
        shares = members.sum(axis=0)
        means = (members * levels).sum(axis=0) / shares
        variances = (members * (levels - means) ** 2).sum(axis=0) / shares + 1e-3
    # A wide class also wins beyond a narrow one, so each border is sought between two means.
    borders = [
        levels[np.argmax((levels[:, 0] > means[k]) & (density[:, k + 1] > density[:, k])), 0]
        for k in (0, 1)
    ]
    return np.digitize(picture, sorted(borders))


def candidates(tissue: Array, side: int) -> Array:
    """The pixels (x, y) that may be the hinge on side 0 or 1: soft tissue that borders on blood."""
    possible = (minimum_filter(tissue, 5) < 2) & (maximum_filter(tissue, 9) == 2)
    pixels = np.argwhere(possible)[:, ::-1]
    offsets = (pixels - CENTRE) * [1 - 2 * side, 1]
    return pixels[(np.abs(offsets) <= REACH).all(axis=-1) & (offsets[:, 0] > -4)]


def haar_features(picture: Floats, pixels: Array, side: int) -> Floats:
    """``(pixel, feature)``. Side 1 is mirrored, so that one classifier serves both hinges."""
    if side:
        picture, pixels = picture[:, ::-1], pixels * [-1, 1] + [picture.shape[1] - 1, 0]
    # Only the part that the features reach is filtered.
    first = np.maximum(pixels.min(axis=0) - _HAAR_REACH, 0)
    stop = pixels.max(axis=0) + 2 * _MARGIN + _HAAR_REACH + 1
    padded = np.pad(picture, _MARGIN, mode="edge")[first[1] : stop[1], first[0] : stop[0]]
    responses = []
    for size in _HAAR_SIZES:
        mean = uniform_filter(padded, size)
        responses.append(mean)
        for axis in (0, 1):
            before, after = (np.roll(mean, step, axis) for step in (size - 1, 1 - size))
            responses += [after - before, before + after - 2 * mean]  # An edge and a line.
    flat = (1, padded.shape[1])
    places = np.add.outer((pixels - first + _MARGIN) @ flat, _HAAR_OFFSETS @ flat)
    by_pixel = np.stack(responses, axis=-1).reshape(padded.size, -1)
    return by_pixel.take(places, axis=0).reshape(len(pixels), -1)


def steerable_features(picture: Floats, pairs: Floats) -> Floats:
    """``(pair, feature)``, sampled on a pattern that turns and stretches with each pair."""
    orders = ((0, 0), (0, 1), (1, 0), (2, 0))
    value, d_x, d_y, ridge = (gaussian_filter(picture, 1.5, order) for order in orders)
    maps = np.stack([value, d_x, d_y, np.hypot(d_x, d_y), ridge], axis=-1, dtype=np.float32)
    return _read_pattern(maps, np.ascontiguousarray(pairs, float)).reshape(len(pairs), -1)


@njit(nogil=True, cache=True)
def _read_pattern(maps: Floats, pairs: Floats) -> Floats:
    """``(pair, map, along, across)``, with the gradient turned along and across each pair."""
    features = np.empty((len(pairs), maps.shape[2], len(_ALONG), len(_ACROSS)), np.float32)
    for n in range(len(pairs)):
        chord_x, chord_y = pairs[n, 0, 0] - pairs[n, 1, 0], pairs[n, 0, 1] - pairs[n, 1, 1]
        cos, sin = chord_x / np.hypot(chord_x, chord_y), chord_y / np.hypot(chord_x, chord_y)
        for a in range(len(_ALONG)):
            x = pairs[n, 1, 0] + _ALONG[a, 0] * chord_x + _ALONG[a, 1] * cos
            y = pairs[n, 1, 1] + _ALONG[a, 0] * chord_y + _ALONG[a, 1] * sin
            for b in range(len(_ACROSS)):
                i = min(max(round(x - _ACROSS[b] * sin), 0), maps.shape[1] - 1)
                j = min(max(round(y + _ACROSS[b] * cos), 0), maps.shape[0] - 1)
                d_x, d_y = maps[j, i, 1], maps[j, i, 2]
                features[n, 1, a, b] = d_x * cos + d_y * sin
                features[n, 2, a, b] = d_y * cos - d_x * sin
                for unturned in (0, 3, 4):
                    features[n, unturned, a, b] = maps[j, i, unturned]
    return features


@dataclass(frozen=True, eq=False)
class ValveDetection:
    """What the detector saw in one view at ED. Pixels are (x, y) in the search box."""

    box: Grid
    picture: Floats
    tissue: Array
    """0 for air, 1 for soft tissue and 2 for blood."""
    candidates: Floats
    """``(pair, 2, 2)`` pixels: the pairs that passed the first layer."""
    scores: Floats
    pair: Floats
    margin: float
    """The vote for ``pair``, from -1 to 1."""


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """One view's candidate pairs, ``(pair, side, 2)`` in pixels of its search box."""

    pairs: Floats
    margins: Floats
    """The mean of both layers' margins."""
    scores: Floats
    """The margins, with the prior on position."""


def detect(
    pictures: Mapping[str, Floats], boxes: Mapping[str, Grid], detector: ValveDetector
) -> dict[str, ValveDetection]:
    """The valve in each view's search box."""
    found = {name: hypotheses(picture, name, detector[name]) for name, picture in pictures.items()}
    chosen = choose_pairs(found)
    return {
        name: ValveDetection(
            boxes[name],
            picture,
            classify_tissue(picture),
            found[name].pairs,
            found[name].scores,
            *chosen[name],
        )
        for name, picture in pictures.items()
    }


def first_layer(picture: Floats, view: str, hinge: BoostedTrees) -> tuple[Floats, Floats]:
    """The pairs that lie roughly across the long axis and pass the first layer, and its margins."""
    tissue = classify_tissue(picture)
    kept, margins = [], []
    for side in (0, 1):
        if (view, side) == DERIVED:
            x, y = np.meshgrid(np.arange(-6, 28, 2), np.arange(-REACH[1], REACH[1] + 1, 2))
            pixels = (CENTRE + np.column_stack([x.ravel(), y.ravel()])).astype(int)
            margin = np.full(len(pixels), np.nan)
        else:
            pixels = candidates(tissue, side)
            if not len(pixels):
                return np.empty((0, 2, 2)), np.empty(0)
            margin = hinge.margin(haar_features(picture, pixels, side))
            best = _suppress_neighbours(pixels, margin, _KEPT // (1 + 3 * (view == DERIVED[0])))
            pixels, margin = pixels[best], margin[best]
        kept.append(pixels)
        margins.append(margin)
    one, other = np.indices((len(kept[0]), len(kept[1]))).reshape(2, -1)
    pairs = np.stack([kept[0][one], kept[1][other]], axis=1).astype(float)
    chord = pairs[:, 0] - pairs[:, 1]
    possible = (length(chord) > _WIDTHS[0]) & (length(chord) < _WIDTHS[1])
    possible &= np.abs(np.arctan2(chord[:, 1], chord[:, 0])) < _STEEPEST
    return pairs[possible], np.nanmean([margins[0][one], margins[1][other]], axis=0)[possible]


def _suppress_neighbours(pixels: Array, margins: Floats, count: int) -> Array:
    """Non-maximum suppression: the best ``count`` pixels, at most one in each 2 by 2 cell."""
    order = np.argsort(-margins)
    _, firsts = np.unique(pixels[order] // 2, axis=0, return_index=True)
    return order[np.sort(firsts)[:count]]


def hypotheses(picture: Floats, view: str, cascade: Cascade) -> Hypotheses:
    """Run both layers. The first's margins are kept, and count as much as the second's."""
    pairs, first = first_layer(picture, view, cascade.hinge)
    if not len(pairs):
        return Hypotheses(cascade.prior.mean.reshape(1, 2, 2), -np.ones(1), -np.ones(1))
    margins = (first + cascade.pair.margin(steerable_features(picture, pairs))) / 2
    return Hypotheses(pairs, margins, margins + _PRIOR_WEIGHT * cascade.prior.log_density(pairs))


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
