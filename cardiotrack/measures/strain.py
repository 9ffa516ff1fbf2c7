"""The wall's strain by layer, its thickness and its mass: by vertex, by segment and as a whole."""

import numpy as np

from cardiotrack.anatomy.axes import APEX
from cardiotrack.anatomy.geometry import (
    enclosed_volume,
    outward_normals,
    vertex_areas,
    vertex_lengths,
)
from cardiotrack.anatomy.vectors import across, dot, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.glossary import Strain, strains_for
from cardiotrack.measures.needs import MeasureTables
from cardiotrack.measures.timing import FEWEST_PHASES
from cardiotrack.measures.ventricle import TrackedVentricle

STRAIN_MEASURE = "(L - L0) / L0 from ED; endocardial unless named, but radial across the wall"
_DISPERSIONS = {"gls": "mechanical_dispersion_ms", "gcs": "circumferential_dispersion_ms"}
MYOCARDIUM_G_PER_ML = 1.05
_THINNEST_SHARE_OF_MEDIAN = 0.3
_LEAFLET_TIP_DEPTHS = (0.2, 0.5)  # Shares of the long axis, around where echo takes the diameter.


def add_strains(tables: MeasureTables, included: Array) -> None:
    """Global, segmental and vertex strain. Global strain takes the ``included`` segments only."""
    ventricle, regions = tables.ventricle, tables.ventricle.regions
    tables.allows(*_DISPERSIONS.values())
    for one in strains_for(ventricle.result.attrs["modality"]):
        tables.allows(f"{one.whole}_percent")
        if tables.why_absent(f"{one.local}_percent"):
            continue
        sizes = _sizes(ventricle, one)
        by_segment = strain(sizes @ regions.members, ventricle.ed)
        whole = strain(sizes @ regions.members @ included, ventricle.ed)
        tables.put_at_es(**{f"{one.whole}_percent": whole})
        tables.put_map(f"{one.local}_percent", strain(sizes, ventricle.ed), by_segment)
        if not tables.lacks("time", "phases"):
            tables.curves[f"{one.whole}_rate_per_s"] = ventricle.timing.rate(whole / 100)
            rates = ventricle.timing.rate(by_segment / 100)
            tables.segment_curves[f"{one.local}_rate_per_s"] = rates
        sign = -1 if one.direction == "radial" else 1
        local, summary = (_indices(ventricle, curves, sign) for curves in (by_segment, whole))
        tables.segments |= {f"{one.local}_{name}": values for name, values in local.items()}
        tables.put(**{f"{one.whole}_{name}": value for name, value in summary.items()})
        if one.whole in _DISPERSIONS:
            spread = regions.spread(local["time_to_peak_ms"], included)
            tables.put(**{_DISPERSIONS[one.whole]: spread})
        tables.summary["strain_measure"] = STRAIN_MEASURE
    tables.segments["strain_measure"] = STRAIN_MEASURE


def _sizes(ventricle: TrackedVentricle, one: Strain) -> Floats:
    """The ``(phase, vertex)`` sizes that a strain compares, and 0 where it is not defined.

    Sums of them over a region give that region's strain.
    """
    if one.direction == "radial":
        return np.nan_to_num(wall_thickness(ventricle)) * vertex_areas(ventricle.endo[ventricle.ed])
    layers = {"endocardial": ventricle.endo, "mid-wall": ventricle.mid, "epicardial": ventricle.epi}
    layer, template = layers[one.layer], ventricle.template
    assert layer is not None
    if one.direction == "area":
        return vertex_areas(layer)
    if one.direction == "longitudinal":
        return vertex_lengths(layer, template.meridians, closed=False)
    return vertex_lengths(layer, template.rings, closed=True)


def _indices(ventricle: TrackedVentricle, curves: Floats, sign: int) -> dict[str, Floats]:
    """What is read from ``(phase, ...)`` strains. ``sign`` makes them fall in systole."""
    timing, falling = ventricle.timing, sign * curves
    peak, rates = falling.min(axis=0), ventricle.peak_rates(falling / 100)
    after_es = timing.order[len(ventricle.systole) - 1 :] if ventricle.refills else [ventricle.es]
    peak_time = timing.time_to_minimum(falling) if len(timing.order) >= FEWEST_PHASES else np.nan
    return {
        "peak_percent": sign * peak,
        "peak_systolic_percent": sign * falling[ventricle.systole].min(axis=0),
        "post_systolic_percent": sign * (falling[after_es].min(axis=0) - falling[ventricle.es]),
        # A segment that never contracts has no peak to time.
        "time_to_peak_ms": np.where((peak < 0) | (curves.ndim == 1), peak_time, np.nan),
        "peak_rate_per_s": sign * rates.systolic,
        "early_rate_per_s": sign * rates.early,
        "late_rate_per_s": sign * rates.late,
        "rate_ratio": rates.ratio,
    }


def strain(sizes: Floats, ed_phase: int) -> Floats:
    """The change of ``(phase, ...)`` sizes in per cent, and NaN where there is no size at ED."""
    return 100 * (sizes / np.where(sizes[ed_phase] > 0, sizes[ed_phase], np.nan) - 1)


def green_lagrange(strain_percent: Floats) -> Floats:
    """Convert a strain of length in per cent to Green-Lagrange strain, as MIRTK reports it.

    >>> round(green_lagrange(-20.0), 6)
    -18.0
    """
    return strain_percent + strain_percent**2 / 200


def wall_thickness(ventricle: TrackedVentricle) -> Floats:
    """``(phase, vertex)`` distances across the wall, which sliding of the layers leaves as is.

    They are NaN where the contour has no wall: across the valve, and at the tip of a stack's apex,
    which lies between two slices.
    """
    endo, epi = ventricle.endo, ventricle.epi
    assert epi is not None
    thickness = dot(epi - endo, unit(outward_normals(endo) + outward_normals(epi)))
    at_ed, is_wall = thickness[ventricle.ed], ventricle.template.is_wall
    # A mask that lacks the wall somewhere leaves nothing there to thicken.
    has_wall = is_wall & (at_ed > max(_THINNEST_SHARE_OF_MEDIAN * np.median(at_ed[is_wall]), 0))
    if ventricle.is_stack:
        has_wall &= ventricle.regions.segment != APEX
    return np.where(has_wall, thickness, np.nan)


def add_wall(tables: MeasureTables, included: Array) -> None:
    """Mass at ED, and thickness. Its mean and maximum take the ``included`` segments only."""
    ventricle, regions = tables.ventricle, tables.ventricle.regions
    if tables.allows("mass_g", "mass_with_papillary_g") and ventricle.epi is not None:
        wall = enclosed_volume(ventricle.epi[ventricle.ed]) - ventricle.size[ventricle.ed]
        papillary = ventricle.result.attrs.get("papillary_mm3", np.nan)
        tables.put(
            mass_g=MYOCARDIUM_G_PER_ML * wall / 1000,
            mass_with_papillary_g=MYOCARDIUM_G_PER_ML * (wall + papillary) / 1000,
        )
    if not tables.allows("ed_thickness_mm", "max_ed_thickness_mm", "relative_wall_thickness"):
        return
    thickness = wall_thickness(ventricle)
    tables.maps["thickness_mm"] = thickness
    tables.segment_curves["thickness_mm"] = by_segment = regions.means(thickness)
    ed, es = by_segment[ventricle.ed], by_segment[ventricle.es]
    tables.segments |= {"ed_thickness_mm": ed, "es_thickness_mm": es}
    counted = included & (regions.numbers != APEX) & np.isfinite(ed)
    if reason := tables.lacks("volume"):  # A mean over part of the wall is not the ventricle's.
        tables.absent |= dict.fromkeys(["ed_thickness_mm", "es_thickness_mm"], reason)
    elif counted.any():
        tables.put(
            ed_thickness_mm=ed[counted].mean(),
            max_ed_thickness_mm=ed[counted].max(),
            es_thickness_mm=es[counted].mean(),
        )
    frame, (near, far) = ventricle.ed_frame, _LEAFLET_TIP_DEPTHS
    radii = length(across(ventricle.endo[ventricle.ed] - frame.base, frame.towards_apex))
    at_ed = thickness[ventricle.ed]
    band = (regions.depth >= near) & (regions.depth <= far) & np.isfinite(at_ed)
    band &= np.isin(regions.segment, regions.numbers[included])
    ratio = at_ed[band].sum() / radii[band].sum() if band.any() else np.nan
    tables.put(relative_wall_thickness=ratio)
