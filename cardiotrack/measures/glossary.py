"""Each key of a summary and each column of a table: its name for people, and what it needs.

A row of ``glossary.csv`` is all that a measure needs to show in the report, tables and app.
"""

import csv
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

_SIZE_UNITS = ("mL", "mL/s", "L/min", "g", "mm²")


class Quantity(NamedTuple):
    label: str
    unit: str = ""
    digits: int = 1
    """Decimal places worth showing."""
    needs: str = ""
    """What the data must show, as words of ``needs.NEEDS``. Without it the measure is absent."""
    definition: str = ""
    """For readers who have only the tables. Empty where the label says it all."""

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


_STRAIN = "motion strain resolution"
_TABLE = Path(__file__).with_suffix(".csv").read_text("utf-8")

QUANTITIES: dict[str, Quantity] = {}
SECTIONS: dict[str, list[str]] = {}
"""The summary's keys under the report's headings. Strain has a table of its own."""

for _section, _key, _label, _unit, _digits, *_texts in csv.reader(_TABLE.splitlines()[1:]):
    QUANTITIES[_key] = Quantity(_label, _unit, int(_digits), *_texts)
    if _section:
        SECTIONS.setdefault(_section, []).append(_key)
QUANTITIES |= {f"segment_{number}": Quantity(f"Segment {number}") for number in range(1, 18)}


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
    "percent": Quantity("{}", "%", definition="It is read at ES, or at a curve's phase."),
    "rate_per_s": Quantity("{} rate", "1/s", 2, "time phases"),
    "peak_percent": Quantity("peak {}", "%", 1, "end-systole", "The peak is that of all phases."),
    "peak_systolic_percent": Quantity("peak systolic {}", "%", 1, "systole end-systole"),
    "post_systolic_percent": Quantity(
        "post-systolic {}", "%", 1, "diastole", "This is the further change after ES."
    ),
    "time_to_peak_ms": Quantity("time to peak {}", "ms", 0, "time systole end-systole"),
    "peak_rate_per_s": Quantity("peak systolic {} rate", "1/s", 2, "time systole end-systole"),
    "early_rate_per_s": Quantity("early diastolic {} rate", "1/s", 2, "time early-filling"),
    "late_rate_per_s": Quantity("late diastolic {} rate", "1/s", 2, "time cycle late-filling"),
    "rate_ratio": Quantity("early over late diastolic {} rate", "", 2, "cycle late-filling"),
}
"""By suffix, what is read from each strain's curve."""

_FORMULA = "Strain is (L - L0) / L0 from ED, so shortening is negative."

for _strain in STRAINS:
    for _stem, _scope, _need in ((_strain.local, "", ""), (_strain.whole, "global ", "volume")):
        for _suffix, _index in STRAIN_INDICES.items():
            _label = _index.label.format(f"{_scope}{_strain.direction} strain").capitalize()
            QUANTITIES[f"{_stem}_{_suffix}"] = _index._replace(
                label=f"{_label}, {_strain.layer}",
                needs=f"{_strain.needs} {_STRAIN} {_need} {_index.needs}",
                definition=f"{_FORMULA} {_index.definition}".strip(),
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
    QUANTITIES[f"{_key}_sd"] = QUANTITIES[_key]._replace(label=_label, definition="")

INTERVAL_KEYS = (
    *("edv_ml", "esv_ml", "ef_percent", "mass_g"),
    *("gls_percent", "gcs_percent", "grs_percent", "gls_mid_percent", "gcs_mid_percent"),
)
"""The measures that have a 90 % interval, as ``<key>_low`` and ``<key>_high``."""

for _key in INTERVAL_KEYS:
    for _end, _word in (("low", "lower"), ("high", "upper")):
        _label = f"{QUANTITIES[_key].label}, {_word} 90 % limit"
        QUANTITIES[f"{_key}_{_end}"] = QUANTITIES[_key]._replace(label=_label, definition="")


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
