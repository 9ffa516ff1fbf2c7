"""Gaussian smoothing and gradients, of one volume or lazily of a sequence."""

from functools import partial

import numpy as np
import xarray as xr
from numba import njit
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, vector_field, whole_phases

_NARROWEST_SIGMA = 0.3
"""In voxels. A narrower Gaussian falls between the voxels that it should interpolate."""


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
