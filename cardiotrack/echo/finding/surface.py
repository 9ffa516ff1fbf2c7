"""From shape parameters to the template's vertices."""

import numpy as np

from cardiotrack.anatomy.axes import COLUMN_DEGREES
from cardiotrack.anatomy.contour import CAP_RINGS, LEVELS
from cardiotrack.anatomy.vectors import resample_line
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.finding.beam import Beam
from cardiotrack.echo.finding.shape import wall_of


def mean_wall(shapes: Floats, beam: Beam, *, is_plane: bool) -> tuple[Points, Floats]:
    """The LPS ``(level, angle, 3)`` points and normals of the mean of some shapes."""
    # The bull's-eye looks from the apex, and the shape's axis points the other way.
    angles = np.array([np.pi, 0.0]) if is_plane else -np.radians(COLUMN_DEGREES)
    wall = wall_of(shapes.mean(axis=0), np.linspace(0, 1, LEVELS + 1), angles)
    return beam.to_lps(wall.points), wall.normals @ beam.axes


def template_vertices(wall: Points) -> Points:
    """A surface with a flat valve, or for two meridians an apical curve."""
    meridians = np.stack([resample_line(line, LEVELS + 1) for line in wall.swapaxes(0, 1)], axis=1)
    if wall.shape[1] == 2:
        return np.vstack([meridians[:0:-1, 0], meridians[:, 1]])
    rim, centre = meridians[-1], meridians[-1].mean(axis=0)
    cap = np.linspace(rim, centre, CAP_RINGS + 2)[1:-1]
    return np.vstack([meridians[0, 0], *meridians[1:], *cap, centre])
