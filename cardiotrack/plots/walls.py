"""Name the ventricle's walls only as far as the data can tell them apart."""

from typing import Literal

import xarray as xr

from cardiotrack.anatomy.axes import Segment
from cardiotrack.measures.ventricle import wall_segments_of

KnownWalls = Literal["all", "septum", "none"]
"""``septum`` where the image may be mirrored, so that anterior cannot be told from inferior."""

_MIRROR_FREE = {
    "anterior": "anterior or inferior",
    "inferior": "anterior or inferior",
    "anteroseptal": "septal",
    "inferoseptal": "septal",
    "anterolateral": "lateral",
    "inferolateral": "lateral",
}


def known_walls(septum_known: bool, handedness_known: bool) -> KnownWalls:
    if not septum_known:
        return "none"
    return "all" if handedness_known else "septum"


def known_walls_of(result: xr.Dataset) -> KnownWalls:
    regions = wall_segments_of(result)
    return known_walls(regions.walls_named, regions.handed)


def wall_name(wall: str, walls: KnownWalls) -> str:
    """What a wall may be called.

    >>> wall_name("anteroseptal", "septum")
    'septal'
    """
    return {"all": wall, "septum": _MIRROR_FREE.get(wall, wall), "none": ""}[walls]


def segment_name(segment: Segment, walls: KnownWalls) -> str:
    name = f"{segment.level} {wall_name(segment.wall, walls)}".strip()
    return f"{segment.number} {name}" if walls == "all" else name
