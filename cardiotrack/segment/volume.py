"""Segment a 3-D echo in planes through its long axis, and choose and check its ED contour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import CAVITY, Contour
from cardiotrack.anatomy.geometry import vertex_weights
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.cycle import choose_ed, known_ed_phase
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.segment.checks import as_warning
from cardiotrack.segment.echo_view import check_clicks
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
from cardiotrack.segment.volume_fit import fit_to_planes, is_seen, through_clicks
from cardiotrack.segment.wall_profiles import wall_contrast

_PLANES = 6
_MOST_VOXELS = 160  # Along the volume's longest side. Finer speckle would alias in the planes.
_ED_TOLERANCE, _ED_PLATEAU = 0.04, 0.01  # Of the largest volume.
_LEAST_SCORE, _SURE_SCORE = 0.2, 0.55  # A clear ventricle scores about 0.7.
_RIVAL_SHARE = 0.85  # Of the best score.
_LEAST_CONTRAST = 0.6
_MOST_UNSEEN = 0.05
_CLICKS = "click the apex and two mitral hinges (`clicks`)"
_NOT_FOUND = f"No left ventricle was found in the volume. Give `contour`, or {_CLICKS}."


@dataclass(frozen=True, eq=False, repr=False)
class PlaneSegmentation(Segmentation):
    """One of the planes through a volume's long axis."""

    axes: Sequence[LongAxis]
    """That axis, and then its rivals."""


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
    contour = (
        fit_to_planes(first.network, frame, grid, axis) if axis.score >= _LEAST_SCORE else None
    )
    if clicks is not None:
        contour = through_clicks(contour, clicks)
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


def _coarsened(sequence: xr.DataArray) -> xr.DataArray:
    grid = grid_of(sequence)
    step = float((grid.size * grid.spacing).max()) / _MOST_VOXELS
    return smooth(sequence, step / 2, spacing_mm=step) if grid.spacing.max() < step else sequence


def _swept_size(plane: Segmentation) -> Floats:
    """In each phase, the cavity's volume if turned about the axis (Pappus), in arbitrary units."""
    columns = plane.probability(CAVITY).sum(axis=(1, 2))
    return columns @ np.abs(np.arange(columns.shape[1]) - (columns.shape[1] - 1) / 2)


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
    unseen = np.average(~is_seen(frame, grid, endo), weights=vertex_weights(endo))

    findings = {
        "the planes through it do not all show a ventricle clearly": score < _SURE_SCORE,
        "the apex or the base could as well lie elsewhere": _has_rival(searched),
        "the wall is not clearly brighter than the cavity": (
            wall_contrast(frame, grid, endo) < _LEAST_CONTRAST
        ),
        f"{unseen:.0%} of the border lies outside the scan": unseen > _MOST_UNSEEN,
    }
    return [reason for reason, holds in findings.items() if holds]
