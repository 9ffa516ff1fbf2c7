"""How far the local tracker is trusted at each place (equation 14)."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.scene import Scene
from cardiotrack.image.filters import gradient_norm, smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.messages import InputError

_SPREAD = 2.0
"""In units. Unsmoothed, the weight of a point would flicker with the speckle under it."""


@dataclass(frozen=True)
class Weighting:
    """The settings of the combination."""

    balance: float = 0.5
    """0 is the global tracker, 1 the local one, and 0.5 the paper's weights."""
    exponent: float = 2.0
    backward: bool = True
    """Whether to track from both ends of the cycle as well, and blend."""
    phase_weighting: float = 0.0
    """The share of the local weight that has gone to the global tracker after a whole cycle."""

    def __post_init__(self) -> None:
        for name in ("balance", "phase_weighting"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise InputError(f"The {name.replace('_', ' ')} must lie from 0 to 1, not {value}.")
        if not 0 <= self.exponent < np.inf:
            raise InputError(f"The exponent must be 0 or more, not {self.exponent}.")

    def local_share(self, steepness: Floats, tracked_share: float = 0.0) -> Floats:
        if self.balance in (0, 1):
            return np.full_like(steepness, self.balance)
        weight = steepness**self.exponent * (1 - self.phase_weighting * tracked_share)
        return self.balance * weight / (self.balance * weight + (1 - self.balance) * (1 - weight))


@dataclass(frozen=True, eq=False)
class Steepness:
    """Each phase's gradient norm, scaled to run from 0 to 1."""

    frames: Floats
    grid: Grid

    def at(self, points: Points, phase: int) -> Floats:
        return sample(self.frames[phase], self.grid, points, outside=0)


def steepness_of(scene: Scene) -> Steepness:
    """The paper scales by the whole image's extremes. The sector's edge or one bright reflector
    would then hand the whole wall to the global tracker, so the wall's own range is used.
    """
    level = scene.levels[1]
    norms = gradient_norm(make_sequence(level.frames, level.grid.affine)) * level.usable
    spread = smooth(norms, _SPREAD * scene.unit_mm, spacing_mm=_SPREAD * scene.unit_mm)
    frames, grid = spread.values, grid_of(spread)
    on_wall = sample(
        frames[scene.ed_phase], grid, scene.contour.endo[scene.contour.template.is_wall]
    )
    lowest, highest = float(frames.min()), float(np.percentile(on_wall, 99))
    return Steepness(np.clip((frames - lowest) / (highest - lowest + 1e-6), 0, 1), grid)
