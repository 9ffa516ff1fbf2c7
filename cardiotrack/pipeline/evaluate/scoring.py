"""Errors against known contours: each result's, and the echo paper's table 2 with its tests."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import distance_to_contour, enclosed_volume, surface_distance
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.motion_model import MotionModel
from cardiotrack.measures.agreement import FEWEST_PAIRS, agreement, paired_p_value
from cardiotrack.measures.quality import assess
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.pipeline.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Score:
    """Errors leave out ED, where the contour was given."""

    phases: pd.DataFrame
    """A row for each phase with a true contour, ED too."""
    case: pd.DataFrame
    """One row."""
    segments: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Tidy tables, each with the columns ``case``, ``group`` and ``method``."""

    phases: pd.DataFrame
    cases: pd.DataFrame
    segments: pd.DataFrame
    notes: list[str]
    example_truth: Mapping[int, Contour] = field(default_factory=dict)
    example: Mapping[str, Analysis] = field(default_factory=dict)
    """By method, for the patient with the largest error."""
    model: MotionModel | None = None
    """For echo: trained on all patients, if leave-one-out models were used."""
    valve_mm: Mapping[str, Floats] = field(default_factory=dict)
    """For MR: each patient's errors of the tracked hinges, where the true ones are known."""

    def __repr__(self) -> str:
        return as_markdown(self)


def score(result: xr.Dataset, truth: Mapping[int, Points], dropout: Floats | None = None) -> Score:
    """Compare a result with the true endocardium at some phases, of which ED is one.

    Each vertex's ``dropout`` gives the errors where over half, and under a tenth, of it is lost.
    """
    beat, known = TrackedVentricle.of(result), np.array(sorted(truth))
    true = np.stack([truth[phase] for phase in known])
    volumes, true_volumes = beat.size[known] / 1000, enclosed_volume(true) / 1000
    count, is_ed = beat.timing.phase_count, known == beat.ed
    steps = (known - beat.ed) % count if beat.timing.full_cycle else np.abs(known - beat.ed)
    phases = pd.DataFrame(
        {
            "phase": known,
            "cycle_fraction": steps / count,
            "is_ed": is_ed,
            "is_systole": np.isin(known, beat.timing.systole(int(known[true_volumes.argmin()]))),
            "surface_mm": surface_distance(beat.endo[known], true),
            "volume_ml": volumes,
            "true_volume_ml": true_volumes,
        }
    )
    quality = assess(beat)
    case = {
        "surface_mm": phases["surface_mm"][~is_ed].mean(),
        "ef_percent": 100 * (1 - beat.size[beat.es] / beat.size[beat.ed]),
        "true_ef_percent": 100 * (1 - true_volumes.min() / true_volumes[is_ed][0]),
        "confidence": quality.confidence,
        "walls_named": beat.regions.walls_named,
        "handed": beat.regions.handed,
    }
    misses = np.mean([distance_to_contour(beat.endo[p], truth[p]) for p in known[~is_ed]], axis=0)
    if dropout is not None:
        for name, chosen in (("dropout_mm", dropout > 0.5), ("visible_mm", dropout < 0.1)):
            weights = beat.regions.weights * chosen
            case[name] = np.average(misses, weights=weights) if weights.any() else np.nan
    segments = {
        "segment": beat.regions.numbers,
        "surface_mm": beat.regions.means(misses),
        "confidence": quality.segment_confidence,
    }
    return Score(phases, pd.DataFrame([case]), pd.DataFrame(segments))


SIGNIFICANT = 0.05
ERRORS = {
    "surface_mm": "Surface (mm)",
    "volume_ml": "Volume (mL)",
    "absolute_volume_ml": "Absolute volume (mL)",
    "ef_points": "EF (points)",
    "absolute_ef_points": "Absolute EF (points)",
}
_UNSIGNED = ("surface_mm", "absolute_volume_ml", "absolute_ef_points")
_MARKS = {"local": "*", "global": "†"}
_KEYS = ["part", "method", "error"]


def _errors(evaluation: Evaluation) -> pd.DataFrame:
    """A row for each single error, repeated for each part of the table that it counts in."""
    phases, cases = evaluation.phases[~evaluation.phases["is_ed"]], evaluation.cases
    volume = phases["volume_ml"] - phases["true_volume_ml"]
    ef = cases["ef_percent"] - cases["true_ef_percent"]
    labels = ["case", "group", "method"]
    by_phase = phases.assign(volume_ml=volume, absolute_volume_ml=volume.abs()).melt(
        [*labels, "is_systole"], list(ERRORS)[:3], var_name="error"
    )
    by_case = cases.assign(ef_points=ef, absolute_ef_points=ef.abs()).melt(
        labels, list(ERRORS)[3:], var_name="error"
    )
    whole = pd.concat([by_phase, by_case], ignore_index=True)
    parts = [
        whole.assign(part="overall"),
        by_phase[by_phase["is_systole"]].assign(part="systole"),
        by_phase[~by_phase["is_systole"]].assign(part="diastole"),
    ]
    for column, part in (("dropout_mm", "drop-out wall"), ("visible_mm", "visible wall")):
        if column in cases:
            rows = cases[labels].assign(part=part, error="surface_mm", value=cases[column])
            parts.append(rows.dropna())
    if cases["group"].nunique() > 1:
        parts.append(whole.assign(part="group: " + whole["group"]))
    return pd.concat(parts, ignore_index=True)


def error_table(evaluation: Evaluation) -> pd.DataFrame:
    """The mean, SD and count of each error, tracked minus true, by part and method."""
    groups = _errors(evaluation).groupby(_KEYS, sort=False)["value"]
    return groups.agg(mean="mean", sd="std", count="count").reset_index()


def paired_tests(evaluation: Evaluation) -> pd.DataFrame:
    """Paired t-tests between all methods, on each patient's mean unsigned errors.

    A patient's phases are not independent, so each patient counts once.
    """
    errors, rows = _errors(evaluation), []
    for (part, error), some in errors[errors["error"].isin(_UNSIGNED)].groupby(
        ["part", "error"], sort=False
    ):
        means = some.pivot_table("value", "case", "method", sort=False)
        for pair in combinations(means.columns, 2):
            smaller, larger = sorted(pair, key=means.mean().get)
            p = paired_p_value(means[smaller], means[larger])
            rows.append((part, error, smaller, larger, (means[larger] - means[smaller]).mean(), p))
    return pd.DataFrame(rows, columns=["part", "error", "smaller", "larger", "difference", "p"])


def agreement_table(evaluation: Evaluation) -> pd.DataFrame:
    """Each method's regression and Bland-Altman statistics, for volumes but at ED and for EF."""
    rows = []
    tracked = evaluation.phases[~evaluation.phases["is_ed"]]
    for name, table in (("volume_ml", tracked), ("ef_percent", evaluation.cases)):
        for method, some in table.groupby("method", sort=False):
            if len(some) >= FEWEST_PAIRS:
                fit = agreement(some[name], some[f"true_{name}"])
                limits = dict(zip(("lower_limit", "upper_limit"), fit.limits, strict=True))
                rows.append({"measure": name, "method": method, **asdict(fit), **limits})
    return pd.DataFrame(rows)


def as_markdown(evaluation: Evaluation) -> str:
    """The table as the paper prints it."""
    tests = paired_tests(evaluation)
    wins = set(
        tests[tests["p"] < SIGNIFICANT][["part", "smaller", "error", "larger"]].itertuples(
            index=False
        )
    )
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for part, method, error, mean, sd, count in error_table(evaluation).itertuples(index=False):
        digits = 2 if error == "surface_mm" else 1
        marks = "".join(
            mark for other, mark in _MARKS.items() if (part, method, error, other) in wins
        )
        spread = f" ± {sd:.{digits}f}" if count > 1 else ""
        rows.setdefault((part, method), {})[error] = f"{mean:z.{digits}f}{spread}{marks}"
    parts = list(dict.fromkeys(part for part, _ in rows))
    lines = [["Part", "Method", *ERRORS.values()], ["---"] * (2 + len(ERRORS))]
    for (part, method), cells in sorted(rows.items(), key=lambda row: parts.index(row[0][0])):
        name = "".join(c if c.isalnum() or c in ":-." else " " for c in part)
        lines.append([name, method, *(cells.get(error, "") for error in ERRORS)])
    legend = [f"Mean ± SD of tracked minus true; n = {evaluation.cases['case'].nunique()}."]
    legend += [
        f"The mark {mark} means smaller than the {other} tracker's (p < {SIGNIFICANT})."
        for other, mark in _MARKS.items()
        if (tests["larger"] == other).any()
    ]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return f"{table}\n\n{' '.join([*legend, *evaluation.notes])}\n"
