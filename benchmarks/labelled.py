"""The patients that calibrate and score the intervals, each tracked through the public pipeline.

None of them trained a network. What each showed is kept under CARDIOTRACK_CACHE, if that is set,
until the networks change. Empty that folder after a change to the code.
"""

import hashlib
import os
import pickle
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from PIL import Image

import cardiotrack as ct
from benchmarks.camus import camus_cases
from benchmarks.echo_segmentation import PIXEL_MM
from benchmarks.mr_cases import data_folder, sunnybrook_cases
from benchmarks.simulated import SIMULATOR_VERSION, cached_echo, cached_mr
from cardiotrack import segment
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import Study
from cardiotrack.measures.measure import Measures
from cardiotrack.measures.quality import Quality, assess, of_views
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.measures.volumes import biplane_volume
from cardiotrack.pipeline.case import Case
from cardiotrack.simulate.echo import cohort
from cardiotrack.simulate.heart import SimulatedPatient
from cardiotrack.training.datasets import held_out_names

HELD_OUT = {"camus-frames": 34, "acdc-crops": 6}  # As in training/recipes.py, which needs torch.
MUSCLE_G_ML = 1.05
SIMULATED = [
    one | {"traits": ("compressible",) * (one["seed"] % 2)} for one in cohort(10, first_seed=600)
]
"""Nine are the fewest that give a 90 % interval. No setting was chosen on these seeds. Every other
wall is compressible, which the trackers do not expect."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """One result beside its reference."""

    name: str
    summary: dict[str, Any]
    quality: Quality
    """Before ``judge``, so that any calibration can be tried on it."""
    truth: dict[str, float]
    is_simulated: bool = False


def _kept(network: str, name: str, compute: Callable[[], list[Outcome]]) -> list[Outcome]:
    if not (folder := os.environ.get("CARDIOTRACK_CACHE")):
        return compute()
    weights = Path(segment.__file__).with_name("weights") / f"{network}.onnx"
    path = Path(folder) / f"{name}-{hashlib.sha256(weights.read_bytes()).hexdigest()[:8]}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def _outcome(name: str, result: xr.Dataset, truth: dict[str, float], **facts: bool) -> Outcome:
    return Outcome(
        name, ct.measure(result).summary, assess(TrackedVentricle.of(result)), truth, **facts
    )


def _results(images: xr.DataArray, contour: Contour) -> Iterator[tuple[str, xr.Dataset]]:
    """With nothing given, and from the experts' ED contour. Refused cases are reported."""
    case = Case(images)
    for start, record in {"found": {}, "given": {"contour": contour}}.items():
        try:
            yield start, case.analyse(record).result
        except ct.InputError as error:
            print(f"Refused: {error}")


def _volumes(edv: float, esv: float) -> dict[str, float]:
    return {"edv_ml": edv, "esv_ml": esv, "ef_percent": 100 * (1 - esv / edv)}


def _shortening(curves: Points) -> float:
    ed, es = length(np.diff(curves, axis=1)).sum(axis=1)
    return 100 * (es / ed - 1)


def _apical(name: str, views: dict[str, tuple[xr.DataArray, Contour, Contour]]) -> list[Outcome]:
    """Each view, and both together. The reference for GLS is the experts' contours' length."""
    outcomes, results = [], {"found": {}, "given": {}}
    curves = {view: np.array([ed.endo, es.endo]) for view, (_, ed, es) in views.items()}
    for view, (images, ed, _) in views.items():
        truth = _volumes(*enclosed_volume(curves[view]) / 1000)
        truth["gls_percent"] = _shortening(curves[view])
        for start, result in _results(images, ed):
            # A pair has no strain by segment, but its wall's whole length is that of the borders.
            if len(images) == 2 and "motion" not in result.attrs.get("withheld", ""):
                result = result.assign_attrs(withheld="{}")
            results[start][view] = result
            outcomes.append(_outcome(f"{name} {view}", result, truth))
    for both in (both for both in results.values() if len(both) == 2):
        truth = _volumes(*biplane_volume(*curves.values()) / 1000)
        truth["gls_percent"] = np.mean([_shortening(one) for one in curves.values()])
        quality = of_views({view: assess(TrackedVentricle.of(one)) for view, one in both.items()})
        outcomes.append(Outcome(name, ct.combine_apical_views(both).summary, quality, truth))
    return outcomes


def camus_pairs(part: str) -> Iterator[Outcome]:
    """The held-out patients of "train", or all of "test"."""
    with zipfile.ZipFile(data_folder() / "camus-frames" / f"{part}.zip") as archive:

        def view(stem: str) -> tuple[xr.DataArray, Contour, Contour]:
            frames, labels = (
                np.array(
                    [[Image.open(archive.open(f"{stem}_{at}{ending}"))] for at in ("ED", "ES")]
                )
                for ending in (".jpg", "_gt.png")
            )
            images = ct.make_sequence(frames, np.diag([PIXEL_MM, PIXEL_MM, 1, 1]))
            fit = partial(ct.fit_mask, cavity=1, myocardium=2, geometry="apical")
            return images, fit(labels[0], grid_of(images)), fit(labels[1], grid_of(images))

        def patient(name: str) -> list[Outcome]:
            return _apical(name, {one: view(f"{name}_{one.upper()}") for one in ("4ch", "2ch")})

        names = {name.split("_")[0] for name in archive.namelist() if name.endswith(".jpg")}
        if part == "train":
            names = held_out_names(names, HELD_OUT["camus-frames"])
        for name in sorted(names):
            yield from _kept("echo", f"camus-{name}", partial(patient, name))


def camus_cines() -> Iterator[Outcome]:
    def compute() -> list[Outcome]:
        patients: dict[str, dict] = {}
        for case in camus_cases():
            name, view = case.name.lower().split("_")
            patients.setdefault(name, {})[view] = case.sequence, case.ed, case.es
        return [one for name, views in patients.items() for one in _apical(name, views)]

    yield from _kept("echo", "camus-cines", compute)


def _stack(name: str, images: xr.DataArray, ed: Contour, es_labels: Array) -> list[Outcome]:
    """The reference counts the voxels of the experts' masks."""
    drawn, voxel_ml = ed.labels, ed.labels.grid.voxel_volume / 1000
    truth = _volumes(*(voxel_ml * np.sum(one == drawn.cavity) for one in (drawn.values, es_labels)))
    if drawn.myocardium and np.any(es_labels == drawn.myocardium):  # Sunnybrook's is partial.
        truth["mass_g"] = MUSCLE_G_ML * voxel_ml * np.sum(drawn.values == drawn.myocardium)
    return [_outcome(name, result, truth) for _, result in _results(images, ed)]


def acdc(half: int) -> Iterator[Outcome]:
    """Every other patient, from the first or the second. One of the first has a whole cine."""

    def patient(folder: Path) -> list[Outcome]:
        images = ct.open_sequence(folder).persist()
        ed, es = (ct.open_contour(path, images) for path in sorted(folder.glob("*_gt.*")))
        return _stack(folder.name, images, ed, es.labels.values)

    for folder in sorted((data_folder() / "acdc").glob("patient*"))[half::2]:
        yield from _kept("mr", f"acdc-{folder.name}", partial(patient, folder))


def acdc_crops() -> Iterator[Outcome]:
    """The held-out patients."""

    def patient(path: Path) -> list[Outcome]:
        images = ct.open_sequence(path.with_name(path.name.replace("_gt", ""))).persist()
        ed, es = (ct.open_contour(path, images, phase=phase) for phase in (0, 1))
        return _stack(path.name.split("_")[0], images, ed, es.labels.values)

    paths = {one.name.split("_")[0]: one for one in data_folder().glob("acdc-crops/*_gt.nii.gz")}
    for name in sorted(held_out_names(paths, HELD_OUT["acdc-crops"])):
        yield from _kept("mr", f"acdc-{name}", partial(patient, paths[name]))


def sunnybrook() -> Iterator[Outcome]:
    def compute() -> list[Outcome]:
        cases = sunnybrook_cases()
        return [one for c in cases for one in _stack(c.name, c.sequence, c.contour, c.es_labels)]

    yield from _kept("mr", "sunnybrook", compute)


def _simulated(name: str, patient: SimulatedPatient, images: xr.DataArray | Study) -> Outcome:
    """The reference is the same measure of the true motion."""
    result, heart, count = ct.track(images), patient.heart, len(patient.positions)

    def measured(**layers: Points) -> Measures:
        true = result.assign({key: (result[key].dims, one) for key, one in layers.items()})
        return ct.measure(true.assign_attrs(ed_phase=0))

    truth = measured(positions=patient.positions, epi_positions=patient.epi_positions).summary
    middle = heart.trajectories((heart.endo + heart.epi) / 2, np.arange(count) / count)
    curves = measured(positions=middle).curves
    for stem in ("gls", "gcs"):
        if f"{stem}_percent" in curves:
            truth[f"{stem}_mid_percent"] = curves[f"{stem}_percent"][truth["es_phase"]]
    return _outcome(name, result, truth, is_simulated=True)


def simulated_echo() -> Iterator[Outcome]:
    def patient(name: str, keywords: dict[str, Any]) -> list[Outcome]:
        echo = cached_echo(**keywords, size="small")
        return [_simulated(name, echo, echo.sequence)]

    for keywords in SIMULATED:
        name = f"simulated-echo-{keywords['seed']}"
        yield from _kept("echo3d", f"{name}-{SIMULATOR_VERSION}", partial(patient, name, keywords))


def simulated_study(keywords: dict[str, Any], count: int) -> tuple[SimulatedPatient, Study]:
    """One of ``SIMULATED``, and the first ``count`` of its stack, two long axes and tagging."""
    series = ("sa", "2ch", "4ch", "tags3d")
    heart = {name: keywords[name] for name in ("kind", "seed", "traits")}
    mr = cached_mr(**heart, size="small", phases=20, series=series)
    named = zip(mr.study.series, mr.names, strict=True)
    return mr, Study(tuple(one for one, name in named if name in series[:count]))


def simulated_mr() -> Iterator[Outcome]:
    """Each patient as a stack, with long-axis views too, and with tagging as well."""

    def patient(name: str, keywords: dict[str, Any]) -> list[Outcome]:
        return [_simulated(name, *simulated_study(keywords, count)) for count in (1, 3, 4)]

    for keywords in SIMULATED:
        name = f"simulated-mr-{keywords['seed']}"
        yield from _kept("mr", f"{name}-{SIMULATOR_VERSION}", partial(patient, name, keywords))
