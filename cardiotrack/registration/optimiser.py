"""Minimise costs over one level of a multi-level B-spline deformation.

A level is a coarser lattice whose splines the finest lattice can represent exactly, so the sum of
all levels is one set of coefficients and every cost is written for that alone.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid

Cost = Callable[[Floats, Floats], float]
"""Called with coefficients, it adds its gradient to the second array and returns its value."""

ThroughPlane = Literal["free", "affine", "none"]

_SUBDIVISION = np.array([1, 4, 6, 4, 1]) / 8
_FIRST_STEP_MM = 0.1

Objective = Callable[[Floats], tuple[float, Floats]]

History = deque[tuple[Floats, Floats, float]]
"""The latest steps, each with its change of gradient and their product: the curvature so far."""

_MEMORY = 12
_SUFFICIENT_DECREASE = 1e-4
_TRIALS = 6


def subdivision(count: int, halvings: int) -> Floats:
    """The matrix from an axis ``2 ** halvings`` times coarser to ``count`` control points."""
    if halvings == 0 or count == 1:
        return np.eye(count)
    coarse = count // 2 + 2
    offset = np.arange(count)[:, np.newaxis] - (2 * np.arange(coarse) - 1) + 2
    matrix = np.where((offset >= 0) & (offset <= 4), _SUBDIVISION[np.clip(offset, 0, 4)], 0)
    return matrix @ subdivision(coarse, halvings - 1)


def _along_axes(values: Floats, z: Floats, y: Floats, x: Floats) -> Floats:
    """Apply a matrix to each axis; ``x`` acts on the last axis and the components together."""
    values = values.reshape(-1, x.shape[1]) @ x.T
    values = y @ values.reshape(z.shape[1], y.shape[1], -1)
    return z @ values.reshape(z.shape[1], -1)


def _affine_modes(lattice: Grid) -> Floats:
    """Displacements along the lattice's ``z`` that are constant, or linear along one axis."""
    ramps = np.indices(lattice.shape).reshape(3, -1).astype(float)
    ramps = (ramps - ramps.mean(axis=1, keepdims=True)) / ramps.std(axis=1, keepdims=True)
    return np.kron([np.ones_like(ramps[0]), *ramps], lattice.directions[:, 2])


class SplineLevel:
    """The changes to ``lattice``'s coefficients that control points ``spacing_mm`` apart allow.

    The optimiser is preconditioned: its variables are cosine modes, with those shorter than
    ``reach_mm`` scaled down. That evens out the curvature of a bending penalty, and saves most of
    the steps. ``through_plane`` limits the displacement along the lattice's ``z``.
    """

    def __init__(
        self,
        lattice: Grid,
        *,
        spacing_mm: float,
        reach_mm: float,
        through_plane: ThroughPlane = "free",
    ) -> None:
        matrices, frequencies = [], []
        for count, step in zip(lattice.shape, lattice.spacing[::-1], strict=True):
            halvings = max(0, round(np.log2(spacing_mm / step)))
            refine = subdivision(count, halvings)
            coarse = refine.shape[1]
            angles = np.pi * np.arange(coarse) / coarse
            modes = np.cos(np.outer(np.arange(coarse) + 0.5, angles))
            matrices.append(refine @ (modes / np.sqrt(np.mean(modes**2, axis=0))))
            frequencies.append((2 - 2 * np.cos(angles)) / (step * 2**halvings) ** 2)
        components = lattice.directions[:, : 3 if through_plane == "free" else 2]
        matrices[2] = np.kron(matrices[2], components)
        self._forward = [matrix.astype(np.float32) for matrix in matrices]
        self._backward = [np.ascontiguousarray(matrix.T) for matrix in self._forward]
        z, y, x = np.ix_(*frequencies)
        scales = 1 / np.sqrt(1 + (reach_mm**2 * (x + y + z)) ** 2)
        self._scales = np.repeat(scales, components.shape[1]).astype(np.float32)
        self._affine = np.empty((0, 3 * np.prod(lattice.shape)), np.float32)
        if through_plane == "affine":
            self._affine = _affine_modes(lattice).astype(np.float32)

    def minimise(
        self, costs: Sequence[Cost], start: Floats, *, steps: int, history: History | None = None
    ) -> Floats:
        """The coefficients, from ``start`` on, after ``steps`` steps down the sum of ``costs``."""
        count = len(self._scales)

        def coefficients_of(modes: Floats) -> Floats:
            change = _along_axes(self._scales * modes[:count], *self._forward).ravel()
            return start + (change + modes[count:] @ self._affine).reshape(start.shape)

        def objective(modes: Floats) -> tuple[float, Floats]:
            coefficients, gradient = coefficients_of(modes), np.zeros_like(start)
            value = sum(cost(coefficients, gradient) for cost in costs)
            by_cosine = self._scales * _along_axes(gradient, *self._backward).ravel()
            return value, np.concatenate([by_cosine, self._affine @ gradient.ravel()])

        nothing = np.zeros(count + len(self._affine), np.float32)
        modes = lbfgs(objective, nothing, steps=steps, first_step=_FIRST_STEP_MM, history=history)
        return coefficients_of(modes)


def _direction(gradient: Floats, history: History) -> Floats:
    """The quasi-Newton step, by the two-loop recursion."""
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(float(step @ direction) / curvature)
        direction -= shares[-1] * change
    _, change, curvature = history[-1]
    direction *= curvature / float(change @ change)
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - float(change @ direction) / curvature) * step
    return direction


def lbfgs(
    objective: Objective,
    start: Floats,
    *,
    steps: int,
    first_step: float,
    history: History | None = None,
) -> Floats:
    """Limited-memory BFGS with backtracking, on an ``objective`` that gives value and gradient.

    ``first_step`` is the length of the first of ``steps``, for which no curvature is known yet.
    A ``history`` is extended in place. That of a similar problem saves about half the steps.

    Trackers stop after about ten steps, short of convergence, so the line search is part of the
    method. On the ``bivme`` study SciPy's L-BFGS-B took up to 13 % longer, and moved EF by 0.35
    points and a segment's strain by up to 1.7.
    """
    position = start
    value, gradient = objective(position)
    history = History() if history is None else history
    for _ in range(steps):
        if (norm := float(np.linalg.norm(gradient))) == 0:
            break
        step = _direction(gradient, history) if history else gradient * (-first_step / norm)
        for _ in range(_TRIALS):
            new_value, new_gradient = objective(position + step)
            if new_value < value + _SUFFICIENT_DECREASE * float(step @ gradient):
                break
            step = 0.3 * step
        else:
            break
        change = new_gradient - gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
        if len(history) > _MEMORY:
            history.popleft()
        position, value, gradient = position + step, new_value, new_gradient
    return position
