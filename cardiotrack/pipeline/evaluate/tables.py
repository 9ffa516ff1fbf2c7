"""The echo paper's table 2, and the tests and agreement behind it."""

from dataclasses import asdict
from itertools import combinations

import pandas as pd

from cardiotrack.measures.agreement import FEWEST_PAIRS, agreement, paired_p_value
from cardiotrack.pipeline.evaluate.running import Evaluation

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
