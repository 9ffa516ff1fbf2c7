"""Patients whose true contours are known: simulated ones, or a user's labelled cohort."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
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
from cardiotrack.pipeline.case import Case, open_case
from cardiotrack.pipeline.case_list import read_cohort
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.options import parse_corrections, parse_numbers
from cardiotrack.pipeline.record import Options
from cardiotrack.pipeline.track import Start, prepare
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.simulate.heart import make_heart
from cardiotrack.simulate.mr import simulate_mr

_USED_OPTIONS = {
    "modality", "view", "spacing", "frame_ms", "cycle", "series", "contour", "labels", "ed_phase",
    "septum",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Trial:
    """A patient's images, ready to track, and the truth."""

    start: Start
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


def simulated_echoes(
    cohort: Iterable[Mapping[str, Any]], *, simulate: Callable[..., Any] = simulate_echo
) -> list[Patient]:
    """A patient for each set of ``simulate_echo`` keywords, grouped by acoustic window."""

    def trial(keywords: Mapping[str, Any]) -> Trial:
        simulated = simulate(**keywords)
        start = prepare(simulated.sequence, simulated.contour, ed_phase=0)
        truth = dict(enumerate(map(Contour, simulated.positions)))
        return Trial(start, truth, dropout=simulated.dropout)

    def trajectory(keywords: Mapping[str, Any]) -> Points:
        heart = make_heart(keywords["kind"], seed=keywords["seed"])
        return heart.trajectories(heart.endo, np.arange(2 * STEPS) / (2 * STEPS))

    return [
        Patient(_name(each), f"{each['window']} window", partial(trial, each), trajectory(each))
        for each in cohort
    ]


def simulated_studies(
    cohort: Iterable[Mapping[str, Any]], *, simulate: Callable[..., Any] = simulate_mr
) -> list[Patient]:
    """A patient for each set of ``simulate_mr`` keywords. An acoustic ``window`` is ignored."""

    def trial(keywords: Mapping[str, Any]) -> Trial:
        simulated = simulate(**{key: value for key, value in keywords.items() if key != "window"})
        start = prepare(simulated.study, simulated.contour, ed_phase=0)
        truth = dict(enumerate(map(Contour, simulated.positions)))
        return Trial(start, truth, simulated.valve_points)

    return [Patient(_name(each), "", partial(trial, each)) for each in cohort]


def _name(keywords: Mapping[str, Any]) -> str:
    return f"{keywords['seed']}-{keywords['kind']}"


def labelled_patients(path: str | Path, *, modality: Modality) -> list[Patient]:
    """The rows of a case list with a column ``reference``, and optionally one named ``group``.

    A reference is a mask or a folder of masks or meshes for every phase, or ``PHASE=FILE`` for some
    phases, between semicolons. All are read now, so that a slip costs no wait.
    """
    path, patients = Path(path), []
    for case in read_cohort(path, Options(modality=modality), out=path):
        try:
            patients.append(_labelled_patient(case, path.parent))
        except InputError as error:
            raise InputError(f"Case {case.name!r}: {error}") from error
    return patients


def _labelled_patient(case: Case, home: Path) -> Patient:
    options = case.options
    if case.fault or "reference" not in case.columns:
        raise InputError(
            case.fault or "The case list must name its true contours under 'reference'."
        )
    for option in fields(Options):
        if option.name not in _USED_OPTIONS and getattr(options, option.name) != option.default:
            raise InputError(f"The column {option.name} does not apply to an evaluation.")
    opened = open_case(case.input, options)
    sequence = opened.sequence if isinstance(opened, Images) else opened
    truth = _references(case.columns["reference"], home, sequence, options.labels)
    ed_phase = options.ed_phase
    if ed_phase is None:
        ed_phase = max(truth, key=lambda phase: float(cavity_size(truth[phase].endo)))
    if ed_phase not in truth or len(truth) < 2:
        raise InputError("The reference must hold ED and at least one other phase.")
    if truth[ed_phase].template.geometry == "ring" or not sequence.attrs["spacing_known"]:
        raise InputError("Errors of volume need a known spacing, and more than a short-axis slice.")
    contour = truth[ed_phase]
    if options.contour is not None:
        contour = open_contour(options.contour, sequence, labels=options.labels, phase=ed_phase)
    # Without their masks, a cohort's contours take little memory.
    slim = {phase: _without_mask(each, options) for phase, each in truth.items()}

    def trial() -> Trial:
        septum = parse_numbers(options.septum, "`septum`", 3)
        start = prepare(open_case(case.input, options), contour, ed_phase=ed_phase, septum=septum)
        if len(start.images.sequence) != len(sequence):
            raise InputError("The recording holds several beats. Cut it to the labelled one.")
        return Trial(start, slim)

    trajectory = None
    if len(truth) == len(sequence):
        trajectory = np.roll([truth[phase].endo for phase in sorted(truth)], -ed_phase, axis=0)
    return Patient(case.name, case.columns.get("group", ""), trial, trajectory)


def _without_mask(contour: Contour, options: Options) -> Contour:
    """An MR contour keeps its mask, which says how its slices move when they are aligned."""
    return replace(contour, labels=None) if options.modality == "echo" else contour


def _references(
    cell: str, home: Path, sequence: xr.DataArray, labels: str | None
) -> dict[int, Contour]:
    if "=" in cell:
        files = parse_corrections(tuple(part.strip() for part in cell.split(";")))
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
