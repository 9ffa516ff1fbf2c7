"""The labelled MR cases, and how a track is scored on each."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyvista
import xarray as xr

from benchmarks.simulated import cached_mr
from cardiotrack.anatomy.contour import CAVITY, SURFACE, Contour
from cardiotrack.anatomy.fit_shapes import fit_mesh
from cardiotrack.anatomy.geometry import dice
from cardiotrack.arrays import Array, Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.contour import open_contour, outline_masks
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.source import list_sources
from cardiotrack.mr.sorting import sort_study
from cardiotrack.segment.views import Views
from cardiotrack.simulate.heart import KINDS, Heart
from cardiotrack.simulate.mr import SimulatedStudy


def data_folder() -> Path:
    return Path(os.environ["CARDIOTRACK_DATA"])


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    sequence: xr.DataArray
    contour: Contour
    """At ED."""
    es_phase: int
    es_labels: Array | None = None
    landmarks: tuple[Points, Points] | None = None
    """At ED and at ES."""

    @property
    def ed_phase(self) -> int:
        return self.contour.phase or 0

    def overlap(self, labels: Array) -> list[float]:
        """Cavity and myocardium Dice with the experts' ES labels. NaN for one that they lack."""
        ed = self.contour.labels
        return [
            dice(labels == value, drawn) if (drawn := self.es_labels == value).any() else np.nan
            for value in (ed.cavity, ed.myocardium)
        ]

    def ef_percent(self, labels: Array) -> float:
        ed = self.contour.labels
        return 100 * (1 - np.sum(labels == ed.cavity) / np.sum(ed.values == ed.cavity))


def acdc_cases(*, for_tuning: bool) -> Iterator[Case]:
    """ED and ES as a sequence of two phases. Every other patient is for tuning, ours and peers'."""
    for folder in sorted((data_folder() / "acdc").glob("patient*"))[not for_tuning :: 2]:
        sequence = open_sequence(folder)
        if len(sequence) > 2:
            sequence = sequence[[sequence.attrs["ed_phase"], sequence.attrs["es_phase"]]]
        ed, es = (open_contour(path, sequence, phase=0) for path in sorted(folder.glob("*_gt.*")))
        yield Case(folder.name, sequence.persist(), ed, 1, es.labels.values)


def sunnybrook_cases() -> list[Case]:
    cases = []
    for path in sorted((data_folder() / "sunnybrook").glob("*-contours.zip")):
        name = path.name.removesuffix("-contours.zip")
        sequence = open_sequence(path.with_name(f"{name}.zip")).persist()
        contour = open_contour(path, sequence)
        masks = outline_masks(list_sources(path), sequence)
        es_phase = min(masks, key=lambda phase: np.sum(masks[phase] == CAVITY))
        cases.append(Case(name, sequence, contour, es_phase, masks[es_phase]))
    return cases


def cmac_case() -> Case:
    """Both observers' landmarks, and the challenge's mesh as the starting contour."""
    folder = data_folder() / "cmac-v1"
    sequence = open_sequence(folder).persist()
    grid = grid_of(sequence)

    def to_lps(points: Points) -> Points:
        return grid.to_lps(points / [-1.25, -1.25, 8])

    def landmarks(frame: int) -> Points:
        paths = sorted(folder.glob(f"landmarks/obs?_groundTruth{frame:02}.vtk"))
        return to_lps(np.concatenate([pyvista.read(path).points for path in paths]))

    mesh = pyvista.read(folder / "v1_surf_vol.vtk")
    contour = fit_mesh(to_lps(mesh.points), mesh.cells_dict[pyvista.CellType.TRIANGLE])
    return Case("cmac-v1", sequence, contour, 10, landmarks=(landmarks(0), landmarks(10)))


def simulated_studies(count: int) -> Iterator[tuple[SimulatedStudy, Views]]:
    """Each kind of heart in turn. Settings were chosen on other seeds, from 100 on."""
    for seed in range(count):
        simulated = cached_mr(kind=KINDS[seed % len(KINDS)], seed=seed)
        yield simulated, sort_study(simulated.study)


def wall_points(heart: Heart) -> Points:
    """ED points all over the wall, in three layers."""
    layers = [heart.endo + depth * (heart.epi - heart.endo) for depth in (0.15, 0.5, 0.85)]
    return np.concatenate([layer[SURFACE.is_wall][::3] for layer in layers])
