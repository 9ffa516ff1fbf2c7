"""Trace borders between the pixels of a network's probabilities, and find the mitral hinges."""

import numpy as np
from scipy.special import logit

from cardiotrack.anatomy.masks import largest_part
from cardiotrack.anatomy.vectors import dot, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.result.borders import Border, Borders

_SHARP = 1.0
"""Log odds per pixel. A border that rises so steeply has half the weight of a perfect one."""


def trace_borders(
    cavity: Floats, wall: Floats, grid: Grid, slice_weights: Floats, *, has_valve: bool
) -> Borders:
    """Borders from the ``(phase, z, y, x)`` probabilities of cavity and myocardium on ``grid``."""
    ventricle = cavity + wall
    kept = np.array([[largest_part(plane) for plane in phase] for phase in ventricle > 0.5])
    inner, _, outside = _crossings(cavity, kept, grid, slice_weights)
    # The cavity ends either at muscle or at the valve.
    at_muscle = np.clip(wall[outside] / np.maximum(1 - cavity[outside], 1e-6), 0, 1)
    outer, inside, _ = _crossings(ventricle, kept, grid, slice_weights)
    of_muscle = wall[inside] / ventricle[inside]
    valve = _weighted(inner, (1 - at_muscle) * has_valve)
    planes = inner.phases * grid.shape[0] + outside[1]
    return Borders(_weighted(inner, at_muscle), _weighted(outer, of_muscle), _hinges(valve, planes))


def _weighted(border: Border, shares: Floats) -> Border:
    return Border(border.phases, border.points, border.normals, border.weights * shares)


def _crossings(
    probability: Floats, kept: Array, grid: Grid, slice_weights: Floats
) -> tuple[Border, tuple[Array, ...], tuple[Array, ...]]:
    """Where the probability passes one half, and the index of the pixel on either side."""

    def log_odds(pixels: Array) -> Floats:
        within = np.clip(pixels, 0, np.array(probability.shape) - 1)
        return logit(np.clip(probability[tuple(within.T)], 1e-6, 1 - 1e-6))

    is_inside = probability > 0.5
    right, down = np.array([[0, 0, 0, 1], [0, 0, 1, 0]])
    in_rows, in_columns = (np.argwhere(np.diff(is_inside, axis=axis)) for axis in (3, 2))
    first = np.concatenate([in_rows, in_columns])
    second = np.concatenate([in_rows + right, in_columns + down])
    leaves = is_inside[tuple(first.T)][:, np.newaxis]
    inside, outside = np.where(leaves, first, second), np.where(leaves, second, first)
    inside, outside = (pixels[kept[tuple(inside.T)]] for pixels in (inside, outside))

    high, low = log_odds(inside), log_odds(outside)
    index = inside + (high / (high - low))[:, np.newaxis] * (outside - inside)
    falls = np.column_stack(
        [
            sum(log_odds(pixels - step) - log_odds(pixels + step) for pixels in (inside, outside))
            / 4
            for step in (right, down)
        ]
    )
    certainty = dot(falls, falls) / (dot(falls, falls) + _SHARP**2)
    # A slanted border crosses more rows and columns than its length.
    extent = grid.spacing[0] / np.maximum(np.abs(unit(falls)).sum(axis=1), 1)
    weights = extent * certainty * slice_weights[inside[:, 0], inside[:, 1]]
    normals = unit(falls @ grid.directions[:, :2].T)
    border = Border(inside[:, 0], grid.to_lps(index[:, :0:-1]), normals, weights)
    return border, tuple(inside.T), tuple(outside.T)


def _hinges(valve: Border, planes: Array) -> Border:
    """The ends of the straight line that best fits the valve in each plane."""
    phases, points, normals, certainty = [], [], [], []
    for plane in np.unique(planes[valve.weights > 0]):
        rows = planes == plane
        places, weights = valve.points[rows], valve.weights[rows]
        outwards = unit(weights @ valve.normals[rows])
        weights = weights * np.maximum(dot(valve.normals[rows], outwards), 0) ** 2 + 1e-9
        centre = np.average(places, axis=0, weights=weights)
        variances, axes = np.linalg.eigh(np.cov(places.T, aweights=weights, bias=True))
        # Points spread evenly along a line reach so many standard deviations from its middle.
        reach = np.sqrt(3 * abs(variances[-1])) * axes[:, -1]
        straightness = 1 / (1 + (variances[-2] / (0.1 * variances[-1] + 1e-9)) ** 2)
        phases += [valve.phases[rows][0]] * 2
        points += [centre - reach, centre + reach]
        normals += [outwards] * 2
        certainty += [straightness * min(weights.sum() / (2 * length(reach) + 1), 1)] * 2
    return Border(
        np.array(phases, int),
        np.reshape(points, (-1, 3)),
        np.reshape(normals, (-1, 3)),
        np.array(certainty),
    )
