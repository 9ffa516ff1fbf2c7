"""The ventricle's own axes, and the 17 AHA segments (Cerqueira et al., 2002) that they define."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.contour import ANGLES, LEVELS, template_of
from cardiotrack.anatomy.vectors import across, area_vector, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.messages import InputError

COLUMN_DEGREES = (np.arange(ANGLES) + 0.5) * 360 / ANGLES

# In a normally placed heart the septum faces the patient's right and front.
_SEPTUM_IN_PATIENT = np.array([-1.0, -1.0, 0.0])
VIEW_NAMES = {"4ch": "4-chamber", "2ch": "2-chamber", "3ch": "3-chamber"}


def long_axis(vertices: Points) -> tuple[Points, Points]:
    """The mitral centre and the apex of ``(..., vertex, 3)`` positions. A ring has neither."""
    template = template_of(vertices)
    return vertices[..., template.rim, :].mean(axis=-2), vertices[..., template.apex, :]


@dataclass(frozen=True, eq=False)
class HeartFrame:
    """The bull's-eye's axes in the patient: ``lateral``, ``anterior``, ``towards_apex``.

    They are right-handed in that order. ``base`` is the mitral centre; for a ring it and ``apex``
    are both the ring's centre.
    """

    base: Points
    apex: Points
    towards_apex: Floats
    septum: Floats

    @property
    def lateral(self) -> Floats:
        return -self.septum

    @property
    def anterior(self) -> Floats:
        return np.cross(-self.towards_apex, self.septum)

    @property
    def length(self) -> float:
        return float(length(self.apex - self.base))

    @property
    def axes(self) -> Floats:
        """Lateral, anterior and towards the apex, as rows."""
        return np.stack([self.lateral, self.anterior, self.towards_apex])

    def to_local(self, points: Points) -> Floats:
        """Millimetres from the mitral centre along each of ``axes``."""
        return (points - self.base) @ self.axes.T

    def to_lps(self, local: Floats) -> Points:
        return self.base + local @ self.axes

    def direction(self, degrees: Floats | float) -> Floats:
        """The unit vector from the long axis to the wall at an angle on the bull's-eye."""
        angle = np.radians(degrees)[..., np.newaxis]
        return np.cos(angle) * self.lateral + np.sin(angle) * self.anterior

    def degrees(self, points: Points) -> Floats:
        """Each point's angle on the bull's-eye, from 0 to 360."""
        local = self.to_local(points)
        return np.degrees(np.arctan2(local[..., 1], local[..., 0])) % 360


def heart_frame(
    vertices: Points, septum: Floats | None = None, *, towards_base: Floats | None = None
) -> HeartFrame:
    """The ventricle's own axes, from one phase's ``(vertex, 3)`` positions in LPS mm.

    ``septum`` is the direction from the long axis to the mid-septum. Without it the vertex order
    sets 180 degrees, and the axes name no real wall. ``towards_base`` is the direction from apex to
    base, which only a short-axis ring cannot show for itself.
    """
    template = template_of(vertices)
    if template.geometry == "ring":
        base = apex = vertices.mean(axis=0)
        towards_apex = unit(area_vector(vertices))
        if towards_base is not None and towards_apex @ towards_base > 0:
            towards_apex = -towards_apex
    else:
        base, apex = long_axis(vertices)
        towards_apex = unit(apex - base)
    if septum is None and template.geometry == "apical":
        septum = vertices[0] - vertices[-1]
    elif septum is None:
        septum = -np.cos(np.radians(COLUMN_DEGREES)) @ vertices[template.rings].mean(axis=0)
    return HeartFrame(base, apex, towards_apex, septum_across(septum, towards_apex))


def septum_across(septum: Floats, axis: Floats) -> Floats:
    """``septum`` as a unit vector at right angles to the long axis."""
    sideways = across(unit(np.asarray(septum, dtype=float)), axis)
    if not length(sideways) > 0.1:
        raise InputError(
            "The septum's direction lies along the ventricle's long axis. "
            "Give the direction from the cavity's centre to the mid-septum."
        )
    return unit(sideways)


def septum_from_patient_axes(vertices: Points) -> Floats | None:
    """Where the septum usually lies, for vertices in true patient coordinates.

    None if the long axis does not point left, forwards and down as a normal heart's does.
    """
    axis = heart_frame(vertices).towards_apex
    agreement = axis @ unit(np.array([1.0, -1.0, -0.8]))
    if template_of(vertices).geometry == "ring":
        agreement = abs(agreement)
    return septum_across(_SEPTUM_IN_PATIENT, axis) if agreement > 0.75 else None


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
    """Each vertex's depth (0 at the mitral centre, 1 at the apex) and bull's-eye angle in degrees.

    The arguments are those of ``heart_frame``. A ring does not show its level: its depth is 0.5.
    """
    frame = heart_frame(ed_vertices, septum, towards_base=towards_base)
    degrees = frame.degrees(ed_vertices)
    if template_of(ed_vertices).geometry == "ring":
        return np.full(len(degrees), 0.5), degrees
    return frame.to_local(ed_vertices)[:, 2] / frame.length, degrees
