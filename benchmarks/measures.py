"""How far each measure is from the truth.

python -m benchmarks.measures fit     # the template against the experts' masks
python -m benchmarks.measures real    # volumes against the experts' end-systolic masks
python -m benchmarks.measures echo    # every measure against the simulator's true motion
python -m benchmarks.measures mr
"""

import sys
from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.tables import print_table
from benchmarks.truths import Known, acdc, camus, simulated_echo, simulated_mr
from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.anatomy.voxelise import dice, voxelise
from cardiotrack.measures.apical_views import combine_apical_views
from cardiotrack.measures.glossary import describe
from cardiotrack.measures.measure import measure
from cardiotrack.measures.volumes import biplane_volume
from cardiotrack.result.dataset import POSITION_DIMS

GLOBAL = (
    "esv_ml", "ef_percent", "peak_ejection_rate_ml_s", "peak_filling_rate_ml_s", "gls_percent",
    "gcs_percent", "grs_percent", "gas_percent", "gls_peak_rate_per_s", "gls_time_to_peak_ms",
    "mapse_mm", "basal_rotation_deg", "apical_rotation_deg", "twist_deg", "torsion_deg_cm",
    "dyssynchrony_percent",
)  # fmt: skip
BY_SEGMENT = (
    "longitudinal_percent", "circumferential_percent", "radial_percent", "area_percent",
    "circumferential_time_to_peak_ms", "ef_percent",
)  # fmt: skip


def _with_true_motion(result: xr.Dataset, case: Known) -> xr.Dataset:
    layers = {"positions": "endo", "epi_positions": "epi"}
    return result.assign(
        {
            name: (POSITION_DIMS, np.stack([getattr(true, layer) for true in case.truth.values()]))
            for name, layer in layers.items()
        }
    )


def _pairs(cases: Iterable[Known]) -> pd.DataFrame:
    """Each measure of the tracked and of the true motion, at the same phases."""
    rows = []
    for case in cases:
        result = case.tracked()
        ours, true = measure(result), measure(_with_true_motion(result, case))
        rows += [(key, "", ours[key], true[key]) for key in GLOBAL if key in ours.summary]
        for key in BY_SEGMENT:
            if key in ours.segments:
                walls = (each.segments.query("segment < 17")[key] for each in (ours, true))
                rows += [(key, ", by segment", *pair) for pair in zip(*walls, strict=True)]
    return pd.DataFrame(rows, columns=["key", "scope", "ours", "true"]).dropna()


def _spread(values: Iterable[float], digits: int = 1, sign: str = "+") -> str:
    series = pd.Series(values)
    return f"{series.mean():{sign}z.{digits}f} ± {series.std():.{digits}f}"


def _print_biases(sets: dict[str, Iterable[Known]]) -> None:
    tables = [
        dict(iter(_pairs(cases).groupby(["key", "scope"], sort=False))) for cases in sets.values()
    ]
    rows = []
    for (key, scope), first in tables[0].items():
        label, unit, digits, _ = describe(key)
        pairs = [table.get((key, scope)) for table in tables]
        cells = ["absent" if p is None else _spread(p["ours"] - p["true"], digits) for p in pairs]
        rows.append([f"{label}{scope} ({unit})", _spread(first["true"], digits, ""), *cells])
    print_table(["Measure", "Truth", *sets], rows)


def echo() -> None:
    _print_biases({"3-D": simulated_echo(15), "2-D": simulated_echo(15, "plane")})


def mr() -> None:
    cine = ("sa", "2ch", "3ch", "4ch")
    sets = {"Cine and 3-D tags": (*cine, "tags3d"), "Cine": cine, "Short axis only": ("sa",)}
    _print_biases({name: simulated_mr(5, series) for name, series in sets.items()})


def _fit_row(name: str, cases: Iterable[Known]) -> list[object]:
    overlaps, sizes, swapped = [], [], np.zeros(2, int)
    for case in cases:
        for phase, contour in case.truth.items():
            grid, cavity = contour.labels.grid, contour.labels.values == contour.labels.cavity
            fitted = voxelise(contour.endo, grid)
            overlaps.append(dice(fitted, cavity))
            size = (
                fitted.sum() if grid.is_plane else enclosed_volume(contour.endo) / grid.voxel_volume
            )
            sizes.append(100 * abs(size / cavity.sum() - 1))
            bare = fit_mask(cavity, grid, geometry=contour.template.geometry).endo
            agrees = heart_frame(bare).towards_apex @ heart_frame(contour.endo).towards_apex > 0
            swapped[int(phase != case.ed_phase)] += not agrees
    overlap = f"{np.median(overlaps):.3f} ({min(overlaps):.3f})"
    return [name, len(overlaps), overlap, f"{max(sizes):.1f}", "{} and {}".format(*swapped)]


def fit() -> None:
    header = ["Data", "Masks", "Dice, median (least)", "Largest size error (%)"]
    rows = [_fit_row("ACDC", [*acdc(), *acdc(for_tuning=True)]), _fit_row("CAMUS", camus())]
    print_table([*header, "Ends swapped without myocardium, at ED and ES"], rows)


def _volume_row(name: str, ours: list[dict], experts: list[np.ndarray]) -> list[object]:
    found, (edv, esv) = pd.DataFrame(ours), np.transpose(experts) / 1000
    ef = found["ef_percent"] - 100 * (1 - esv / edv)
    errors = [_spread(found["edv_ml"] - edv), _spread(found["esv_ml"] - esv), _spread(ef)]
    return [name, len(ours), *errors, f"{ef.abs().mean():.1f}"]


def _ends(case: Known) -> np.ndarray:
    return np.stack([contour.endo for contour in case.truth.values()])


def real() -> None:
    stacks = list(acdc())
    counted = [
        [
            (c.labels.values == c.labels.cavity).sum() * c.labels.grid.voxel_volume
            for c in case.truth.values()
        ]
        for case in stacks
    ]
    rows = [_volume_row("ACDC, held out", [measure(c.tracked()).summary for c in stacks], counted)]
    views = {case.name: (case, case.tracked()) for case in camus()}
    single = [measure(result).summary for _, result in views.values()]
    rows.append(
        _volume_row(
            "CAMUS, single plane", single, [enclosed_volume(_ends(c)) for c, _ in views.values()]
        )
    )
    pairs = [
        (views[name], views[other])
        for name in views
        if "4CH" in name and (other := name.replace("4CH", "2CH")) in views
    ]
    ours = [combine_apical_views({"4ch": four[1], "2ch": two[1]}).summary for four, two in pairs]
    experts = [biplane_volume(_ends(four[0]), _ends(two[0])) for four, two in pairs]
    rows.append(_volume_row("CAMUS, biplane", ours, experts))
    print_table(["Data", "Cases", "EDV (mL)", "ESV (mL)", "EF (points)", "Absolute EF"], rows)


if __name__ == "__main__":
    parts = {"fit": fit, "real": real, "echo": echo, "mr": mr}
    for part in sys.argv[1:] or parts:
        parts[part]()
