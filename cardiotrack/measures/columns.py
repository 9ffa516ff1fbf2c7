"""What each column of a cohort's tables means, for readers who have only the tables."""

from cardiotrack.measures.glossary import QUANTITIES, STRAIN_INDICES, STRAINS, Quantity

ABSENT = "_absent"
"""Ends the name of the column that says why a measure's cell is empty."""

RECORDS = {
    "case": "The case's name, as in the case list.",
    "status": "ok, failed, or rejected by a reviewer. A rejected case keeps its numbers.",
    "reason": "Why the case failed.",
    "folder": "The folder of the case's own files.",
    "modality": "echo, mr or tagged.",
    "method": "The tracker.",
    "long_axis_motion": "seen in the images, or assumed, as with short-axis slices alone.",
    "walls_known": "all; septum, if anterior is not told from inferior; none, if only the level.",
    "warnings": "Why some measures may be wrong.",
    "warning_codes": "The warnings' codes, between spaces.",
    "notes": "All that was assumed or repaired, with the warnings.",
    "track_seconds": "The time that reading and tracking took, in seconds.",
    "cardiotrack_version": "The version that tracked the case.",
    "model_terms": "The terms of the trained models that the case used.",
    "review": "The last verdict: accepted, corrected, rejected or recheck.",
    "reviewer": "Who gave the last verdict.",
    "reviewed_at": "When, in UTC.",
    "review_reason": "The reviewer's reason.",
    "corrected_by": "Who corrected the case.",
    "review_changes": "Each correction, in words.",
}
"""The columns that are no measures."""

_DEFINITIONS = {
    "edv_ml": "The cavity at end-diastole (ED), the starting phase, with the papillary muscles.",
    "esv_ml": "The cavity at end-systole (ES), the phase in which the whole cavity is least.",
    "sv_ml": "EDV less ESV.",
    "ef_percent": "EDV less ESV, over EDV.",
    "fac_percent": "ED area less ES area, over ED area.",
    "length_mm": "From the mitral centre to the apex at ED.",
    "sphericity": "EDV over the volume of a sphere as wide as the long axis is long.",
    "mass_g": "The wall's volume at ED times 1.05 g/mL, without the papillary muscles.",
    "ed_thickness_mm": "A segment's mean. For a case, the mean over segments 1 to 16.",
    "es_thickness_mm": "A segment's mean. For a case, the mean over segments 1 to 16.",
    "relative_wall_thickness": "Thickness over the cavity's radius at ED, near the leaflet tips.",
    "rv_edv_ml": "At the left ventricle's ED.",
    "rv_esv_ml": "At the left ventricle's ES.",
    "cardiac_output_l_min": "Stroke volume times heart rate.",
    "mapse_mm": "The mitral centre's peak systolic travel along the long axis.",
    "twist_deg": "Apical less basal rotation. Counter-clockwise from the apex is positive.",
    "torsion_deg_cm": "Twist over the distance between its two levels.",
    "dyssynchrony_percent": "The SD over 16 segments of the time to least volume.",
    "mechanical_dispersion_ms": "The SD over segments of the time to peak longitudinal strain.",
    "circumferential_dispersion_ms": "The same for circumferential strain.",
    "closure_error_mm": "The wall's distance from its start after a cycle, before correction.",
    "confidence": "From 0 to 1. It is not a probability.",
    "reliable": "Whether the confidence is 0.5 or more.",
    "segment": "The AHA number. The case's walls_known says how far it names a wall.",
    "excluded": "Whether the segment was left out of global strain, thickness and dyssynchrony.",
    **dict.fromkeys(["phase", "ed_phase", "es_phase"], "Counted from 0."),
}
for _strain in STRAINS:
    for _stem in (_strain.local, _strain.whole):
        _formula = "Strain is (L - L0) / L0 from ED, so shortening is negative."
        _DEFINITIONS |= {f"{_stem}_{suffix}": _formula for suffix in STRAIN_INDICES}
        _DEFINITIONS[f"{_stem}_percent"] += " It is read at ES, or at a curve's phase."


def quantity_of(column: str) -> Quantity | None:
    """The measure that a column holds, also as it was before a correction."""
    return QUANTITIES.get(column.removeprefix("automatic_"))


def is_users(column: str) -> bool:
    """Whether a column of the cohort's table came from the case list, or was added by hand."""
    return column not in RECORDS and quantity_of(column.removesuffix(ABSENT)) is None


def define(column: str) -> tuple[str, str, str]:
    """A column's name for people, its unit and its definition.

    >>> define("sv_ml")
    ('Stroke volume', 'mL', 'EDV less ESV.')
    """
    if (quantity := quantity_of(column)) is None:
        if explained := QUANTITIES.get(column.removesuffix(ABSENT)):
            return f"{explained.label}: why absent", "", "Why the data do not give it."
        own = "Yours, from the case list or added to cohort.csv."
        return column.replace("_", " ").capitalize(), "", RECORDS.get(column, own)
    if column not in QUANTITIES:
        return f"{quantity.label}, automatic", quantity.unit, "Before the reviewer's correction."
    is_indexed = quantity.unit.endswith("/m²")
    definition = "Over the body surface area." if is_indexed else _DEFINITIONS.get(column, "")
    return quantity.label, quantity.unit, definition or f"{quantity.label}."
