"""Remove tags in the Fourier domain, and build the pseudo-anatomical image (paper, section 2.2)."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample

# Contraction moves a tag's peak by up to a third of its frequency, so the band ends below that.
_PASSED, _STOPPED = 0.3, 0.7


def remove_tags(frames: Array, grid: Grid, waves: Floats) -> Floats:
    """The low band of ``(..., z, y, x)`` images whose tags have ``waves``, in LPS tags per mm.

    Only frequencies along a tag direction are cut, so detail along the tags stays.
    """
    z, y, x = grid.shape
    cycles = np.meshgrid(fft.fftfreq(z), fft.fftfreq(y), fft.rfftfreq(x), indexing="ij")
    frequencies = np.stack(cycles[::-1], axis=-1) @ np.linalg.inv(grid.affine[:3, :3])
    shares = np.abs(frequencies @ waves.T) / np.sum(waves**2, axis=1)
    ramps = np.clip((shares - _PASSED) / (_STOPPED - _PASSED), 0, 1)
    band = np.prod(np.cos(ramps * np.pi / 2) ** 2, axis=-1).astype(np.float32)
    spectrum = fft.rfftn(np.asarray(frames, np.float32), axes=(-3, -2, -1))
    return fft.irfftn(spectrum * band, grid.shape, axes=(-3, -2, -1))


def pseudo_anatomical(detagged: Sequence[tuple[Floats, Grid]], grid: Grid) -> Floats:
    """The mean on ``grid`` of detagged volumes, each where it exists. NaN where none does."""
    # SimpleITK's Resample saves 1 ms a volume here, and its import costs 60 ms.
    points = grid.centres()
    values = np.array([sample(volume, own, points, outside=np.nan) for volume, own in detagged])
    with np.errstate(invalid="ignore"):
        return (np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)).astype(np.float32)
