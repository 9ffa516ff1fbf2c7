"""The same frames at several blurs, for tracking from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass

import dask
import numpy as np
import xarray as xr

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sector import sector_mask
from cardiotrack.image.sequence import grid_of

_SURVEYED_PHASES = 4
_SECTOR_SHARE = 0.96
"""A blurred voxel that draws less than this from inside the sector shows the sector's edge."""


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """Blurred ``(phase, z, y, x)`` frames as bytes, and the voxels that are clear of the edge."""

    frames: Array
    usable: Array
    grid: Grid
    blur_mm: float

    @property
    def lps_to_index(self) -> Floats:
        return np.linalg.inv(self.grid.affine)[:3].astype(np.float32)


def _as_bytes(block: Floats, darkest: float, brightest: float) -> Array:
    scaled = (block - np.float32(darkest)) * np.float32(255 / (brightest - darkest))
    return np.clip(scaled + np.float32(0.5), 0, 255, out=scaled).astype(np.uint8)


def _blurred(sequence: xr.DataArray, scales: Sequence[tuple[float, float]]) -> list[xr.DataArray]:
    """Each level is made from the next finer one, which is far less work than the original."""
    levels, done = [], 0.0
    for blur, spacing in reversed(scales):
        sequence = smooth(sequence, np.sqrt(blur**2 - done**2), spacing_mm=spacing)
        levels.append(sequence)
        done = blur
    return levels[::-1]


def build_pyramid(
    sequence: xr.DataArray, scales: Sequence[tuple[float, float]]
) -> list[PyramidLevel]:
    """Read a sequence into a level for each ``(blur_mm, spacing_mm)``, coarsest first."""
    surveyed = np.unique(np.linspace(0, len(sequence) - 1, _SURVEYED_PHASES).astype(int))
    survey = sequence.isel(phase=surveyed).values
    sector = sector_mask(survey)
    darkest = float(survey.min())
    # A few specular voxels must not squeeze the muscle into a few grey values.
    brightest = max(float(np.percentile(survey.ravel()[::7], 99.9)), np.nextafter(darkest, np.inf))
    images = _blurred(sequence, scales)
    masks = _blurred(sequence.isel(phase=[0]).copy(data=sector[np.newaxis]), scales)
    frames, shares = dask.compute(
        [image.data.map_blocks(_as_bytes, darkest, brightest, dtype=np.uint8) for image in images],
        [mask.data[0] for mask in masks],
    )
    return [
        PyramidLevel(voxels, (share > _SECTOR_SHARE).astype(np.uint8), grid_of(image), blur)
        for voxels, share, image, (blur, _) in zip(frames, shares, images, scales, strict=True)
    ]
