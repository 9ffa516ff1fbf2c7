"""Track every patient by every method, and gather the errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats
from cardiotrack.echo import pipeline as echo
from cardiotrack.echo.motion_model import (
    LEAST_HEARTS,
    MotionModel,
    default_model,
    train_motion_model,
)
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.mr import analysis as mr
from cardiotrack.mr.alignment import align_contour
from cardiotrack.pipeline.evaluate.patients import Patient, Trial
from cardiotrack.pipeline.evaluate.scoring import Score, score
from cardiotrack.progress import Progress, silent


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Tidy tables, each with the columns ``case``, ``group`` and ``method``."""

    phases: pd.DataFrame
    cases: pd.DataFrame
    segments: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, eq=False)
class EchoEvaluation(Evaluation):
    model: MotionModel
    """Trained on all patients, if leave-one-out models were used."""
    example: tuple[Trial, dict[str, xr.Dataset]]
    """The patient whom the worst method served worst, with each method's result."""


@dataclass(frozen=True, eq=False)
class MrEvaluation(Evaluation):
    example: mr.MrAnalysis
    """The first patient, by the first method."""
    valve_mm: dict[str, Floats]
    """Each patient's errors of the tracked hinges, where the true ones are known."""


@dataclass
class _Scores:
    by_labels: dict[tuple[str, str, str], Score] = field(default_factory=dict)

    def add(self, patient: Patient, method: str, found: Score) -> float:
        self.by_labels[patient.name, patient.group, method] = found
        return float(found.case["surface_mm"][0])

    def tables(self) -> dict[str, Any]:
        def stacked(part: str) -> pd.DataFrame:
            tables = {labels: getattr(found, part) for labels, found in self.by_labels.items()}
            joined = pd.concat(tables, names=["case", "group", "method", "row"])
            return joined.reset_index().drop(columns="row")

        return {
            "phases": stacked("phases"),
            "cases": stacked("case"),
            "segments": stacked("segments"),
        }


def _check(patients: Sequence[Patient], methods: Sequence[str], known: Sequence[str]) -> None:
    if not patients:
        raise InputError("An evaluation needs at least one patient.")
    if unknown := [method for method in methods if method not in known]:
        raise InputError(f"There is no method {unknown[0]!r}. Choose from {', '.join(known)}.")


def evaluate_echo(
    patients: Sequence[Patient], *, methods: Sequence[str] = (), progress: Progress = silent
) -> EchoEvaluation:
    """Score ``methods``, by default all. Each patient's motion model is trained on the others."""
    methods = methods or echo.METHODS[::-1]
    _check(patients, methods, echo.METHODS)
    trajectories = {p.name: p.trajectory for p in patients if p.trajectory is not None}
    can_train = len(trajectories) > LEAST_HEARTS
    scores, worst = _Scores(), -np.inf
    for number, patient in enumerate(patients):
        progress(f"Patient {number + 1} of {len(patients)}", number / len(patients))
        others = [path for name, path in trajectories.items() if name != patient.name]
        models = [train_motion_model(others)] if can_train else None
        trial = patient.trial()
        if trial.start.images.views is not None:
            raise InputError(f"Case {patient.name!r} is MR. Use 'evaluate mr'.")
        truth = {phase: contour.endo for phase, contour in trial.truth.items()}
        results = {
            method: trial.start.track(method=method, models=None if method == "joint" else models)
            for method in methods
        }
        error = max(
            scores.add(patient, name, score(each, truth, trial.dropout))
            for name, each in results.items()
        )
        if error > worst:
            worst, example = error, (trial, results)
    if can_train:
        model = train_motion_model(list(trajectories.values()))
        note = f"Motion models were trained leave-one-out, among {len(trajectories)} patients."
    else:
        model = default_model()
        note = (
            "The shipped motion model was used: leave-one-out needs more than "
            f"{LEAST_HEARTS} patients with a contour at every phase."
        )
    return EchoEvaluation(**scores.tables(), notes=[note], model=model, example=example)


def evaluate_mr(
    patients: Sequence[Patient], *, methods: Sequence[str] = (), progress: Progress = silent
) -> MrEvaluation:
    """Score ``methods``, by default the most accurate one."""
    methods = methods or mr.METHODS[:1]
    _check(patients, methods, mr.METHODS)
    scores, example = _Scores(), None
    valve_mm: dict[str, Floats] = {}
    for number, patient in enumerate(patients):
        progress(f"Patient {number + 1} of {len(patients)}", number / len(patients))
        trial = patient.trial()
        if (views := trial.start.images.views) is None:
            raise InputError(f"Case {patient.name!r} is echo. Use 'evaluate echo'.")
        for method in methods:
            analysis = mr.analyse_mr(views, trial.start.contour, method=method)
            shifts = analysis.alignment.slice_shifts
            truth = {phase: align_contour(true, shifts).endo for phase, true in trial.truth.items()}
            scores.add(patient, method, score(analysis.result, truth))
            example = example or analysis
            if (errors := _valve_errors(analysis, trial)) is not None:
                valve_mm.setdefault(patient.name, errors)
    assert example is not None
    return MrEvaluation(**scores.tables(), notes=[], example=example, valve_mm=valve_mm)


def _valve_errors(analysis: mr.MrAnalysis, trial: Trial) -> Floats | None:
    """How far each tracked hinge is from the true one, in its own view's image."""
    if analysis.valve is None or trial.hinges is None:
        return None
    points, errors = analysis.valve.points, []
    for number, view in enumerate(analysis.valve.views):
        aligned = grid_of(analysis.alignment.views.long_axis[view])
        index = aligned.to_index(points[:, 2 * number : 2 * number + 2])
        tracked = grid_of(analysis.views.long_axis[view]).to_lps(index)
        true = trial.hinges(view, np.arange(len(points)) / len(points))
        errors.append(min((length(tracked - pair) for pair in (true, true[:, ::-1])), key=np.sum))
    return np.ravel(errors)
