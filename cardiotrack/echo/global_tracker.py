"""The paper's global tracker: the motion model inside the flow equation (equations 8 to 12).

The flow at the wall is a function of the model's few weights. Putting it into the flow equation of
every pair of phases gives one small linear system, which is solved again after each warp.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.contour import ANGLES, LEVELS, SURFACE, template_of
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import fit_similarity
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.motion_model import MotionModel
from cardiotrack.echo.region import HeartRegion
from cardiotrack.image.filters import PyramidLevel
from cardiotrack.image.parallel import map_tasks
from cardiotrack.messages import InputError
from cardiotrack.registration.flow_equation import SYMMETRIC, match_cubes

_WARPS = 3
_WINDOW_COUNT, _WINDOW_WIDTH = 300, 8.0
_WINDOW_DEPTH = -2.0
"""Windows lie mostly in the cavity, since the muscle behind the border moves less than it does."""
_FAINTEST = 0.03
"""A window with less than this share of the mean squared gradient is taken as blank."""
_FINITE_STEP = 1e-3

_IN_SURFACE = {
    "apical": np.concatenate([SURFACE.meridians[ANGLES // 2, :0:-1], SURFACE.meridians[0]]),
    "ring": SURFACE.rings[2 * LEVELS // 3],
}
"""The vertices of a 3-D model's shape that stand for those of a 2-D contour."""


@dataclass(frozen=True, eq=False)
class GlobalMotion:
    """A motion model fitted to one sequence."""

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
        """The LPS affines from ED to each phase. A 2-D view keeps the part within its plane."""
        in_model = self._model.transforms(weights, self._times)
        moves = self._to_lps @ in_model @ np.linalg.inv(self._to_lps)
        return np.eye(4) + self._in_view @ (moves - np.eye(4))

    def steps(self, weights: Floats) -> Floats:
        """The LPS affines from the first phase of each pair to the second."""
        moves, (first, second) = self.from_ed(weights), self._pairs.T
        return moves[..., second, :, :] @ np.linalg.inv(moves[..., first, :, :])


def _fit_on_level(
    region: HeartRegion, placed: _PlacedModel, level: PyramidLevel, weights: Floats
) -> tuple[Floats, float]:
    """Build ``R c = e`` over all phases (equation 12) about the present weights, and solve it."""
    endo, is_wall = region.contour.endo, region.contour.template.is_wall
    wall = (endo + _WINDOW_DEPTH * region.unit_mm * outward_normals(endo))[is_wall]
    ed_points = wall[:: max(1, len(wall) // _WINDOW_COUNT) | 1]
    width_mm, samples = _WINDOW_WIDTH * region.unit_mm, 3 if region.plane is None else 8
    moves, steps = placed.from_ed(weights), placed.steps(weights)
    # Composing the model's steps onto the sequence's phases is not linear in the weights.
    nudged = placed.steps(weights + _FINITE_STEP * np.eye(len(weights)))
    step_jacobians = ((nudged - steps)[:, :, :3] / _FINITE_STEP).transpose(1, 3, 2, 0)

    def equations(pair: int) -> tuple[Floats, Floats, float]:
        phases = region.pairs()[pair]
        centres = _apply(moves[phases[0]], ed_points)
        flow = _apply(steps[pair], centres) - centres
        match = match_cubes(level, phases, centres, flow, width_mm=width_mm, samples=samples)
        homogeneous = np.column_stack([centres, np.ones(len(centres))])
        jacobians = np.tensordot(homogeneous, step_jacobians[pair], 1)  # (point, xyz, mode)
        rows = jacobians.reshape(-1, len(weights))
        # Equation 12's weight w. Without it the brightest echoes, often the stillest, set the fit.
        energy = match.tensors[:, np.diag(SYMMETRIC)].sum(axis=1, keepdims=True)
        w = 1 / (energy + _FAINTEST * energy.mean() + 1e-6)
        w /= w.mean()
        matrix = rows.T @ ((w * match.tensors)[:, SYMMETRIC] @ jacobians).reshape(rows.shape)
        vector = -(w * match.mismatch_gradients).ravel() @ rows
        return matrix, vector, 2 * float(np.mean(w[:, 0] * match.mismatch))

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
