"""A statistical model of the ventricle's affine motion (equations 4 to 7 of the echo paper).

Training aligns the hearts by Procrustes analysis, puts them on one time base, fits an affine to
each step of each, and keeps the principal components of those steps.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np

from cardiotrack.anatomy.contour import SURFACE, template_of
from cardiotrack.anatomy.geometry import ventricle_size
from cardiotrack.anatomy.vectors import align_shapes
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.cycle import sizes_recur
from cardiotrack.io.store import open_arrays, save_arrays
from cardiotrack.messages import InputError

STEPS = 20
"""Frame-to-frame transforms in the model's cycle."""

END_SYSTOLE = 0.4
"""The share of the model's cycle at which every heart is smallest."""


def model_times(trajectory: Points, ed_phase: int, *, full_cycle: bool) -> Floats:
    """Each phase's share of the model's cycle, from 0 at ED, given a rough track of the wall.

    Time runs evenly from ED to the smallest phase, and from there to the next ED. A partial
    cycle keeps one pace throughout.
    """
    count = len(trajectory)
    after_ed = np.arange(count) - ed_phase
    sizes = np.where(after_ed == 0, np.inf, ventricle_size(trajectory))
    smallest = int(after_ed[sizes.argmin()])
    if full_cycle:
        return np.interp(after_ed % count, [0, smallest % count, count], [0, END_SYSTOLE, 1])
    pace = (END_SYSTOLE if smallest > 0 else END_SYSTOLE - 1) / smallest
    return after_ed * pace % 1


@dataclass(frozen=True, eq=False)
class MotionModel:
    """The mean and the main modes of the ``STEPS`` frame-to-frame transforms of a cycle.

    A step is a ``(3, 4)`` matrix that gives a displacement: the affine minus the identity. It acts
    in the common frame, where ``mean_shape`` has its centre at 0 and a size of 1, so that its
    translations weigh no more than its ratios.
    """

    mean_shape: Points
    mean_steps: Floats
    modes: Floats
    """``(mode, STEPS, 3, 4)``, orthonormal."""
    variances: Floats
    total_variance: float
    size_mm: float
    """The training hearts' mean size."""
    description: str

    def __repr__(self) -> str:
        return f"<MotionModel of {len(self.modes)} modes, {self.description}>"

    @property
    def variance_shares(self) -> Floats:
        return self.variances / self.total_variance

    def transforms(self, weights: Floats, times: Floats) -> Floats:
        """The ``(..., time, 4, 4)`` affines from ED to shares of the cycle, in the common frame.

        ``weights`` are shaped ``(..., mode)``, in standard deviations.
        """
        steps = self.mean_steps + np.tensordot(weights * np.sqrt(self.variances), self.modes, 1)
        composed = np.tile(np.eye(4), (*steps.shape[:-3], STEPS + 1, 1, 1))
        for knot in range(STEPS):
            before = composed[..., knot, :, :]
            composed[..., knot + 1, :3, :] = before[..., :3, :] + steps[..., knot, :, :] @ before
        knots = np.minimum((times * STEPS).astype(int), STEPS - 1)
        past = (times * STEPS - knots)[:, np.newaxis, np.newaxis]
        return (1 - past) * composed[..., knots, :, :] + past * composed[..., knots + 1, :, :]

    def trajectory(self, weights_in_sd: Floats, phases: int = STEPS) -> Points:
        """The mean shape's ``(phase, vertex, 3)`` beat in mm. Modes that are left out are 0."""
        weights = np.zeros(len(self.modes))
        weights[: len(weights_in_sd)] = weights_in_sd
        moves = self.transforms(weights, np.arange(phases) / phases)
        moved = self.mean_shape @ moves[:, :3, :3].swapaxes(1, 2) + moves[:, np.newaxis, :3, 3]
        return self.size_mm * moved


KIND = "motion model"
DEFAULT_MODEL_FILE = Path(__file__).with_name("motion_model.npz")


def save_model(model: MotionModel, path: str | Path) -> None:
    """Write a motion model as plain arrays in an ``.npz`` file."""
    save_arrays(path, KIND, asdict(model))


def load_model(path: str | Path) -> MotionModel:
    """Open a file from ``save_model`` or ``cardiotrack train motion``."""
    stored = open_arrays(path, KIND)
    try:
        return MotionModel(
            mean_shape=stored["mean_shape"],
            mean_steps=stored["mean_steps"],
            modes=stored["modes"],
            variances=stored["variances"],
            total_variance=float(stored["total_variance"]),
            size_mm=float(stored["size_mm"]),
            description=str(stored["description"]),
        )
    except KeyError as missing:
        raise InputError(f"The motion model {path} lacks its {missing}.") from None


@cache
def default_model() -> MotionModel:
    """The model that ships with the package, which has seen simulated hearts only."""
    return load_model(DEFAULT_MODEL_FILE)


LEAST_HEARTS = 3
_FLAT = 1e-3
"""A contour that extends less than this share of its size in some direction lies in a plane."""


def _on_model_time(trajectory: Points) -> Points:
    """The ``STEPS + 1`` contours of a cycle. One that stops early goes straight back to ED."""
    times = model_times(trajectory, 0, full_cycle=sizes_recur(ventricle_size(trajectory)))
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
    """Learn a motion model from three hearts or more.

    Parameters
    ----------
    trajectories
        Each heart's ``(phase, vertex, 3)`` endocardium in mm, from ED. Hearts may differ in phase
        count, and may stop at end-systole.
    kept_variance
        The share of the variance that the modes must hold.
    description
        What the model was trained on. Results quote it.
    """
    from sklearn.decomposition import PCA  # Slow to import, and tracking does not need it.

    _check(trajectories)
    ed_shapes = np.array([trajectory[0] for trajectory in trajectories])
    mean_shape, to_common = align_shapes(ed_shapes)
    steps = np.array(
        [
            _affine_steps(_on_model_time(similarity.apply(trajectory)))
            for trajectory, similarity in zip(trajectories, to_common, strict=True)
        ]
    )
    vectors = steps.reshape(len(steps), -1)
    total_variance = float(vectors.var(axis=0, ddof=1).sum())
    if total_variance < 1e-12:
        raise InputError("These hearts all move alike, so there is no variation to model.")
    pca = PCA(kept_variance if kept_variance < 1 else None, svd_solver="full").fit(vectors)
    return MotionModel(
        mean_shape=mean_shape,
        mean_steps=pca.mean_.reshape(steps.shape[1:]),
        modes=pca.components_.reshape(-1, *steps.shape[1:]),
        variances=pca.explained_variance_,
        total_variance=total_variance,
        size_mm=float(ventricle_size(ed_shapes).mean() / ventricle_size(mean_shape)),
        description=description or f"trained on {len(trajectories)} hearts",
    )
