"""Displacement and rotation: by vertex, by segment and for the whole wall."""

import numpy as np

from cardiotrack.anatomy.axes import heart_frame, long_axis
from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.vectors import across, dot, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.measures.needs import MeasureTables

TWIST_DEPTHS = (1 / 6, 5 / 6)
"""The middles of the basal and apical thirds, as shares of the long axis at ED."""


def add_displacements(tables: MeasureTables) -> None:
    """MAPSE, and maps of displacement."""
    ventricle = tables.ventricle
    tables.allows("mapse_mm")
    if not tables.lacks("length"):
        mitral_centres, _ = long_axis(ventricle.endo)
        descent = (mitral_centres - mitral_centres[ventricle.ed]) @ ventricle.ed_frame.towards_apex
        tables.curves["annulus_mm"] = descent
        tables.put(mapse_mm=descent[ventricle.systole].max())
    tables.put_map("displacement_mm", length(ventricle.endo - ventricle.endo[ventricle.ed]))
    components = displacement_components(ventricle.endo, ventricle.ed, ventricle.towards_base)
    components["circumferential"] *= ventricle.regions.turn
    for direction, values in components.items():
        tables.put_map(f"{direction}_displacement_mm", values)


def add_rotation(tables: MeasureTables) -> None:
    """Rotation of a ring, or twist, torsion and untwisting of a surface."""
    ventricle, regions = tables.ventricle, tables.ventricle.regions
    tables.allows("basal_rotation_deg", "apical_rotation_deg", "twist_deg", "torsion_deg_cm")
    if tables.lacks("circumference"):
        return
    turned = regions.turn * rotation(ventricle.endo, ventricle.ed, ventricle.towards_base)
    tables.put_map("rotation_deg", turned)
    if tables.lacks("surface"):
        tables.put_at_es(rotation_deg=turned @ regions.weights)
        return
    basal, apical = level_rotations(turned, regions.depth, ventricle.template.rings)
    twist, apart_cm = apical - basal, np.ptp(TWIST_DEPTHS) * ventricle.ed_frame.length / 10
    tables.put_at_es(
        basal_rotation_deg=basal,
        apical_rotation_deg=apical,
        twist_deg=twist,
        torsion_deg_cm=twist / apart_cm,
    )
    if not regions.handed:
        tables.put_at_es(twist_magnitude_deg=np.abs(twist))
    winding = twist * np.sign(twist[ventricle.es])
    tables.put(untwisting_rate_deg_s=-ventricle.peak_rates(-winding).early)


def displacement_components(
    positions: Points, ed_phase: int, towards_base: Floats | None = None
) -> dict[str, Floats]:
    """Each ``(phase, vertex)``'s displacement since ED in the ED ventricle's cylindrical axes.

    Positive is towards the long axis, counter-clockwise seen from the apex, and towards the apex.
    """
    ed = positions[ed_phase]
    frame = heart_frame(ed, towards_base=towards_base)
    outwards = frame.direction(frame.degrees(ed))
    moved = positions - ed
    is_off_axis = length(across(ed - frame.base, frame.towards_apex)) > 1e-6 * frame.length
    return {
        "radial": -dot(moved, outwards) * is_off_axis,
        "circumferential": dot(moved, np.cross(frame.towards_apex, outwards)) * is_off_axis,
        "longitudinal": moved @ frame.towards_apex,
    }


def rotation(positions: Points, ed_phase: int, towards_base: Floats | None = None) -> Floats:
    """Each ``(phase, vertex)``'s turn about its ring's centre since ED, in degrees.

    Counter-clockwise seen from the apex is positive. A swing of the long axis is no turn.
    """
    template = template_of(positions)
    rings = positions[:, template.rings]
    spokes = rings - rings.mean(axis=2, keepdims=True)
    ed_axis = heart_frame(positions[ed_phase], towards_base=towards_base).towards_apex
    if template.geometry == "surface":
        base, apex = long_axis(positions)
        axis = unit(apex - base)[:, np.newaxis, np.newaxis]
        # Two reflections make the smallest rotation that takes the axis back to where it was.
        for mirror in (axis, unit(axis + ed_axis)):
            spokes = spokes - 2 * dot(spokes, mirror)[..., np.newaxis] * mirror
    spokes = across(spokes, ed_axis)
    start = spokes[ed_phase]
    turned = np.zeros(positions.shape[:2])
    turned[:, template.rings] = np.arctan2(
        dot(np.cross(ed_axis, start), spokes), dot(start, spokes)
    )
    if template.geometry == "surface":
        turned[:, template.apex] = turned[:, template.rings[0]].mean(axis=1)
    return np.degrees(turned)


def level_rotations(turned: Floats, depth: Floats, rings: Array) -> Floats:
    """The mean of ``(phase, vertex)`` rotations at each of ``TWIST_DEPTHS``: ``(level, phase)``."""
    ring_depths = np.maximum.accumulate(depth[rings[::-1]].mean(axis=1))
    by_ring = turned[:, rings[::-1]].mean(axis=2)
    return np.stack([np.interp(TWIST_DEPTHS, ring_depths, phase) for phase in by_ring], axis=1)
