"""The local tracker's flow, computed once on a band around the wall (equations 1 to 3)."""

import numpy as np
from scipy.spatial import KDTree

from cardiotrack.arrays import Array
from cardiotrack.echo.scene import Scene
from cardiotrack.flow.lucas_kanade import FlowField, lucas_kanade
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks

T = dict(  # noqa: C408
    cell=4.5, window=4.0, reach=9.0, cell2=2.5, window2=5.0
)


def _lattice_over(grid: Grid, cell_mm: float) -> Grid:
    x, y, z = (int(count) + 1 for count in (grid.size - 1) * grid.spacing / cell_mm)
    return Grid.from_axes((z, y, x), grid.directions * cell_mm, grid.affine[:3, 3])


def _band(scene: Scene, lattice: Grid) -> Array:
    """The nodes near any place that the wall passes as it closes in on the cavity."""
    endo = scene.contour.endo
    centre = endo.mean(axis=0)
    swept = np.concatenate([centre + share * (endo - centre) for share in (0.4, 0.7, 1.0)])
    reach = T["reach"] * scene.unit_mm
    distances, _ = KDTree(swept).query(lattice.centres(), distance_upper_bound=reach)
    return distances < reach


def local_flows(scene: Scene) -> list[FlowField]:
    """The flow from each phase to the next, in the order of ``scene.pairs()``."""
    cell, window = (T["cell"], T["window"]) if scene.plane is None else (T["cell2"], T["window2"])
    lattice = _lattice_over(scene.levels[-1].grid, cell * scene.unit_mm)
    band = _band(scene, lattice)
    return map_tasks(
        lambda phases: lucas_kanade(
            scene.levels, phases, lattice, window_mm=window * scene.unit_mm, band=band
        ),
        scene.pairs(),
    )
