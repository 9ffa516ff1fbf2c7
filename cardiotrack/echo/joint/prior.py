"""The Gaussian-process prior on the wall's motion, separable in space and time."""

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.echo.joint.equations import incidence
from cardiotrack.echo.region import HeartRegion

# Standard deviations at end-systole, in units.
_TRANSLATION = 6.0
_STRETCH = 0.07
_REGIONAL = ((30.0, 1.4), (14.0, 0.5))
"""The width and amplitude of regional departures from the common pattern."""
_INWARDS, _TWIST = 6.0, 2.0
_HARMONICS = 0.45 ** np.arange(5)
"""How much of those two may vary from apex to base, for each number of half waves."""
_LENGTHWISE = 15.0 * np.array([1, 0.27, 0.13, 0.07, 0.03])
"""A meridian's shortening, likewise. Strain that is even from apex to base is the most likely."""

_LANDMARKS = 250
_BROAD_MODES = 10
_SHARED_TIME_COURSE = 0.8
"""The share of regional motion that is expected to keep time with the whole ventricle."""


def _spread_evenly(points: Points, count: int) -> Array:
    """Farthest-point sampling: the indices of points each farthest from those before."""
    squares = cdist(points, points, "sqeuclidean")
    chosen, nearest = [0], squares[0]
    while len(chosen) < min(count, len(points)):
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, squares[chosen[-1]])
    return np.array(chosen)


def wall_modes(endo: Points, unit_mm: float) -> Floats:
    """The ``(vertex, mode)`` eigenfunctions of smooth displacement along any axis, broadest first.

    Each is in mm and scaled to its standard deviation.
    """
    wall = np.flatnonzero(template_of(endo).is_wall)
    positions = (endo - endo[wall].mean(axis=0)) / unit_mm
    landmarks = wall[_spread_evenly(positions[wall], _LANDMARKS)]
    squares = cdist(positions, positions[landmarks], "sqeuclidean")
    covariance = _TRANSLATION**2 + _STRETCH**2 * positions @ positions[landmarks].T
    for width, amplitude in _REGIONAL:
        covariance += amplitude**2 * np.exp(-0.5 * squares / width**2)
    variances, vectors = linalg.eigh(covariance[landmarks])
    kept = np.flatnonzero(variances > 1e-9 * variances[-1])[::-1]
    return unit_mm * covariance @ (vectors[:, kept] / np.sqrt(variances[kept]))


def _symmetric_patterns(endo: Points) -> Floats:
    """``(vertex, 3, pattern)`` displacements, in units, that are the same all round the axis."""
    template, normals = template_of(endo), outward_normals(endo)
    height, along = np.zeros((len(endo), 1)), np.zeros_like(endo)
    if template.geometry != "ring":
        height[template.meridians, 0] = np.linspace(0, 1, template.meridians.shape[1])
        along[template.meridians] = unit(np.gradient(endo[template.meridians], axis=1))
    # Meridians point every way at the apex, so twist must fade there.
    around = np.cross(normals, along) * np.sin(np.minimum(3 * height, 1) * np.pi / 2)
    waves = np.arange(len(_HARMONICS))
    profiles = (_HARMONICS * np.cos(np.pi * height * waves))[:, np.newaxis]
    # Along the wall it is the strain that has such a profile, so displacement is its integral.
    integrals = (_LENGTHWISE * height * np.sinc(height * waves))[:, np.newaxis]
    patterns = [
        _INWARDS * normals[..., np.newaxis] * profiles,
        _TWIST * (template.geometry == "surface") * around[..., np.newaxis] * profiles,
        along[..., np.newaxis] * integrals,
    ]
    return np.concatenate(patterns, axis=-1)


def precision_in_space(region: HeartRegion, modes: Floats, mode_counts: tuple[int, ...]) -> Floats:
    """The prior's precision over ``(coefficient, xyz)``, flattened.

    It leaves the symmetric patterns nearly free, so a hidden wall moves as the visible ones do.
    """
    wall = region.contour.template.is_wall
    patterns = _symmetric_patterns(region.contour.endo)[wall].reshape(wall.sum(), -1)
    blocks = []
    for count in mode_counts:
        basis = modes[wall, :count] / region.unit_mm
        fitted = np.linalg.solve(basis.T @ basis + 0.01 * np.eye(count), basis.T @ patterns)
        blocks.append(fitted.reshape(3 * count, -1))
    free = linalg.block_diag(*blocks)
    eased = free @ np.linalg.solve(np.eye(free.shape[1]) + free.T @ free, free.T)
    return (np.eye(len(free)) - eased).astype(np.float32)


def precision_in_time(region: HeartRegion, coefficients: Floats) -> Floats:
    """The prior's precision over phases: a random walk from ED, and the time course so far."""
    count = region.phase_count
    steps = incidence(np.array(region.pairs()), count).astype(float)
    moving = np.arange(count) != region.ed_phase
    walk = np.linalg.inv((steps.T @ steps)[np.ix_(moving, moving)])
    courses = coefficients[:_BROAD_MODES, moving].swapaxes(0, 1).reshape(count - 1, -1)
    shared = courses.astype(float) @ courses.T
    covariance = walk / walk.max()
    if shared.any():
        covariance += _SHARED_TIME_COURSE * (shared / shared.max() - covariance)
    precision = np.zeros((count, count), np.float32)
    precision[np.ix_(moving, moving)] = np.linalg.inv(covariance)
    return precision
