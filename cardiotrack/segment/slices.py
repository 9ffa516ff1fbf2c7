"""MR slices as segmentation takes them: square windows of cine, or of the amplitude of tags."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.vectors import across
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of

OTHER, CAVITY, MYOCARDIUM, RIGHT_VENTRICLE = range(4)
"""The classes of the atlas, the mixture and the network, in the order of their channels."""
TISSUE_COUNT = 4

PIXEL_MM = 1.5
WINDOW = 96
"""The width in pixels of the images that the network was trained on. It fails on larger ones."""

_MOST_SLICES = 20
_MOTION_PHASES = 6


@dataclass(frozen=True, eq=False)
class SliceStack:
    """Parallel slices, with what is known of their view and their tags."""

    sequence: xr.DataArray
    short_axis: bool | None = None
    """None where the view is not known."""
    waves: Floats | None = None
    """For tagging, as in ``TaggedStack.waves``."""

    @property
    def stride(self) -> int:
        """Thin slices repeat each other, so of many only every second or third is read."""
        return -(-self.sequence.sizes["z"] // _MOST_SLICES)

    @property
    def grid(self) -> Grid:
        return grid_of(self.sequence[:, :: self.stride])

    def image(self, phase: int) -> Floats:
        volume = self.sequence.data[phase].compute().astype(np.float32)
        volume -= min(volume.min(), 0)  # Some pipelines store images about a mean of zero.
        if self.waves is not None:
            volume = tag_strength(volume, grid_of(self.sequence), self.waves)
        return volume[:: self.stride]

    def motion(self) -> Floats:
        """How much each voxel changes over the heartbeat, apart from the fading of tags."""
        count = self.sequence.sizes["phase"]
        if self.waves is None:
            phases = np.unique(np.linspace(0, count, _MOTION_PHASES, endpoint=False).astype(int))
            frames = self.sequence.data[phases, :: self.stride].compute()
            return frames.std(axis=0, dtype=np.float32)
        frames = self.sequence.data[[0, max(count // 3, 1)], :: self.stride].compute()
        first, later = frames.astype(np.float32)
        return _tag_change(first, later, _period(self.grid, self.waves))


def _period(grid: Grid, waves: Floats) -> Floats:
    """The tags' spacing in voxels along z, y and x."""
    period = 1 / np.linalg.norm(waves, axis=1).mean() / grid.spacing[::-1]
    period[0] *= period[0] > 2  # Thick slices each carry their own pattern.
    return period


def _tags(volume: Floats, period: Floats) -> Floats:
    return volume - ndimage.gaussian_filter(volume, 0.55 * period)


def _tag_change(first: Floats, later: Floats, period: Floats) -> Floats:
    """Where tags were and have moved or gone. Those that only fade still correlate."""
    first, later = _tags(first, period), _tags(later, period)
    power, later_power, shared = (
        ndimage.gaussian_filter(product, 0.6 * period)
        for product in (first**2, later**2, first * later)
    )
    correlation = np.clip(shared / (np.sqrt(power * later_power) + 1e-12), 0, 1)
    had_tags = power / (power + 0.25 * np.quantile(power, 0.75) + 1e-12)
    return (1 - correlation) * had_tags**2


def tag_strength(volume: Floats, grid: Grid, waves: Floats) -> Floats:
    """The tags' amplitude, by demodulation. Blood loses them in a frame or two, unlike muscle."""
    period = _period(grid, waves)
    tags, strength = _tags(volume, period), np.zeros_like(volume)
    z, y, x = np.ogrid[: len(volume), : volume.shape[1], : volume.shape[2]]
    for along_x, along_y, along_z in 2j * np.pi * waves @ grid.affine[:3, :3]:
        carrier = np.exp(along_z * z) * np.exp(along_y * y) * np.exp(along_x * x)
        strength += abs(ndimage.gaussian_filter(tags * carrier.astype("c8"), 0.36 * period))
    return strength


def plane_of(grid: Grid, z: int) -> Grid:
    _, rows, columns = grid.shape
    return grid.crop({"x": slice(0, columns), "y": slice(0, rows), "z": slice(z, z + 1)})


def window_grid(grid: Grid, centre: Points, pixel_mm: float) -> Grid:
    """Square windows in the planes of ``grid``, about the line through ``centre``."""
    steps = np.column_stack([pixel_mm * grid.directions[:, :2], grid.affine[:3, 2]])
    middle = grid.affine[:3, 3] + across(centre - grid.affine[:3, 3], grid.normal)
    origin = middle - (WINDOW - 1) / 2 * steps[:, :2].sum(axis=1)
    return Grid.from_axes((grid.shape[0], WINDOW, WINDOW), steps, origin)


def cut_windows(volume: Floats, grid: Grid, windows: Grid, *, order: int = 3) -> Floats:
    """Resample each slice to its window. Beyond the image its border pixels continue.

    SciPy takes 9 ms for ten slices, where importing SimpleITK alone takes 170 ms.
    """
    zoom = (windows.spacing / grid.spacing)[1::-1]
    start = grid.to_index(windows.affine[:3, 3])[1::-1]
    low = np.clip(start - 4, 0, np.array(grid.shape[1:]) - 1).astype(int)
    high = np.maximum(start + WINDOW * zoom + 4, low + 1).astype(int)
    part = volume[:, low[0] : high[0], low[1] : high[1]]
    if order:
        part = ndimage.gaussian_filter(part, (0, *0.4 * np.sqrt(np.maximum(zoom**2 - 1, 0))))
    shape = (WINDOW, WINDOW)
    return np.stack(
        [
            ndimage.affine_transform(plane, zoom, start - low, shape, order=order, mode="nearest")
            for plane in part
        ]
    )
