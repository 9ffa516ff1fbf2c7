"""The ventricle's contour at one phase, and the three templates that fix its vertex order.

``surface``
    Vertex 0 is the apex. Then come ``LEVELS`` rings of ``ANGLES`` vertices up to the mitral rim,
    evenly spaced along each meridian, ``CAP_RINGS`` rings across the valve, and the valve's centre.
    Column ``j`` lies at ``(j + 0.5) * 360 / ANGLES`` degrees on the bull's-eye, so
    counter-clockwise seen from the apex, with the septum at 180 degrees where it is known.
``apical``
    An open curve in one plane, from one mitral hinge over the apex to the other.
``ring``
    A closed curve in one short-axis slice.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.messages import CaseWarning

LEVELS = 24
ANGLES = 48  # Steps of 7.5 degrees meet both the 60 and the 45 degree borders of AHA segments.
CAP_RINGS = 3

Geometry = Literal["surface", "apical", "ring"]
CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, LEFT_ATRIUM = 1, 2, 3, 4
"""Their values in the masks that cardiotrack makes."""


@dataclass(frozen=True, eq=False)
class Template:
    """Vertex indices of a layout's lines and faces. Those that it lacks are empty."""

    geometry: Geometry
    vertex_count: int
    meridians: Array
    """``(meridian, LEVELS + 1)``, each from the apex to the rim."""
    rings: Array
    """``(ring, ANGLES)``, the wall's closed circumferential lines from the apex to the rim."""
    faces: Array
    """``(face, 3)``, a closed mesh whose normals point outwards."""

    @property
    def apex(self) -> int:
        return int(self.meridians[0, 0])

    @property
    def rim(self) -> Array:
        return self.meridians[:, -1]

    @property
    def is_wall(self) -> Array:
        """Whether each vertex is on muscle, as opposed to the cap across the valve."""
        wall = np.zeros(self.vertex_count, bool)
        wall[self.meridians] = wall[self.rings] = True
        return wall


def _surface() -> Template:
    rings = 1 + np.arange((LEVELS + CAP_RINGS) * ANGLES).reshape(-1, ANGLES)
    turned = np.roll(rings, -1, axis=1)
    apex, centre = np.zeros(ANGLES, int), np.full(ANGLES, rings.size + 1)
    triangles = [
        (apex, rings[0], turned[0]),
        (rings[:-1], rings[1:], turned[1:]),
        (rings[:-1], turned[1:], turned[:-1]),
        (centre, turned[-1], rings[-1]),
    ]
    faces = np.concatenate([np.stack(corners, axis=-1).reshape(-1, 3) for corners in triangles])
    meridians = np.column_stack([apex, rings[:LEVELS].T])
    return Template("surface", rings.size + 2, meridians, rings[:LEVELS], faces)


_NO_FACES = np.empty((0, 3), int)
_ALONG_MERIDIAN = np.arange(LEVELS + 1)

SURFACE = _surface()
APICAL = Template(
    "apical",
    2 * LEVELS + 1,
    meridians=np.stack([LEVELS - _ALONG_MERIDIAN, LEVELS + _ALONG_MERIDIAN]),
    rings=np.empty((0, ANGLES), int),
    faces=_NO_FACES,
)
RING = Template(
    "ring",
    ANGLES,
    meridians=np.empty((0, LEVELS + 1), int),
    rings=np.arange(ANGLES)[np.newaxis],
    faces=_NO_FACES,
)
TEMPLATES: dict[str, Template] = {t.geometry: t for t in (SURFACE, APICAL, RING)}


def template_of(vertices: Array) -> Template:
    """The layout of ``(..., vertex, 3)`` positions, identified by their vertex count."""
    return {t.vertex_count: t for t in TEMPLATES.values()}[vertices.shape[-2]]


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A ``(z, y, x)`` label mask, and which of its values are the left ventricle's."""

    values: Array
    grid: Grid
    cavity: int = 1
    myocardium: int | None = None
    more_wall: tuple[int, ...] = ()
    """Further labels within the wall, such as scar."""

    @property
    def wall(self) -> tuple[int, ...]:
        return () if self.myocardium is None else (self.myocardium, *self.more_wall)

    def __repr__(self) -> str:
        return f"LabelMap({self.grid.shape}, cavity={self.cavity}, myocardium={self.myocardium})"


@dataclass(frozen=True, eq=False)
class Contour:
    """The ventricle at one phase, from which tracking starts.

    ``endo`` and ``epi`` are the ``(vertex, 3)`` positions in LPS mm of the endocardium and, where
    known, the epicardium. ``open_contour`` and ``fit_mask`` make contours.
    """

    endo: Points
    epi: Points | None = None
    labels: LabelMap | None = None
    """The mask that the contour was fitted to, on the sequence's grid. Outputs carry its labels."""
    phase: int | None = None
    """The phase that the contour belongs to, where its source says."""
    septum: Floats | None = None
    """The unit direction from the long axis to the mid-septum, where known."""
    towards_base: Floats | None = None
    """For a ring, which cannot show it: the unit direction from apex to base, where known."""
    warnings: tuple[CaseWarning, ...] = ()
    """Why an automatic contour may be wrong. They mark the result as unreliable."""
    notes: tuple[str, ...] = ()

    @property
    def doubts(self) -> tuple[str, ...]:
        """The warnings as sentences."""
        return tuple(map(str, self.warnings))

    @property
    def template(self) -> Template:
        return template_of(self.endo)

    def __repr__(self) -> str:
        parts = [
            name for name in ("endo", "epi", "labels", "septum") if vars(self)[name] is not None
        ]
        if self.phase is not None:
            parts.append(f"phase {self.phase}")
        parts += [f"warning {warning.code}" for warning in self.warnings]
        return f"Contour({self.template.geometry}: {', '.join(parts)})"
