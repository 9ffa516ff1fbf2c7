"""Strain, displacement and rotation: by vertex, by segment and for the whole wall."""

import numpy as np

from cardiotrack.anatomy.axes import heart_frame, long_axis
from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.geometry import outward_normals, vertex_areas, vertex_lengths
from cardiotrack.anatomy.vectors import across, dot, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.measures.glossary import GLOBAL_STRAINS
from cardiotrack.measures.ventricle import MeasureTables, TrackedVentricle

STRAIN_MEASURE = "(L - L0) / L0 from ED; endocardial, but radial across the wall"

# A mask that lacks the wall somewhere, as at the apex of a stack, leaves nothing there to thicken.
_THINNEST_SHARE_OF_MEDIAN = 0.3

TWIST_DEPTHS = (1 / 6, 5 / 6)
"""The middles of the basal and apical thirds, as shares of the long axis at ED."""

_NEEDS = {
    "longitudinal": "length long-axis",
    "circumferential": "circumference",
    "radial": "epi",
    "area": "surface long-axis",
}
_DISPLACEMENT_NEEDS = {
    "radial": "",
    "circumferential": "circumference handed",
    "longitudinal": "length long-axis",
}


def add_strains(tables: MeasureTables, included: Array) -> None:
    """Global, segmental and vertex strain. Global strain takes the ``included`` segments only."""
    ventricle, members = tables.ventricle, tables.ventricle.regions.members
    sizes = wall_sizes(ventricle.endo, ventricle.epi, ventricle.ed)
    for kind, short in GLOBAL_STRAINS.items():
        if not tables.supports(_NEEDS[kind], f"{short}_percent"):
            continue
        by_segment = strain(sizes[kind] @ members, ventricle.ed)
        whole = strain(sizes[kind] @ members @ included, ventricle.ed)
        if np.isnan(whole).any():
            tables.absent[f"{short}_percent"] = "The segments that are left do not show it."
            continue
        tables.maps[f"{kind}_percent"] = strain(sizes[kind], ventricle.ed)
        tables.segment_curves[f"{kind}_percent"] = by_segment
        tables.curves[f"{short}_percent"] = whole
        if tables.supports("time phases"):
            tables.segment_curves[f"{kind}_rate_per_s"] = ventricle.timing.rate(by_segment / 100)
            tables.curves[f"{short}_rate_per_s"] = ventricle.timing.rate(whole / 100)
        sign = 1 if kind == "radial" else -1
        tables.segments |= _strain_indices(ventricle, by_segment, kind, sign)
        tables.put(**_strain_indices(ventricle, whole, short, sign))
        tables.supports("time systole", f"{short}_peak_rate_per_s", f"{short}_time_to_peak_ms")
    tables.summary["strain_measure"] = tables.segments["strain_measure"] = STRAIN_MEASURE


def _strain_indices(
    ventricle: TrackedVentricle, curves: Floats, name: str, sign: int
) -> dict[str, Floats]:
    """End-systolic and peak strain, peak rate and time to peak. ``sign`` is contraction's."""
    falling = -sign * curves
    features = {
        f"{name}_percent": curves[ventricle.es],
        f"{name}_peak_percent": -sign * falling.min(axis=0),
    }
    if not ventricle.lacks("time systole"):
        rate = ventricle.timing.min_rate(falling / 100, len(ventricle.systole))
        features[f"{name}_peak_rate_per_s"] = -sign * rate
        peak_time = ventricle.timing.time_to_minimum(falling)
        # A segment that never contracts has no peak to time.
        features[f"{name}_time_to_peak_ms"] = np.where(
            (falling.min(axis=0) < 0) | (curves.ndim == 1), peak_time, np.nan
        )
    return features


def add_displacements(tables: MeasureTables) -> None:
    """MAPSE, and maps of displacement and wall thickness."""
    ventricle = tables.ventricle
    if tables.supports("length long-axis spacing", "mapse_mm"):
        mitral_centres, _ = long_axis(ventricle.endo)
        descent = (mitral_centres - mitral_centres[ventricle.ed]) @ ventricle.ed_frame.towards_apex
        tables.curves["annulus_mm"] = descent
        tables.put(mapse_mm=descent[ventricle.systole].max())
    if tables.supports("spacing"):
        _add_map(tables, "displacement_mm", length(ventricle.endo - ventricle.endo[ventricle.ed]))
        components = displacement_components(ventricle.endo, ventricle.ed, ventricle.towards_base)
        components["circumferential"] *= ventricle.regions.turn
        for direction, values in components.items():
            if tables.supports(_DISPLACEMENT_NEEDS[direction]):
                _add_map(tables, f"{direction}_displacement_mm", values)
        if ventricle.epi is not None:
            _add_map(tables, "thickness_mm", wall_thickness(ventricle.endo, ventricle.epi))


def _add_map(tables: MeasureTables, name: str, values: Floats) -> None:
    ventricle = tables.ventricle
    tables.maps[name] = np.where(ventricle.template.is_wall, values, np.nan)
    tables.segment_curves[name] = ventricle.regions.means(values)
    tables.segments[name] = tables.segment_curves[name][ventricle.es]


def add_rotation(tables: MeasureTables) -> None:
    """Rotation of a ring, or twist and torsion of a surface."""
    ventricle, regions = tables.ventricle, tables.ventricle.regions
    signed = ("basal_rotation_deg", "apical_rotation_deg", "twist_deg", "torsion_deg_cm")
    has_twist = tables.supports("surface", *signed)
    if not tables.supports("circumference"):
        return
    turned = regions.turn * rotation(ventricle.endo, ventricle.ed, ventricle.towards_base)
    if regions.handed:
        _add_map(tables, "rotation_deg", turned)
    if not has_twist:
        if tables.supports("handed", "rotation_deg"):
            tables.curves["rotation_deg"] = turned @ regions.weights
            tables.put(rotation_deg=tables.curves["rotation_deg"][ventricle.es])
        return
    basal, apical = level_rotations(turned, regions.depth, ventricle.template.rings)
    if tables.supports("handed", *signed):
        curves = {"basal_rotation_deg": basal, "apical_rotation_deg": apical}
        curves["twist_deg"] = apical - basal
        if tables.supports("spacing", "torsion_deg_cm"):
            apart_cm = np.ptp(TWIST_DEPTHS) * ventricle.ed_frame.length / 10
            curves["torsion_deg_cm"] = (apical - basal) / apart_cm
    else:
        curves = {"twist_magnitude_deg": np.abs(apical - basal)}
    tables.curves |= curves
    tables.put(**{name: curve[ventricle.es] for name, curve in curves.items()})


def green_lagrange(strain_percent: Floats) -> Floats:
    """Convert a strain of length in per cent to Green-Lagrange strain, as MIRTK reports it.

    >>> round(green_lagrange(-20.0), 6)
    -18.0
    """
    return strain_percent + strain_percent**2 / 200


def wall_thickness(endo: Points, epi: Points) -> Floats:
    """The distance across the wall at each vertex, which sliding of the layers leaves as it is."""
    return dot(epi - endo, unit(outward_normals(endo) + outward_normals(epi)))


def wall_sizes(endo: Points, epi: Points | None, ed_phase: int) -> dict[str, Floats]:
    """For each strain that the contour shows, the ``(phase, vertex)`` sizes that it compares.

    Sums of them over a region give that region's strain. They are 0 where it is not defined.
    """
    template = template_of(endo)
    sizes = {}
    if len(template.meridians):
        sizes["longitudinal"] = vertex_lengths(endo, template.meridians, closed=False)
    if len(template.rings):
        sizes["circumferential"] = vertex_lengths(endo, template.rings, closed=True)
    if epi is not None:
        thickness = wall_thickness(endo, epi)
        typical = np.median(thickness[ed_phase, template.is_wall])
        has_wall = thickness[ed_phase] > max(_THINNEST_SHARE_OF_MEDIAN * typical, 0)
        sizes["radial"] = thickness * has_wall * vertex_areas(endo[ed_phase])
    if template.geometry == "surface":
        sizes["area"] = vertex_areas(endo)
    return sizes


def strain(sizes: Floats, ed_phase: int) -> Floats:
    """The change of ``(phase, ...)`` sizes in per cent, and NaN where there is no size at ED."""
    return 100 * (sizes / np.where(sizes[ed_phase] > 0, sizes[ed_phase], np.nan) - 1)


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
