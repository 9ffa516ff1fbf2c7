"""Lucas-Kanade flow between two phases, from coarse to fine, on a lattice of windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import filter_volume, gaussian_matrix
from cardiotrack.image.grid import Grid
from cardiotrack.image.pyramid import PyramidLevel
from cardiotrack.image.sampling import sample
from cardiotrack.registration.flow_equation import flow_systems, window_offsets

_WARPS = 2
_DAMPING = 0.01
"""The pull towards the previous estimate, as a share of the mean tensor. Where a window shows
nothing in some direction, the coarser level's flow stands."""


@dataclass(frozen=True, eq=False)
class FlowField:
    """The displacement in mm from one phase to another, shaped ``(3, z, y, x)`` on a lattice."""

    flow: Floats
    confidence: Floats
    """From 0, where a window shows nothing or does not match, towards 1."""
    lattice: Grid

    def at(self, points: Points) -> Floats:
        return np.stack([sample(part, self.lattice, points) for part in self.flow], axis=-1)

    def forwards(self, points: Points) -> Points:
        return points + self.at(points)

    def backwards(self, points: Points) -> Points:
        """Where the tissue at ``points`` came from."""
        return points - self.at(points - self.at(points - self.at(points)))


@njit(nogil=True, cache=True, fastmath=True)
def _solve(systems: Floats, previous: Floats, damping: float) -> Floats:
    """Cramer's rule on rows of nine tensor entries and three targets."""
    flow = np.empty_like(previous)
    for n in range(len(systems)):
        row = systems[n]
        a, b, c, d, e, f = (
            row[0] + damping,
            row[1],
            row[2],
            row[4] + damping,
            row[5],
            row[8] + damping,
        )
        x = row[9] + damping * previous[n, 0]
        y = row[10] + damping * previous[n, 1]
        z = row[11] + damping * previous[n, 2]
        xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
        yy, yz, zz = a * f - c * c, b * c - a * e, a * d - b * b
        determinant = a * xx + b * xy + c * xz
        flow[n, 0] = (xx * x + xy * y + xz * z) / determinant
        flow[n, 1] = (xy * x + yy * y + yz * z) / determinant
        flow[n, 2] = (xz * x + yz * y + zz * z) / determinant
    return flow


def lucas_kanade(
    levels: Sequence[PyramidLevel],
    phases: tuple[int, int],
    lattice: Grid,
    *,
    window_mm: float,
    band: Array | None = None,
) -> FlowField:
    """Solve ``R v = e`` (equation 3) in a Gaussian window around each node of ``lattice``.

    ``window_mm`` is the window's standard deviation, which widens on levels blurred by more than
    half of it. Only the nodes in the boolean ``band`` read the images.
    """
    active = np.flatnonzero(np.ones(lattice.shape, bool) if band is None else band)
    centres = lattice.centres().reshape(-1, 3)
    cell_mm = float(lattice.spacing[0])
    flow = np.zeros(centres.shape, np.float32)
    cells = np.zeros((len(centres), 13), np.float32)
    for level in levels:
        count = int(np.clip(round(cell_mm / level.grid.spacing[:2].max()), 1, 6))
        offsets = window_offsets(level.grid, cell_mm, count)
        sigma = max(window_mm, 2 * level.blur_mm) / cell_mm
        window = [
            gaussian_matrix(size, np.arange(size, dtype=float), sigma) for size in lattice.shape
        ]
        for _ in range(_WARPS):
            own = flow_systems(level, phases, centres[active], flow[active], offsets)
            cells[active] = np.column_stack([own.tensors.reshape(-1, 9), own.targets, own.mismatch])
            systems = filter_volume(cells.reshape(*lattice.shape, -1), window).reshape(cells.shape)
            strength = systems[:, 0] + systems[:, 4] + systems[:, 8]
            damping = _DAMPING * float(strength[active].mean()) + 1e-9
            flow = _solve(systems, flow, damping)
    # The mismatch that a shift by the level's blur would cause, against the mismatch that is left.
    signal = strength * level.blur_mm**2
    confidence = signal / (signal + systems[:, 12] + 10 * damping * level.blur_mm**2)
    by_component = np.ascontiguousarray(flow.T).reshape(3, *lattice.shape)
    return FlowField(by_component, confidence.reshape(lattice.shape), lattice)
