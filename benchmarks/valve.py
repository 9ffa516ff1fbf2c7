"""Valve detection and tracking, on a real study and on simulated ones that trained no detector."""

import time
import zipfile
from dataclasses import replace

import numpy as np

from benchmarks.mr_cases import data_folder
from benchmarks.simulated import cached_mr
from benchmarks.tables import print_table
from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import open_study
from cardiotrack.mr.sorting import sort_study
from cardiotrack.mr.valve import Valve, find_valve
from cardiotrack.segment.mr import segment_ed
from cardiotrack.segment.views import Views
from cardiotrack.simulate.heart import KINDS

HEADER = ["Data", "Median mm", "At ED", "95th percentile", "Held still at ED", "Warnings"]


def guide_pairs(phase: int) -> Points:
    """biv-me's mitral points in one phase, as ``(slice, 2, 3)``."""
    file = zipfile.Path(data_folder() / "bivme" / "guidepoints.zip", f"GPFile_{phase:03d}.txt")
    rows = [row for row in map(str.split, file.read_text().splitlines()) if "MITRAL_VALVE" in row]
    rows.sort(key=lambda row: row[4])
    return np.array([row[:3] for row in rows], float).reshape(-1, 2, 3)


def guide_points(views: Views, valve: Valve) -> Points:
    """The guide points in the order of ``valve.points``, each pair in the view that holds it."""
    points = []
    for phase in range(len(valve.points)):
        pairs = guide_pairs(phase)
        for name, found in valve.detections.items():
            off_plane = np.abs(grid_of(views.long_axis[name]).to_index(pairs)[..., 2])
            pair = pairs[off_plane.max(axis=1).argmin()]
            points.append(pair[np.argsort(-found.box.to_index(pair)[:, 0])])
    return np.reshape(points, valve.points.shape)


def row(name: str, found: Points, true: Points, warnings: int) -> list[object]:
    """``found`` and ``true`` are ``(phase, point, 3)``, from ED."""
    errors: Floats = length(found - true)
    still = length(found[0] - true)
    figures = [np.median(errors), np.median(errors[0]), np.percentile(errors, 95), np.median(still)]
    return [name, *(f"{figure:.1f}" for figure in figures), warnings]


def real_rows() -> list[list[object]]:
    views = sort_study(open_study(data_folder() / "bivme" / "study.zip"))
    contour = segment_ed(views)
    start = time.process_time()
    valve = find_valve(views, contour, ed_phase=contour.phase)
    print(f"bivme: the valve took {time.process_time() - start:.1f} CPU-seconds.\n")
    true = guide_points(views, valve)
    found, true = (np.roll(points, -contour.phase, axis=0) for points in (valve.points, true))
    rows = [row("`bivme`, all six points", found, true, len(valve.warnings))]
    for n, name in enumerate(valve.views):
        pair, warnings = (
            slice(2 * n, 2 * n + 2),
            sum(name in warning.cause for warning in valve.warnings),
        )
        rows.append(row(f"`bivme`, {name}", found[:, pair], true[:, pair], warnings))
    return rows


def simulated_row(name: str, contour_error_mm: float) -> list[object]:
    found, true, warned = [], [], 0
    for seed in range(200, 210):
        case = cached_mr(kind=KINDS[seed % len(KINDS)], seed=seed, series=tuple(VIEW_DEGREES))
        cines = dict(zip(case.names, case.study.series, strict=True))
        error = (-1) ** seed * contour_error_mm * case.heart.towards_base
        contour = replace(case.contour, endo=case.contour.endo + error)
        valve = find_valve(Views(cines["4ch"], long_axis=cines), contour, ed_phase=0)
        times = np.arange(len(valve.points)) / len(valve.points)
        found.append(valve.points)
        true += [case.valve_points(view, times) for view in valve.views]
        warned += bool(valve.warnings)
    return row(name, np.hstack(found), np.hstack(true), warned)


def main() -> None:
    simulated = [
        simulated_row(f"10 simulated, contour {error} mm off along the axis", error)
        for error in (10, 40)
    ]
    print_table(HEADER, [*real_rows(), *simulated])


if __name__ == "__main__":
    main()
