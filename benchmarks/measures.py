"""How far each measure is from the truth.

python -m benchmarks.measures fit     # the template against the experts' masks
python -m benchmarks.measures real    # volumes against the experts' end-systolic masks
python -m benchmarks.measures echo    # every measure against the simulator's true motion
python -m benchmarks.measures mr
python -m benchmarks.measures further   # layers, diastole, thickness and the other chambers
python -m benchmarks.measures chambers  # the other chambers and the masks, against the experts
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.mr_cases import acdc_cases, data_folder
from benchmarks.simulated import cached_echo, cached_mr
from benchmarks.tables import print_table
from benchmarks.truths import Known, acdc, camus, simulated_echo, simulated_mr
from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import dice, enclosed_volume, voxelise
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.measures.apical_views import combine_apical_views
from cardiotrack.measures.glossary import describe
from cardiotrack.measures.measure import measure
from cardiotrack.measures.volumes import biplane_volume
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.chambers import atrial_outline, with_chambers
from cardiotrack.pipeline.run import track
from cardiotrack.result.chambers import ATRIAL_WALL
from cardiotrack.result.dataset import POSITION_DIMS
from cardiotrack.result.motion import move_labels
from cardiotrack.segment.phases import Segmentation
from cardiotrack.simulate.echo import cohort
from cardiotrack.simulate.heart import Heart, SimulatedPatient
from cardiotrack.simulate.tissue import HeartAnatomy, TissueType
from tests.shapes import centred_grid, tissue_at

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
FURTHER = (
    "gls_mid_percent", "gcs_mid_percent", "gls_epi_percent", "gcs_epi_percent",
    "gls_peak_systolic_percent", "gls_post_systolic_percent", "mechanical_dispersion_ms",
    "circumferential_dispersion_ms", "early_filling_rate_ml_s", "late_filling_rate_ml_s",
    "filling_rate_ratio", "gls_early_rate_per_s", "gls_late_rate_per_s", "gls_rate_ratio",
    "untwisting_rate_deg_s", "ed_thickness_mm", "max_ed_thickness_mm", "es_thickness_mm",
    "relative_wall_thickness", "mass_g", "mass_with_papillary_g", "rv_edv_ml", "rv_esv_ml",
    "rv_ef_percent", "la_max_ml", "la_min_ml", "la_ef_percent", "la_reservoir_percent",
    "la_conduit_percent", "la_contractile_percent",
)  # fmt: skip
FURTHER_BY_SEGMENT = (
    "longitudinal_mid_percent", "circumferential_mid_percent", "circumferential_epi_percent",
    "longitudinal_post_systolic_percent", "ed_thickness_mm",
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


def _print_biases(sets: dict[str, pd.DataFrame]) -> None:
    tables = [dict(iter(pairs.groupby(["key", "scope"], sort=False))) for pairs in sets.values()]
    rows = []
    for key, scope in dict.fromkeys(name for table in tables for name in table):
        first = next(table[key, scope] for table in tables if (key, scope) in table)
        label, unit, digits, _ = describe(key)
        pairs = [table.get((key, scope)) for table in tables]
        cells = ["none" if p is None else _spread(p["ours"] - p["true"], digits) for p in pairs]
        rows.append(
            [
                f"{label}{scope} ({unit})".removesuffix(" ()"),
                _spread(first["true"], digits, ""),
                *cells,
            ]
        )
    print_table(["Measure", "Truth", *sets], rows)


def echo() -> None:
    _print_biases({"3-D": _pairs(simulated_echo(15)), "2-D": _pairs(simulated_echo(15, "plane"))})


def mr() -> None:
    cine = ("sa", "2ch", "3ch", "4ch")
    sets = {"Cine and 3-D tags": (*cine, "tags3d"), "Cine": cine, "Short axis only": ("sa",)}
    _print_biases({name: _pairs(simulated_mr(5, series)) for name, series in sets.items()})


def _true_segmentation(found: Segmentation, heart: Heart) -> Segmentation:
    """The simulator's own tissue types, in place of a network's prediction."""
    count, logits = len(found.logits), np.zeros_like(found.logits)
    for phase in range(count):
        tissue = tissue_at(heart, heart.move_back(found.grid.centres(), phase / count))
        tissue = np.where(tissue == TissueType.PAPILLARY, TissueType.CAVITY, tissue)
        for n, value in enumerate(found.network.label_values):
            is_class = (
                tissue == value if value else ~np.isin(tissue, found.network.label_values[1:])
            )
            logits[phase, n] = 20 * gaussian_filter(is_class.astype(float), (0, 0.7, 0.7))
    return replace(found, logits=logits)


def _true_measures(case: Case, result: xr.Dataset, patient: SimulatedPatient) -> tuple:
    """The summary and the segments of the true motion and anatomy."""
    heart, times = patient.heart, np.arange(result.sizes["phase"]) / result.sizes["phase"]
    tracks = {"positions": patient.positions, "epi_positions": patient.epi_positions}
    true = result.assign({name: (POSITION_DIMS, one) for name, one in tracks.items()})
    true = true.drop_vars([name for name, one in true.items() if "chamber" in one.attrs])
    seen = {name: _true_segmentation(one, heart) for name, one in case.segmentations({}).items()}
    true = with_chambers(true, case.images({}), seen, own_labels=False)
    cube = centred_grid(1.0, 110).centres().reshape(-1, 3) + heart.endo.mean(axis=0)
    layers = HeartAnatomy(heart).layers(cube)
    papillary = (layers[TissueType.PAPILLARY] < 0) & (layers[TissueType.CAVITY] < 0)
    measures = measure(true.assign_attrs(papillary_mm3=papillary.sum()))
    summary, segments = dict(measures), measures.segments
    # The mid-wall's truth is that of its own tissue, which a plane does not keep in view.
    if result.attrs["geometry"] == "surface":
        middle = heart.trajectories((heart.endo + heart.epi) / 2, times)
        mid = measure(true.assign(positions=(POSITION_DIMS, middle)))
        for key, local in (("gls", "longitudinal"), ("gcs", "circumferential")):
            summary[f"{key}_mid_percent"] = mid.curves[f"{key}_percent"][summary["es_phase"]]
            at_es = mid.segment_curves[f"{local}_percent"][summary["es_phase"]]
            segments[f"{local}_mid_percent"] = at_es.values
    else:
        summary.pop("gls_mid_percent")
        del segments["longitudinal_mid_percent"]
    return summary, segments


def _further_pairs(patients: Iterable[SimulatedPatient]) -> pd.DataFrame:
    rows = []
    for patient in patients:
        case = Case(patient.study if hasattr(patient, "study") else patient.sequence)
        # A mask, as users give it, so that thickness has the error of the fit.
        labels = patient.contour.labels
        start = fit_mask(labels.values, labels.grid, septum=patient.contour.septum)
        analysis = case.analyse({"contour": start, "ed_phase": 0})
        ours, (summary, segments) = (
            analysis.measures,
            _true_measures(case, analysis.result, patient),
        )
        rows += [(key, "", ours.summary.get(key), summary.get(key)) for key in FURTHER]
        for key in FURTHER_BY_SEGMENT:
            if key in ours.segments and key in segments:
                walls = (each.query("segment < 17")[key] for each in (ours.segments, segments))
                rows += [(key, ", by segment", *pair) for pair in zip(*walls, strict=True)]
    pairs = pd.DataFrame(rows, columns=["key", "scope", "ours", "true"]).dropna()
    print("Pairs:", pairs.query("scope == ''")["key"].value_counts().to_dict(), file=sys.stderr)
    return pairs


def further() -> None:
    patients = cohort(5, first_seed=100)
    hearts = [{"kind": each["kind"], "seed": each["seed"]} for each in patients]
    cine = {"size": "small", "phases": 20, "series": ("sa", "2ch", "4ch")}
    sets = {
        "3-D echo": (cached_echo(**each, size="small") for each in patients),
        "2-D echo": (cached_echo(**each, size="plane") for each in patients),
        "Cine MR": (cached_mr(**each, **cine) for each in hearts),
    }
    _print_biases({name: _further_pairs(each) for name, each in sets.items()})


def chambers() -> None:
    """With no contour: the right ventricle in ACDC, and the left atrium in CAMUS."""
    rows = []
    for case in acdc_cases(for_tuning=False):
        result = track(case.sequence, ed_phase=0)
        found, labels = measure(result), move_labels(result).values
        voxel_ml, drawn = (
            grid_of(case.sequence).voxel_volume / 1000,
            np.stack([case.contour.labels.values, case.es_labels]) == 1,
        )
        edv, esv = drawn.sum(axis=(1, 2, 3)) * voxel_ml
        true = {"rv_edv_ml": edv, "rv_esv_ml": esv, "rv_ef_percent": 100 * (1 - esv / edv)}
        row = {key: found.summary.get(key, np.nan) - value for key, value in true.items()}
        row |= _dices("RV", labels == 3, drawn)
        for label, key in ((1, "volume_ml"), (3, "rv_volume_ml")):
            counted = (labels == label).sum(axis=(1, 2, 3)) * voxel_ml
            row[f"Mask against {key} (%)"] = 100 * np.max(
                np.abs(counted / found.curves.get(key, np.nan) - 1)
            )
        rows.append(row)
    for sequence, drawn in _camus_pairs():
        result, grid = track(sequence, ed_phase=0), grid_of(sequence)
        found, labels = measure(result), move_labels(result).values
        least, most = (_atrial_volume(LabelMap(mask, grid)) for mask in drawn)
        true = {"la_max_ml": most, "la_min_ml": least, "la_ef_percent": 100 * (1 - least / most)}
        row = {key: found.summary.get(key, np.nan) - value for key, value in true.items()}
        rows.append(row | _dices("LA", labels == 4, drawn == 3))
    table = [
        [key, one.count(), _spread(one, 3 if "Dice" in key else 1), f"{one.abs().max():.2f}"]
        for key, one in pd.DataFrame(rows).items()
    ]
    print_table(["Ours minus the experts'", "Cases", "Mean ± SD", "Largest"], table)


def _dices(chamber: str, ours: np.ndarray, drawn: np.ndarray) -> dict[str, float]:
    return {
        f"{chamber} Dice, {name}": dice(ours[n], drawn[n]) for n, name in enumerate(("ED", "ES"))
    }


def _camus_pairs() -> Iterator[tuple[xr.DataArray, np.ndarray]]:
    """The test patients' 4-chamber frames at ED and ES, and the experts' labels."""
    with ZipFile(data_folder() / "camus-frames" / "test.zip") as archive:
        for name in sorted(n[:-7] for n in archive.namelist() if n.endswith("4CH_ED.jpg")):
            frames, masks = (
                np.array(
                    [[np.array(Image.open(archive.open(f"{name}_{p}{end}")))] for p in ("ED", "ES")]
                )
                for end in (".jpg", "_gt.png")
            )
            yield make_sequence(frames, np.diag([0.616, 0.616, 1, 1]), modality="echo"), masks


def _atrial_volume(mask: LabelMap) -> float:
    outline = atrial_outline(*((mask.values == n).astype(float) for n in (3, 1)), mask.grid)
    return np.nan if outline is None else float(enclosed_volume(outline[:ATRIAL_WALL])) / 1000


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
    parts = {
        "fit": fit,
        "real": real,
        "echo": echo,
        "mr": mr,
        "further": further,
        "chambers": chambers,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
