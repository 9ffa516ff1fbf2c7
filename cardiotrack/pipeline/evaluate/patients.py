"""Patients whose true contours are known: simulated ones, or a user's labelled cohort."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.motion_model import STEPS
from cardiotrack.image.sequence import Modality, grid_of
from cardiotrack.io.contour import open_contour, open_contour_sequence
from cardiotrack.io.mesh import check_on_image
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.case_list import ListedCase, read_cohort
from cardiotrack.pipeline.images import Input, sequence_of
from cardiotrack.pipeline.record import FILE_BY_PHASE, OPTIONS, parse_value
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.simulate.heart import SimulatedPatient, make_heart
from cardiotrack.simulate.mr import simulate_mr


@dataclass(frozen=True, eq=False)
class Trial:
    """A patient's images, the record from which to track them, and the truth."""

    case: Case
    record: Mapping[str, Any]
    truth: Mapping[int, Contour]
    """By phase. ED is among them."""
    hinges: Callable[[str, Floats], Points] | None = None
    """Where a long-axis view shows the mitral hinges at shares of the cycle, if that is known."""
    dropout: Floats | None = None
    """The share of each vertex's echo that is lost to shadow, if that is known."""


@dataclass(frozen=True, eq=False)
class Patient:
    name: str
    group: str
    trial: Callable[[], Trial]
    """Loads the images, so that only one patient's are in memory at a time."""
    trajectory: Points | None = None
    """The true endocardium at every phase from ED, to train the other patients' motion models."""


def simulated_patient(modality: str, keywords: Mapping[str, Any]) -> Patient:
    """A patient from ``simulate_echo``'s keywords. Echoes are grouped by their acoustic window."""

    def trial() -> Trial:
        if modality == "echo":
            echo = simulate_echo(**keywords)
            return replace(_with_truth(echo.sequence, echo), dropout=echo.dropout)
        mr = simulate_mr(**{key: value for key, value in keywords.items() if key != "window"})
        return replace(_with_truth(mr.study, mr), hinges=mr.valve_points)

    name = f"{keywords['seed']}-{keywords['kind']}"
    if modality != "echo":
        return Patient(name, "", trial)
    heart = make_heart(keywords["kind"], seed=keywords["seed"])
    trajectory = heart.trajectories(heart.endo, np.arange(2 * STEPS) / (2 * STEPS))
    return Patient(name, f"{keywords['window']} window", trial, trajectory)


def _with_truth(images: Input, simulated: SimulatedPatient) -> Trial:
    truth = dict(enumerate(map(Contour, simulated.positions)))
    return Trial(Case(images), {"contour": simulated.contour, "ed_phase": 0}, truth)


def labelled_patients(path: str | Path, *, modality: Modality) -> list[Patient]:
    """The rows of a case list with a column ``reference``, and optionally one named ``group``.

    A reference is a mask or a folder of masks or meshes for every phase, or ``PHASE=FILE`` for some
    phases, between semicolons. All are read now, so that a slip costs no wait.
    """
    path, patients = Path(path), []
    for case in read_cohort(path, {"modality": modality}, out=path):
        try:
            patients.append(_labelled_patient(case, path.parent))
        except InputError as error:
            raise InputError(f"Case {case.name!r}: {error}") from error
    return patients


def _labelled_patient(case: ListedCase, home: Path) -> Patient:
    if case.fault or "reference" not in case.columns:
        raise InputError(
            case.fault or "The case list must name its true contours under 'reference'."
        )
    for name in case.record:
        is_foreign = OPTIONS[name].group in ("Echo", "Measures and files")
        if is_foreign or name in ("method", "correction"):
            raise InputError(f"The column {name} does not apply to an evaluation.")
    sequence = sequence_of(Case(case.input).opened(case.record))
    truth = _references(case.columns["reference"], home, sequence, case.record.get("labels"))
    ed_phase = case.record.get("ed_phase")
    if ed_phase is None:
        ed_phase = max(truth, key=lambda phase: float(cavity_size(truth[phase].endo)))
    if ed_phase not in truth or len(truth) < 2:
        raise InputError("The reference must hold ED and at least one other phase.")
    if truth[ed_phase].template.geometry == "ring" or not sequence.attrs["spacing_known"]:
        raise InputError("Errors of volume need a known spacing, and more than a short-axis slice.")
    record = {"contour": truth[ed_phase], **case.record, "ed_phase": ed_phase}
    # An MR mask says how its slices move when they are aligned. An echo's only takes memory.
    if case.record["modality"] == "echo":
        truth = {phase: replace(contour, labels=None) for phase, contour in truth.items()}

    def trial() -> Trial:
        opened = Case(case.input)
        if len(opened.images(opened.complete(record)).sequence) != len(sequence):
            raise InputError("The recording holds several beats. Cut it to the labelled one.")
        return Trial(opened, record, truth)

    trajectory = None
    if len(truth) == len(sequence):
        trajectory = np.roll([truth[phase].endo for phase in sorted(truth)], -ed_phase, axis=0)
    return Patient(case.name, case.columns.get("group", ""), trial, trajectory)


def _references(
    cell: str, home: Path, sequence: xr.DataArray, labels: str | None
) -> dict[int, Contour]:
    if "=" in cell:
        files = parse_value("reference", cell.split(";"), FILE_BY_PHASE)
        return {
            phase: open_contour(home / file, sequence, labels=labels, phase=phase)
            for phase, file in files.items()
        }
    contours = open_contour_sequence(home / cell, labels=labels)
    if len(contours) != len(sequence):
        raise InputError(
            f"{cell} has {len(contours)} phases, and the images have {len(sequence)}. "
            "Give single phases as PHASE=FILE;PHASE=FILE."
        )
    check_on_image(contours[0].endo, grid_of(sequence))
    return dict(enumerate(contours))
