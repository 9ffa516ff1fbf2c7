"""An echo as the shape fit takes it: the probe's frame, coarse frames, and feature maps."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.ndimage import binary_erosion, gaussian_filter

from cardiotrack.anatomy.vectors import any_perpendicular, unit, without_sign
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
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

_VOXELS_PER_DEPTH = {2: 140, 3: 80}
_BLUR = 0.009  # Of the depth: about a grain of speckle.
_DARKEST_SHARE = 0.2  # Of the phases.

ED, POOL, BRIGHTENING, SEEN = range(4)
"""The features, in units of the image's contrast.

``ED`` is the end-diastolic frame. ``POOL`` is a low percentile over time, which clears the cavity
of leaflets and trabeculae. ``BRIGHTENING`` is the change from ED to systole: it is positive where
the wall moves into the cavity, negative where the atrium follows the mitral ring down, and blind to
static clutter. ``SEEN`` is 1 within the sector.
"""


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


def _subsampled(sequence: xr.DataArray) -> xr.DataArray:
    """A few phases, coarsely."""
    most = _SECTOR_VOXELS[2 if sequence.sizes["z"] == 1 else 3]
    wanted = {"phase": _SECTOR_PHASES, "z": most, "y": most, "x": most}
    strides = {dim: max(sequence.sizes[dim] // count, 1) for dim, count in wanted.items()}
    return sequence.isel({dim: slice(None, None, step) for dim, step in strides.items()}).compute()


def find_sector(sequence: xr.DataArray) -> tuple[Array, Grid]:
    """A coarse mask of the scanned sector, and its grid."""
    coarse = _subsampled(sequence)
    sector = sector_mask(coarse.values)
    if sector.mean() < 0.02:
        raise InputError("The images show no echo sector in which to look for the ventricle.")
    return sector, grid_of(coarse)


def is_fan(sequence: xr.DataArray) -> bool:
    """Whether the picture fills a cone on a blank ground, as only echo does."""
    coarse = _subsampled(sequence)
    sector = sector_mask(coarse.values)
    if not 0.1 < sector.mean() < 0.9:
        return False
    ground = coarse.values[0][~sector].astype(float)
    is_blank = np.abs(ground - np.median(ground)) <= 0.02 * np.ptp(coarse.values[0].astype(float))
    return is_blank.mean() > 0.6 and find_beam(sector, grid_of(coarse)).is_known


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


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """``(z, y, x, feature)`` values on a grid whose coordinates are the beam's."""

    values: Floats
    grid: Grid

    @property
    def is_plane(self) -> bool:
        return self.grid.shape[1] == 1

    def at(self, local: Floats) -> Floats:
        """The nearest voxel's ``(feature, ...)`` values for ``(..., 3)`` points."""
        step = float(self.grid.spacing[0])
        flat = np.zeros(local.shape[:-1], np.int32)
        for axis, count in zip((2, 1, 0), self.grid.shape, strict=True):
            if count > 1:
                index = local[..., axis] / step + float(0.5 - self.grid.affine[axis, 3] / step)
                flat = flat * count + index.clip(0, count - 1).astype(np.int32)
        return np.moveaxis(self.values.reshape(-1, self.values.shape[-1]).take(flat, axis=0), -1, 0)


class CoarseEcho:
    """Every phase, blurred and coarse, beside the beam in which it was scanned."""

    def __init__(self, sequence: xr.DataArray, sector: tuple[Array, Grid], beam: Beam) -> None:
        self.beam = beam
        self.is_plane = sequence.sizes["z"] == 1
        self._step = 1 / _VOXELS_PER_DEPTH[2 if self.is_plane else 3]
        coarse = smooth(sequence, _BLUR * beam.depth_mm, spacing_mm=self._step * beam.depth_mm)
        self.frames, self.grid = coarse.values, grid_of(coarse)

        # Blur darkens the sector's edge, which would pass for the far side of a wall.
        mask, mask_grid = sector
        inside = sample(mask.astype(np.uint8), mask_grid, self.grid.centres()) > 0.5
        reach = np.ceil(1.5 * _BLUR * beam.depth_mm / self.grid.spacing[::-1]).astype(int)
        self.seen = binary_erosion(inside, np.ones(2 * reach + 1), border_value=1)
        self.contrast = float(self.frames[:, self.seen].std()) if self.seen.any() else 0.0
        if not self.contrast > 0:
            raise InputError("The images show nothing in which to look for the ventricle.")

    def sees(self, points: Points) -> Floats:
        """1 for LPS points within the sector, and 0 beyond it."""
        return sample(self.seen.view(np.uint8), self.grid, points, outside=0.0)

    def features(self, ed_phase: int | None = None, systole: Array | None = None) -> FeatureMaps:
        """The features for an ED phase and the phases of systole, or without them a first guess."""
        darkest = round(_DARKEST_SHARE * (len(self.frames) - 1))
        pool = np.partition(self.frames, darkest, axis=0)[darkest]
        if ed_phase is None:
            ed, brightening = pool, np.zeros_like(pool)
        else:
            ed = self.frames[ed_phase]
            brightening = self.frames[systole].mean(axis=0) - ed
            brightening = gaussian_filter(brightening, 1.0)
            # Half the weight of the still features, but never noise blown up to look like motion.
            brightening *= 0.5 / max(brightening[self.seen].std() / self.contrast, 0.05)
        grid = self._beam_grid()
        points = self.beam.to_lps(grid.centres())
        values = [sample(one, self.grid, points) / self.contrast for one in (ed, pool, brightening)]
        values.append(self.sees(points))
        return FeatureMaps(np.stack(values, axis=-1, dtype=np.float32), grid)

    def _beam_grid(self) -> Grid:
        """A grid that holds the sector, and a rim of voxels beyond it."""
        local = self.beam.to_local(self.grid.to_lps(np.argwhere(self.seen)[:, ::-1])) / self._step
        low, high = np.floor(local.min(axis=0)) - 2, np.ceil(local.max(axis=0)) + 2
        if self.is_plane:
            low[1] = high[1] = 0
        x, y, z = (high - low + 1).astype(int)
        return Grid.from_axes((z, y, x), self._step * np.eye(3), self._step * low)
