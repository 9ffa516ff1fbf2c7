"""The global tracker: the motion model inside the flow equation (equations 8 to 12)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.contour import ANGLES, LEVELS, SURFACE, template_of
from cardiotrack.anatomy.vectors import fit_similarity
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.motion_model import MotionModel
from cardiotrack.echo.region import HeartRegion
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.pyramid import PyramidLevel
from cardiotrack.messages import InputError
from cardiotrack.registration.flow_equation import flow_systems, window_offsets

_WARPS = 3
_WINDOW_COUNT, _WINDOW_WIDTH = 300, 6.0
_NUDGE = 1e-3

_IN_SURFACE = {
    "apical": np.concatenate([SURFACE.meridians[ANGLES // 2, :0:-1], SURFACE.meridians[0]]),
    "ring": SURFACE.rings[2 * LEVELS // 3],
}
"""The vertices of a 3-D model's shape that stand for those of a 2-D contour."""


@dataclass(frozen=True, eq=False)
class GlobalMotion:
    steps: Floats
    """The ``(pair, 4, 4)`` affines in LPS from each phase to the next."""
    weights: Floats
    """The model's parameters, in standard deviations."""
    mismatch: float
    """The mean squared difference in intensity that this motion leaves."""
    model: MotionModel

    def forwards(self, pair: int, points: Points) -> Points:
        return _apply(self.steps[pair], points)

    def backwards(self, pair: int, points: Points) -> Points:
        return _apply(np.linalg.inv(self.steps[pair]), points)


def _apply(affine: Floats, points: Points) -> Points:
    return points @ affine[:3, :3].T + affine[:3, 3]


class _PlacedModel:
    """A model laid over one heart, on that sequence's own phases."""

    def __init__(self, model: MotionModel, region: HeartRegion, times: Floats) -> None:
        self._model, self._times, self._pairs = model, times, np.array(region.pairs())
        shape, geometry = model.mean_shape, region.contour.template.geometry
        if (learnt := template_of(shape).geometry) != geometry:
            if learnt != "surface":
                raise InputError(f"A motion model of {learnt} contours cannot track a {geometry}.")
            shape = shape[_IN_SURFACE[geometry]]
        self._to_lps = fit_similarity(shape, region.contour.endo).matrix
        normal = np.zeros(4) if region.plane is None else np.append(region.plane.normal, 0)
        self._in_view = np.eye(4) - np.outer(normal, normal)

    def from_ed(self, weights: Floats) -> Floats:
        moves = (
            self._to_lps
            @ self._model.transforms(weights, self._times)
            @ np.linalg.inv(self._to_lps)
        )
        return np.eye(4) + self._in_view @ (moves - np.eye(4))

    def steps(self, weights: Floats) -> Floats:
        moves = self.from_ed(weights)
        return moves[..., self._pairs[:, 1], :, :] @ np.linalg.inv(
            moves[..., self._pairs[:, 0], :, :]
        )


def _fit_on_level(
    region: HeartRegion, placed: _PlacedModel, level: PyramidLevel, weights: Floats
) -> tuple[Floats, float]:
    """Build ``R c = e`` over all phases (equation 12) about the present weights, and solve it."""
    wall = region.contour.endo[region.contour.template.is_wall]
    ed_points = wall[:: max(1, len(wall) // _WINDOW_COUNT) | 1]
    offsets = window_offsets(
        level.grid, _WINDOW_WIDTH * region.unit_mm, 3 if region.plane is None else 8
    )
    moves, steps = placed.from_ed(weights), placed.steps(weights)
    # Composing the model's steps onto the sequence's phases is not linear in the weights.
    by_mode = (placed.steps(weights + _NUDGE * np.eye(len(weights))) - steps)[:, :, :3] / _NUDGE

    def equations(pair: int) -> tuple[Floats, Floats, float]:
        phases = region.pairs()[pair]
        centres = _apply(moves[phases[0]], ed_points)
        flow = _apply(steps[pair], centres) - centres
        systems = flow_systems(level, phases, centres, flow, offsets)
        flows = np.column_stack([centres, np.ones(len(centres))]) @ by_mode[:, pair].transpose(
            2, 1, 0
        ).reshape(4, -1)
        flows = flows.reshape(len(centres), 3, -1)
        remaining = systems.targets - np.einsum("nij,nj->ni", systems.tensors, flow)
        rows = flows.reshape(-1, len(weights))
        return (
            rows.T @ (systems.tensors @ flows).reshape(rows.shape),
            remaining.ravel() @ rows,
            float(systems.mismatch.mean()),
        )

    matrices, vectors, mismatches = zip(*map_tasks(equations, range(len(steps))), strict=True)
    mismatch = float(np.mean(mismatches))
    # Equation 11, with the model's own spread holding the modes that the images do not show.
    noise = mismatch + 1e-6
    matrix = np.sum(matrices, axis=0) + noise * np.eye(len(weights))
    return weights + np.linalg.solve(matrix, np.sum(vectors, axis=0) - noise * weights), mismatch


def _fit_model(region: HeartRegion, model: MotionModel, times: Floats) -> GlobalMotion:
    placed = _PlacedModel(model, region, times)
    weights: Floats = np.zeros(len(model.modes))
    for level in region.levels[:2]:
        for _ in range(_WARPS):
            weights, mismatch = _fit_on_level(region, placed, level, weights)
    return GlobalMotion(placed.steps(weights), weights, mismatch, model)


def global_motion(
    region: HeartRegion, models: Sequence[MotionModel], times: Floats
) -> GlobalMotion:
    """Fit each model at these shares of its cycle, and keep the one that matches best."""
    return min((_fit_model(region, model, times) for model in models), key=lambda fit: fit.mismatch)
