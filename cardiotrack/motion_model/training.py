"""Learn a motion model from tracked contours."""

from collections.abc import Sequence

import numpy as np

from cardiotrack.anatomy.procrustes import align_shapes
from cardiotrack.anatomy.template import SURFACE, template_of
from cardiotrack.arrays import Floats, Points
from cardiotrack.messages import InputError
from cardiotrack.motion_model.model import MotionModel
from cardiotrack.motion_model.timing import (
    STEPS,
    model_times,
    returns_to_start,
    ventricle_size,
)

LEAST_HEARTS = 3
_FLAT = 1e-3
"""A contour that extends less than this share of its size in some direction lies in a plane."""


def _on_model_time(trajectory: Points) -> Points:
    """The ``STEPS + 1`` contours of a cycle. One that stops early goes straight back to ED."""
    times = model_times(trajectory, 0, full_cycle=returns_to_start(trajectory))
    within = np.diff(np.maximum.accumulate(times), prepend=-1) > 0
    closed = np.concatenate([trajectory[within], trajectory[:1]])
    knots, known = np.linspace(0, 1, STEPS + 1), [*times[within], 1]
    shares = np.array([np.interp(knots, known, one) for one in np.eye(len(closed))])
    return np.tensordot(shares.T, closed, 1)


def _affine_steps(cycle: Points) -> Floats:
    """The least-squares ``(STEPS, 3, 4)`` displacement matrices between successive contours."""
    wall = cycle[:, template_of(cycle).is_wall]
    homogeneous = np.concatenate([wall[:-1], np.ones((STEPS, wall.shape[1], 1))], axis=-1)
    return (np.linalg.pinv(homogeneous, rcond=_FLAT) @ np.diff(wall, axis=0)).swapaxes(1, 2)


def turned(trajectory: Points, columns: int) -> Points:
    """The same surfaces, with their vertices renumbered so many columns around the long axis."""
    rings = trajectory[:, 1:-1].reshape(len(trajectory), -1, SURFACE.rings.shape[1], 3)
    rolled = np.roll(rings, columns, axis=2).reshape(len(trajectory), -1, 3)
    return np.concatenate([trajectory[:, :1], rolled, trajectory[:, -1:]], axis=1)


def _check(trajectories: Sequence[Points]) -> None:
    if len(trajectories) < LEAST_HEARTS:
        raise InputError(
            f"A motion model needs {LEAST_HEARTS} hearts or more, not {len(trajectories)}."
        )
    geometries = {template_of(trajectory).geometry for trajectory in trajectories}
    if len(geometries) > 1:
        raise InputError(f"One model cannot mix {' and '.join(sorted(geometries))} contours.")
    if min(len(trajectory) for trajectory in trajectories) < 2:
        raise InputError("Each heart needs contours at two phases or more.")


def train_motion_model(
    trajectories: Sequence[Points], *, kept_variance: float = 0.95, description: str = ""
) -> MotionModel:
    """Build a model from ``(phase, vertex, 3)`` contours that each start at ED.

    Hearts may differ in phase count, and may stop at end-systole.
    """
    _check(trajectories)
    ed_shapes = np.array([trajectory[0] for trajectory in trajectories])
    mean_shape, to_common = align_shapes(ed_shapes)
    steps = np.array(
        [
            _affine_steps(_on_model_time(similarity.apply(trajectory)))
            for trajectory, similarity in zip(trajectories, to_common, strict=True)
        ]
    )
    mean_steps = steps.mean(axis=0)
    _, strengths, modes = np.linalg.svd(
        (steps - mean_steps).reshape(len(steps), -1), full_matrices=False
    )
    variances = strengths**2 / (len(steps) - 1)
    if variances.sum() < 1e-12:
        raise InputError("These hearts all move alike, so there is no variation to model.")
    count = int(np.searchsorted(np.cumsum(variances), kept_variance * variances.sum())) + 1
    return MotionModel(
        mean_shape=mean_shape,
        mean_steps=mean_steps,
        modes=modes[:count].reshape(-1, *mean_steps.shape),
        variances=variances[:count],
        total_variance=float(variances.sum()),
        size_mm=float(ventricle_size(ed_shapes).mean() / ventricle_size(mean_shape)),
        description=description or f"trained on {len(trajectories)} hearts",
    )
