"""Remove an image's tags (paper, section 2.2), and draw synthetic ones on the wall (figure 5)."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import fft

from cardiotrack.anatomy.vectors import across, length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.mr.weights import wall_of
from cardiotrack.result.dataset import contour_of, deformation_of

# Contraction moves a tag's peak by up to a third of its frequency, so the band ends below that.
_PASSED, _STOPPED = 0.3, 0.7

_LINES_ACROSS = 11  # Over the ventricle's width, where there are no real tags to copy.
_POINTS_A_TAG = 6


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


def _match_tags(
    wave: Floats, normal: Floats, points: Points, values: Array
) -> tuple[Floats, float]:
    """The wave near ``wave`` that best fits the tags, and where in its cycle their dark lines lie.

    A spectrum's peak is known only to a bin, which would put the outermost lines a pixel off.
    """
    longer, turned = np.meshgrid(*[np.linspace(-0.05, 0.05, 21)] * 2)
    waves = np.outer(1 + longer, wave) + np.outer(turned, np.cross(normal, wave))
    harmonics = np.exp(2j * np.pi * waves @ points.T) @ (values - values.mean())
    best = abs(harmonics).argmax()
    return waves[best], float(np.angle(-harmonics[best]) / (2 * np.pi))


def deformed_grid(
    result: xr.Dataset, plane: Grid, *, waves: Floats | None = None, ed_image: Array | None = None
) -> Points:
    """Lines drawn on the wall in the slice ``plane`` at ED, as they lie in every phase.

    They are ``(phase, point, 3)`` LPS positions, with NaN between lines. ``waves`` are the lines'
    normals in lines per mm, as a tagged stack's; by default the grid is square. With the slice's
    tagged ``ed_image``, the lines start on its tags, so that any gap later is a tracking error.
    """
    wall = wall_of(contour_of(result))
    _, muscle = wall.masks(plane)
    if waves is None:
        waves = plane.directions.T[:2] * _LINES_ACROSS / np.ptp(wall.epi @ plane.directions[:, 0])
    in_plane = across(waves, plane.normal)
    crossing = in_plane[length(in_plane) > 0.3 * length(waves)]  # Other tags miss the slice.
    if not muscle.any() or not len(crossing):
        return np.empty((result.sizes["phase"], 0, 3))
    points = plane.centres()[muscle]
    centre, reach = points.mean(axis=0), length(np.ptp(points, axis=0)) / 2
    lines = []
    for wave in crossing:
        offset = 0.0
        if ed_image is not None:
            values = np.reshape(ed_image, plane.shape)[muscle]
            wave, offset = _match_tags(wave, plane.normal, points - centre, values)
        spacing = 1 / length(wave)
        count = int(np.ceil(reach / spacing))
        levels = (np.arange(-count, count + 1) + offset)[:, np.newaxis, np.newaxis]
        along = np.arange(-count, count, 1 / _POINTS_A_TAG)[:, np.newaxis]
        lines.append(centre + spacing**2 * (levels * wave + along * np.cross(plane.normal, wave)))
    drawn = np.concatenate([line.reshape(-1, 3) for line in lines])
    index = np.rint(plane.to_index(drawn)).astype(int).clip(0, plane.size.astype(int) - 1)
    on_wall = muscle[0, index[:, 1], index[:, 0]]
    kept = on_wall | np.roll(on_wall, 1)
    moved = deformation_of(result).trajectories(drawn[kept])
    return np.where(on_wall[kept, np.newaxis], moved, np.nan)
