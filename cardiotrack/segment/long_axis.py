"""Find the ventricle's long axis in an echo volume, with a network that segments planes.

Planes in all orientations each propose an axis. Planes through a proposal then correct it, and
score it by how surely and how alike they show a ventricle. Successive halving keeps the best.
Nothing here depends on a sector, the probe's direction or the heart's size in millimetres.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from cardiotrack.anatomy.contour import CAVITY, LEFT_ATRIUM, MYOCARDIUM
from cardiotrack.anatomy.masks import largest_part
from cardiotrack.anatomy.vectors import any_perpendicular, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import sample
from cardiotrack.segment.network import Network, predict_in_region
from cardiotrack.segment.region import SIZE, Region

# The network's usual square: its side in cavity lengths, and its centre from apex (0) to base (1).
_SIDE = 2.25
_CENTRE = 0.72
_WHOLE = Region((SIZE - 1) / 2, (SIZE - 1) / 2, SIZE)
_FIRST_LOOKS = 96
_ROUNDS = ((14, 3), (8, 3), (5, 4), (3, 6))
"""How many proposals each round keeps, and how many planes it cuts through each."""
_LEAST_PIXELS = 20
_GOLDEN = (np.sqrt(5) - 1) / 2  # Turns the planes of one round away from those of the last.
_DAMPING = 0.03  # Keeps the axis still in a direction that no plane shows.
_MISS = 0.15  # Of the length: the scale of a plane's disagreement with the others.


@dataclass(frozen=True, eq=False)
class LongAxis:
    """The cavity's two ends in LPS mm. ``score``, from 0 to 1, is how well planes bore it out."""

    apex: Points
    base: Points
    score: float = 0.0

    @property
    def length(self) -> float:
        return float(length(self.base - self.apex))

    @property
    def direction(self) -> Floats:
        return unit(self.base - self.apex)

    def sideways(self, angles: Floats) -> Floats:
        """Unit vectors across the axis, at angles about it in radians."""
        first = any_perpendicular(self.direction)
        second = np.cross(self.direction, first)
        return np.outer(np.cos(angles), first) + np.outer(np.sin(angles), second)

    def planes(self, angles: Floats) -> list[Grid]:
        """The network's squares through the axis, with the apex at the top."""
        centre = self.apex + _CENTRE * (self.base - self.apex)
        side = _SIDE * self.length
        return [_square(centre, right, self.direction, side) for right in self.sideways(angles)]

    def is_near(self, other: "LongAxis", share: float) -> bool:
        gap = max(length(self.apex - other.apex), length(self.base - other.base))
        return bool(gap < share * other.length)


def _square(centre: Points, right: Floats, down: Floats, side_mm: float) -> Grid:
    steps = np.column_stack([right, down, np.cross(right, down)]) * side_mm / SIZE
    return Grid.from_axes(
        (1, SIZE, SIZE), steps, centre - steps[:, :2].sum(axis=1) * (SIZE - 1) / 2
    )


def logit_grid(plane: Grid, size: int) -> Grid:
    """The same square with ``size`` pixels a side, as the network's output has."""
    zoom = SIZE / size
    origin = plane.to_lps(np.array([zoom - 1, zoom - 1, 0]) / 2)
    return Grid.from_axes((1, size, size), zoom * plane.affine[:3, :3], origin)


def predict_planes(
    network: Network, volume: Array, grid: Grid, planes: Sequence[Grid]
) -> tuple[Floats, Floats]:
    """``(plane, class, row, column)`` logits, and ``(plane, view)`` probabilities."""
    black = float(volume.min())
    images = sample(volume, grid, np.concatenate([one.centres() for one in planes]), outside=black)
    return predict_in_region(network, images, _WHOLE)


def find_long_axes(network: Network, volume: Array, grid: Grid) -> list[LongAxis]:
    """The likeliest axes in one ``(z, y, x)`` volume, the best first. There may be none."""
    if not (planes := _first_looks(volume, grid)):
        return []
    halves = map_tasks(partial(_plane_axes, network, volume, grid), (planes[::2], planes[1::2]))
    axes = [axis for half in halves for axis in half if axis]
    for count, cuts in _ROUNDS:
        correct = partial(recentred, network, volume, grid, cuts=cuts)
        axes = map_tasks(correct, distinct_axes(axes)[:count])
    return distinct_axes(axes)


def _first_looks(volume: Array, grid: Grid) -> list[Grid]:
    """Squares of random place, orientation and size within the scan. The seed is fixed."""
    stride = max(1, min(volume.shape) // 24)
    coarse = volume[::stride, ::stride, ::stride]
    points = grid.to_lps(stride * np.argwhere(coarse > coarse.min())[:, ::-1])
    if len(points) < _LEAST_PIXELS:
        return []
    centre, spread = points.mean(axis=0), np.sqrt(points.var(axis=0).mean())
    random = np.random.default_rng(0)
    turns = Rotation.random(_FIRST_LOOKS, random).as_matrix()
    places = centre + 0.5 * (random.choice(points, _FIRST_LOOKS) - centre)
    sides = spread * np.exp(random.uniform(np.log(3), np.log(7), _FIRST_LOOKS))
    return [_square(p, t[0], t[1], s) for p, t, s in zip(places, turns, sides, strict=True)]


def distinct_axes(axes: Sequence[LongAxis]) -> list[LongAxis]:
    """The best first, less those that repeat a better one."""
    kept: list[LongAxis] = []
    for axis in sorted(axes, key=lambda axis: -axis.score):
        if axis.score > 0 and not any(axis.is_near(other, 0.2) for other in kept):
            kept.append(axis)
    return kept


def _plane_axes(
    network: Network, volume: Array, grid: Grid, planes: Sequence[Grid]
) -> list[LongAxis | None]:
    """The axis of the cavity that each plane shows, if any."""
    logits, views = predict_planes(network, volume, grid, planes)
    is_cardiac = 1 - views[:, network.views.index("other")]
    return [
        _cavity_axis(network, softmax(own, axis=0), logit_grid(plane, own.shape[-1]), float(weight))
        for own, plane, weight in zip(logits, planes, is_cardiac, strict=True)
    ]


def _cavity_axis(
    network: Network, probabilities: Floats, plane: Grid, weight: float
) -> LongAxis | None:
    cavity, wall, atrium = (
        probabilities[list(network.label_values).index(label)]
        for label in (CAVITY, MYOCARDIUM, LEFT_ATRIUM)
    )
    inside = largest_part(cavity > 0.5)
    pixels = np.argwhere(inside)
    if len(pixels) < _LEAST_PIXELS:
        return None
    # The base is where the wall leaves the cavity open.
    rim = ndimage.binary_dilation(inside, iterations=2) & ~inside
    opening = np.average(np.argwhere(rim), 0, (1 - wall - cavity)[rim] ** 2 + atrium[rim] + 1e-6)
    down = unit(opening - pixels.mean(axis=0))
    top, bottom = np.percentile((pixels - pixels.mean(axis=0)) @ down, [0.3, 99])
    ends = pixels.mean(axis=0) + np.outer([top, bottom], down)
    # The Dice that each class expects against its own probabilities.
    sure = (cavity[inside] ** 2).sum() / (cavity.sum() + _LEAST_PIXELS)
    sure *= (wall**2).sum() / (wall.sum() + _LEAST_PIXELS)
    apex, base = plane.to_lps(np.pad(ends[:, ::-1], ((0, 0), (0, 1))))
    return LongAxis(apex, base, float(sure) * weight)


def recentred(network: Network, volume: Array, grid: Grid, axis: LongAxis, cuts: int) -> LongAxis:
    """The axis that ``cuts`` planes through ``axis`` suggest, scored by their agreement.

    Each plane shows how far each end lies along the axis and to one side of it. Weighted least
    squares joins these, and its residuals lower the score.
    """
    planes = axis.planes((np.arange(cuts) + _GOLDEN * cuts) * np.pi / cuts)
    seen = [
        (plane.directions[:, :2].T, own)
        for plane, own in zip(planes, _plane_axes(network, volume, grid, planes), strict=True)
        if own
    ]
    if not seen:
        return LongAxis(axis.apex, axis.base)
    within = np.array([directions for directions, _ in seen])
    shifts = np.array([[one.apex - axis.apex, one.base - axis.base] for _, one in seen])
    scores = np.array([one.score for _, one in seen])
    projections = within.swapaxes(1, 2) @ within
    weights = scores**2 / (scores**2).sum()
    normal = np.einsum("p,pij->ij", weights, projections) + _DAMPING * np.eye(3)
    shift = np.linalg.solve(normal, np.einsum("p,pei->ie", weights, shifts)).T
    misses = length(shifts - shift @ projections).mean(axis=1) / axis.length
    score = (scores * np.exp(-0.5 * (misses / _MISS) ** 2)).sum() / cuts
    return LongAxis(axis.apex + shift[0], axis.base + shift[1], float(score))
