"""The 17 segments of the American Heart Association (Cerqueira et al., 2002)."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.template import ANGLES, LEVELS, template_of
from cardiotrack.arrays import Array, Floats, Points

LEVEL_NAMES = ("basal", "mid", "apical")
APEX = 17
CAP_SHARE = 0.04
"""The share of the cavity's length that the apical cap takes on an endocardial surface."""

VIEW_DEGREES = {"4ch": (30, 210), "2ch": (90, 270), "3ch": (150, 330)}
TERRITORIES = {
    "LAD": (1, 2, 7, 8, 13, 14, 17),
    "RCA": (3, 4, 9, 10, 15),
    "LCX": (5, 6, 11, 12, 16),
}


@dataclass(frozen=True)
class Segment:
    """A segment, which spans ``start`` to ``stop`` degrees counter-clockwise on the bull's-eye."""

    number: int
    level: str
    wall: str
    start: float
    stop: float

    @property
    def name(self) -> str:
        return f"{self.level} {self.wall}".strip()

    @property
    def territory(self) -> str:
        return next(artery for artery, fed in TERRITORIES.items() if self.number in fed)


def _level(first: int, level: str, walls: str) -> list[Segment]:
    width = 360 / len(walls.split())
    return [
        Segment(first + n, level, wall, 90 + (n - 0.5) * width, 90 + (n + 0.5) * width)
        for n, wall in enumerate(walls.split())
    ]


_SIX_WALLS = "anterior anteroseptal inferoseptal inferior inferolateral anterolateral"
SEGMENTS = (
    *_level(1, "basal", _SIX_WALLS),
    *_level(7, "mid", _SIX_WALLS),
    *_level(13, "apical", "anterior septal inferior lateral"),
    Segment(APEX, "apex", "", 0, 360),
)


def segment_at(depth: Floats, degrees: Floats) -> Array:
    """The segment at a share of the way from the mitral centre to the apex, and an angle."""
    sixth = ((degrees - 60) // 60 % 6).astype(int)
    quarter = ((degrees - 45) // 90 % 4).astype(int)
    levels = [depth < 1 / 3, depth < 2 / 3, depth < 1 - CAP_SHARE]
    return np.select(levels, [1 + sixth, 7 + sixth, 13 + quarter], APEX)


def segment_shares(depth: Floats, degrees: Floats) -> Floats:
    """``(vertex, 17)``: how the patch of wall around each vertex is shared among the segments.

    Unlike whole vertices, shares change smoothly as the ventricle or its septum turns.
    """
    borders = np.array([1 / 3, 2 / 3, 1 - CAP_SHARE])
    beyond = np.clip((depth[:, np.newaxis] - borders) * LEVELS + 0.5, 0, 1)
    levels = -np.diff(beyond, prepend=1, append=0)
    shares = levels[:, [(*LEVEL_NAMES, "apex").index(segment.level) for segment in SEGMENTS]]
    start, stop = np.array([(segment.start, segment.stop) for segment in SEGMENTS[:-1]]).T
    off_centre = np.abs((degrees[:, np.newaxis] - (start + stop) / 2 + 180) % 360 - 180)
    shares[:, :-1] *= np.clip(((stop - start) / 2 - off_centre) * ANGLES / 360 + 0.5, 0, 1)
    return shares


def bullseye_coordinates(
    ed_vertices: Points, septum: Floats | None = None, *, towards_base: Floats | None = None
) -> tuple[Floats, Floats]:
    """Each vertex's depth (0 at the mitral centre, 1 at the apex) and angle on the bull's-eye.

    A ring does not show its level, and is put at mid-cavity.
    """
    frame = heart_frame(ed_vertices, septum, towards_base=towards_base)
    degrees = frame.degrees(ed_vertices)
    if template_of(ed_vertices).geometry == "ring":
        return np.full(len(degrees), 0.5), degrees
    return frame.to_local(ed_vertices)[:, 2] / frame.length, degrees


def vertex_segments(
    ed_vertices: Points, septum: Floats | None = None, *, towards_base: Floats | None = None
) -> Array:
    """Each vertex's segment, and 0 across the valve.

    Without ``septum`` the numbers give the right level, but no real wall.
    """
    segments = segment_at(*bullseye_coordinates(ed_vertices, septum, towards_base=towards_base))
    return np.where(template_of(ed_vertices).is_wall, segments, 0)
