"""The wall's thickness and mass."""

import numpy as np

from cardiotrack.anatomy.axes import APEX
from cardiotrack.anatomy.geometry import enclosed_volume, outward_normals
from cardiotrack.anatomy.vectors import across, dot, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.needs import MeasureTables
from cardiotrack.measures.ventricle import TrackedVentricle

MYOCARDIUM_G_PER_ML = 1.05
_THINNEST_SHARE_OF_MEDIAN = 0.3
_LEAFLET_TIP_DEPTHS = (0.2, 0.5)  # Shares of the long axis, around where echo takes the diameter.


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
