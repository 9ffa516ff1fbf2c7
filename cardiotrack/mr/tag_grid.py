"""A synthetic tag grid that moves with the tracked wall (paper, figure 5)."""

import numpy as np
import xarray as xr

from cardiotrack.anatomy.vectors import across, length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.mr.wall import wall_of
from cardiotrack.result.dataset import contour_of, deformation_of

_LINES_ACROSS = 11  # Over the ventricle's width, where there are no real tags to copy.
_POINTS_A_TAG = 6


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
