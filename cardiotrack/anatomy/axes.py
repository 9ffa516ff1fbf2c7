"""The ventricle's own axes."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.template import ANGLES, template_of
from cardiotrack.anatomy.vectors import across, area_vector, length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.messages import InputError

COLUMN_DEGREES = (np.arange(ANGLES) + 0.5) * 360 / ANGLES

# In a normally placed heart the septum faces the patient's right and front.
_SEPTUM_IN_PATIENT = np.array([-1.0, -1.0, 0.0])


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
    """The frame of one phase's ``(vertex, 3)`` positions.

    Without ``septum``, the vertex order sets 180 degrees, and the directions name no real wall.
    ``towards_base`` matters only for a ring.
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
