"""Each key of a summary and each column of a table: its name for people, and what it needs.

An entry here is all that a measure needs to show in the report, the cohort table and the app.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

_SIZE_UNITS = ("mL", "mL/s", "L/min", "g", "mm²")


class Quantity(NamedTuple):
    label: str
    unit: str = ""
    digits: int = 1
    """Decimal places worth showing."""
    needs: str = ""
    """What the data must show, as words of ``needs.NEEDS``. Without it the measure is absent."""

    def number(self, value: float) -> str:
        """The value as text. A size keeps two figures, however small the heart.

        >>> [describe("esv_ml").number(value) for value in (36.75001, 0.0871, 0.0)]
        ['36.8', '0.087', '0.0']
        """
        return f"{value:z.{self._places(value)}f}"

    def rounded(self, value: float) -> float:
        """For a table: one place more than is shown, so that rounding biases no statistic.

        >>> describe("ef_percent").rounded(55.23456)
        55.23
        """
        return round(value, self._places(value) + 1) + 0.0

    def _places(self, value: float) -> int:
        is_small = self.unit in _SIZE_UNITS and 1e-6 < abs(value) < 1
        return 1 - math.floor(math.log10(abs(value))) if is_small else self.digits


_VOLUME = "length spacing volume"
_FLOW = f"{_VOLUME} motion time phases"
_AT_ES = "motion end-systole"
_AT_ED = f"{_VOLUME} end-diastole"
_MASS = "surface epi spacing volume"
_THICKNESS = "epi spacing resolution"
_ROTATION = "circumference motion rotation resolution"
_TWIST = f"surface {_ROTATION} volume"
_STRAIN = "motion strain resolution"
_RIGHT = "right-ventricle volume"
_ATRIUM = f"left-atrium {_AT_ES}"

# fmt: off
SECTIONS = {
    "Volume and shape": {
        "edv_ml": Quantity("End-diastolic volume", "mL", 1, _AT_ED),
        "esv_ml": Quantity("End-systolic volume", "mL", 1, f"{_VOLUME} {_AT_ES}"),
        "sv_ml": Quantity("Stroke volume", "mL", 1, f"{_VOLUME} {_AT_ES}"),
        "ef_percent": Quantity("Ejection fraction", "%", 1, f"length volume {_AT_ES}"),
        "ed_area_mm2": Quantity("End-diastolic area", "mm²", 0, "spacing end-diastole"),
        "es_area_mm2": Quantity("End-systolic area", "mm²", 0, f"spacing {_AT_ES}"),
        "fac_percent": Quantity("Fractional area change", "%", 1, _AT_ES),
        "length_mm": Quantity("Long axis", "mm", 1, _AT_ED),
        "sphericity": Quantity("Sphericity", "", 2, "length volume end-diastole"),
        "volume_method": Quantity("Volume method", needs="length volume"),
    },
    "Wall": {
        "mass_g": Quantity("Mass", "g", 1, _MASS),
        "mass_with_papillary_g": Quantity(
            "Mass with papillary muscles", "g", 1, f"{_MASS} resolution papillary"),
        "ed_thickness_mm": Quantity(
            "End-diastolic wall thickness", "mm", 1, f"{_THICKNESS} end-diastole"),
        "max_ed_thickness_mm": Quantity(
            "Thickest segment at end-diastole", "mm", 1, f"{_THICKNESS} volume end-diastole"),
        "es_thickness_mm": Quantity(
            "End-systolic wall thickness", "mm", 1, f"{_THICKNESS} epi-motion {_AT_ES}"),
        "relative_wall_thickness": Quantity(
            "Relative wall thickness", "", 2, "epi resolution end-diastole"),
    },
    "Right ventricle": {
        "rv_edv_ml": Quantity(
            "RV end-diastolic volume", "mL", 1, f"{_RIGHT} spacing end-diastole"),
        "rv_esv_ml": Quantity("RV end-systolic volume", "mL", 1, f"{_RIGHT} spacing {_AT_ES}"),
        "rv_sv_ml": Quantity("RV stroke volume", "mL", 1, f"{_RIGHT} spacing {_AT_ES}"),
        "rv_ef_percent": Quantity("RV ejection fraction", "%", 1, f"{_RIGHT} {_AT_ES}"),
    },
    "Left atrium": {
        "la_max_ml": Quantity("LA maximal volume", "mL", 1, f"{_ATRIUM} spacing"),
        "la_min_ml": Quantity(
            "LA minimal volume", "mL", 1, "left-atrium motion spacing end-diastole"),
        "la_ef_percent": Quantity("LA emptying fraction", "%", 1, _ATRIUM),
        "la_reservoir_percent": Quantity("LA reservoir strain", "%", 1, f"{_ATRIUM} resolution"),
        "la_conduit_percent": Quantity(
            "LA conduit strain", "%", 1, f"{_ATRIUM} resolution cycle late-filling"),
        "la_contractile_percent": Quantity(
            "LA contractile strain", "%", 1, f"{_ATRIUM} resolution cycle late-filling"),
        "la_volume_method": Quantity("LA volume method", needs="left-atrium motion"),
    },
    "Flow": {
        "cardiac_output_l_min": Quantity(
            "Cardiac output", "L/min", 1, f"rate {_VOLUME} {_AT_ES}"),
        "peak_ejection_rate_ml_s": Quantity(
            "Peak ejection rate", "mL/s", 0, f"{_FLOW} systole end-systole"),
        "peak_filling_rate_ml_s": Quantity("Peak filling rate", "mL/s", 0, f"{_FLOW} cycle"),
        "early_filling_rate_ml_s": Quantity(
            "Early peak filling rate", "mL/s", 0, f"{_FLOW} early-filling"),
        "late_filling_rate_ml_s": Quantity(
            "Late peak filling rate", "mL/s", 0, f"{_FLOW} cycle late-filling"),
        "filling_rate_ratio": Quantity(
            "Early over late filling rate", "", 2, "length volume motion cycle late-filling"),
    },
    "Motion": {
        "mapse_mm": Quantity("MAPSE", "mm", 1, f"length long-axis spacing volume {_AT_ES}"),
        "rotation_deg": Quantity("Rotation", "°", 1, f"{_ROTATION} handed"),
        "basal_rotation_deg": Quantity("Basal rotation", "°", 1, f"{_TWIST} handed"),
        "apical_rotation_deg": Quantity("Apical rotation", "°", 1, f"{_TWIST} handed"),
        "twist_deg": Quantity("Twist", "°", 1, f"{_TWIST} handed"),
        "torsion_deg_cm": Quantity("Torsion", "°/cm", 2, f"{_TWIST} handed spacing"),
        "twist_magnitude_deg": Quantity("Twist, without sign", "°", 1, _TWIST),
        "untwisting_rate_deg_s": Quantity(
            "Peak untwisting rate", "°/s", 0, f"{_TWIST} time early-filling"),
        "dyssynchrony_percent": Quantity(
            "Dyssynchrony index", "% of cycle", 1, "surface volume motion cycle phases"),
        "mechanical_dispersion_ms": Quantity(
            "Mechanical dispersion", "ms", 0,
            f"surface long-axis {_STRAIN} volume time diastole texture"),
        "circumferential_dispersion_ms": Quantity(
            "Mechanical dispersion, circumferential", "ms", 0,
            f"surface {_STRAIN} volume time diastole"),
    },
    "Indexed to body surface": {
        "height_cm": Quantity("Height", "cm", 0),
        "weight_kg": Quantity("Weight", "kg"),
        "bsa_m2": Quantity("Body surface area", "m²", 2),
        "edv_ml_m2": Quantity("End-diastolic volume index", "mL/m²"),
        "esv_ml_m2": Quantity("End-systolic volume index", "mL/m²"),
        "sv_ml_m2": Quantity("Stroke volume index", "mL/m²"),
        "cardiac_output_l_min_m2": Quantity("Cardiac index", "L/min/m²"),
        "mass_g_m2": Quantity("Mass index", "g/m²"),
        "mass_with_papillary_g_m2": Quantity("Mass index with papillary muscles", "g/m²"),
        "rv_edv_ml_m2": Quantity("RV end-diastolic volume index", "mL/m²"),
        "rv_esv_ml_m2": Quantity("RV end-systolic volume index", "mL/m²"),
        "la_max_ml_m2": Quantity("LA maximal volume index", "mL/m²"),
        "sex": Quantity("Sex"),
    },
    "Beat and quality": {
        "ed_phase": Quantity("End-diastolic phase", digits=0),
        "es_phase": Quantity("End-systolic phase", digits=0),
        "views": Quantity("Loops of the exam"),
        "beats": Quantity("Beats measured", digits=0),
        "heart_rate_bpm": Quantity("Heart rate", "1/min", 0, "rate"),
        "closure_error_mm": Quantity("Closure error", "mm", 2, "cycle spacing motion"),
        "confidence": Quantity("Confidence", digits=2),
        "reliable": Quantity("Reliable"),
    },
}
"""The summary's keys under the report's headings. Strain has a table of its own."""

QUANTITIES = {key: one for section in SECTIONS.values() for key, one in section.items()} | {
    "strain_measure": Quantity("Strain measure", needs=_STRAIN),
    "phase": Quantity("Phase", digits=0),
    "time_ms": Quantity("Time", "ms", 0),
    "volume_ml": Quantity("Volume", "mL", 1, f"{_VOLUME} motion"),
    "area_mm2": Quantity("Cavity area", "mm²", 0, "spacing motion"),
    "size_percent": Quantity("Cavity size", "% of ED"),
    "flow_ml_s": Quantity("Rate of volume change", "mL/s", 0, _FLOW),
    "rv_volume_ml": Quantity("RV volume", "mL", 1, f"{_RIGHT} spacing motion"),
    "la_volume_ml": Quantity("LA volume", "mL", 1, "left-atrium spacing motion"),
    "la_strain_percent": Quantity("LA strain", "%", 1, "left-atrium motion resolution"),
    "annulus_mm": Quantity(
        "Mitral annular displacement", "mm", 1, "length long-axis spacing volume motion"),
    "displacement_mm": Quantity("Displacement", "mm", 1, "spacing motion"),
    "radial_displacement_mm": Quantity("Radial displacement, inwards", "mm", 1, "spacing motion"),
    "circumferential_displacement_mm": Quantity(
        "Circumferential displacement", "mm", 1, f"spacing {_ROTATION} handed"),
    "longitudinal_displacement_mm": Quantity(
        "Longitudinal displacement, to the apex", "mm", 1, "spacing length long-axis motion"),
    "thickness_mm": Quantity("Wall thickness", "mm", 1, f"{_THICKNESS} epi-motion motion"),
    "time_to_least_volume_percent": Quantity(
        "Time to least volume", "% of cycle", 1, "volume motion cycle phases"),
    "segment": Quantity("Segment", digits=0),
    "name": Quantity("Name"),
    "territory": Quantity("Territory"),
    "excluded": Quantity("Excluded"),
    "beat": Quantity("Beat", digits=0),
    "first_frame": Quantity("First frame", digits=0),
    "frames": Quantity("Frames", digits=0),
    "ed_frame": Quantity("ED frame", digits=0),
    "es_frame": Quantity("ES frame", digits=0),
    "averaged": Quantity("In the mean"),
} | {f"segment_{number}": Quantity(f"Segment {number}") for number in range(1, 18)}
# fmt: on


class Strain(NamedTuple):
    """One direction in one layer. Its keys are ``local`` or ``whole``, and a suffix."""

    direction: str
    layer: str
    local: str
    whole: str
    needs: str


_ALONG, _AROUND, _OUTER = "length long-axis", "circumference", "epi epi-motion"
STRAINS = (
    Strain("longitudinal", "endocardial", "longitudinal", "gls", _ALONG),
    Strain("circumferential", "endocardial", "circumferential", "gcs", _AROUND),
    Strain("radial", "transmural", "radial", "grs", _OUTER),
    Strain("area", "endocardial", "area", "gas", "surface long-axis"),
    Strain("longitudinal", "mid-wall", "longitudinal_mid", "gls_mid", f"{_ALONG} {_OUTER}"),
    Strain("circumferential", "mid-wall", "circumferential_mid", "gcs_mid", f"{_AROUND} {_OUTER}"),
    Strain("longitudinal", "epicardial", "longitudinal_epi", "gls_epi", f"{_ALONG} {_OUTER}"),
    Strain(
        "circumferential", "epicardial", "circumferential_epi", "gcs_epi", f"{_AROUND} {_OUTER}"
    ),
)

STRAIN_INDICES = {
    "percent": Quantity("{}", "%"),
    "rate_per_s": Quantity("{} rate", "1/s", 2, "time phases"),
    "peak_percent": Quantity("peak {}", "%", 1, "end-systole"),
    "peak_systolic_percent": Quantity("peak systolic {}", "%", 1, "systole end-systole"),
    "post_systolic_percent": Quantity("post-systolic {}", "%", 1, "diastole"),
    "time_to_peak_ms": Quantity("time to peak {}", "ms", 0, "time systole end-systole"),
    "peak_rate_per_s": Quantity("peak systolic {} rate", "1/s", 2, "time systole end-systole"),
    "early_rate_per_s": Quantity("early diastolic {} rate", "1/s", 2, "time early-filling"),
    "late_rate_per_s": Quantity("late diastolic {} rate", "1/s", 2, "time cycle late-filling"),
    "rate_ratio": Quantity("early over late diastolic {} rate", "", 2, "cycle late-filling"),
}
"""By suffix, what is read from each strain's curve."""

for _strain in STRAINS:
    for _stem, _scope, _need in ((_strain.local, "", ""), (_strain.whole, "global ", "volume")):
        for _suffix, _index in STRAIN_INDICES.items():
            _label = _index.label.format(f"{_scope}{_strain.direction} strain").capitalize()
            QUANTITIES[f"{_stem}_{_suffix}"] = _index._replace(
                label=f"{_label}, {_strain.layer}",
                needs=f"{_strain.needs} {_STRAIN} {_need} {_index.needs}",
            )

HEADLINES = {
    "edv_ml": "EDV",
    "esv_ml": "ESV",
    "ef_percent": "EF",
    "ed_area_mm2": "ED area",
    "es_area_mm2": "ES area",
    "fac_percent": "FAC",
    "gls_mid_percent": "GLS, mid-wall",
    "gls_percent": "GLS, endo",
    "gcs_mid_percent": "GCS, mid-wall",
    "gcs_percent": "GCS, endo",
    "mass_g": "Mass",
    "rv_ef_percent": "RV EF",
    "la_max_ml": "LA max",
    "edv_ml_m2": "EDV index",
    "rv_edv_ml": "RV EDV",
    "mapse_mm": "MAPSE",
    "sv_ml": "SV",
    "grs_percent": "GRS",
    "heart_rate_bpm": "Heart rate",
}
"""Short names of the measures to show first, in order of preference."""

for _key in HEADLINES:
    _label = f"{QUANTITIES[_key].label}, SD between beats"
    QUANTITIES[f"{_key}_sd"] = QUANTITIES[_key]._replace(label=_label)

INTERVAL_KEYS = (
    *("edv_ml", "esv_ml", "ef_percent", "mass_g"),
    *("gls_percent", "gcs_percent", "grs_percent", "gls_mid_percent", "gcs_mid_percent"),
)
"""The measures that have a 90 % interval, as ``<key>_low`` and ``<key>_high``."""

for _key in INTERVAL_KEYS:
    for _end, _word in (("low", "lower"), ("high", "upper")):
        _label = f"{QUANTITIES[_key].label}, {_word} 90 % limit"
        QUANTITIES[f"{_key}_{_end}"] = QUANTITIES[_key]._replace(label=_label)


def interval_text(summary: Mapping[str, Any], key: str) -> str:
    """A measure's interval without its unit, or nothing if a summary or a table's row has none.

    >>> interval_text({"ef_percent_low": 51.23, "ef_percent_high": 63.0}, "ef_percent")
    '51.2 to 63.0'
    """
    limits = [summary.get(f"{key}_{end}") for end in ("low", "high")]
    if not all(isinstance(one, float | int) and math.isfinite(one) for one in limits):
        return ""
    return " to ".join(map(describe(key).number, limits))  # type: ignore[arg-type]


def strains_for(modality: str) -> list[Strain]:
    """``STRAINS`` in the order to show them. MR tools and tagging quote the mid-wall first."""
    first = "" if modality == "echo" else "mid-wall"
    return sorted(STRAINS, key=lambda strain: strain.layer != first)


def leading_modality(modalities: Iterable[object]) -> str:
    """Whose layer of strain a cohort shows first. Mixed with echo, MR's layer is echo's."""
    return "echo" if "echo" in list(modalities) else "mr"


def leading_strains(keys: Collection[str], modality: str) -> list[Strain]:
    """For each direction that a table's ``keys`` hold, the layer to show first."""
    present = [
        one
        for one in strains_for(modality)
        if {f"{one.whole}_percent", f"{one.local}_percent"} & {*keys}
    ]
    first = {one.direction: one for one in reversed(present)}
    return [one for one in present if first[one.direction] is one]


def headlines(keys: Collection[str], modality: str) -> list[str]:
    """Those of a summary's ``keys`` to show first, with one layer of each strain.

    >>> headlines(["gcs_percent", "gcs_mid_percent", "ef_percent"], "mr")
    ['ef_percent', 'gcs_mid_percent']
    """
    further = {f"{one.whole}_percent" for one in {*STRAINS} - {*leading_strains(keys, modality)}}
    return [key for key in HEADLINES if key in keys and key not in further]


def describe(key: str) -> Quantity:
    """The label, unit and precision of a summary key or a table's column.

    >>> describe("gls_percent").label
    'Global longitudinal strain, endocardial'
    """
    return QUANTITIES[key]


def as_text(summary: Mapping[str, Any]) -> str:
    """A line for each of a summary's keys, with its value and unit."""
    lines = []
    for key, value in summary.items():
        quantity = describe(key)
        shown = f"{quantity.number(value)} {quantity.unit}" if isinstance(value, float) else value
        lines.append(f"{key:<31}{shown}".rstrip())
    return "\n".join(lines)
