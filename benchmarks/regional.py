"""Segmental strain against the simulator's truth, and how well it finds an infarcted segment.

python -m benchmarks.regional echo3d|echo2d|cine|tagged [--patients N] [--size paper] [--tuning]

Tracking starts from the true ED contour. Errors are tracked minus true, at end-systole, over
segments 1 to 16. A segment is infarcted if scar covers half of it, and all others count as healthy,
those at the scar's edge too. The AUC pools the patients, so one threshold must serve them all.
"""

import argparse
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.metrics import roc_auc_score

from benchmarks.simulated import cached_echo, cached_mr
from benchmarks.tables import print_table
from cardiotrack.anatomy.axes import APEX, VIEW_DEGREES
from cardiotrack.measures.measure import measure
from cardiotrack.measures.ventricle import wall_segments_of
from cardiotrack.pipeline.run import track
from cardiotrack.result.dataset import POSITION_DIMS, withheld_of
from cardiotrack.simulate.heart import TRAITS, SimulatedPatient, make_heart

SERIES = {"cine": ("sa", "2ch", "3ch", "4ch"), "tagged": ("sa", "2ch", "3ch", "4ch", "tags3d")}
MOTIONS: dict[str, dict[str, Any]] = {
    "normal": {"kind": "normal"},
    "infarcted": {"kind": "infarcted"},
    **{trait: {"kind": "infarcted", "traits": (trait,)} for trait in TRAITS},
}
_DIRECTIONS = ("longitudinal", "circumferential")
_TUNING_SEED, _TEST_SEED = 1000, 3000


def _scar_is_in_plane(keywords: dict[str, Any]) -> bool:
    heart = make_heart(**keywords)
    lines = [heart.shape.meridian(np.radians(degrees)) for degrees in VIEW_DEGREES["4ch"]]
    return bool(heart.scar(heart.unit_to_lps(np.hstack(lines))).max() > 0.9)


def patients(modality: str, motion: str, size: str, first_seed: int) -> Iterator[SimulatedPatient]:
    """Each motion has seeds of its own. A 2-D view gets the scars that its plane cuts."""
    for seed in count(first_seed + 300 * list(MOTIONS).index(motion)):
        keywords = MOTIONS[motion] | {"seed": seed}
        window = "poor" if seed % 3 == 2 else "good"
        if modality in SERIES:
            yield cached_mr(**keywords, size=size, series=SERIES[modality])
        elif modality == "echo3d":
            yield cached_echo(**keywords, size=size, window=window)
        elif motion == "normal" or _scar_is_in_plane(keywords):
            yield cached_echo(**keywords, size="plane", window=window)


def segment_strains(patient: SimulatedPatient, result: xr.Dataset) -> pd.DataFrame:
    """A row for each strain and segment, with its tracked and true values and its share of scar."""
    heart, phases = patient.heart, len(patient.positions)
    layers = {"": patient.positions}
    if (
        result.attrs["geometry"] == "surface"
    ):  # A plane does not keep the mid-wall's tissue in view.
        layers["_mid"] = heart.trajectories(
            (heart.endo + heart.epi) / 2, np.arange(phases) / phases
        )
    tracked = measure(result).segments.set_index("segment").drop(APEX, errors="ignore")
    regions = wall_segments_of(result)
    scar = pd.Series(regions.means(heart.scar(patient.positions[0])), regions.numbers)
    tables, es_phase = [], None
    for layer, positions in layers.items():
        true = measure(result.assign(positions=(POSITION_DIMS, positions)))
        es_phase = es_phase or true["es_phase"]
        for direction in _DIRECTIONS:
            if (key := f"{direction}{layer}_percent") in tracked:
                at_es = true.segment_curves[f"{direction}_percent"][es_phase].to_series()
                columns = {"tracked": tracked[key], "true": at_es, "scar": scar, "strain": key}
                tables.append(pd.DataFrame(columns).dropna())
    return pd.concat(tables)


def print_scores(table: pd.DataFrame) -> None:
    rows = []
    by_motion = pd.concat([table, table.assign(motion="all")])
    for (strain, motion), one in by_motion.groupby(["strain", "motion"], sort=False):
        error, infarcted = one["tracked"] - one["true"], one["scar"] >= 0.5
        areas = [
            f"{roc_auc_score(infarcted, one[column]):.3f}" if infarcted.any() else ""
            for column in ("tracked", "true")
        ]
        counts = f"{infarcted.sum()} of {len(one)}"
        name = str(strain).removesuffix("_percent")
        rows.append([name, motion, counts, f"{error.mean():.1f}", f"{error.std():.1f}", *areas])
    header = ["Strain", "Motion", "Infarcted segments", "Bias", "SD", "AUC", "AUC of the truth"]
    print_table(header, sorted(rows, key=lambda row: row[0]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modality", choices=["echo3d", "echo2d", *SERIES])
    parser.add_argument("--patients", type=int, default=3, help="for each motion")
    parser.add_argument("--motions", nargs="+", choices=MOTIONS, default=list(MOTIONS))
    parser.add_argument("--size", choices=["small", "paper"], default="small")
    parser.add_argument("--tuning", action="store_true", help="the seeds to choose settings on")
    options = parser.parse_args(arguments)
    first_seed, tables = _TUNING_SEED if options.tuning else _TEST_SEED, []
    for motion in options.motions:
        drawn = patients(options.modality, motion, options.size, first_seed)
        for patient in islice(drawn, options.patients):
            images = patient.study if options.modality in SERIES else patient.sequence
            result = track(images, patient.contour, ed_phase=0)
            if reason := withheld_of(result).get("motion"):
                print(f"Left out of {motion}: {reason}")
            else:
                tables.append(segment_strains(patient, result).assign(motion=motion))
    print_scores(pd.concat(tables))


if __name__ == "__main__":
    main()
