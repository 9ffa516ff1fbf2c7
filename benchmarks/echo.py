"""Echo tracking beside the peers, on the same cases and in one run.

python -m benchmarks.echo [simulated] [camus] [memory] [--patients N] [--slow-patients N]

Seconds are processor time over all threads, except in ``memory``, where they are wall time.
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import pandas as pd

from benchmarks.camus import CAVITY, MYOCARDIUM, CamusCase, camus_cases
from benchmarks.echo_peers import IN_PLANE, IN_VOLUME, SLOW, EchoPeer
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from benchmarks.truths import labels_at
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import enclosed_volume, surface_distance
from cardiotrack.arrays import Array, Points
from cardiotrack.echo.pipeline import track_echo
from cardiotrack.image.sequence import grid_of
from cardiotrack.simulate.echo import SimulatedEcho, cohort

Tracker = str | EchoPeer
"""One of cardiotrack's methods, or a peer."""

OURS = ("joint", "combined")


def _name(tracker: Tracker) -> str:
    return f"cardiotrack {tracker}" if isinstance(tracker, str) else tracker.name


def _timed(
    work: Callable[[], Any], clock: Callable[[], float] = time.process_time
) -> tuple[Any, float]:
    start = clock()
    return work(), clock() - start


def _ef(positions: Points) -> float:
    volumes = enclosed_volume(positions)
    return float(100 * (1 - volumes.min() / volumes[0]))


def _positions(tracker: Tracker, echo: SimulatedEcho) -> Points:
    if isinstance(tracker, EchoPeer):
        return tracker.positions(echo.sequence, echo.contour)
    return track_echo(echo.sequence, echo.contour, ed_phase=0, method=tracker)["positions"].values


def _es_labels(tracker: Tracker, case: CamusCase) -> Array:
    if isinstance(tracker, EchoPeer):
        return tracker.labels(case.sequence, case.ed, case.ed_phase, case.es_phase)
    result = track_echo(case.sequence, case.ed, ed_phase=case.ed_phase, method=tracker)
    return labels_at(result, case.es_phase)


def _report(title: str, rows: list[dict[str, Any]], digits: dict[str, int]) -> None:
    means = pd.DataFrame(rows).groupby("Tracker", sort=False)[[*digits, "Seconds"]].mean()
    means["Time / joint's"] = means["Seconds"] / means["Seconds"].iloc[0]
    places = [*digits.values(), 2, 1]
    print(f"{title}\n")
    print_table(
        ["Tracker", *means.columns],
        [
            [name, *(f"{v:.{n}f}" for v, n in zip(row, places, strict=True))]
            for name, row in means.iterrows()
        ],
    )


def simulated(patients: int, slow_patients: int) -> None:
    """The slow peers get only the first of each window's patients, and a table of their own."""
    for method in OURS:
        _positions(method, cached_echo(size="small"))
    for window in ("good", "poor"):
        chosen = [one for one in cohort(3 * patients) if one["window"] == window][:patients]
        rows = []
        for number, keywords in enumerate(chosen):
            echo = cached_echo(**keywords, size="paper")
            peers = [peer for peer in IN_VOLUME if number < slow_patients or peer.name not in SLOW]
            # SyN takes minutes for a beat, so it runs on good windows alone.
            peers = [peer for peer in peers if window == "good" or "SyN" not in peer.name]
            for tracker in (*OURS, *peers):
                positions, seconds = _timed(partial(_positions, tracker, echo))
                surface = surface_distance(positions[1:], echo.positions[1:]).mean()
                miss = _ef(positions) - _ef(echo.positions)
                errors = {"Surface mm": surface, "EF bias": miss, "EF error": abs(miss)}
                rows.append(
                    {"Tracker": _name(tracker), "number": number, "Seconds": seconds, **errors}
                )
        digits = {"Surface mm": 2, "EF bias": 1, "EF error": 1}
        quick = [row for row in rows if row["Tracker"] not in SLOW]
        _report(f"Simulated 3-D echo, {window} windows, {patients} patients", quick, digits)
        if slow_patients:
            _report(
                f"The first {slow_patients} of those",
                [r for r in rows if r["number"] < slow_patients],
                digits,
            )


def camus() -> None:
    cases, rows = camus_cases(), []
    for tracker in (*OURS, *IN_PLANE):
        _es_labels(tracker, cases[0])  # Imports and compilation are not timed.
        for case in cases:
            labels, seconds = _timed(partial(_es_labels, tracker, case))
            es = fit_mask(
                labels,
                grid_of(case.sequence),
                cavity=CAVITY,
                myocardium=MYOCARDIUM,
                geometry="apical",
            )
            miss = (
                100 * (1 - enclosed_volume(es.endo) / enclosed_volume(case.ed.endo))
                - case.ef_percent
            )
            scores = {
                "Cavity Dice": case.dice(labels, CAVITY),
                "Myocardium Dice": case.dice(labels, MYOCARDIUM),
            }
            errors = {"EF bias": miss, "EF error": abs(miss), "Seconds": seconds}
            rows.append(
                {"Tracker": _name(tracker), "tuned": case.is_for_tuning, **scores, **errors}
            )
    digits = {"Cavity Dice": 3, "Myocardium Dice": 3, "EF bias": 1, "EF error": 1}
    _report(
        "CAMUS, the sequences that nothing was tuned on",
        [r for r in rows if not r["tuned"]],
        digits,
    )
    _report("CAMUS, all sequences", rows, digits)


def _time_and_peak(tracker: Tracker) -> tuple[float, float]:
    _positions(tracker, cached_echo(size="small", phases=4))
    echo = cached_echo(**cohort(1)[0], size="paper")
    _, seconds = _timed(partial(_positions, tracker, echo), time.perf_counter)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory() -> None:
    """Each tracker in a process of its own, whose peak includes the imports and the images."""
    trackers = [EchoPeer("scikit-image ILK", 1.5), *OURS]
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        runs = list(pool.map(_time_and_peak, trackers))
    print("One simulated patient at the paper's size\n")
    print_table(
        ["Tracker", "Seconds", "Times faster than ILK", "Peak MB", "Memory / ILK's"],
        [
            [
                _name(tracker),
                f"{seconds:.2f}",
                f"{runs[0][0] / seconds:.1f}",
                f"{peak:.0f}",
                f"{peak / runs[0][1]:.2f}",
            ]
            for tracker, (seconds, peak) in zip(trackers, runs, strict=True)
        ],
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["simulated", "camus", "memory"])
    parser.add_argument("--patients", type=int, default=3, help="for each kind of window")
    parser.add_argument("--slow-patients", type=int, default=1, help=f"for {', '.join(SLOW)}")
    options = parser.parse_args(arguments)
    parts = {
        "simulated": partial(simulated, options.patients, options.slow_patients),
        "camus": camus,
        "memory": memory,
    }
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    main()
