"""Track every patient by every method, and gather the errors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats
from cardiotrack.echo.motion_model import (
    LEAST_HEARTS,
    default_model,
    train_motion_model,
)
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.staging import check_output
from cardiotrack.messages import InputError
from cardiotrack.mr.alignment import align_contour
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.evaluate.patients import (
    Patient,
    Trial,
    labelled_patients,
    simulated_patient,
)
from cardiotrack.pipeline.evaluate.scoring import Evaluation, Score, score
from cardiotrack.pipeline.record import FilePath
from cardiotrack.pipeline.tracking import methods_for
from cardiotrack.progress import Progress, silent
from cardiotrack.simulate.echo import cohort

_PATIENTS_IN_PAPER = {"echo": 35, "mr": 10}


def evaluate(
    modality: Literal["echo", "mr"],
    cases: FilePath | None = None,
    *,
    out: FilePath | None = None,
    methods: Sequence[str] = (),
    count: int | None = None,
    size: Literal["paper", "small", "plane"] | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Evaluation:
    """Score the trackers against known contours, as ``cardiotrack evaluate`` does.

    Parameters
    ----------
    cases
        A table with the columns ``case``, ``input`` and ``reference``. Without it, ``count``
        patients are simulated at ``size``, from ``seed`` on.
    out
        A folder for the tables and our version of the modality's paper's figures.
    methods
        By default all trackers for echo, and the most accurate one for MR.
    """
    if cases is not None and (count, size, seed) != (None, None, None):
        raise InputError("`count`, `size` and `seed` describe simulated patients, not a case list.")
    if out is not None:
        check_output(Path(out), overwrite=overwrite)
    if cases is not None:
        patients = labelled_patients(Path(cases), modality=modality)
    else:
        count = _PATIENTS_IN_PAPER[modality] if count is None else count
        drawn = (each | {"size": size or "paper"} for each in cohort(count, first_seed=seed or 0))
        patients = [simulated_patient(modality, keywords) for keywords in drawn]
    evaluation = evaluate_patients(patients, modality, methods=methods, progress=progress)
    if cases is None:
        evaluation.notes.append("The patients are simulated.")
    if out is not None:
        from cardiotrack.pipeline.evaluate.writing import write_evaluation

        progress("Drawing the figures", 1.0)
        write_evaluation(evaluation, Path(out), overwrite=overwrite)
    return evaluation


def evaluate_patients(
    patients: Sequence[Patient],
    modality: str,
    *,
    methods: Sequence[str] = (),
    progress: Progress = silent,
) -> Evaluation:
    """Each echo patient's motion model is trained on the others, if there are enough of them."""
    known = methods_for(modality)
    methods = methods or (known[::-1] if modality == "echo" else known[:1])
    if not patients:
        raise InputError("An evaluation needs at least one patient.")
    if unknown := [method for method in methods if method not in known]:
        raise InputError(f"There is no method {unknown[0]!r}. Choose from {', '.join(known)}.")
    trajectories = {p.name: p.trajectory for p in patients if p.trajectory is not None}
    can_train = modality == "echo" and len(trajectories) > LEAST_HEARTS
    scores, valve_mm, worst = {}, {}, -np.inf
    for number, patient in enumerate(patients):
        progress(f"Patient {number + 1} of {len(patients)}", number / len(patients))
        others = [path for name, path in trajectories.items() if name != patient.name]
        model = train_motion_model(others) if can_train else None
        trial = patient.trial()
        images = trial.case.images(trial.case.complete(trial.record))
        if (images.modality == "echo") != (modality == "echo"):
            raise InputError(f"Case {patient.name!r} is not {modality}. Evaluate it by itself.")
        analyses = {}
        for method in methods:
            chosen = {"method": method, "model": None if method == "joint" else model}
            analyses[method] = analysis = trial.case.analyse({**trial.record, **chosen})
            scores[patient.name, patient.group, method] = found = _score(analysis, trial)
            if (error := found.case["surface_mm"][0]) > worst:
                worst, example = error, (trial.truth, analyses)
        steps = analyses[methods[0]].mr_steps
        if steps is not None and (errors := _valve_errors(steps, trial)) is not None:
            valve_mm[patient.name] = errors
    model, notes = None, []
    if can_train:
        model = train_motion_model(list(trajectories.values()))
        notes = [f"Motion models were trained leave-one-out, among {len(trajectories)} patients."]
    elif modality == "echo":
        model = default_model()
        notes = [
            "The shipped motion model was used: leave-one-out needs more than "
            f"{LEAST_HEARTS} patients with a contour at every phase."
        ]

    def stacked(part: str) -> pd.DataFrame:
        tables = {labels: getattr(found, part) for labels, found in scores.items()}
        joined = pd.concat(tables, names=["case", "group", "method", "row"])
        return joined.reset_index().drop(columns="row")

    tables = stacked("phases"), stacked("case"), stacked("segments")
    return Evaluation(*tables, notes, *example, model, valve_mm)


def _score(analysis: Analysis, trial: Trial) -> Score:
    """An MR truth was drawn on the slices as acquired, and moves with them."""
    shifts = analysis.mr_steps.alignment.slice_shifts if analysis.mr_steps else None
    truth = {phase: align_contour(true, shifts).endo for phase, true in trial.truth.items()}
    return score(analysis.result, truth, trial.dropout)


def _valve_errors(analysis: MrAnalysis, trial: Trial) -> Floats | None:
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
