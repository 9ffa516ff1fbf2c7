"""Calibrate and score the intervals, and try the rest of quality control.

python -m benchmarks.quality calibrate [echo] [mr] [simulated-echo] [simulated-mr]
python -m benchmarks.quality coverage [echo] [mr]
python -m benchmarks.quality ranks    # segments' confidence against their true errors
python -m benchmarks.quality flags    # wrong phases and other patients' contours
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import labelled
from benchmarks.labelled import Outcome
from benchmarks.tables import print_table
from benchmarks.truths import Known, acdc, camus, simulated_echo
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.arrays import Floats
from cardiotrack.measures.glossary import INTERVAL_KEYS
from cardiotrack.measures.intervals import CALIBRATION, COVERAGE, OF_THE_CONTOUR, SIZES, scale
from cardiotrack.measures.measure import measure
from cardiotrack.measures.quality import RELIABLE, judge
from cardiotrack.messages import InputError
from cardiotrack.pipeline.evaluate.scoring import Score, score
from cardiotrack.pipeline.run import track

CALIBRATING = {
    "echo": (partial(labelled.camus_pairs, "train"),),
    "mr": (labelled.acdc_crops, partial(labelled.acdc, 0), partial(labelled.acdc, 1)),
    "simulated-echo": (labelled.simulated_echo,),
    "simulated-mr": (labelled.simulated_mr,),
}
GROSS_EF_ERROR = 10.0
_RELIABLE_SHARE = 0.95


def _by_kind(outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    kinds = defaultdict(list)
    for one in outcomes:
        evidence = one.quality.evidence
        kinds[evidence.kind + ", given contour" * evidence.is_given].append(one)
    return {kind: kinds[kind] for kind in sorted(kinds) if kinds[kind][0].quality.evidence.kind}


def conformal_quantile(scores: Floats) -> float | None:
    """What a further patient's score stays under, with a probability of ``COVERAGE`` or more."""
    rank = math.ceil(round(COVERAGE * (len(scores) + 1), 6))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else None


def _constants(key: str, outcomes: list[Outcome]) -> dict[str, Any] | None:
    """Cases that get no interval, as for a warning, do not calibrate it either."""
    pairs, simulated = [], outcomes[0].is_simulated
    for one in outcomes:
        evidence = one.quality.evidence
        doubt = evidence.doubt(key, simulated=simulated)
        is_warned = any(key in warning.measures for warning in one.quality.warnings)
        is_own = evidence.is_given and key in OF_THE_CONTOUR
        if key in one.summary and key in one.truth and doubt and not (is_warned or is_own):
            ours, true = one.summary[key], one.truth[key]
            pairs.append((doubt, abs(np.log(ours / true) if key in SIZES else ours - true)))
    if not pairs:
        return None
    doubts, errors = np.transpose(pairs)
    # The few simulated patients hardly differ in doubt, so the tracker's limit is their unit.
    scales = scale(doubts, typical := 1.0 if simulated else np.median(doubts))
    if (factor := conformal_quantile(errors / scales)) is None:
        return None
    fitted = {"factor": factor, "typical": typical}
    if key == "ef_percent":
        widest = factor * (scale(1, 1) if simulated else np.quantile(scales, _RELIABLE_SHARE))
        fitted["widest_reliable"] = max(GROSS_EF_ERROR, widest)
    rounded = {name: float(f"{value:.4g}") for name, value in fitted.items()}
    return rounded | {"cases": len(pairs), "simulated": simulated}


def _fitted(outcomes: Iterable[Outcome]) -> dict[str, dict[str, Any]]:
    return {
        kind: {key: own for key in INTERVAL_KEYS if (own := _constants(key, some))}
        for kind, some in _by_kind(outcomes).items()
    }


def calibrate(*parts: str) -> None:
    """Rewrite the constants that these parts of ``CALIBRATING`` give, by default all."""
    calibration = json.loads(CALIBRATION.read_bytes())
    for part in parts or CALIBRATING:
        fitted = _fitted(one for cases in CALIBRATING[part] for one in cases())
        is_simulated = part.startswith("simulated")
        if not is_simulated:  # No labelled study has long-axis views, so the stacks stand in.
            fitted |= {kind.replace("stack", "study"): own for kind, own in fitted.items()}
        for kind, new in fitted.items():
            old = calibration.get(kind, {}).items()
            kept = {key: own for key, own in old if own["simulated"] != is_simulated}
            calibration[kind] = new | kept if is_simulated else kept | new  # Real patients prevail.
        CALIBRATION.write_text(json.dumps(calibration, indent=1, sort_keys=True) + "\n")


def _coverage_row(outcomes: list[Outcome], others: list[Outcome] | None = None) -> list[object]:
    """By the shipped constants, or by those that the ``others`` give without the patient."""
    judged = []
    for one in outcomes:
        calibration = others and _fitted(other for other in others if other.name != one.name)
        judged.append((one, judge(one.summary, one.quality, calibration)))
    cells: list[object] = [len(outcomes)]
    for key in ("ef_percent", "edv_ml", "esv_ml", "mass_g", "gls_percent"):
        rows = [
            (one.truth[key], one.summary[key], *quality.intervals.limits[key])
            for one, quality in judged
            if key in quality.intervals.limits and key in one.truth
        ]
        if not rows:
            cells.append("")
            continue
        true, ours, low, high = np.transpose(rows)
        width = (
            f"{np.mean((high - low) / ours):.0%}" if key in SIZES else f"{np.mean(high - low):.1f}"
        )
        cells.append(f"{np.sum((low <= true) & (true <= high))}/{len(rows)}, {width}")
    missed = sum(
        quality.reliable
        and abs(one.summary["ef_percent"] - one.truth["ef_percent"]) > GROSS_EF_ERROR
        for one, quality in judged
        if "ef_percent" in one.summary
    )
    return [*cells, sum(not quality.reliable for _, quality in judged), missed]


def coverage(*parts: str) -> None:
    """How many intervals cover the experts, and their mean width. No patient calibrates its own."""
    trials = []
    if "echo" in parts or not parts:
        trials += [
            ("CAMUS pairs", labelled.camus_pairs("test"), None),
            ("CAMUS half cycles", labelled.camus_cines(), None),
        ]
    if "mr" in parts or not parts:
        first, second = [*labelled.acdc_crops(), *labelled.acdc(0)], list(labelled.acdc(1))
        trials += [
            ("ACDC, 15 by the other 21", second, first),
            ("ACDC, each by the other 35", first + second, first + second),
            ("Sunnybrook cines", labelled.sunnybrook(), None),
        ]
    rows = [
        [name, kind, *_coverage_row(outcomes, others)]
        for name, cases, others in trials
        for kind, outcomes in _by_kind(cases).items()
    ]
    header = ["Data", "Kind", "Cases", "EF", "EDV", "ESV", "Mass", "GLS", "Marked"]
    print_table([*header, "Reliable, and over 10 off"], rows)


def _ranking(name: str, cases: pd.DataFrame, segments: pd.DataFrame) -> list[object]:
    def correlation(table: pd.DataFrame) -> str:
        return f"{-table['confidence'].corr(table['surface_mm'], method='spearman'):.2f}"

    is_reliable = segments["confidence"] >= RELIABLE
    errors = [segments["surface_mm"][chosen].mean() for chosen in (is_reliable, ~is_reliable)]
    shown = ["none" if np.isnan(error) else f"{error:.2f}" for error in errors]
    marked = f"{(~is_reliable).mean():.0%}"
    return [name, len(cases), correlation(cases), correlation(segments), marked, *shown]


def _tracking_errors(case: Known) -> Score:
    """Aligning MR slices moves the ED contour itself, which is no error of tracking."""
    result = case.tracked()
    moved = result["positions"].values[case.ed_phase] - case.truth[case.ed_phase].endo
    return score(result, {phase: true.endo + moved for phase, true in case.truth.items()})


def _scored(cases: Iterable[Known]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cases' and the segments' errors, for cases that no weight was chosen on."""
    scores = [_tracking_errors(case) for case in cases if not case.is_for_tuning]
    return pd.concat(s.case for s in scores), pd.concat(s.segments for s in scores)


def ranks() -> None:
    sets = {
        "Simulated 3-D echo": simulated_echo(5, "small"),
        "Simulated 2-D echo": simulated_echo(5, "plane"),
        "CAMUS": camus(),
        "ACDC": acdc(),
    }
    rows = [_ranking(name, *_scored(cases)) for name, cases in sets.items()]
    header = ["Data", "Cases", "By case", "By segment", "Segments marked"]
    print_table([*header, "Error, unmarked (mm)", "Error, marked (mm)"], rows)


def _is_flagged(case: Known, contour: Contour, phase: int) -> bool:
    try:
        result = track(case.images, replace(contour, phase=None), ed_phase=phase)
    except InputError:
        return True
    return bool(measure(result).quality.warnings)


def _trials(case: Known, other: Known) -> list[bool]:
    ed, foreign = case.truth[case.ed_phase], other.truth[other.ed_phase].endo
    es_phase = min(case.truth, key=lambda phase: cavity_size(case.truth[phase].endo))
    centred = foreign - foreign.mean(axis=0) + ed.endo.mean(axis=0)
    return [
        _is_flagged(case, ed, case.ed_phase),
        _is_flagged(case, ed, es_phase),
        _is_flagged(case, case.truth[es_phase], es_phase),
        _is_flagged(case, Contour(foreign), case.ed_phase),
        _is_flagged(case, Contour(centred), case.ed_phase),
    ]


def flags() -> None:
    sets = {
        "Simulated 3-D echo": list(simulated_echo(6)),
        "Simulated 2-D echo": list(simulated_echo(10, "plane")),
        "CAMUS": list(camus()),
        "ACDC": list(acdc()),
    }
    rows = []
    for name, cases in sets.items():
        # Two places back, since CAMUS lists each patient's two views together.
        found = np.sum([_trials(case, cases[n - 2]) for n, case in enumerate(cases)], axis=0)
        rows.append([name, len(cases), *found])
    starts = ["ED contour at ES", "ES contour at ES", "Another patient's", "The same, centred"]
    print_table(["Data", "Cases", "Right start", *starts], rows)


if __name__ == "__main__":
    command, *parts = sys.argv[1:] or ["coverage"]
    {one.__name__: one for one in (calibrate, coverage, ranks, flags)}[command](*parts)
