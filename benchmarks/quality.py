"""Whether quality control ranks the true errors, and flags wrong starts.

python -m benchmarks.quality ranks    # confidence against the true error
python -m benchmarks.quality flags    # wrong phases and other patients' contours
"""

import sys
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.tables import print_table
from benchmarks.truths import Known, acdc, camus, simulated_echo, simulated_mr
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.measures.measure import measure
from cardiotrack.measures.quality import RELIABLE
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import track
from cardiotrack.pipeline.evaluate.scoring import Score, score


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
        "Simulated 3-D echo": simulated_echo(15),
        "Simulated 2-D echo": simulated_echo(15, "plane"),
        "Simulated cine MR": simulated_mr(10, ("sa", "2ch", "3ch", "4ch")),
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
    for part in sys.argv[1:] or ["ranks", "flags"]:
        {"ranks": ranks, "flags": flags}[part]()
