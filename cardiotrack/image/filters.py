"""Lazy Gaussian smoothing and gradients, a dask task a phase."""

import numpy as np
import xarray as xr
from numba import njit
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of

_NARROWEST_SIGMA = 0.3
"""In voxels. A narrower Gaussian falls between the voxels that it should interpolate."""


def gaussian_matrix(count: int, positions: Floats, sigma: float) -> Floats:
    """The weights that smooth ``count`` samples and read them at fractional ``positions``."""
    distance = (np.arange(count) - positions[:, np.newaxis]) / max(sigma, _NARROWEST_SIGMA)
    weights = np.where(np.abs(distance) <= 3, np.exp(-0.5 * distance**2), 0)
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


def _filter_phase(block: Array, matrices: list[Floats]) -> Floats:
    return filter_volume(block[0], matrices)[np.newaxis]


def _by_phase(sequence: xr.DataArray) -> xr.DataArray:
    return sequence.chunk({"phase": 1, "z": -1, "y": -1, "x": -1})


def smooth(sequence: xr.DataArray, sigma_mm: float, *, spacing_mm: float = 0.0) -> xr.DataArray:
    """Blur each phase, and resample the axes whose voxels are finer than ``spacing_mm``."""
    coords, matrices = {}, []
    for axis, spacing in zip("zyx", grid_of(sequence).spacing[::-1], strict=True):
        stored = sequence.coords[axis].values
        last = len(stored) - 1
        count = min(last, int(np.ceil(last * spacing / max(spacing_mm, spacing)))) + 1
        positions = np.linspace(0, last, count)
        coords[axis] = np.linspace(stored[0], stored[-1], count)
        # Between voxels a narrow Gaussian would snap to the nearest one.
        sigma = max(sigma_mm / spacing, 0.5 if count <= last else 0)
        matrices.append(gaussian_matrix(len(stored), positions, sigma))
    lazy = _by_phase(sequence).data.map_blocks(
        _filter_phase,
        matrices=matrices,
        chunks=(1, *(len(matrix) for matrix in matrices)),
        meta=np.empty((0,) * 4, np.float32),
    )
    kept = {name: coord for name, coord in sequence.coords.items() if name not in coords}
    return xr.DataArray(lazy, dims=sequence.dims, coords=kept | coords, attrs=sequence.attrs)


def _gradient_norm(block: Array, spacing: Floats) -> Floats:
    squares = np.zeros(block.shape, np.float32)
    for axis, step in enumerate(spacing[::-1], start=1):
        if block.shape[axis] > 1:
            squares += np.gradient(block.astype(np.float32), float(step), axis=axis) ** 2
    return np.sqrt(squares)


def gradient_norm(sequence: xr.DataArray) -> xr.DataArray:
    """The steepness of each phase's intensity, per mm."""
    lazy = _by_phase(sequence).data.map_blocks(
        _gradient_norm, spacing=grid_of(sequence).spacing, meta=np.empty((0,) * 4, np.float32)
    )
    return sequence.copy(data=lazy)


def blur(volume: Array, grid: Grid, sigma_mm: float) -> Floats:
    """Smooth the last three axes by a Gaussian. Slices too far apart for it stay unmixed."""
    sigmas = np.where(sigma_mm > 0.3 * grid.spacing, sigma_mm / grid.spacing, 0)[::-1]
    return ndimage.gaussian_filter(
        volume, sigmas, axes=(-3, -2, -1), output=np.float32, mode="nearest", truncate=3
    )
