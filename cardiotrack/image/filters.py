"""Gaussian smoothing, gradients, and the pyramid on which tracking runs from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import dask
import numpy as np
import xarray as xr
from numba import njit
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sector import sector_mask
from cardiotrack.image.sequence import grid_of, vector_field, whole_phases

_NARROWEST_SIGMA = 0.3
"""In voxels. A narrower Gaussian falls between the voxels that it should interpolate."""
Scales = Sequence[tuple[float, float]]
"""Each level's ``(blur_mm, spacing_mm)``, coarsest first. A blur is a standard deviation."""

_SURVEYED_PHASES = 4
_SECTOR_SHARE = 0.96
"""A blurred voxel that draws less than this from inside the sector shows the sector's edge."""


def gaussian_matrix(count: int, positions: Floats, sigma: float) -> Floats:
    """The weights that smooth ``count`` samples and read them at fractional ``positions``."""
    distance = (np.arange(count) - positions[:, np.newaxis]) / max(sigma, _NARROWEST_SIGMA)
    weights = np.exp(-0.5 * distance**2, out=np.zeros_like(distance), where=np.abs(distance) <= 3)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@njit(nogil=True, cache=True, fastmath=True)
def _filter_middle_axis(values: Floats, weights: Floats) -> Floats:
    filtered = np.zeros((values.shape[0], len(weights), values.shape[2]), np.float32)
    for row in range(len(weights)):
        for tap in range(weights.shape[1]):
            weight = weights[row, tap]
            if weight != 0:
                for outer in range(values.shape[0]):
                    source, target = values[outer, tap], filtered[outer, row]
                    for inner in range(len(source)):
                        target[inner] += weight * source[inner]
    return filtered


def filter_volume(volume: Array, matrices: list[Floats]) -> Floats:
    """Apply a matrix along each of the leading axes of ``volume``."""
    filtered: Floats = np.ascontiguousarray(volume, np.float32)
    for axis, matrix in enumerate(matrices):
        before, count, after = filtered.shape[:axis], matrix.shape[1], filtered.shape[axis + 1 :]
        if after:
            rows = filtered.reshape(int(np.prod(before)), count, -1)
            filtered = _filter_middle_axis(rows, matrix)
        else:
            filtered = filtered.reshape(-1, count) @ matrix.T
        filtered = filtered.reshape(*before, len(matrix), *after)
    return filtered


class GaussianResampler:
    """Blurs ``(z, y, x)`` volumes, and resamples the axes that are finer than ``spacing_mm``.

    ``grid`` is the output's. Its corner voxels are those of the input.
    """

    def __init__(self, source: Grid, sigma_mm: float, spacing_mm: float) -> None:
        self._matrices, strides = [], []
        for size, spacing in zip(source.shape, source.spacing[::-1], strict=True):
            last = size - 1
            count = min(last, int(np.ceil(last * spacing / max(spacing_mm, spacing)))) + 1
            # Between voxels a narrow Gaussian would snap to the nearest one.
            sigma = max(sigma_mm / spacing, 0.5 if count < size else 0)
            self._matrices.append(gaussian_matrix(size, np.linspace(0, last, count), sigma))
            strides.append(last / (count - 1) if last else 1)
        z, y, x = (len(matrix) for matrix in self._matrices)
        self.grid = Grid((z, y, x), source.affine * [*strides[::-1], 1])

    def __call__(self, volume: Array) -> Floats:
        return filter_volume(volume, self._matrices)


def smooth(sequence: xr.DataArray, sigma_mm: float, *, spacing_mm: float = 0.0) -> xr.DataArray:
    """Lazily blur each phase, and resample the axes whose voxels are finer than ``spacing_mm``."""
    resample = GaussianResampler(grid_of(sequence), sigma_mm, spacing_mm)
    lazy = whole_phases(sequence).map_blocks(
        lambda block: resample(block[0])[np.newaxis],
        chunks=(1, *resample.grid.shape),
        meta=np.empty((0,) * 4, np.float32),
    )
    coords = dict(sequence.coords)
    for axis, count in zip("zyx", resample.grid.shape, strict=True):
        coords[axis] = np.linspace(sequence[axis].values[0], sequence[axis].values[-1], count)
    return xr.DataArray(lazy, dims=sequence.dims, coords=coords, attrs=sequence.attrs)


def blur(volume: Array, grid: Grid, sigma_mm: float) -> Floats:
    """Smooth the last three axes by a Gaussian. Slices too far apart for it stay unmixed."""
    sigmas = np.where(sigma_mm > _NARROWEST_SIGMA * grid.spacing, sigma_mm / grid.spacing, 0)[::-1]
    return ndimage.gaussian_filter(
        volume, sigmas, axes=(-3, -2, -1), output=np.float32, mode="nearest", truncate=3
    )


def image_gradients(volume: Array, grid: Grid) -> Floats:
    """The ``(..., z, y, x, 3)`` gradients of ``(..., z, y, x)`` intensities, per mm along LPS."""
    axes = np.flatnonzero(grid.size > 1)
    values = volume.astype(np.float32, copy=False)
    per_voxel = np.empty((len(axes), *volume.shape), np.float32)
    for row, axis in enumerate(axes):
        per_voxel[row] = np.gradient(values, axis=-1 - axis)
    # The pseudo-inverse keeps the gradient of a single slice in its plane.
    voxels_per_mm = np.linalg.pinv(grid.affine[:3, axes]).astype(np.float32)
    return np.moveaxis(np.tensordot(voxels_per_mm.T, per_voxel, 1), 0, -1)


def gradients(sequence: xr.DataArray) -> xr.DataArray:
    """The spatial gradient of each phase, by central differences.

    Parameters
    ----------
    sequence
        A 2-D or 3-D sequence, or a crop of one, with any chunks.

    Returns
    -------
    A lazy ``(phase, z, y, x, xyz)`` array, a chunk a phase, in grey values per mm along the
    patient's LPS axes. A 2-D view's gradient lies in its plane.

    Examples
    --------
    >>> import cardiotrack as ct
    >>> ramp = np.broadcast_to(np.arange(5), (2, 1, 4, 5))
    >>> sequence = ct.make_sequence(ramp, np.diag([0.5, 1, 1, 1]))
    >>> ct.gradients(sequence).isel(phase=0, z=0, y=1, x=2).values.tolist()
    [2.0, 0.0, 0.0]
    """
    of_phase = partial(image_gradients, grid=grid_of(sequence))
    return vector_field(of_phase, [sequence], name="gradients", units="1/mm")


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
        scaled = volume - np.float32(darkest)
        scaled *= np.float32(255 / (brightest - darkest))
        scaled += np.float32(0.5)
        return np.clip(scaled, 0, 255, out=scaled).astype(np.uint8)

    @dask.delayed
    def blur_phase(block: Array) -> list[Array]:
        return [as_bytes(volume) for volume in pyramid.blur(block[0])]

    phases = dask.compute(*map(blur_phase, whole_phases(sequence).to_delayed().ravel()))
    return pyramid.levels(phases, sector_mask(survey))
