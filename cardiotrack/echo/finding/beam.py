"""Where the probe is and which way it looks, from the shape of the scan's sector."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.anatomy.vectors import any_perpendicular, unit, without_sign
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sector import sector_mask
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError

_SECTOR_PHASES = 4
_SECTOR_VOXELS = {2: 300, 3: 48}  # Along an axis, by dimensions. Its outline needs no more.

_LEAST_TAPER = {2: 0.54, 3: 0.52}
"""A cone's centre of mass lies beyond this share of its length. A box's or a ball's does not.

By dimensions: a volume's box often cuts the sides off its pyramid."""

_OBLIQUE_HANDICAP = 0.03
"""Scanners store the beam along an image axis, so an oblique one needs the stronger taper."""

_TIP = 0.04  # The share of the sector's length whose centre is taken as the probe.


@dataclass(frozen=True, eq=False)
class Beam:
    """A frame with the probe at its origin and the sector's far end at ``z = 1``.

    Operators set the depth to fit the heart, so in this frame a child's ventricle and an adult's
    are of a size. A 2-D view lies in the plane ``y = 0``.
    """

    probe: Points
    axes: Floats
    """The x, y and z directions in LPS, as rows."""
    depth_mm: float
    is_known: bool = True
    """False where the image shows no sector, and the frame merely spans it."""

    def to_lps(self, local: Floats) -> Points:
        return self.probe + self.depth_mm * local @ self.axes

    def to_local(self, points: Points) -> Floats:
        return (points - self.probe) @ self.axes.T / self.depth_mm


def axes_along(direction: Floats, sideways: Floats) -> Floats:
    """Right-handed ``(..., 3, 3)`` rows, with z along ``direction`` and x nearest ``sideways``."""
    z = unit(direction)
    y = unit(np.cross(z, sideways))
    return np.stack([np.cross(y, z), y, z], axis=-2)


def _sketch(sequence: xr.DataArray) -> xr.DataArray:
    """A few phases, coarsely."""
    most = _SECTOR_VOXELS[2 if sequence.sizes["z"] == 1 else 3]
    wanted = {"phase": _SECTOR_PHASES, "z": most, "y": most, "x": most}
    strides = {dim: max(sequence.sizes[dim] // count, 1) for dim, count in wanted.items()}
    return sequence.isel({dim: slice(None, None, step) for dim, step in strides.items()}).compute()


def find_sector(sequence: xr.DataArray) -> tuple[Array, Grid]:
    """A coarse mask of the scanned sector, and its grid."""
    sketch = _sketch(sequence)
    sector = sector_mask(sketch.values)
    if sector.mean() < 0.02:
        raise InputError("The images show no echo sector in which to look for the ventricle.")
    return sector, grid_of(sketch)


def is_fan(sequence: xr.DataArray) -> bool:
    """Whether the picture fills a cone on a blank ground, as only echo does."""
    sketch = _sketch(sequence)
    sector = sector_mask(sketch.values)
    if not 0.1 < sector.mean() < 0.9:
        return False
    ground = sketch.values[0][~sector].astype(float)
    is_blank = np.abs(ground - np.median(ground)) <= 0.02 * np.ptp(sketch.values[0].astype(float))
    return is_blank.mean() > 0.6 and find_beam(sector, grid_of(sketch)).is_known


def find_beam(sector: Array, grid: Grid) -> Beam:
    """The beam of a ``(z, y, x)`` sector mask: the direction in which it widens like a cone."""
    points = grid.to_lps(np.argwhere(sector)[:, ::-1])
    dimensions = 2 if grid.is_plane else 3
    principal = np.linalg.eigh(np.cov(points.T))[1].T[-dimensions:]
    lines = np.concatenate([grid.directions.T[:dimensions], principal])
    along = points @ lines.T
    taper = (along.mean(axis=0) - along.min(axis=0)) / np.ptp(along, axis=0)
    handicap = np.repeat([0, _OBLIQUE_HANDICAP], dimensions)
    best = np.argmax(np.abs(taper - 0.5) - handicap)
    is_known = abs(taper[best] - 0.5) > _LEAST_TAPER[dimensions] - 0.5
    # Without a sector, take the beam to run down a picture's rows or through a volume's slices.
    direction = lines[best] * np.sign(taper[best] - 0.5) if is_known else lines[dimensions - 1]
    depths = points @ direction
    depth = float(np.ptp(depths))
    tip = points[depths <= depths.min() + _TIP * depth].mean(axis=0)
    probe = tip - direction * (tip @ direction - depths.min())
    return Beam(probe, axes_along(direction, sideways_of(direction, grid)), depth, bool(is_known))


def sideways_of(direction: Floats, grid: Grid) -> Floats:
    """A direction across another that does not depend on the order in which voxels are stored."""
    if grid.is_plane:
        return without_sign(np.cross(grid.normal, direction))
    return any_perpendicular(direction)
