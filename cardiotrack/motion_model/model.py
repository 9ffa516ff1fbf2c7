"""A statistical model of the ventricle's affine motion (equations 4 to 7 of the echo paper)."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats, Points
from cardiotrack.motion_model.timing import STEPS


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
