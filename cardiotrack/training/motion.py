"""Train the echo motion model, on a user's contours or on simulated hearts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cardiotrack.anatomy.contour import ANGLES
from cardiotrack.anatomy.geometry import cavity_size, ventricle_size
from cardiotrack.arrays import Points
from cardiotrack.echo.motion_model import STEPS, MotionModel, save_model, train_motion_model, turned
from cardiotrack.image.cycle import sizes_recur
from cardiotrack.io.contour import open_contour_sequence
from cardiotrack.io.source import PathLike
from cardiotrack.messages import InputError
from cardiotrack.simulate.heart import KINDS, make_heart

_TRAINING_SEED = 100_000
"""Far from the seeds of the simulated patients that trackers are scored on."""
_SHEAR, _SHIFT = 0.05, 0.07
"""By how much real hearts' affine motion to end-systole varies more than the simulator's: standard
deviations of a ratio, and of a shift in ventricle sizes. ``benchmarks.motion_spread`` has them."""


def _from_end_diastole(path: Path, labels: str | None) -> Points:
    """A patient's contours, starting at the largest."""
    contours = [contour.endo for contour in open_contour_sequence(path, labels=labels)]
    if len(contours) < 2 or len({len(vertices) for vertices in contours}) > 1:
        raise InputError(f"{path} must hold contours of one kind at two phases or more.")
    trajectory = np.array(contours)
    largest = int(cavity_size(trajectory).argmax())
    if sizes_recur(ventricle_size(trajectory)):
        return np.roll(trajectory, -largest, axis=0)
    # A half cycle that ends at ED is taken for a systole played backwards.
    return trajectory[largest:] if 2 * largest < len(trajectory) else trajectory[largest::-1]


def train_motion(
    paths: Sequence[PathLike], out: PathLike, *, labels: str | None = None
) -> MotionModel:
    """Train echo's motion model, for the option ``model``, and save it as ``out``.

    Each path is one patient's mask of all phases, or folder of masks or meshes. ``labels`` names
    the masks' values, as in ``"cavity=3,myocardium=2"``.
    """
    model = train_motion_model([_from_end_diastole(Path(path), labels) for path in paths])
    save_model(model, Path(out))
    return model


def _swung(beat: Points, rng: np.random.Generator) -> Points:
    """The beat with a random affine added, which grows as the ventricle contracts."""
    sizes, offsets = ventricle_size(beat), beat - beat[0].mean(axis=0)
    contraction = (sizes[0] - sizes) / (sizes[0] - sizes.min())
    moves = offsets @ rng.normal(0, _SHEAR, (3, 3)) + rng.normal(0, _SHIFT * sizes[0], 3)
    return beat + contraction[:, np.newaxis, np.newaxis] * moves


def simulated_motion_model(count: int = 100, *, kinds: Sequence[str] = KINDS) -> MotionModel:
    """With the defaults, the model that ships.

    Each heart's septum faces another way, since an echo does not say where it lies.
    """
    trajectories, rng = [], np.random.default_rng(_TRAINING_SEED)
    for n in range(count):
        heart = make_heart(kinds[n % len(kinds)], seed=_TRAINING_SEED + n)
        beat = heart.trajectories(heart.endo, np.arange(2 * STEPS) / (2 * STEPS))
        trajectories.append(turned(_swung(beat, rng), 7 * n % ANGLES))
    return train_motion_model(trajectories, description=f"trained on {count} simulated hearts")
