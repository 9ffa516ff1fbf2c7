"""Strain and motion, entered by vertex, by segment and for the whole wall."""

import numpy as np

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.glossary import GLOBAL_STRAINS
from cardiotrack.measures.motion import (
    TWIST_DEPTHS,
    annular_descent,
    displacement_components,
    level_rotations,
    rotation,
)
from cardiotrack.measures.sheet import Beat, Sheet
from cardiotrack.measures.strain import STRAIN_MEASURE, strain, wall_sizes, wall_thickness

_NEEDS = {
    "longitudinal": "length long-axis",
    "circumferential": "girth",
    "radial": "epi",
    "area": "surface long-axis",
}
_DISPLACEMENT_NEEDS = {
    "radial": "",
    "circumferential": "girth handed",
    "longitudinal": "length long-axis",
}


def add_strains(sheet: Sheet, included: Array) -> None:
    beat, members = sheet.beat, sheet.beat.regions.members
    sizes = wall_sizes(beat.endo, beat.epi, beat.ed)
    for kind, short in GLOBAL_STRAINS.items():
        if not sheet.can(_NEEDS[kind], f"{short}_percent"):
            continue
        by_segment = strain(sizes[kind] @ members, beat.ed)
        whole = strain(sizes[kind] @ members @ included, beat.ed)
        if np.isnan(whole).any():
            sheet.absent[f"{short}_percent"] = "The segments that are left do not show it."
            continue
        sheet.maps[f"{kind}_percent"] = strain(sizes[kind], beat.ed)
        sheet.segment_curves[f"{kind}_percent"] = by_segment
        sheet.curves[f"{short}_percent"] = whole
        if sheet.can("time phases"):
            sheet.segment_curves[f"{kind}_rate_per_s"] = beat.clock.slope(by_segment / 100)
            sheet.curves[f"{short}_rate_per_s"] = beat.clock.slope(whole / 100)
        sign = 1 if kind == "radial" else -1
        sheet.segments |= _features(beat, by_segment, kind, sign)
        sheet.put(**_features(beat, whole, short, sign))
        sheet.can("time systole", f"{short}_peak_rate_per_s", f"{short}_time_to_peak_ms")
    sheet.summary["strain_measure"] = sheet.segments["strain_measure"] = STRAIN_MEASURE


def _features(beat: Beat, curves: Floats, name: str, sign: int) -> dict[str, Floats]:
    """What is read off strain curves. ``sign`` is that of a contraction's strain."""
    falling = -sign * curves
    features = {
        f"{name}_percent": curves[beat.es],
        f"{name}_peak_percent": -sign * falling.min(axis=0),
    }
    if not beat.lacks("time systole"):
        slope = beat.clock.least_slope(falling / 100, len(beat.systole))
        features[f"{name}_peak_rate_per_s"] = -sign * slope
        peak_time = beat.clock.time_to_least(falling)
        # A segment that never contracts has no peak to time.
        features[f"{name}_time_to_peak_ms"] = np.where(
            (falling.min(axis=0) < 0) | (curves.ndim == 1), peak_time, np.nan
        )
    return features


def add_displacements(sheet: Sheet) -> None:
    beat = sheet.beat
    if sheet.can("length long-axis spacing", "mapse_mm"):
        sheet.curves["annulus_mm"] = descent = annular_descent(beat.endo, beat.ed)
        sheet.put(mapse_mm=descent[beat.systole].max())
    if sheet.can("spacing"):
        _add_map(sheet, "displacement_mm", length(beat.endo - beat.endo[beat.ed]))
        components = displacement_components(beat.endo, beat.ed, beat.towards_base)
        components["circumferential"] *= beat.regions.turn
        for direction, values in components.items():
            if sheet.can(_DISPLACEMENT_NEEDS[direction]):
                _add_map(sheet, f"{direction}_displacement_mm", values)
        if beat.epi is not None:
            _add_map(sheet, "thickness_mm", wall_thickness(beat.endo, beat.epi))


def _add_map(sheet: Sheet, name: str, values: Floats) -> None:
    beat = sheet.beat
    sheet.maps[name] = np.where(beat.template.is_wall, values, np.nan)
    sheet.segment_curves[name] = beat.regions.means(values)
    sheet.segments[name] = sheet.segment_curves[name][beat.es]


def add_rotation(sheet: Sheet) -> None:
    beat, regions = sheet.beat, sheet.beat.regions
    signed = ("basal_rotation_deg", "apical_rotation_deg", "twist_deg", "torsion_deg_cm")
    has_twist = sheet.can("surface", *signed)
    if not sheet.can("girth"):
        return
    turned = regions.turn * rotation(beat.endo, beat.ed, beat.towards_base)
    if regions.handed:
        _add_map(sheet, "rotation_deg", turned)
    if not has_twist:
        if sheet.can("handed", "rotation_deg"):
            sheet.curves["rotation_deg"] = turned @ regions.weights
            sheet.put(rotation_deg=sheet.curves["rotation_deg"][beat.es])
        return
    basal, apical = level_rotations(turned, regions.depth, beat.template.rings)
    if sheet.can("handed", *signed):
        curves = {"basal_rotation_deg": basal, "apical_rotation_deg": apical}
        curves["twist_deg"] = apical - basal
        if sheet.can("spacing", "torsion_deg_cm"):
            apart_cm = np.ptp(TWIST_DEPTHS) * heart_frame(beat.endo[beat.ed]).length / 10
            curves["torsion_deg_cm"] = (apical - basal) / apart_cm
    else:
        curves = {"twist_magnitude_deg": np.abs(apical - basal)}
    sheet.curves |= curves
    sheet.put(**{name: curve[beat.es] for name, curve in curves.items()})
