"""What each key of a summary and each column of a table is called, for people."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

_SIZE_UNITS = ("mL", "mL/s", "L/min", "g", "mm²")


class Quantity(NamedTuple):
    label: str
    unit: str = ""
    digits: int = 1
    """Decimal places worth showing."""

    def number(self, value: float) -> str:
        """The value as text. A size keeps two figures, however small the heart.

        >>> [describe("esv_ml").number(value) for value in (36.75001, 0.0871, 0.0)]
        ['36.8', '0.087', '0.0']
        """
        digits = self.digits
        if self.unit in _SIZE_UNITS and 1e-6 < abs(value) < 1:
            digits = 1 - math.floor(math.log10(abs(value)))
        return f"{value:z.{digits}f}"


QUANTITIES = {
    "ed_phase": Quantity("End-diastolic phase", digits=0),
    "es_phase": Quantity("End-systolic phase", digits=0),
    "edv_ml": Quantity("End-diastolic volume", "mL"),
    "esv_ml": Quantity("End-systolic volume", "mL"),
    "sv_ml": Quantity("Stroke volume", "mL"),
    "ef_percent": Quantity("Ejection fraction", "%"),
    "ed_area_mm2": Quantity("End-diastolic area", "mm²", 0),
    "es_area_mm2": Quantity("End-systolic area", "mm²", 0),
    "fac_percent": Quantity("Fractional area change", "%"),
    "heart_rate_bpm": Quantity("Heart rate", "1/min", 0),
    "cardiac_output_l_min": Quantity("Cardiac output", "L/min"),
    "mass_g": Quantity("Mass", "g"),
    "length_mm": Quantity("Long axis", "mm"),
    "sphericity": Quantity("Sphericity", digits=2),
    "peak_ejection_rate_ml_s": Quantity("Peak ejection rate", "mL/s", 0),
    "peak_filling_rate_ml_s": Quantity("Peak filling rate", "mL/s", 0),
    "bsa_m2": Quantity("Body surface area", "m²", 2),
    "edv_ml_m2": Quantity("End-diastolic volume index", "mL/m²"),
    "esv_ml_m2": Quantity("End-systolic volume index", "mL/m²"),
    "sv_ml_m2": Quantity("Stroke volume index", "mL/m²"),
    "cardiac_output_l_min_m2": Quantity("Cardiac index", "L/min/m²"),
    "mass_g_m2": Quantity("Mass index", "g/m²"),
    "mapse_mm": Quantity("MAPSE", "mm"),
    "rotation_deg": Quantity("Rotation", "°"),
    "basal_rotation_deg": Quantity("Basal rotation", "°"),
    "apical_rotation_deg": Quantity("Apical rotation", "°"),
    "twist_deg": Quantity("Twist", "°"),
    "torsion_deg_cm": Quantity("Torsion", "°/cm", 2),
    "twist_magnitude_deg": Quantity("Twist, without sign", "°"),
    "dyssynchrony_percent": Quantity("Dyssynchrony index", "% of cycle"),
    "confidence": Quantity("Confidence", digits=2),
    "closure_error_mm": Quantity("Closure error", "mm", 2),
    "reliable": Quantity("Reliable"),
    "volume_method": Quantity("Volume method"),
    "strain_measure": Quantity("Strain measure"),
    "phase": Quantity("Phase", digits=0),
    "time_ms": Quantity("Time", "ms", 0),
    "volume_ml": Quantity("Volume", "mL"),
    "area_mm2": Quantity("Cavity area", "mm²", 0),
    "size_percent": Quantity("Cavity size", "% of ED"),
    "flow_ml_s": Quantity("Rate of volume change", "mL/s", 0),
    "annulus_mm": Quantity("Mitral annular displacement", "mm"),
    "displacement_mm": Quantity("Displacement", "mm"),
    "radial_displacement_mm": Quantity("Radial displacement, inwards", "mm"),
    "circumferential_displacement_mm": Quantity("Circumferential displacement", "mm"),
    "longitudinal_displacement_mm": Quantity("Longitudinal displacement, to the apex", "mm"),
    "thickness_mm": Quantity("Wall thickness", "mm"),
    "time_to_least_volume_percent": Quantity("Time to least volume", "% of cycle"),
    "segment": Quantity("Segment", digits=0),
    "name": Quantity("Name"),
    "territory": Quantity("Territory"),
    "excluded": Quantity("Excluded"),
}

GLOBAL_STRAINS = {"longitudinal": "gls", "circumferential": "gcs", "radial": "grs", "area": "gas"}

for _kind, _short in GLOBAL_STRAINS.items():
    for _key, _name in ((_kind, f"{_kind} strain"), (_short, f"global {_kind} strain")):
        QUANTITIES |= {
            f"{_key}_percent": Quantity(_name.capitalize(), "%"),
            f"{_key}_rate_per_s": Quantity(f"{_name.capitalize()} rate", "1/s", 2),
            f"{_key}_peak_percent": Quantity(f"Peak {_name}", "%"),
            f"{_key}_peak_rate_per_s": Quantity(f"Peak systolic {_name} rate", "1/s", 2),
            f"{_key}_time_to_peak_ms": Quantity(f"Time to peak {_name}", "ms", 0),
        }


def describe(key: str) -> Quantity:
    """The label, unit and precision of a summary key or a table's column.

    >>> describe("gls_percent")
    Quantity(label='Global longitudinal strain', unit='%', digits=1)
    """
    return QUANTITIES[key]


def as_text(summary: Mapping[str, Any]) -> str:
    """A line for each of a summary's keys, with its value and unit."""
    lines = []
    for key, value in summary.items():
        quantity = describe(key)
        shown = f"{quantity.number(value)} {quantity.unit}" if isinstance(value, float) else value
        lines.append(f"{key:<26}{shown}".rstrip())
    return "\n".join(lines)
