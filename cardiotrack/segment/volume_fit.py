"""Fit the ventricle's surfaces in an echo volume, through planes all round its long axis."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from scipy import ndimage
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.axes import COLUMN_DEGREES, heart_frame
from cardiotrack.anatomy.contour import CAP_RINGS, CAVITY, LEVELS, MYOCARDIUM, SURFACE, Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import with_valve_on_rim
from cardiotrack.anatomy.vectors import dot, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.messages import InputError
from cardiotrack.segment.echo_view import MISSED_CLICK, standard_shape
from cardiotrack.segment.long_axis import (
    LongAxis,
    logit_grid,
    predict_planes,
)
from cardiotrack.segment.network import Network
from cardiotrack.segment.wall_profiles import wall_steps

_ANGLES = np.arange(24) * np.pi / 12
"""A whole turn, so that the network sees each plane from both sides."""
_SMOOTHING_DEGREES = 20
_MASK_VOXELS = 40  # Along the long axis.
_FAINT_TO_CLEAR = (0.35, 0.85)  # An edge's contrast, as a share of the clearer ones in its ring.
_ROUNDNESS = 15.0  # The ridge penalty on a ring's ovalness, in vertices.
_SEPTAL_DROP = 0.7  # From septum to right ventricle, as a share of the wall's contrast.
_OTHER_DROP = 0.7  # The most that the opposite half may have of the septum's drop.
_SEPTUM_DEGREES = 45  # A four-chamber plane passes 30 degrees from the mid-septum.


def fit_to_planes(network: Network, frame: Array, grid: Grid, axis: LongAxis) -> Contour | None:
    """The template on planes all round the axis, or None if they make no ventricle's shape."""
    logits, views = predict_planes(network, frame, grid, axis.planes(_ANGLES))
    fit = partial(
        fit_mask,
        *_swept_labels(network, axis, logits),
        cavity=CAVITY,
        myocardium=MYOCARDIUM,
        towards_base=axis.direction,
    )
    try:
        contour = fit()
    except InputError:
        return None
    harmonic = views[:, network.views.index("4ch")] @ np.exp(2j * _ANGLES)
    four_chamber = axis.sideways(np.angle([harmonic]) / 2)[0]
    if (septum := _septum(frame, grid, contour, four_chamber)) is not None:
        contour = fit(septum=septum)  # The vertices' order follows the septum.
    return _across_shadows(frame, grid, Contour(contour.endo, contour.epi, septum=contour.septum))


def _swept_labels(network: Network, axis: LongAxis, logits: Floats) -> tuple[Array, Grid]:
    """A mask of cavity and wall, from the logits of the planes at ``_ANGLES``.

    The logits are smoothed around the axis. They are small where the network is unsure, so a
    shadowed wall takes its place from the planes beside it.
    """
    count, size = len(logits), logits.shape[-1]
    right, left = logits[..., size // 2 :], logits[..., size // 2 - 1 :: -1]
    halves = ndimage.gaussian_filter1d(
        right + np.roll(left, count // 2, axis=0), _SMOOTHING_DEGREES * count / 360, 0, mode="wrap"
    )
    plane = logit_grid(axis.planes(_ANGLES[:1])[0], size)
    steps = plane.directions * axis.length / _MASK_VOXELS
    side = round(1.6 * _MASK_VOXELS)
    corner = (axis.apex + axis.base - steps.sum(axis=1) * (side - 1)) / 2
    grid = Grid.from_axes((side, side, side), steps, corner)
    x, row, z = np.moveaxis(plane.to_index(grid.centres()) - [(size - 1) / 2, 0, 0], -1, 0)
    turn = np.arctan2(-z, x) / (2 * np.pi) % 1 * count
    places = np.stack([np.hypot(x, z) - 0.5, row, turn], axis=-1)
    closed = np.concatenate([halves, halves[:1]]).swapaxes(0, 1)
    scores = sample(closed, Grid(closed.shape[1:], np.eye(4)), places)
    labels = network.label_values[np.argmax(scores, axis=0)]
    return labels * (labels <= MYOCARDIUM), grid


def _across_shadows(frame: Array, grid: Grid, contour: Contour) -> Contour:
    """Where a wall hardly shows, continue each ring as the ellipse that its visible part suggests.

    The network sees one plane at a time, so it can only guess at a wall in shadow.
    """
    assert contour.epi is not None
    rises = np.zeros(SURFACE.vertex_count)
    rises[SURFACE.is_wall] = wall_steps(frame, grid, contour.endo, reach=0.25)
    rises = ndimage.gaussian_filter(rises[SURFACE.rings], (4, 1.5), mode=("nearest", "wrap"))
    clearest = np.maximum(np.percentile(rises, 75, axis=1, keepdims=True), 1e-9)
    weights = np.interp(rises / clearest, _FAINT_TO_CLEAR, (0.02, 1))
    angles = np.radians(COLUMN_DEGREES)
    waves = np.column_stack([angles**0, *(f(n * angles) for n in (1, 2) for f in (np.cos, np.sin))])
    weighted = weights[:, np.newaxis] * waves.T
    ridge = _ROUNDNESS * np.diag([0, 0, 0, 1, 1])
    smoother = waves @ np.linalg.solve(weighted @ waves + ridge, weighted)
    outwards = heart_frame(contour.endo).direction(COLUMN_DEGREES)

    def continued(vertices: Points) -> Points:
        rings = vertices[SURFACE.rings]
        radii = dot(rings - rings.mean(axis=1, keepdims=True), outwards)
        shifts = (1 - weights) * (dot(smoother, radii[:, np.newaxis]) - radii)
        moved = vertices.copy()
        moved[SURFACE.rings] += shifts[..., np.newaxis] * outwards
        return with_valve_on_rim(moved[np.newaxis], vertices)[0]

    return replace(contour, endo=continued(contour.endo), epi=continued(contour.epi))


def _septum(frame: Array, grid: Grid, contour: Contour, four_chamber: Floats) -> Floats | None:
    """The direction to the septum, or None unless two signs agree.

    The right ventricle lies dark beyond a bright septum, whereas the other walls have the
    pericardium beyond them and a shadow darkens both. It must also lie in the plane that the
    network takes most for a four-chamber view, along ``four_chamber``.
    """
    assert contour.epi is not None
    axes, levels = heart_frame(contour.endo), SURFACE.rings[LEVELS * 2 // 5 : LEVELS * 5 // 6]
    endo, epi = contour.endo[levels], contour.epi[levels]
    outwards = axes.direction(COLUMN_DEGREES)

    def brightness(start: Floats, reach: Floats, shares: Floats) -> Floats:
        return sample(frame, grid, start + np.multiply.outer(shares, reach)).mean(axis=(0, 1))

    wall = brightness(endo, epi - endo, np.linspace(0.2, 0.8, 4))
    beyond = brightness(epi, axes.length * outwards[np.newaxis], np.linspace(0.03, 0.12, 4))
    blood = brightness(endo, -axes.length * outwards[np.newaxis], np.linspace(0.06, 0.15, 4))
    seen = is_seen(frame, grid, epi + 0.12 * axes.length * outwards).mean(axis=0)
    drop = ndimage.gaussian_filter1d(seen * (wall - beyond), 2, mode="wrap")
    septum = unit(np.maximum(drop - drop.max() / 2, 0) @ outwards)
    is_clear = drop.max() > _SEPTAL_DROP * (wall - blood).mean() > 0
    is_alone = drop[outwards @ septum < 0].max() < _OTHER_DROP * drop.max()
    agrees = abs(septum @ four_chamber) > np.cos(np.radians(_SEPTUM_DEGREES))

    return septum if is_clear and is_alone and agrees else None


def is_seen(frame: Array, grid: Grid, points: Floats) -> Array:
    """Whether points lie within the volume, and off the blank ground around any sector."""
    black = float(frame.min())
    return sample(frame, grid, points, outside=black) > black


def through_clicks(found: Contour | None, clicks: Points) -> Contour:
    """The contour bent through the clicks. If it lies far from them, a standard shape is."""
    size = float(length(clicks[0] - clicks[1:].mean(axis=0)))

    def landmarks(endo: Points) -> Points:
        rim = endo[SURFACE.rim]
        return np.vstack([endo[SURFACE.apex], rim[cdist(clicks[1:], rim).argmin(axis=1)]])

    if found is None or length(clicks - landmarks(found.endo)).max() > MISSED_CLICK * size:
        found = Contour(_standard_surface(clicks))
    ends = landmarks(found.endo)
    bend = scipy.interpolate.RBFInterpolator(
        ends, clicks - ends, kernel="gaussian", epsilon=4 / size, degree=-1
    )
    epi = None if found.epi is None else found.epi + bend(found.epi)
    return replace(found, endo=found.endo + bend(found.endo), epi=epi)


def _standard_surface(clicks: Points) -> Points:
    """An apical view's standard shape, turned about the long axis."""
    apex, first, second = clicks
    base, radius = (first + second) / 2, (first - second) / 2
    across = length(radius) * unit(np.cross(apex - base, radius))
    angles = np.radians(COLUMN_DEGREES)
    rim = base + np.outer(np.cos(angles), radius) + np.outer(np.sin(angles), across)
    walls = [standard_shape(np.array([apex, 2 * base - one, one]))[LEVELS + 1 :] for one in rim]
    cap = np.linspace(rim, base, CAP_RINGS + 2)[1:-1]
    return np.vstack([apex, *np.swapaxes(walls, 0, 1), *cap, base])
