"""The AHA bull's-eye."""

from collections.abc import Collection
from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd

from cardiotrack.anatomy.aha import bullseye_coordinates, segment_at
from cardiotrack.anatomy.template import SURFACE
from cardiotrack.arrays import Floats, Points
from cardiotrack.errors import InputError
from cardiotrack.plots.bullseye_layout import SegmentValues, bullseye_drawing
from cardiotrack.plots.figure import draw
from cardiotrack.plots.walls import KnownWalls


def bullseye(
    values: SegmentValues,
    *,
    title: str = "",
    units: str = "",
    limits: tuple[float, float] | None = None,
    digits: int | None = None,
    walls: KnownWalls = "all",
    unreliable: Collection[int] = (),
    selected: Collection[int] = (),
    territories: bool = False,
    width: int = 320,
) -> hv.Overlay:
    """A bull's-eye of 16 or 17 values, or of ``{segment: value}``. Missing segments are grey.

    ``limits`` fix the colour scale, and ``digits`` the decimals shown. ``walls`` says which walls
    may be named. ``unreliable`` segments are hatched and ``selected`` ones outlined.
    ``territories`` marks what each coronary artery feeds, if all walls are known.

    >>> figure = bullseye(range(1, 18), title="Segment numbers", territories=True)
    """
    drawing = bullseye_drawing(
        values,
        title=title,
        units=units,
        limits=limits,
        digits=digits,
        walls=walls,
        unreliable=unreliable,
        selected=selected,
        territories=territories,
    )
    return draw(drawing, width=width)


def smooth_bullseye(
    values: Floats,
    ed_vertices: Points,
    septum: Floats | None = None,
    *,
    width: int = 320,
    **options: Any,
) -> hv.Overlay:
    """A bull's-eye of one value a surface vertex, labelled with each segment's mean.

    Without ``septum`` it names no wall. The other options are those of ``bullseye``.
    """
    if np.shape(values) != (SURFACE.vertex_count,) or len(ed_vertices) != len(values):
        raise InputError("A smooth bull's-eye needs a 3-D surface and one value for each vertex.")
    depth, degrees = (part[SURFACE.is_wall] for part in bullseye_coordinates(ed_vertices, septum))
    on_wall = np.asarray(values, dtype=float)[SURFACE.is_wall]
    means = pd.Series(on_wall).groupby(segment_at(depth, degrees)).mean().to_dict()
    if septum is None:
        options["walls"] = "none"
    return draw(bullseye_drawing(means, smooth=(depth, degrees, on_wall), **options), width=width)
