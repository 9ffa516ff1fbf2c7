"""The cavity's and the wall's volumes, whole and by segment."""

import numpy as np

from cardiotrack.anatomy.axes import APEX, heart_frame, long_axis
from cardiotrack.anatomy.geometry import cone_volumes, enclosed_volume
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.ventricle import MeasureTables, TrackedVentricle
from cardiotrack.messages import InputError

MYOCARDIUM_G_PER_ML = 1.05
INDEXED = ("edv_ml", "esv_ml", "sv_ml", "cardiac_output_l_min", "mass_g")
_METHODS = {"surface": "closed 3-D surface", "apical": "single-plane method of discs"}


def add_volumes(sheet: MeasureTables) -> None:
    beat = sheet.beat
    volume = beat.size / 1000
    emptied = 100 * (1 - volume[beat.es] / volume[beat.ed])
    if sheet.can("length spacing", "edv_ml", "esv_ml", "sv_ml"):
        edv, esv = volume[beat.ed], volume[beat.es]
        sheet.put(edv_ml=edv, esv_ml=esv, sv_ml=edv - esv)
        sheet.curves["volume_ml"] = volume
    if sheet.can("length", "ef_percent"):
        sheet.put(ef_percent=emptied)
        sheet.summary["volume_method"] = _METHODS[beat.template.geometry]
    else:
        sheet.put(fac_percent=emptied)
        if sheet.can("spacing", "ed_area_mm2", "es_area_mm2"):
            sheet.put(ed_area_mm2=beat.size[beat.ed], es_area_mm2=beat.size[beat.es])
            sheet.curves["area_mm2"] = beat.size
    sheet.curves["size_percent"] = 100 * beat.size / beat.size[beat.ed]


def add_shape(sheet: MeasureTables) -> None:
    beat = sheet.beat
    axis_length = heart_frame(beat.endo[beat.ed]).length
    if sheet.can("surface epi spacing", "mass_g") and beat.epi is not None:
        wall_ml = (enclosed_volume(beat.epi[beat.ed]) - beat.size[beat.ed]) / 1000
        sheet.put(mass_g=MYOCARDIUM_G_PER_ML * wall_ml)
    if sheet.can("length spacing", "length_mm"):
        sheet.put(length_mm=axis_length)
    if sheet.can("length", "sphericity"):
        sheet.put(sphericity=beat.size[beat.ed] / (np.pi * axis_length**3 / 6))


def add_flow(sheet: MeasureTables) -> None:
    beat, clock = sheet.beat, sheet.beat.clock
    volume = beat.size / 1000
    if sheet.can("rate", "heart_rate_bpm", "cardiac_output_l_min") and clock.cycle_ms:
        sheet.put(heart_rate_bpm=60_000 / clock.cycle_ms)
        if sheet.can("length spacing", "cardiac_output_l_min"):
            sheet.put(cardiac_output_l_min=sheet.summary["sv_ml"] * 60 / clock.cycle_ms)
    if not sheet.can(
        "length spacing time phases", "peak_ejection_rate_ml_s", "peak_filling_rate_ml_s"
    ):
        return
    sheet.curves["flow_ml_s"] = clock.slope(volume)
    if sheet.can("systole", "peak_ejection_rate_ml_s"):
        sheet.put(peak_ejection_rate_ml_s=-clock.least_slope(volume, len(beat.systole)))
    if sheet.can("cycle", "peak_filling_rate_ml_s"):
        sheet.put(peak_filling_rate_ml_s=-clock.least_slope(-volume))


def indexed(summary: dict[str, float], bsa_m2: float) -> dict[str, float]:
    """The summary's volumes, output and mass over the body surface area."""
    if not 0 < bsa_m2 < 4:
        raise InputError(f"The body surface area must be between 0 and 4 m², not {bsa_m2}.")
    return {"bsa_m2": bsa_m2} | {f"{k}_m2": summary[k] / bsa_m2 for k in INDEXED if k in summary}


def regional_volumes(beat: TrackedVentricle) -> Floats:
    """The ``(phase, segment)`` volumes in mm3 between each segment and the cavity's centre.

    The cone under the valve is shared among the basal segments, so they add up to the cavity.
    """
    faces = beat.template.faces
    has_angle = faces != faces.max()  # The valve's centre lies on the axis.
    shares = np.einsum(
        "fc,fcs->fs", has_angle / has_angle.sum(axis=1, keepdims=True), beat.regions.members[faces]
    )
    return cone_volumes(beat.endo, faces, np.mean(long_axis(beat.endo), axis=0)) @ shares


def add_regional_volumes(sheet: MeasureTables, included: Array) -> None:
    beat, clock = sheet.beat, sheet.beat.clock
    if not sheet.can("surface", "dyssynchrony_percent"):
        return
    volumes = regional_volumes(beat) / 1000
    if sheet.can("spacing"):
        sheet.segment_curves["volume_ml"] = volumes
        sheet.segments |= {"edv_ml": volumes[beat.ed], "esv_ml": volumes[beat.es]}
    sheet.segments["ef_percent"] = 100 * (1 - volumes[beat.es] / volumes[beat.ed])
    if sheet.can("cycle phases", "dyssynchrony_percent"):
        least = 100 * clock.time_to_least(volumes) / clock.elapsed[-1]
        sheet.segments["time_to_least_volume_percent"] = least
        counted = least[included & (beat.regions.numbers != APEX)]
        if len(counted) > 1:
            sheet.put(dyssynchrony_percent=counted.std(ddof=1))
        else:
            sheet.absent["dyssynchrony_percent"] = "Too many segments are excluded."
