"""The CAMUS half cycles, and how a track is scored against the experts' end-systolic labels."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.arrays import Array
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_sequence

CAVITY, MYOCARDIUM = 1, 2


@dataclass(frozen=True, eq=False)
class CamusCase:
    name: str
    is_for_tuning: bool
    """True for every other patient. Settings were chosen on these alone."""
    sequence: xr.DataArray
    ed: Contour
    es: Contour
    ed_phase: int
    es_phase: int

    @property
    def contour(self) -> Contour:
        return self.ed

    @property
    def es_labels(self) -> Array:
        return self.es.labels.values

    @property
    def ef_percent(self) -> float:
        return float(100 * (1 - enclosed_volume(self.es.endo) / enclosed_volume(self.ed.endo)))

    def dice(self, labels: Array, label: int) -> float:
        ours, experts = labels == label, self.es.labels.values == label
        return 2 * np.count_nonzero(ours & experts) / (ours.sum() + experts.sum())


def camus_cases(data: Path | None = None) -> list[CamusCase]:
    patients = sorted(((data or Path(os.environ["CARDIOTRACK_DATA"])) / "camus").glob("patient*"))
    cases = []
    for number, patient in enumerate(patients):
        for path in sorted(patient.glob("*_half_sequence.nii.gz")):
            name = path.name.removesuffix("_half_sequence.nii.gz")
            sequence = open_sequence(path).persist()
            ed, es = (
                open_contour(patient / f"{name}_{p}_gt.nii.gz", sequence) for p in ("ED", "ES")
            )
            phases = sequence.attrs["ed_phase"], sequence.attrs["es_phase"]
            cases.append(CamusCase(name, number % 2 == 0, sequence, ed, es, *phases))
    return cases
