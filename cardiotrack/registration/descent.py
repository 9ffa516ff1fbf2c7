"""Limited-memory BFGS in float32.

SciPy's L-BFGS-B takes five times as long over a step, which shows beside costs of a millisecond.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from cardiotrack.arrays import Floats

Objective = Callable[[Floats], tuple[float, Floats]]

_MEMORY = 8
_SUFFICIENT_DECREASE = 1e-4
_TRIALS = 6


def _direction(gradient: Floats, history: deque[tuple[Floats, Floats, float]]) -> Floats:
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(float(step @ direction) / curvature)
        direction -= shares[-1] * change
    _, change, curvature = history[-1]
    direction *= curvature / float(change @ change)
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - float(change @ direction) / curvature) * step
    return direction


def descend(objective: Objective, start: Floats, *, steps: int, first_step: float) -> Floats:
    """Take up to ``steps`` steps downhill on ``objective``, which gives a value and its gradient.

    ``first_step`` is the length of the first, for which no curvature is known yet.
    """
    position = start
    value, gradient = objective(position)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
    for _ in range(steps):
        if (steepness := float(np.linalg.norm(gradient))) == 0:
            break
        step = _direction(gradient, history) if history else gradient * (-first_step / steepness)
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
        position, value, gradient = position + step, new_value, new_gradient
    return position
