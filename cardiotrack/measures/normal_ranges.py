"""Published ranges of healthy adults, by sex and by the kind of image that they were read from."""

from typing import NamedTuple

SEXES = ("female", "male")
Limits = tuple[float | None, float]


class NormalRange(NamedTuple):
    female: Limits
    male: Limits
    source: str


def _two_sd(mean: float, sd: float) -> Limits:
    return round(mean - 2 * sd), round(mean + 2 * sd)


_PETERSEN = (
    "Petersen et al., J Cardiovasc Magn Reson 2017, doi 10.1186/s12968-017-0327-9: mean ± 2 SD at "
    "ages 45 to 74, with the papillary muscles in the cavity"
)
_HUDSMITH = (
    "Hudsmith et al., J Cardiovasc Magn Reson 2005;7:775, doi 10.1080/10976640500295516: mean ± 2 "
    "SD at ages 21 to 68, with the papillary muscles outside the cavity"
)
_INDEXED_MR = "J Magn Reson Imaging 2003;17:323, doi 10.1002/jmri.10262: mean ± 2 SD, ages 20 to 65"
_LANG = (
    "Lang et al., J Am Soc Echocardiogr 2015;28:1, as tabulated at "
    "echoinfo.org/chamber-quantification: from two planes"
)
_NORRE = "The EACVI NORRE study of 2-D strain, HAL hal-01613516: the lowest expected magnitude"

NORMAL_RANGES = {
    ("mr", "surface"): {
        "edv_ml": NormalRange(_two_sd(135, 26), _two_sd(160, 29), _HUDSMITH),
        "esv_ml": NormalRange(_two_sd(42, 12), _two_sd(50, 16), _HUDSMITH),
        "ef_percent": NormalRange(_two_sd(61, 5), _two_sd(58, 5), _PETERSEN),
        "edv_ml_m2": NormalRange(_two_sd(77.7, 10.8), _two_sd(82.3, 14.7), _INDEXED_MR),
        "mass_g_m2": NormalRange(_two_sd(42, 7), _two_sd(53, 9), _PETERSEN),
        "rv_edv_ml": NormalRange(_two_sd(148, 35), _two_sd(190, 33), _HUDSMITH),
        "rv_esv_ml": NormalRange(_two_sd(56, 18), _two_sd(78, 20), _HUDSMITH),
        "rv_edv_ml_m2": NormalRange(_two_sd(75.2, 13.8), _two_sd(86.2, 14.1), _INDEXED_MR),
        "la_max_ml": NormalRange(_two_sd(89, 21), _two_sd(103, 30), _HUDSMITH),
    },
    ("echo", "apical"): {
        "ef_percent": NormalRange((54, 74), (52, 72), _LANG),
        "edv_ml_m2": NormalRange((29, 61), (34, 74), _LANG),
        "la_max_ml_m2": NormalRange((16, 34), (16, 34), _LANG),
        "gls_percent": NormalRange((None, -17.8), (None, -16.7), _NORRE),
    },
}
"""By a result's modality and geometry, and then by key."""


def range_text(normal: NormalRange, sex: str | None) -> str:
    """One sex's range, or both where the sex is unknown.

    >>> range_text(NORMAL_RANGES["echo", "apical"]["ef_percent"], None)
    'F 54 to 74, M 52 to 72'
    """
    if sex is None:
        return ", ".join(f"{one[0].upper()} {range_text(normal, one)}" for one in SEXES)
    low, high = getattr(normal, sex)
    return f"below {high}" if low is None else f"{low} to {high}"
