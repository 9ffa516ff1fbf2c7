"""Read a mask's border between its voxels."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid

_RAY_STEPS = 96


@dataclass(frozen=True, eq=False)
class Border:
    """A smooth field that is positive inside a mask, which must not touch its grid's edge."""

    field: Floats
    grid: Grid

    @classmethod
    def of(cls, mask: Array, grid: Grid, towards_apex: Floats | None = None) -> "Border":
        axis = thick_axis(grid)
        if axis is None:
            # Just enough blur to take the steps out of the voxels.
            return cls(ndimage.gaussian_filter(mask - np.float32(0.5), 0.6), grid)
        slope = 0.0 if towards_apex is None else float(towards_apex @ grid.directions[:, axis])
        pixel = np.delete(grid.spacing, axis)[::-1]
        field = _between_slices(np.moveaxis(mask, 2 - axis, 0), pixel, slope)
        return cls(np.moveaxis(field, 0, 2 - axis), grid)

    def cast(self, origin: Points, rays: Floats) -> Points:
        """Where ``(..., 3)`` rays from ``origin`` last leave the mask."""
        start = self.grid.to_index(origin)
        heading = self.grid.to_index(origin + rays) - start
        if self.grid.is_plane:
            start[2] = heading[..., 2] = 0
        room = np.where(heading > 0, self.grid.size - 1 - start, start)
        reach = (room / np.maximum(np.abs(heading), 1e-12))[..., : 3 - self.grid.is_plane].min(-1)
        step = reach[..., np.newaxis] / (_RAY_STEPS - 1)
        index = start + (step * np.arange(_RAY_STEPS))[..., np.newaxis] * heading[..., None, :]
        values = ndimage.map_coordinates(
            self.field, np.moveaxis(index, -1, 0)[::-1], order=1, mode="nearest"
        )
        values[..., 0] = np.maximum(values[..., 0], 1e-6)
        last = _RAY_STEPS - 2 - (values[..., -2::-1] > 0).argmax(axis=-1, keepdims=True)
        inside, outside = (np.take_along_axis(values, last + n, axis=-1) for n in (0, 1))
        return origin + rays * step * (last + inside / (inside - np.minimum(outside, 0)))


def _between_slices(mask: Array, pixel: Floats, apex_slope: float) -> Floats:
    """Each slice's signed distance to its outline. Interpolating it blends the outlines."""
    filled = np.flatnonzero(mask.any(axis=(1, 2)))
    field = np.full(mask.shape, -length(pixel * mask.shape[1:]), np.float32)
    for n in filled:
        inward = ndimage.distance_transform_edt(mask[n], pixel)
        outward = ndimage.distance_transform_edt(~mask[n], pixel)
        field[n] = np.where(mask[n], inward - pixel.min() / 2, pixel.min() / 2 - outward)
    for end, step in ((filled[0], -1), (filled[-1], 1)):
        if step * apex_slope > 0.8:
            field[end + step] = field[end] - 1.2 * field[end].max()  # A tip beyond the last slice.
        else:
            field[end + step] = -np.abs(field[end])  # A flat end, half a slice further.
    return field
