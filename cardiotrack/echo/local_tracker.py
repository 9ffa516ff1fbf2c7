"""The local tracker's flow, computed once on a band around the wall (equations 1 to 3)."""

import numpy as np
from scipy.spatial import KDTree

from cardiotrack.arrays import Array
from cardiotrack.echo.scene import Scene
from cardiotrack.flow.lucas_kanade import FlowField, lucas_kanade
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks

_IN_VOLUME, _IN_PLANE = (4.0, 2.7), (2.5, 3.5)
"""The lattice's spacing and the window's standard deviation, in units."""
_BAND = 8.0


def _lattice_over(grid: Grid, cell_mm: float) -> Grid:
    x, y, z = (int(count) + 1 for count in (grid.size - 1) * grid.spacing / cell_mm)
    return Grid.from_axes((z, y, x), grid.directions * cell_mm, grid.affine[:3, 3])


def _band(scene: Scene, lattice: Grid) -> Array:
    """The nodes near any place that the wall passes as it closes in on the cavity."""
    endo = scene.contour.endo
    centre = endo.mean(axis=0)
    swept = np.concatenate([centre + share * (endo - centre) for share in (0.4, 0.7, 1.0)])
    reach = _BAND * scene.unit_mm
    distances, _ = KDTree(swept).query(lattice.centres(), distance_upper_bound=reach)
    return distances < reach


def local_flows(scene: Scene) -> list[FlowField]:
    """The flow from each phase to the next, in the order of ``scene.pairs()``."""
    cell, window = _IN_VOLUME if scene.plane is None else _IN_PLANE
    lattice = _lattice_over(scene.levels[-1].grid, cell * scene.unit_mm)
    band = _band(scene, lattice)
    return map_tasks(
        lambda phases: lucas_kanade(
            scene.levels, phases, lattice, window_mm=window * scene.unit_mm, band=band
        ),
        scene.pairs(),
    )
