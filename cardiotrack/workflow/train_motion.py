"""Train the echo motion model, on a user's contours or on simulated hearts."""

from collections.abc import Sequence

import numpy as np

from cardiotrack.anatomy.template import ANGLES
from cardiotrack.motion_model.model import MotionModel
from cardiotrack.motion_model.timing import STEPS
from cardiotrack.motion_model.training import train_motion_model, turned
from cardiotrack.simulate.heart import KINDS, make_heart

_TRAINING_SEED = 100_000
"""Far from the seeds of the simulated patients that trackers are scored on."""


def simulated_motion_model(count: int = 200, *, kinds: Sequence[str] = KINDS) -> MotionModel:
    """With the defaults, the model that ships.

    Each heart's septum faces another way, since an echo does not say where it lies.
    """
    trajectories = []
    for n in range(count):
        heart = make_heart(kinds[n % len(kinds)], seed=_TRAINING_SEED + n)
        beat = heart.trajectories(heart.endo, np.arange(2 * STEPS) / (2 * STEPS))
        trajectories.append(turned(beat, 7 * n % ANGLES))
    return train_motion_model(trajectories, description=f"trained on {count} simulated hearts")
