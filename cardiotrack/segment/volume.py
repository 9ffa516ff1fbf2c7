"""Segment a 3-D echo in planes through the long axis, and fit the ventricle's surfaces to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.axes import COLUMN_DEGREES, heart_frame
from cardiotrack.anatomy.contour import CAP_RINGS, LEVELS, SURFACE, Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import vertex_weights, with_valve_on_rim
from cardiotrack.anatomy.vectors import dot, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.cycle import choose_ed, known_ed_phase
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.segment.checks import as_warning
from cardiotrack.segment.echo_view import check_clicks, standard_shape
from cardiotrack.segment.long_axis import (
    LongAxis,
    distinct_axes,
    find_long_axes,
    logit_grid,
    predict_planes,
    recentred,
)
from cardiotrack.segment.network import Network
from cardiotrack.segment.phases import Segmentation
from cardiotrack.segment.region import CAVITY, MYOCARDIUM
from cardiotrack.segment.wall_profiles import wall_contrast, wall_steps

_PLANES = 6
_ED_ANGLES = np.arange(24) * np.pi / 12
"""A whole turn, so that the network sees each plane from both sides."""
_SMOOTHING_DEGREES = 20
_MOST_VOXELS = 160  # Along the volume's longest side. Finer speckle would alias in the planes.
_MASK_VOXELS = 40  # Along the long axis.
_ED_TOLERANCE, _ED_PLATEAU = 0.04, 0.01  # Of the largest volume.
_FAINT_TO_CLEAR = (0.35, 0.85)  # An edge's contrast, as a share of the clearer ones in its ring.
_ROUNDNESS = 15.0  # The ridge penalty on a ring's ovalness, in vertices.
_SEPTAL_DROP = 0.7  # From septum to right ventricle, as a share of the wall's contrast.
_OTHER_DROP = 0.7  # The most that the opposite half may have of the septum's drop.
_SEPTUM_DEGREES = 45  # The most by which the two signs may differ.

_LEAST_SCORE, _SURE_SCORE = 0.2, 0.55
_RIVAL_SHARE = 0.85  # Of the best score.
_LEAST_CONTRAST = 0.6
_MOST_UNSEEN = 0.05
_MISSED_CLICK = 0.3  # Of the long axis.
_CLICKS = "click the apex and two mitral hinges (`clicks`)"
_NOT_FOUND = f"No left ventricle was found in the volume. Give `contour`, or {_CLICKS}."


@dataclass(frozen=True, eq=False, repr=False)
class PlaneSegmentation(Segmentation):
    """One of the planes through a volume's long axis."""

    axes: Sequence[LongAxis]
    """That axis, and then its rivals."""

    @property
    def is_long_axis(self) -> bool:
        return True


@serial_algebra
def segment_volume(
    sequence: xr.DataArray, network: Network, clicks: Points | None = None
) -> dict[str, Segmentation]:
    """Segment every phase in evenly turned planes through the long axis.

    ``clicks``, the apex and two opposite hinges, give the axis. Without them it is searched for.
    """
    sequence = _coarsened(sequence).compute()
    frames, grid = sequence.values, grid_of(sequence)
    if clicks is None:
        axes = _searched(network, frames, grid)
    else:
        check_clicks(clicks, grid)
        axes = [LongAxis(clicks[0], clicks[1:].mean(axis=0))]
    planes = axes[0].planes(np.arange(_PLANES) * np.pi / _PLANES)
    by_phase = map_tasks(lambda frame: predict_planes(network, frame, grid, planes), frames)
    logits, views = (np.stack(each, axis=1) for each in zip(*by_phase, strict=True))
    return {
        f"plane {n}": PlaneSegmentation(
            network,
            logit_grid(plane, logits.shape[-1]),
            logits[n][:, :, np.newaxis],
            views[n][:, np.newaxis],
            axes,
        )
        for n, plane in enumerate(planes)
    }


def _searched(network: Network, frames: Array, grid: Grid) -> list[LongAxis]:
    """Open leaflets or a small cavity can mislead, so a doubtful search tries more phases."""
    axes: list[LongAxis] = []
    for phase in np.unique(np.arange(3) * len(frames) // 3):
        axes = distinct_axes([*axes, *find_long_axes(network, frames[phase], grid)])
        if axes and axes[0].score > _SURE_SCORE and not _has_rival(axes):
            break
    if not axes or axes[0].score < _LEAST_SCORE:
        raise InputError(_NOT_FOUND)
    return axes


@serial_algebra
def contour_in_volume(
    sequence: xr.DataArray,
    planes: Mapping[str, Segmentation],
    ed_phase: int | None = None,
    clicks: Points | None = None,
) -> Contour:
    """Endocardium, epicardium and, where it shows, the septum, from ``segment_volume``'s planes."""
    first = next(iter(planes.values()))
    assert isinstance(first, PlaneSegmentation)
    phase = known_ed_phase(sequence, ed_phase)
    if phase is None:
        sizes = np.sum([_swept_size(plane) for plane in planes.values()], axis=0)
        peak = sizes.max()
        phase = choose_ed(sizes, tolerance=_ED_TOLERANCE * peak, plateau=_ED_PLATEAU * peak)
    at_ed = _coarsened(sequence.isel(phase=[phase]))
    frame, grid = at_ed.values[0], grid_of(at_ed)
    axis = first.axes[0]
    for _ in range(2):  # The search may have been in systole.
        axis = recentred(first.network, frame, grid, axis, _PLANES)
    contour = _fitted(first.network, frame, grid, axis) if axis.score >= _LEAST_SCORE else None
    if clicks is not None:
        contour = _through_clicks(contour, clicks)
        note, remedy = "The contour was fitted through three clicks", "Drag it onto the wall."
    elif contour is None:
        raise InputError(_NOT_FOUND)
    else:
        note, remedy = "The ventricle was found automatically", f"Check it, or {_CLICKS}."
    reasons = _reasons(frame, grid, contour, axis.score, first.axes)
    return replace(
        contour,
        phase=phase,
        warnings=as_warning("The automatic contour", reasons, remedy),
        notes=(f"{note} at phase {phase}.",),
    )


def _fitted(network: Network, frame: Array, grid: Grid, axis: LongAxis) -> Contour | None:
    """The template on planes all round the axis, or None if they make no ventricle's shape."""
    logits, views = predict_planes(network, frame, grid, axis.planes(_ED_ANGLES))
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
    harmonic = views[:, network.views.index("4ch")] @ np.exp(2j * _ED_ANGLES)
    four_chamber = axis.sideways(np.angle([harmonic]) / 2)[0]
    if (septum := _septum(frame, grid, contour, four_chamber)) is not None:
        contour = fit(septum=septum)  # The vertices' order follows the septum.
    return _across_shadows(frame, grid, Contour(contour.endo, contour.epi, septum=contour.septum))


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


def _through_clicks(found: Contour | None, clicks: Points) -> Contour:
    """The contour bent through the clicks. If it lies far from them, a standard shape is."""
    size = float(length(clicks[0] - clicks[1:].mean(axis=0)))

    def landmarks(endo: Points) -> Points:
        rim = endo[SURFACE.rim]
        return np.vstack([endo[SURFACE.apex], rim[cdist(clicks[1:], rim).argmin(axis=1)]])

    if found is None or length(clicks - landmarks(found.endo)).max() > _MISSED_CLICK * size:
        found = Contour(_standard_surface(clicks))
    ends = landmarks(found.endo)
    bend = RBFInterpolator(ends, clicks - ends, kernel="gaussian", epsilon=4 / size, degree=-1)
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


def _coarsened(sequence: xr.DataArray) -> xr.DataArray:
    grid = grid_of(sequence)
    step = float((grid.size * grid.spacing).max()) / _MOST_VOXELS
    return smooth(sequence, step / 2, spacing_mm=step) if grid.spacing.max() < step else sequence


def _swept_size(plane: Segmentation) -> Floats:
    """In each phase, the cavity's volume if turned about the axis (Pappus), in arbitrary units."""
    columns = plane.probability(CAVITY).sum(axis=(1, 2))
    return columns @ np.abs(np.arange(columns.shape[1]) - (columns.shape[1] - 1) / 2)


def _swept_labels(network: Network, axis: LongAxis, logits: Floats) -> tuple[Array, Grid]:
    """A mask of cavity and wall, from the logits of the planes at ``_ED_ANGLES``.

    The logits are smoothed around the axis. They are small where the network is unsure, so a
    shadowed wall takes its place from the planes beside it.
    """
    count, size = len(logits), logits.shape[-1]
    right, left = logits[..., size // 2 :], logits[..., size // 2 - 1 :: -1]
    halves = ndimage.gaussian_filter1d(
        right + np.roll(left, count // 2, axis=0), _SMOOTHING_DEGREES * count / 360, 0, mode="wrap"
    )
    plane = logit_grid(axis.planes(_ED_ANGLES[:1])[0], size)
    steps = plane.directions * axis.length / _MASK_VOXELS
    side = round(1.6 * _MASK_VOXELS)
    corner = (axis.apex + axis.base - steps.sum(axis=1) * (side - 1)) / 2
    grid = Grid.from_axes((side, side, side), steps, corner)
    x, row, z = np.moveaxis(plane.to_index(grid.centres()) - [(size - 1) / 2, 0, 0], -1, 0)
    turn = np.arctan2(-z, x) / (2 * np.pi) % 1 * count
    places = np.stack([np.hypot(x, z) - 0.5, row, turn], axis=-1)
    closed = np.concatenate([halves, halves[:1]]).swapaxes(0, 1)
    scores = [sample(one, Grid(one.shape, np.eye(4)), places) for one in closed]
    labels = network.label_values[np.argmax(scores, axis=0)]
    return labels * (labels <= MYOCARDIUM), grid


DEBUG = []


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
    seen = _is_seen(frame, grid, epi + 0.12 * axes.length * outwards).mean(axis=0)
    drop = ndimage.gaussian_filter1d(seen * (wall - beyond), 2, mode="wrap") / (wall - blood).mean()
    septum = unit(np.maximum(drop - drop.max() / 2, 0) @ outwards)
    is_alone = drop[outwards @ septum < 0].max() < _OTHER_DROP * drop.max()
    agrees = abs(septum @ four_chamber) > np.cos(np.radians(_SEPTUM_DEGREES))
    elsewhere = drop[outwards @ septum < 0].max()
    DEBUG[:] = septum, drop.max(), elsewhere, abs(septum @ four_chamber)
    return septum if drop.max() > _SEPTAL_DROP and is_alone and agrees else None


def _is_seen(frame: Array, grid: Grid, points: Floats) -> Array:
    """Whether points lie within the volume, and off the blank ground around any sector."""
    black = float(frame.min())
    return sample(frame, grid, points, outside=black) > black


def _has_rival(axes: Sequence[LongAxis]) -> bool:
    """Whether another chamber, or this one the other way up, scores nearly as well."""
    best = axes[0]
    return any(
        other.score > _RIVAL_SHARE * best.score and not other.is_near(best, 0.45)
        for other in axes[1:]
    )


def _reasons(
    frame: Array, grid: Grid, contour: Contour, score: float, searched: Sequence[LongAxis]
) -> list[str]:
    if contour.epi is None:
        return ["no wall was recognised between the clicks, so it has a standard shape"]
    endo = contour.endo
    unseen = np.average(~_is_seen(frame, grid, endo), weights=vertex_weights(endo))
    DEBUG.extend([score, wall_contrast(frame, grid, contour.endo), unseen])
    findings = {
        "the planes through it do not all show a ventricle clearly": score < _SURE_SCORE,
        "the apex or the base could as well lie elsewhere": _has_rival(searched),
        "the wall is not clearly brighter than the cavity": (
            wall_contrast(frame, grid, endo) < _LEAST_CONTRAST
        ),
        f"{unseen:.0%} of the border lies outside the scan": unseen > _MOST_UNSEEN,
    }
    return [reason for reason, holds in findings.items() if holds]
