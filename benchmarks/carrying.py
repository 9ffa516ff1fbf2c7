"""Carry points and labels through a sequence with a peer's registration of two phases."""

from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from benchmarks.peers import PEERS, slice_by_slice
from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of

_MARGIN_MM = 18.0
"""Around the heart, as cardiotrack's own box has."""


@dataclass(frozen=True)
class Peer:
    name: str
    options: dict[str, Any] = field(default_factory=dict)
    spacing_mm: float = 0.0
    """Finer images are blurred and resampled to this. 0 leaves them as acquired."""
    stride: int = 1
    """Register every so many phases. Fewer steps drift less, but must reach further."""
    by_slice: bool = False

    def __str__(self) -> str:
        return f"{self.name}, {self.spacing_mm:g} mm" if self.spacing_mm else self.name

    def warm_up(self, ndim: int) -> None:
        """Run once on a tiny image, so that no import is timed."""
        image = np.random.default_rng(0).random(
            (32, 32) if self.by_slice or ndim == 2 else [16] * 3
        )
        quick = {"steps": 1} if self.name == "elastix B-splines" else {}
        PEERS[self.name](image, image, [3.0] * image.ndim, **quick)

    def points(
        self, sequence: xr.DataArray, contour: Contour, phases: list[int], points: Points
    ) -> list[Points]:
        """Where ``points`` of the first of ``phases`` are in each of the others."""
        frames, grid = self._box(sequence[phases], contour)
        register = partial(PEERS[self.name], **self.options)
        register = slice_by_slice(register) if self.by_slice else register
        axes = slice(int(grid.is_plane), 3)
        spacing, index, track = grid.spacing[::-1][axes], grid.to_index(points), []
        for first, second in pairwise(frames):
            shifts = register(first.squeeze(), second.squeeze(), spacing)
            position = index.T[::-1][axes]
            position += [
                ndimage.map_coordinates(part, position, order=1, mode="nearest")
                for part in np.moveaxis(shifts / spacing, -1, 0)
            ]
            track.append(grid.to_lps(index))
        return track

    def cycle(self, sequence: xr.DataArray, contour: Contour) -> Points:
        """The endocardium, chained outwards from phase 0 in both directions, which halves drift."""
        count, carry = len(sequence), partial(self.points, sequence, contour, points=contour.endo)
        forwards = carry([*range(count // 2 + 1)])
        backwards = carry([0, *range(count - 1, count // 2, -1)])
        return np.array([contour.endo, *forwards, *backwards[::-1]])

    def labels(self, sequence: xr.DataArray, contour: Contour, ed_phase: int, phase: int) -> Array:
        """The contour's labels, pulled to ``phase`` with linear interpolation."""
        steps = max(1, abs(phase - ed_phase) // self.stride)
        phases = np.linspace(phase, ed_phase, steps + 1).round().astype(int).tolist()
        grid, at_ed = grid_of(sequence), contour.labels.values
        box = _box_of(sequence, contour)
        centres = grid.crop(box).centres()
        carried = self.points(sequence, contour, phases, centres.reshape(-1, 3))[-1]
        sources, values = grid.to_index(carried).T[::-1], np.unique(at_ed)
        shares = [
            ndimage.map_coordinates(1.0 * (at_ed == value), sources, order=1, mode="nearest")
            for value in values
        ]
        pulled, inside = at_ed.copy(), tuple(box[axis] for axis in "zyx")
        pulled[inside] = values[np.argmax(shares, axis=0)].reshape(centres.shape[:-1])
        return pulled

    def _box(self, sequence: xr.DataArray, contour: Contour) -> tuple[Floats, Grid]:
        box = sequence.isel(_box_of(sequence, contour))
        if self.spacing_mm:
            box = smooth(box, self.spacing_mm / 2, spacing_mm=self.spacing_mm)
        return box.values, grid_of(box)


def _box_of(sequence: xr.DataArray, contour: Contour) -> dict[str, slice]:
    outer = contour.endo if contour.epi is None else contour.epi
    return grid_of(sequence).box_around(outer, _MARGIN_MM)
