"""Carry contours and labels through an echo sequence with a peer's pairwise registration."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from benchmarks.peers import PEERS
from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of

_MARGIN_MM = 18.0
"""The same box as cardiotrack's."""


@dataclass(frozen=True)
class EchoPeer:
    name: str
    spacing_mm: float
    options: dict[str, Any] = field(default_factory=dict)
    stride: int = 1
    """Register every so many phases. Fewer steps drift less, but must reach further."""

    def _box(self, sequence: xr.DataArray, contour: Contour) -> tuple[Floats, Grid]:
        box = sequence.isel(grid_of(sequence).box_around(contour.endo, _MARGIN_MM))
        resampled = smooth(box, self.spacing_mm / 2, spacing_mm=self.spacing_mm)
        return resampled.values, grid_of(resampled)

    def _carry(self, frames: Floats, grid: Grid, phases: list[int], points: Points) -> list[Points]:
        """Where ``points`` of the first of ``phases`` are in each of the others."""
        axes = slice(int(grid.is_plane), 3)
        spacing, index, track = grid.spacing[::-1][axes], grid.to_index(points), []
        for first, second in pairwise(phases):
            shifts = PEERS[self.name](
                frames[first].squeeze(), frames[second].squeeze(), spacing, **self.options
            )
            position = index.T[::-1][axes]
            position += [
                ndimage.map_coordinates(part, position, order=1, mode="nearest")
                for part in np.moveaxis(shifts / spacing, -1, 0)
            ]
            track.append(grid.to_lps(index))
        return track

    def positions(self, sequence: xr.DataArray, contour: Contour) -> Points:
        """Chain a full cycle outwards from ED at phase 0 in both directions, which halves drift."""
        frames, grid = self._box(sequence, contour)
        count = len(frames)
        forwards = self._carry(frames, grid, [*range(count // 2 + 1)], contour.endo)
        backwards = self._carry(frames, grid, [0, *range(count - 1, count // 2, -1)], contour.endo)
        return np.array([contour.endo, *forwards, *backwards[::-1]])

    def labels(self, sequence: xr.DataArray, contour: Contour, ed_phase: int, phase: int) -> Array:
        """Pull the ED labels to ``phase``."""
        frames, grid = self._box(sequence, contour)
        steps = max(1, abs(phase - ed_phase) // self.stride)
        phases = np.linspace(phase, ed_phase, steps + 1).round().astype(int).tolist()
        image = grid_of(sequence)
        at_ed = self._carry(frames, grid, phases, image.centres().reshape(-1, 3))[-1]
        pulled = ndimage.map_coordinates(
            contour.labels.values, image.to_index(at_ed).T[::-1], order=0
        )
        return pulled.reshape(image.shape)


# Each peer's best of up to six settings on the tuning cases. 3-D SyN was too slow to tune.
IN_VOLUME = (
    EchoPeer("no motion", 1.5),
    EchoPeer("scikit-image ILK", 1.5, {"radius_mm": 4.5}),
    EchoPeer("scikit-image TV-L1", 1.5, {"attachment": 80}),
    EchoPeer("SimpleITK demons", 1.5, {"sigma_mm": 1.5}),
    EchoPeer("elastix B-splines", 1.5, {"grid_mm": 18, "steps": 100}),
    EchoPeer("ANTsPy SyN", 2.0, {"steps": (20, 10, 3)}),
)
SLOW = ("scikit-image TV-L1", "SimpleITK demons", "elastix B-splines", "ANTsPy SyN")
IN_PLANE = (
    EchoPeer("no motion", 1.0),
    EchoPeer("scikit-image ILK", 1.0, {"radius_mm": 7}),
    EchoPeer("scikit-image TV-L1", 1.0, {"attachment": 30}),
    EchoPeer("SimpleITK demons", 1.0, {"sigma_mm": 2.5}),
    EchoPeer("OpenCV DIS", 1.0, {"patch": 8}),
    EchoPeer("elastix B-splines", 1.0, {"grid_mm": 15, "steps": 100}, stride=2),
    EchoPeer("ANTsPy SyN", 1.0, {"flow_sigma": 5}, stride=2),
)
