"""MR tracking beside the peers, on the same cases and the same box around the heart.

python -m benchmarks.mr [acdc sunnybrook cmac tags] [--cases N]

Seconds are processor time for one registration of two phases, so that a pair and a whole cine
compare alike. The peers' results are reused from CARDIOTRACK_CACHE; unset it to time them afresh.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import xarray as xr

from benchmarks import mr_peers
from benchmarks.mr_cases import (
    Case,
    acdc_cases,
    cmac_case,
    simulated_studies,
    sunnybrook_cases,
    wall_points,
)
from benchmarks.tables import print_table
from benchmarks.truths import labels_at
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.mr.analysis import METHODS, analyse_mr
from cardiotrack.mr.sorting import views_of_sequence
from cardiotrack.result.dataset import deformation_of
from cardiotrack.segment.views import Views

Scores = Iterator[tuple[str, list[float]]]
_TAG_VOXEL_MM = 1.75


def _ours(views: Views, contour: Contour) -> Iterator[tuple[str, xr.Dataset, float]]:
    for method in METHODS:
        start = time.process_time()
        result = analyse_mr(views, contour, method=method).result
        seconds = (time.process_time() - start) / (len(views.reference) - 1)
        yield f"cardiotrack, {method}", result, seconds


def _box(case: Case) -> tuple[tuple[slice, ...], Grid]:
    grid, contour = grid_of(case.sequence), case.contour
    box = grid.box_around(contour.endo if contour.epi is None else contour.epi, mr_peers.MARGIN_MM)
    return tuple(box[axis] for axis in "zyx"), grid.crop(box)


def score_labels(case: Case) -> Scores:
    """Cavity and myocardium Dice at ES, the signed and absolute error in EF, and seconds."""

    def scores(labels: np.ndarray, ef_percent: float, seconds: float) -> list[float]:
        error = ef_percent - case.ef_percent(case.es_labels)
        return [*case.overlap(labels), error, abs(error), seconds]

    for name, result, seconds in _ours(views_of_sequence(case.sequence, "mr"), case.contour):
        volumes = enclosed_volume(result["positions"].values)
        ef_percent = 100 * (1 - volumes.min() / volumes[result.attrs["ed_phase"]])
        yield name, scores(labels_at(result, case.es_phase), ef_percent, seconds)
    box, grid = _box(case)
    ed, es = (case.sequence[phase].values[box] for phase in (case.contour.phase, case.es_phase))
    for name in mr_peers.FOR_LABELS:
        labels = case.contour.labels.values.copy()
        labels[box], seconds = mr_peers.carry_labels(name, ed, es, labels[box], grid)
        yield name, scores(labels, case.ef_percent(labels), seconds)


def _point_scores(found: Points, truth: Points, seconds: float) -> list[float]:
    errors = length(found - truth)
    return [np.median(errors), errors.mean(), seconds]


def score_landmarks(case: Case) -> Scores:
    """The peers go frame by frame, since in one step they miss most of this motion."""
    start, truth = case.landmarks
    for name, result, seconds in _ours(views_of_sequence(case.sequence, "mr"), case.contour):
        found = deformation_of(result).ed_to_phase(start, case.es_phase)
        yield name, _point_scores(found, truth, seconds)
    box, grid = _box(case)
    frames = [case.sequence[phase].values[box] for phase in range(case.es_phase + 1)]
    for name, setting in mr_peers.FOR_POINTS.items():
        found, seconds = mr_peers.carry_points(name, setting, frames, start, grid)
        yield name, _point_scores(found, truth, seconds / case.es_phase)


def score_tags(study: tuple) -> Scores:
    """3-D tagging alone. The peers get the mean of the three stacks, and go frame by frame."""
    simulated, views = study
    tags = Views(views.tagged[0].sequence, tagged=views.tagged)
    shares = tags.reference["time_ms"].values / tags.reference.attrs["cycle_ms"]
    heart = simulated.heart
    es = int(enclosed_volume(heart.trajectories(heart.endo, shares)).argmin())
    start, truth = heart.trajectories(wall_points(heart), shares[[0, es]])
    for name, result, seconds in _ours(tags, replace(simulated.contour, labels=None)):
        yield name, _point_scores(deformation_of(result).ed_to_phase(start, es), truth, seconds)
    own = grid_of(tags.reference)
    x, y, z = (own.size * own.spacing // _TAG_VOXEL_MM).astype(int)
    grid = Grid.from_axes((z, y, x), own.directions * _TAG_VOXEL_MM, own.affine[:3, 3])
    stacks = [(stack.sequence.values, grid_of(stack.sequence)) for stack in tags.tagged]
    frames = [
        np.mean([sample(values[phase], where, grid.centres()) for values, where in stacks], axis=0)
        for phase in range(es + 1)
    ]
    for name, setting in mr_peers.FOR_TAGS.items():
        found, seconds = mr_peers.carry_points(name, setting, frames, start, grid)
        yield name, _point_scores(found, truth, seconds / es)


_LABELS = ["Cavity Dice", "Myocardium Dice", "EF bias", "EF error"]
_POINTS = ["Median error, mm", "Mean error, mm"]
SETS = {
    "acdc": (lambda: acdc_cases(for_tuning=False), score_labels, _LABELS),
    "sunnybrook": (sunnybrook_cases, score_labels, _LABELS),
    "cmac": (lambda: [cmac_case()], score_landmarks, _POINTS),
    "tags": (lambda: simulated_studies(1), score_tags, _POINTS),
}


def main(sets: Sequence[str] = tuple(SETS), cases: int | None = None) -> None:
    for name in sets:
        load, score, columns = SETS[name]
        chosen = list(islice(load(), cases))
        if name == sets[0]:
            next(score(chosen[0]))  # Compiles the kernels, or loads them.
        by_case = [dict(score(case)) for case in chosen]
        means = {one: np.mean([case[one] for case in by_case], axis=0) for one in by_case[0]}
        default_seconds = next(iter(means.values()))[-1]
        rows = [
            [
                tracker,
                *(_shown(column, value) for column, value in zip(columns, values, strict=False)),
                f"{values[-1]:.2f}",
                f"{values[-1] / default_seconds:.1f}",
            ]
            for tracker, values in means.items()
        ]
        print(f"\n{name}, {len(chosen)} cases\n")
        print_table(["Tracker", *columns, "Seconds a phase", "Time, times ours"], rows)


def _shown(column: str, value: float) -> str:
    return "" if np.isnan(value) else f"{value:.{3 if 'Dice' in column else 2}f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--cases", type=int, help="use only the first cases of each set")
    main(**vars(parser.parse_args()))
