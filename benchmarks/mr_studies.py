"""Whole MR studies: what each kind of image adds on simulation, and real studies with no argument.

python -m benchmarks.mr_studies [simulated bivme tagged] [--cases N]
"""

import argparse
import resource
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyvista

from benchmarks.mr_cases import data_folder, simulated_studies, wall_points
from benchmarks.tables import print_table
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.arrays import Floats
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import open_study
from cardiotrack.measures.measure import measure
from cardiotrack.mr.analysis import MrAnalysis, analyse_mr
from cardiotrack.mr.settings import MrSettings
from cardiotrack.mr.sorting import sort_study, views_of_sequence
from cardiotrack.mr.tracking import least_volume_ratio
from cardiotrack.mr.weights import wall_of
from cardiotrack.result.dataset import deformation_of
from cardiotrack.segment.views import Views
from cardiotrack.simulate.mr import SimulatedStudy


def _ef_percent(volumes: Floats) -> float:
    return 100 * (1 - volumes.min() / volumes[0])


def _variants(simulated: SimulatedStudy, views: Views) -> Iterator[tuple[str, MrAnalysis]]:
    contour, no_valve = simulated.contour, MrSettings(valve_weight=0)
    cine = replace(views, tagged=())
    tags = replace(views, short_axis=(), long_axis={})
    yield "Short-axis cine", analyse_mr(replace(cine, long_axis={}), contour)
    yield "Cine", analyse_mr(cine, contour, settings=no_valve)
    yield "Cine, valve", analyse_mr(cine, contour)
    yield "Tags", analyse_mr(tags, contour)
    yield "Cine, tags", analyse_mr(views, contour, settings=no_valve)
    yield "Cine, tags, valve", analyse_mr(views, contour)
    yield "Cine, tags, valve: `paper`", analyse_mr(views, contour, method="paper")


def _shift_error(simulated: SimulatedStudy, analysis: MrAnalysis) -> float:
    """Without tags, a shift that all slices share cannot be seen, nor one across a lone stack."""
    views, found = analysis.views, analysis.alignment.shifts
    if found is None:
        return np.nan
    misses = found - [simulated.shift_of(p) for p in (*views.short_axis, *views.long_axis.values())]
    if not views.tagged:
        misses -= misses.mean(axis=0)
    if not views.long_axis:
        misses = across(misses, grid_of(views.reference).normal)
    return np.median(length(misses))


def _scores(simulated: SimulatedStudy, analysis: MrAnalysis) -> list[float]:
    count, points = len(simulated.positions), wall_points(simulated.heart)
    deformation = deformation_of(analysis.result)
    truth = simulated.heart.trajectories(points, np.arange(count) / count)
    errors, volumes = (
        length(deformation.trajectories(points) - truth),
        enclosed_volume(simulated.positions),
    )
    return [
        np.median(errors[1:]),
        np.median(errors[volumes.argmin()]),
        _ef_percent(enclosed_volume(analysis.result["positions"].values)) - _ef_percent(volumes),
        _shift_error(simulated, analysis),
        least_volume_ratio(deformation, wall_of(analysis.contour)),
    ]


def simulated_table(cases: int) -> None:
    """From the true ED contour, so that the errors are the tracker's alone."""
    by_variant: dict[str, list[list[float]]] = {}
    for simulated, views in simulated_studies(cases):
        for name, analysis in _variants(simulated, views):
            by_variant.setdefault(name, []).append(_scores(simulated, analysis))
    rows = []
    for name, scores in by_variant.items():
        *means, _ = np.mean(scores, axis=0)
        cells = [*means, np.min(scores, axis=0)[-1]]
        rows.append([name, *("" if np.isnan(cell) else f"{cell:.2f}" for cell in cells)])
    errors = ["Point error, mm", "At ES, mm", "EF bias", "Shift error, mm"]
    print_table([f"Images ({cases} studies)", *errors, "Least volume ratio"], rows)


def _bivme_ef_percent() -> float:
    with tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(data_folder() / "bivme" / "surfaces.zip") as surfaces:
            surfaces.extractall(folder)
        meshes = map(pyvista.read, sorted(Path(folder).glob("*LV_ENDO*")))
        closed = (mesh.fill_holes(100).compute_normals(auto_orient_normals=True) for mesh in meshes)
        return _ef_percent(np.array([mesh.volume for mesh in closed]))


def bivme_table() -> None:
    start = time.perf_counter()
    result = analyse_mr(sort_study(open_study(data_folder() / "bivme" / "study.zip"))).result
    seconds, peak_kb = (
        time.perf_counter() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    figures = measure(result).summary["ef_percent"], _bivme_ef_percent(), seconds, peak_kb / 1e6
    print_table(["EF", "EF of its surfaces", "Seconds", "Peak GB"], [[f"{x:.1f}" for x in figures]])


def tagged_table() -> None:
    views = sort_study(open_study(data_folder() / "amrg-tagged" / "study.zip"))
    inputs = {"whole study": views}
    for z in (5, 7, 9):
        inputs[f"slice {z} alone"] = views_of_sequence(views.tagged[0].slices[z], "tagged")
    rows = [
        [name, f"{measure(analyse_mr(chosen).result).summary['gcs_peak_percent']:.1f}"]
        for name, chosen in inputs.items()
    ]
    print_table(["amrg-tagged", "Peak endocardial GCS, %"], rows)


def main(parts: Sequence[str], cases: int) -> None:
    tables = {
        "bivme": bivme_table,
        "tagged": tagged_table,
        "simulated": lambda: simulated_table(cases),
    }
    for part in parts:
        tables[part]()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["bivme", "tagged", "simulated"])
    parser.add_argument("--cases", type=int, default=10, help="how many simulated studies")
    main(**vars(parser.parse_args()))
