"""The sequence, reduced to the few coarse pictures in which the ventricle is sought."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.ndimage import binary_erosion, gaussian_filter

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.echo.finding.beam import Beam
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError

_VOXELS_PER_DEPTH = {2: 140, 3: 80}
_BLUR = 0.009  # Of the depth: about a grain of speckle.
_DARKEST_SHARE = 0.2  # Of the phases.

ED, POOL, BRIGHTENING, SEEN = range(4)
"""The cues, in units of the image's contrast.

``ED`` is the end-diastolic frame. ``POOL`` is each place at its darkest, which clears the cavity of
leaflets and trabeculae. ``BRIGHTENING`` is the change from ED to systole: it is positive where the
wall moves into the cavity, negative where the atrium follows the mitral ring down, and blind to
static clutter. ``SEEN`` is 1 within the sector.
"""


@dataclass(frozen=True, eq=False)
class Cues:
    """``(z, y, x, cue)`` values on a grid whose coordinates are the beam's."""

    values: Floats
    grid: Grid

    @property
    def is_plane(self) -> bool:
        return self.grid.shape[1] == 1

    def at(self, local: Floats) -> Floats:
        """The nearest voxel's cues for ``(..., 3)`` points, with the cue as the first axis."""
        step = float(self.grid.spacing[0])
        flat = np.zeros(local.shape[:-1], np.int32)
        for axis, count in zip((2, 1, 0), self.grid.shape, strict=True):
            if count > 1:
                index = local[..., axis] / step + float(0.5 - self.grid.affine[axis, 3] / step)
                flat = flat * count + index.clip(0, count - 1).astype(np.int32)
        return np.moveaxis(self.values.reshape(-1, self.values.shape[-1]).take(flat, axis=0), -1, 0)


class Scene:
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

    def cues(self, ed_phase: int | None = None, systole: Array | None = None) -> Cues:
        """The cues for an ED phase and the phases of systole, or without them a first guess."""
        darkest = round(_DARKEST_SHARE * (len(self.frames) - 1))
        pool = np.partition(self.frames, darkest, axis=0)[darkest]
        if ed_phase is None:
            ed, brightening = pool, np.zeros_like(pool)
        else:
            ed = self.frames[ed_phase]
            brightening = self.frames[systole].mean(axis=0) - ed
            brightening = gaussian_filter(brightening, 1.0)
            # Half the weight of the still cues, but never noise blown up to look like motion.
            brightening *= 0.5 / max(brightening[self.seen].std() / self.contrast, 0.05)
        grid = self._beam_grid()
        points = self.beam.to_lps(grid.centres())
        values = [sample(cue, self.grid, points) / self.contrast for cue in (ed, pool, brightening)]
        values.append(self.sees(points))
        return Cues(np.stack(values, axis=-1, dtype=np.float32), grid)

    def _beam_grid(self) -> Grid:
        """A grid that holds the sector, and a rim of voxels beyond it."""
        local = self.beam.to_local(self.grid.to_lps(np.argwhere(self.seen)[:, ::-1])) / self._step
        low, high = np.floor(local.min(axis=0)) - 2, np.ceil(local.max(axis=0)) + 2
        if self.is_plane:
            low[1] = high[1] = 0
        x, y, z = (high - low + 1).astype(int)
        return Grid.from_axes((z, y, x), self._step * np.eye(3), self._step * low)
