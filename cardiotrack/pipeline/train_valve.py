"""Build a valve detector from tables of labelled long-axis frames, and from simulation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.anatomy.vectors import length
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import Study, open_study
from cardiotrack.io.tables import read_cases
from cardiotrack.messages import InputError
from cardiotrack.mr.valve_detection import save_detector
from cardiotrack.progress import Progress, silent
from cardiotrack.training.valve import LabelledFrame, simulated_examples, train_detector

_POINTS = ("first", "second", "apex")
_ON_SLICE_MM = 2.0


def train_valve(
    labels: Sequence[Path],
    out: Path,
    *,
    simulated: int = 60,
    data: Path | None = None,
    progress: Progress = silent,
) -> None:
    """Train on the tables' frames and on ``simulated`` hearts, which weigh as much together.

    A table has a row a frame: ``input`` (a DICOM folder or zip, relative to ``data`` or else to the
    table), ``view``, ``phase``, and LPS millimetres in ``first_x`` ... ``second_x`` ... ``apex_z``.
    The first hinge is the anterior, anteroseptal or lateral one.
    """
    labelled = [example for table in labels for example in read_examples(table, data=data)]
    groups = [labelled, list(simulated_examples(simulated, progress=progress))]
    save_detector(train_detector(groups, progress=progress), out)


def read_examples(table: Path, *, data: Path | None = None) -> list[LabelledFrame]:
    """The frames that a table labels."""
    study_at = cache(open_study)
    rows, examples = read_cases(table), []
    for number, row in enumerate(rows, start=1):
        try:
            examples.append(_example(row, study_at((data or table.parent) / row["input"])))
        except KeyError as column:
            raise InputError(f"{table}, row {number}: the column {column} is empty.") from None
        except ValueError as error:
            raise InputError(f"{table}, row {number}: {error}") from None
    # The search box is scaled to the cavity at ED, which is when it is longest.
    longest: dict[str, float] = {}
    for row, example in zip(rows, examples, strict=True):
        longest[row["input"]] = max(example.length_mm, longest.get(row["input"], 0))
    return [
        replace(example, length_mm=longest[row["input"]])
        for row, example in zip(rows, examples, strict=True)
    ]


def _example(row: dict[str, str], study: Study) -> LabelledFrame:
    if row["view"] not in VIEW_DEGREES:
        raise InputError(f"the view must be one of {', '.join(VIEW_DEGREES)}.")
    points = np.array([[float(row[f"{name}_{axis}"]) for axis in "xyz"] for name in _POINTS])
    grids = [grid_of(piece) for piece in study.series]
    gaps = [np.abs((points - grid.affine[:3, 3]) @ grid.normal).max() for grid in grids]
    nearest, phase = int(np.argmin(gaps)), int(row["phase"])
    if not gaps[nearest] < _ON_SLICE_MM or not grids[nearest].contains(points).all():
        raise InputError("no slice of the study holds all three points. They must be in LPS mm.")
    if not length(points - np.roll(points, 1, axis=0)).min() > 0:
        raise InputError("two of the points are the same.")
    cine = study.series[nearest]
    if not 0 <= phase < len(cine):
        raise InputError(f"the view has the phases 0 to {len(cine) - 1}, not {phase}.")
    cavity_mm = float(length(points[:2].mean(axis=0) - points[2]))
    return LabelledFrame(
        row["view"], cine[phase].values, grids[nearest], points[:2], points[2], cavity_mm
    )
