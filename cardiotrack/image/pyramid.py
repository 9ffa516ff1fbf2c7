"""The Gaussian pyramid: the same frames at several blurs, for tracking from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import dask
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.filters import GaussianResampler
from cardiotrack.image.grid import Grid
from cardiotrack.image.sector import sector_mask
from cardiotrack.image.sequence import grid_of, whole_phases

Scales = Sequence[tuple[float, float]]
"""Each level's ``(blur_mm, spacing_mm)``, coarsest first. A blur is a standard deviation."""

_SURVEYED_PHASES = 4
_SECTOR_SHARE = 0.96
"""A blurred voxel that draws less than this from inside the sector shows the sector's edge."""


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """Blurred ``(phase, z, y, x)`` frames, and which voxels are clear of the sector's edge."""

    frames: Array = field(repr=False)
    usable: Array = field(repr=False)
    grid: Grid = field(repr=False)
    blur_mm: float


class GaussianPyramid:
    """The filters that make each level from the next finer one, for volumes on one grid."""

    def __init__(self, grid: Grid, scales: Scales) -> None:
        self._blurs_mm = [blur_mm for blur_mm, _ in scales]
        self._fine_to_coarse: list[GaussianResampler] = []
        done_mm = 0.0
        for blur_mm, spacing_mm in reversed(scales):
            step = GaussianResampler(grid, np.sqrt(blur_mm**2 - done_mm**2), spacing_mm)
            self._fine_to_coarse.append(step)
            grid, done_mm = step.grid, blur_mm

    def blur(self, volume: Array) -> list[Floats]:
        """One ``(z, y, x)`` volume at every level, coarsest first."""
        blurred: list[Floats] = []
        for resample in self._fine_to_coarse:
            volume = resample(volume)
            blurred.insert(0, volume)
        return blurred

    def levels(self, phases: Sequence[Sequence[Array]], sector: Array) -> list[PyramidLevel]:
        """Gather each phase's ``blur`` into levels. ``sector`` marks the voxels that hold image."""
        frames = (np.stack(level) for level in zip(*phases, strict=True))
        usable = ((share > _SECTOR_SHARE).astype(np.uint8) for share in self.blur(sector))
        grids = (step.grid for step in reversed(self._fine_to_coarse))
        return list(map(PyramidLevel, frames, usable, grids, self._blurs_mm))


def build_pyramid(sequence: xr.DataArray, scales: Scales) -> list[PyramidLevel]:
    """Read an echo sequence into memory at several blurs, as bytes.

    Parameters
    ----------
    sequence
        A 2-D or 3-D sequence. Whatever lies outside its sector is marked unusable.
    scales
        Each level's ``(blur_mm, spacing_mm)``, coarsest first. No axis is made finer than it is.
    """
    surveyed = np.unique(np.linspace(0, len(sequence) - 1, _SURVEYED_PHASES).astype(int))
    survey = sequence.isel(phase=surveyed).values
    darkest = float(survey.min())
    # A few specular voxels must not squeeze the muscle into a few grey values.
    brightest = max(float(np.percentile(survey.ravel()[::7], 99.9)), np.nextafter(darkest, np.inf))
    pyramid = GaussianPyramid(grid_of(sequence), scales)

    def as_bytes(volume: Floats) -> Array:
        scaled = (volume - np.float32(darkest)) * np.float32(255 / (brightest - darkest))
        return np.clip(scaled + np.float32(0.5), 0, 255, out=scaled).astype(np.uint8)

    @dask.delayed
    def blur_phase(block: Array) -> list[Array]:
        return [as_bytes(volume) for volume in pyramid.blur(block[0])]

    phases = dask.compute(*map(blur_phase, whole_phases(sequence).to_delayed().ravel()))
    return pyramid.levels(phases, sector_mask(survey))
