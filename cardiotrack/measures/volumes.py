"""The chambers' volumes and flows, and the left ventricle's by segment."""

import numpy as np

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.geometry import cone_volumes, disc_diameters
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.measures.glossary import QUANTITIES
from cardiotrack.measures.needs import MeasureTables
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.messages import InputError

_METHODS = {"surface": "closed 3-D surface", "apical": "single-plane method of discs"}


def add_volumes(tables: MeasureTables) -> None:
    """EDV, ESV, EF and shape; for a short-axis ring, areas and their fractional change."""
    ventricle = tables.ventricle
    size, geometry, axis = ventricle.size, ventricle.template.geometry, ventricle.ed_frame.length
    ed, es = size[ventricle.ed], size[ventricle.es]
    emptied = 100 * (1 - es / ed)
    tables.put(edv_ml=ed / 1000, esv_ml=es / 1000, sv_ml=(ed - es) / 1000, ef_percent=emptied)
    tables.curves["volume_ml"] = size / 1000
    if geometry == "ring":
        tables.put(fac_percent=emptied, ed_area_mm2=ed, es_area_mm2=es)
        tables.curves["area_mm2"] = size
    if tables.allows("length_mm", "sphericity"):
        sphericity = ed / (np.pi * axis**3 / 6)
        tables.put(volume_method=_METHODS[geometry], length_mm=axis, sphericity=sphericity)
    is_known = (np.arange(len(size)) == ventricle.ed) | (
        not tables.lacks("motion", "volume", "borders")
    )
    tables.curves["size_percent"] = np.where(is_known, 100 * size / ed, np.nan)


def add_flow(tables: MeasureTables) -> None:
    """Heart rate, cardiac output, and peak ejection and filling rates."""
    ventricle, timing = tables.ventricle, tables.ventricle.timing
    volume, beats = ventricle.size / 1000, 60_000 / (timing.cycle_ms or np.nan)
    stroke = volume[ventricle.ed] - volume[ventricle.es]
    tables.put(heart_rate_bpm=beats, cardiac_output_l_min=stroke * beats / 1000)
    if not tables.why_absent("flow_ml_s"):
        tables.curves["flow_ml_s"] = timing.rate(volume)
    flow = ventricle.peak_rates(volume)
    tables.put(
        peak_ejection_rate_ml_s=-flow.systolic,
        peak_filling_rate_ml_s=flow.rising,
        early_filling_rate_ml_s=flow.early,
        late_filling_rate_ml_s=flow.late,
        filling_rate_ratio=flow.ratio,
    )


def add_right_ventricle(tables: MeasureTables) -> None:
    """Its volumes, at the left ventricle's ED and ES."""
    ventricle = tables.ventricle
    tables.allows("rv_edv_ml", "rv_esv_ml", "rv_ef_percent")
    if ventricle.right_ventricle is not None:
        tables.curves["rv_volume_ml"] = volume = ventricle.right_ventricle / 1000
        edv, esv = volume[ventricle.ed], volume[ventricle.es]
        emptied = 100 * (1 - esv / edv)
        tables.put(rv_edv_ml=edv, rv_esv_ml=esv, rv_sv_ml=edv - esv, rv_ef_percent=emptied)


def biplane_volume(first: Points, second: Points) -> Floats:
    """The volume in mm3 of elliptical discs from two apical curves, over the longer long axis."""
    (widths, first_length), (depths, second_length) = disc_diameters(first), disc_diameters(second)
    return np.pi / 4 * (widths * depths).mean(axis=-1) * np.maximum(first_length, second_length)


def add_left_atrium(tables: MeasureTables) -> None:
    """Its volumes, and the strain of its wall from the ventricle's ED, averaged over the views.

    The wall lengthens as a reservoir, and shortens as a conduit and then as it contracts.
    """
    ventricle, timing = tables.ventricle, tables.ventricle.timing
    if not tables.allows("la_max_ml", "la_min_ml", "la_ef_percent", "la_reservoir_percent"):
        return
    walls = list(ventricle.atria.values())
    volume = biplane_volume(walls[0], walls[-1]) / 1000
    planes = "biplane" if len(walls) > 1 else "single-plane"
    lengths = length(np.diff(walls, axis=2)).sum(axis=2)
    strain = 100 * (lengths / lengths[:, [ventricle.ed]] - 1).mean(axis=0)
    tables.curves |= {"la_volume_ml": volume, "la_strain_percent": strain}
    late = ventricle.filling.late
    before_contraction = timing.upsampled(strain)[late.start] if late else np.nan
    tables.put(
        la_max_ml=volume.max(),
        la_min_ml=volume.min(),
        la_ef_percent=100 * (1 - volume.min() / volume.max()),
        la_reservoir_percent=strain.max(),
        la_conduit_percent=before_contraction - strain.max(),
        la_contractile_percent=-before_contraction,
        la_volume_method=f"{planes} method of discs, {' and '.join(ventricle.atria)}",
    )


def indexed(summary: dict[str, float], bsa_m2: float) -> dict[str, float]:
    """The summary's volumes, output and mass over the body surface area."""
    if not 0 < bsa_m2 < 4:
        raise InputError(f"The body surface area must be between 0 and 4 m², not {bsa_m2}.")
    keys = [key for key in summary if f"{key}_m2" in QUANTITIES]
    return {"bsa_m2": bsa_m2} | {f"{key}_m2": summary[key] / bsa_m2 for key in keys}


def body_surface(height_cm: float | None, weight_kg: float | None) -> float | None:
    """The body surface area in m² by Mosteller's formula, or None without both values.

    >>> body_surface(180, 80)
    2.0
    """
    if height_cm is None or weight_kg is None:
        return None
    # The body mass index tells metres, inches and swapped values from centimetres.
    if not (20 <= height_cm <= 260 and 5 <= weight_kg / (height_cm / 100) ** 2 <= 100):
        raise InputError(
            f"`height` is in cm and `weight` in kg. Nobody has {height_cm:g} and {weight_kg:g}."
        )
    return (height_cm * weight_kg / 3600) ** 0.5


def regional_volumes(ventricle: TrackedVentricle) -> Floats:
    """The ``(phase, segment)`` volumes in mm3 between each segment and the cavity's centre.

    The cone under the valve is shared among the basal segments, so they add up to the cavity.
    """
    faces = ventricle.template.faces
    has_angle = faces != faces.max()  # The valve's centre lies on the axis.
    shares = np.einsum(
        "fc,fcs->fs",
        has_angle / has_angle.sum(axis=1, keepdims=True),
        ventricle.regions.members[faces],
    )
    return cone_volumes(ventricle.endo, faces, np.mean(long_axis(ventricle.endo), axis=0)) @ shares


def add_regional_volumes(tables: MeasureTables, included: Array) -> None:
    """Each segment's volumes and EF, and the systolic dyssynchrony index."""
    ventricle, timing = tables.ventricle, tables.ventricle.timing
    tables.allows("dyssynchrony_percent")
    if tables.lacks("surface"):
        return
    tables.segment_curves["volume_ml"] = volumes = regional_volumes(ventricle) / 1000
    edv, esv = volumes[ventricle.ed], volumes[ventricle.es]
    tables.segments |= {"edv_ml": edv, "esv_ml": esv, "ef_percent": 100 * (1 - esv / edv)}
    if not tables.lacks("cycle", "phases"):
        least = 100 * timing.time_to_minimum(volumes) / timing.elapsed[-1]
        tables.segments["time_to_least_volume_percent"] = least
        tables.put(dyssynchrony_percent=ventricle.regions.spread(least, included))
