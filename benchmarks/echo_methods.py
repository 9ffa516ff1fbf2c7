"""Each echo method from the true ED contour, on cases that guided no setting.

python -m benchmarks.echo_methods camus|simulated

EF errors are tracked minus true. ``track`` joins the joint tracker with a 2-D view's borders.
"""

import sys
from collections.abc import Iterator

import pandas as pd

from benchmarks.camus import CAVITY, camus_cases
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from benchmarks.truths import labels_at
from cardiotrack.anatomy.geometry import enclosed_area, enclosed_volume, surface_distance
from cardiotrack.arrays import Points
from cardiotrack.echo.pipeline import METHODS, track_echo
from cardiotrack.pipeline.run import track
from cardiotrack.simulate.echo import cohort

Row = tuple[str, dict[str, float]]


def _ef_errors(ed: Points, tracked: Points, true: Points) -> dict[str, float]:
    error = float(100 * (enclosed_volume(true) - enclosed_volume(tracked)) / enclosed_volume(ed))
    return {"EF bias": error, "EF error": abs(error)}


def camus() -> Iterator[Row]:
    for case in (case for case in camus_cases() if not case.is_for_tuning):
        given, ed, true = (case.sequence, case.ed), case.ed.endo, case.es.endo
        results = {
            name: track_echo(*given, ed_phase=case.ed_phase, method=name) for name in METHODS
        }
        for name, result in (results | {"track": track(*given, ed_phase=case.ed_phase)}).items():
            tracked = result["positions"].values[case.es_phase]
            area = abs(enclosed_area(tracked) - enclosed_area(true)) / enclosed_area(ed)
            dice = case.dice(labels_at(result, case.es_phase), CAVITY)
            errors = {**_ef_errors(ed, tracked, true), "Area change error": 100 * area}
            yield name, {"Cavity Dice": dice, **errors}


def simulated() -> Iterator[Row]:
    for keywords in cohort(6, first_seed=3000):
        echo = cached_echo(**keywords, size="paper")
        true, es = echo.positions, enclosed_volume(echo.positions).argmin()
        for name in METHODS:
            result = track_echo(echo.sequence, echo.contour, ed_phase=0, method=name)
            tracked = result["positions"].values
            surface = float(surface_distance(tracked[1:], true[1:]).mean())
            yield name, {"Surface mm": surface, **_ef_errors(true[0], tracked[es], true[es])}


if __name__ == "__main__":
    names, rows = zip(*{"camus": camus, "simulated": simulated}[sys.argv[1]](), strict=True)
    means = pd.DataFrame(rows, names).groupby(level=0, sort=False).mean()
    print_table(["Method", *means], means.round(3).itertuples())
