"""The cavity's and the wall's volumes, whole and by segment."""

import numpy as np

from cardiotrack.anatomy.axes import APEX, long_axis
from cardiotrack.anatomy.geometry import cone_volumes, enclosed_volume
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.ventricle import MeasureTables, TrackedVentricle
from cardiotrack.messages import InputError

MYOCARDIUM_G_PER_ML = 1.05
INDEXED = ("edv_ml", "esv_ml", "sv_ml", "cardiac_output_l_min", "mass_g")
_METHODS = {"surface": "closed 3-D surface", "apical": "single-plane method of discs"}


def add_volumes(tables: MeasureTables) -> None:
    """EDV, ESV and EF; for a short-axis ring, areas and their fractional change."""
    ventricle = tables.ventricle
    volume = ventricle.size / 1000
    emptied = 100 * (1 - volume[ventricle.es] / volume[ventricle.ed])
    if tables.supports("length spacing", "edv_ml", "esv_ml", "sv_ml"):
        edv, esv = volume[ventricle.ed], volume[ventricle.es]
        tables.put(edv_ml=edv, esv_ml=esv, sv_ml=edv - esv)
        tables.curves["volume_ml"] = volume
    if tables.supports("length", "ef_percent"):
        tables.put(ef_percent=emptied)
        tables.summary["volume_method"] = _METHODS[ventricle.template.geometry]
    else:
        tables.put(fac_percent=emptied)
        if tables.supports("spacing", "ed_area_mm2", "es_area_mm2"):
            tables.put(
                ed_area_mm2=ventricle.size[ventricle.ed], es_area_mm2=ventricle.size[ventricle.es]
            )
            tables.curves["area_mm2"] = ventricle.size
    tables.curves["size_percent"] = 100 * ventricle.size / ventricle.size[ventricle.ed]


def add_shape(tables: MeasureTables) -> None:
    """Mass, long-axis length and sphericity at ED."""
    ventricle = tables.ventricle
    axis_length = ventricle.ed_frame.length
    if tables.supports("surface epi spacing", "mass_g") and ventricle.epi is not None:
        wall_ml = (
            enclosed_volume(ventricle.epi[ventricle.ed]) - ventricle.size[ventricle.ed]
        ) / 1000
        tables.put(mass_g=MYOCARDIUM_G_PER_ML * wall_ml)
    if tables.supports("length spacing", "length_mm"):
        tables.put(length_mm=axis_length)
    if tables.supports("length", "sphericity"):
        tables.put(sphericity=ventricle.size[ventricle.ed] / (np.pi * axis_length**3 / 6))


def add_flow(tables: MeasureTables) -> None:
    """Heart rate, cardiac output, and peak ejection and filling rates."""
    ventricle, timing = tables.ventricle, tables.ventricle.timing
    volume = ventricle.size / 1000
    if tables.supports("rate", "heart_rate_bpm", "cardiac_output_l_min") and timing.cycle_ms:
        tables.put(heart_rate_bpm=60_000 / timing.cycle_ms)
        if tables.supports("length spacing", "cardiac_output_l_min"):
            tables.put(cardiac_output_l_min=tables.summary["sv_ml"] * 60 / timing.cycle_ms)
    if not tables.supports(
        "length spacing time phases", "peak_ejection_rate_ml_s", "peak_filling_rate_ml_s"
    ):
        return
    tables.curves["flow_ml_s"] = timing.rate(volume)
    if tables.supports("systole", "peak_ejection_rate_ml_s"):
        tables.put(peak_ejection_rate_ml_s=-timing.min_rate(volume, len(ventricle.systole)))
    if tables.supports("cycle", "peak_filling_rate_ml_s"):
        tables.put(peak_filling_rate_ml_s=-timing.min_rate(-volume))


def indexed(summary: dict[str, float], bsa_m2: float) -> dict[str, float]:
    """The summary's volumes, output and mass over the body surface area."""
    if not 0 < bsa_m2 < 4:
        raise InputError(f"The body surface area must be between 0 and 4 m², not {bsa_m2}.")
    return {"bsa_m2": bsa_m2} | {f"{k}_m2": summary[k] / bsa_m2 for k in INDEXED if k in summary}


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
    if not tables.supports("surface", "dyssynchrony_percent"):
        return
    volumes = regional_volumes(ventricle) / 1000
    if tables.supports("spacing"):
        tables.segment_curves["volume_ml"] = volumes
        tables.segments |= {"edv_ml": volumes[ventricle.ed], "esv_ml": volumes[ventricle.es]}
    tables.segments["ef_percent"] = 100 * (1 - volumes[ventricle.es] / volumes[ventricle.ed])
    if tables.supports("cycle phases", "dyssynchrony_percent"):
        least = 100 * timing.time_to_minimum(volumes) / timing.elapsed[-1]
        tables.segments["time_to_least_volume_percent"] = least
        counted = least[included & (ventricle.regions.numbers != APEX)]
        if len(counted) > 1:
            tables.put(dyssynchrony_percent=counted.std(ddof=1))
        else:
            tables.absent["dyssynchrony_percent"] = "Too many segments are excluded."
