"""Cases whose true contours are known, for the benchmarks of measures and of quality control."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import xarray as xr

from benchmarks.camus import camus_cases
from benchmarks.mr_cases import acdc_cases
from benchmarks.simulated import cached_echo
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.arrays import Array
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import Study
from cardiotrack.pipeline.run import track
from cardiotrack.result.motion import move_labels
from cardiotrack.simulate.echo import cohort


@dataclass(frozen=True, eq=False)
class Known:
    name: str
    images: xr.DataArray | Study
    ed_phase: int
    truth: dict[int, Contour]
    """By phase, with ED."""
    is_for_tuning: bool = False

    def tracked(self) -> xr.Dataset:
        return track(self.images, self.truth[self.ed_phase], ed_phase=self.ed_phase)


def _simulated(simulate: Callable, patients: Sequence[dict], images: str) -> Iterator[Known]:
    for keywords in patients:
        case = simulate(**keywords)
        truth = dict(enumerate(map(Contour, case.positions, case.epi_positions)))
        name = f"{keywords['seed']}-{keywords['kind']}"
        yield Known(name, getattr(case, images), 0, truth | {0: case.contour})


def simulated_echo(count: int, size: str = "paper") -> Iterator[Known]:
    patients = [each | {"size": size} for each in cohort(count)]
    return _simulated(cached_echo, patients, "sequence")


def camus() -> Iterator[Known]:
    for case in camus_cases():
        truth = {case.ed_phase: case.ed, case.es_phase: case.es}
        yield Known(
            case.name, case.sequence, case.ed_phase, truth, is_for_tuning=case.is_for_tuning
        )


def acdc(*, for_tuning: bool = False) -> Iterator[Known]:
    for case in acdc_cases(for_tuning=for_tuning):
        truth = {0: case.contour, 1: fit_mask(case.es_labels, grid_of(case.sequence))}
        yield Known(case.name, case.sequence, 0, truth, is_for_tuning=for_tuning)


def labels_at(result: xr.Dataset, phase: int) -> Array:
    """One phase of a result's labels, to compare with a traced mask."""
    return move_labels(result)[phase].values
