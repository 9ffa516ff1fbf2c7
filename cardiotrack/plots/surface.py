"""The ventricle's surface in 3-D."""

import holoviews as hv

from cardiotrack.anatomy.axes import HeartFrame, heart_frame
from cardiotrack.arrays import Floats, Points
from cardiotrack.plots.figure import draw
from cardiotrack.plots.shading import surface_drawing
from cardiotrack.plots.walls import KnownWalls


def surface(
    vertices: Points,
    values: Floats | None = None,
    *,
    frame: HeartFrame | None = None,
    facing: float = 90.0,
    title: str = "",
    units: str = "",
    limits: tuple[float, float] | None = None,
    walls: KnownWalls = "none",
    width: int = 320,
) -> hv.Overlay:
    """One phase's surface with the apex at the top, coloured by one value a vertex.

    The viewer faces the wall at ``facing`` degrees on the bull's-eye. Pass the ED ``frame`` to hold
    the camera still while the heart beats, and ``limits`` to hold the colours.
    """
    drawing = surface_drawing(
        vertices,
        frame or heart_frame(vertices),
        values,
        facing=facing,
        title=title,
        units=units,
        limits=limits,
        walls=walls,
    )
    return draw(drawing, width=width)
