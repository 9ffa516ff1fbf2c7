"""How far each measure is from the truth.

python -m benchmarks.measures simulated  # every measure against the simulator's truth
python -m benchmarks.measures chambers   # the other chambers and the masks, against the experts
python -m benchmarks.measures fit        # the template against the experts' masks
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

from benchmarks.labelled import SIMULATED, simulated_study
from benchmarks.mr_cases import acdc_cases, data_folder
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from benchmarks.truths import Known, acdc, camus
from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import LabelMap
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import dice, enclosed_volume, voxelise
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.measures.glossary import describe
from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.chambers import atrial_outline, with_chambers
from cardiotrack.pipeline.images import Input
from cardiotrack.pipeline.run import track
from cardiotrack.result.chambers import ATRIAL_WALL
from cardiotrack.result.dataset import POSITION_DIMS
from cardiotrack.result.motion import move_labels
from cardiotrack.segment.phases import Segmentation
from cardiotrack.simulate.heart import Heart, SimulatedPatient
from cardiotrack.simulate.tissue import HeartAnatomy, TissueType
from tests.shapes import centred_grid, tissue_at

GLOBAL = (
    "ef_percent", "gls_percent", "gls_mid_percent", "gls_epi_percent", "gcs_percent",
    "gcs_mid_percent", "gcs_epi_percent", "grs_percent", "gas_percent",
    "gls_peak_systolic_percent", "gls_post_systolic_percent", "gls_peak_rate_per_s",
    "gls_early_rate_per_s", "gls_late_rate_per_s", "gls_rate_ratio", "peak_ejection_rate_ml_s",
    "early_filling_rate_ml_s", "late_filling_rate_ml_s", "filling_rate_ratio", "mapse_mm",
    "twist_deg", "untwisting_rate_deg_s", "dyssynchrony_percent", "mechanical_dispersion_ms",
    "max_ed_thickness_mm", "es_thickness_mm", "relative_wall_thickness", "mass_g",
    "mass_with_papillary_g", "rv_edv_ml", "rv_ef_percent", "la_max_ml", "la_ef_percent",
    "la_reservoir_percent", "la_conduit_percent", "la_contractile_percent",
)  # fmt: skip
BY_SEGMENT = ("longitudinal_percent", "circumferential_mid_percent", "ed_thickness_mm")


def _spread(values: Iterable[float], digits: int = 1, sign: str = "+") -> str:
    series = pd.Series(values)
    return f"{series.mean():{sign}z.{digits}f} ± {series.std():.{digits}f}"


def _print_biases(sets: dict[str, pd.DataFrame]) -> None:
    tables = [dict(iter(pairs.groupby(["key", "scope"], sort=False))) for pairs in sets.values()]
    rows = []
    for key, scope in dict.fromkeys(name for table in tables for name in table):
        first = next(table[key, scope] for table in tables if (key, scope) in table)
        label, unit, digits, *_ = describe(key)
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


def _pairs(patients: Iterable[tuple[SimulatedPatient, Input]]) -> pd.DataFrame:
    """Each measure of the result and of the truth, at the same phases."""
    rows = []
    for patient, images in patients:
        case = Case(images)
        # A mask, as users give it, so that thickness has the error of the fit.
        labels = patient.contour.labels
        start = fit_mask(labels.values, labels.grid, septum=patient.contour.septum)
        analysis = case.analyse({"contour": start, "ed_phase": 0})
        ours = analysis.measures
        if reason := ours.absent.get("ef_percent"):
            print("Left out:", reason, file=sys.stderr)
            continue
        summary, segments = _true_measures(case, analysis.result, patient)
        rows += [(key, "", ours.summary.get(key), summary.get(key)) for key in GLOBAL]
        for key in BY_SEGMENT:
            if key in ours.segments and key in segments:
                walls = (each.query("segment < 17")[key] for each in (ours.segments, segments))
                rows += [(key, ", by segment", *pair) for pair in zip(*walls, strict=True)]
    pairs = pd.DataFrame(rows, columns=["key", "scope", "ours", "true"]).dropna()
    print("Pairs:", pairs.query("scope == ''")["key"].value_counts().to_dict(), file=sys.stderr)
    return pairs


def simulated() -> None:
    def echoes(size: str) -> Iterator[tuple[SimulatedPatient, Input]]:
        patients = (cached_echo(**each, size=size) for each in SIMULATED)
        return ((one, one.sequence) for one in patients)

    sets = {
        "3-D echo": echoes("small"),
        "2-D echo": echoes("plane"),
        "Cine MR": (simulated_study(each, 3) for each in SIMULATED),
        "With tags": (simulated_study(each, 4) for each in SIMULATED),
    }
    _print_biases({name: _pairs(each) for name, each in sets.items()})


def chambers() -> None:
    """With no contour: the right ventricle in ACDC, and the left atrium and wall in CAMUS."""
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
        traced = fit_mask(drawn[0], grid, cavity=1, myocardium=2, geometry="apical")
        true["ed_thickness_mm"] = measure(track(sequence, traced, ed_phase=0))["ed_thickness_mm"]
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


if __name__ == "__main__":
    parts = {"simulated": simulated, "chambers": chambers, "fit": fit}
    for part in sys.argv[1:] or parts:
        parts[part]()
