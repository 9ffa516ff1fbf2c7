"""``cardiotrack evaluate``: score the trackers against known contours."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cyclopts import App

from cardiotrack.cli.display import show_progress
from cardiotrack.errors import InputError

if TYPE_CHECKING:
    from cardiotrack.workflow.evaluate.running import EchoEvaluation, MrEvaluation

evaluate = App(name="evaluate", help="Score the trackers against known contours.")

_SIMULATED = "The patients are simulated."


@evaluate.command
def echo(
    cases: Path | None = None,
    /,
    *,
    out: Path,
    method: tuple[str, ...] = (),
    count: int | None = None,
    size: Literal["paper", "small", "plane"] | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write our version of the echo paper's table 2 and figures 2 to 7.

    Parameters
    ----------
    cases
        A CSV file with the columns case, input and reference. Without it, patients are simulated.
    out
        The folder for the tables and figures.
    method
        A tracker to score. Repeat it for more. By default all.
    count
        How many patients to simulate. 35 by default.
    size
        The simulated images' size, by default the paper's.
    seed
        The first simulated patient. 0 by default.
    overwrite
        Replace an earlier run's files.
    """
    _check(cases, out, overwrite, count, size, seed)
    with show_progress() as progress:
        from cardiotrack.simulate.cohort import cohort
        from cardiotrack.workflow.evaluate.patients import labelled_patients, simulated_echoes
        from cardiotrack.workflow.evaluate.running import evaluate_echo

        if cases is None:
            drawn = cohort(35 if count is None else count, first_seed=seed or 0)
            patients = simulated_echoes([each | {"size": size or "paper"} for each in drawn])
        else:
            patients = labelled_patients(cases, modality="echo")
        evaluation = evaluate_echo(patients, methods=method, progress=progress)
    _finish(evaluation, out, is_simulated=cases is None, overwrite=overwrite)


@evaluate.command
def mr(
    cases: Path | None = None,
    /,
    *,
    out: Path,
    method: tuple[str, ...] = (),
    count: int | None = None,
    size: Literal["paper", "small"] | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write the table of errors, and our version of the MR paper's figures 1 and 4 to 6.

    Parameters
    ----------
    cases
        A CSV file with the columns case, input and reference. Without it, patients are simulated.
    out
        The folder for the tables and figures.
    method
        A tracker to score. Repeat it for more. By default the most accurate.
    count
        How many patients to simulate. 10 by default.
    size
        The simulated images' size, by default the paper's.
    seed
        The first simulated patient. 0 by default.
    overwrite
        Replace an earlier run's files.
    """
    _check(cases, out, overwrite, count, size, seed)
    with show_progress() as progress:
        from cardiotrack.simulate.cohort import cohort
        from cardiotrack.workflow.evaluate.patients import labelled_patients, simulated_studies
        from cardiotrack.workflow.evaluate.running import evaluate_mr

        if cases is None:
            patients = simulated_studies(
                {"kind": each["kind"], "seed": each["seed"], "size": size or "paper"}
                for each in cohort(10 if count is None else count, first_seed=seed or 0)
            )
        else:
            patients = labelled_patients(cases, modality="mr")
        evaluation = evaluate_mr(patients, methods=method, progress=progress)
    _finish(evaluation, out, is_simulated=cases is None, overwrite=overwrite)


def _check(cases: Path | None, out: Path, overwrite: bool, *simulation: object) -> None:
    from cardiotrack.io.staging import check_output

    if cases is not None and any(setting is not None for setting in simulation):
        raise InputError("--count, --size and --seed describe simulated patients, not a case list.")
    check_output(out, overwrite=overwrite)


def _finish(
    evaluation: "EchoEvaluation | MrEvaluation", out: Path, *, is_simulated: bool, overwrite: bool
) -> None:
    from cardiotrack.workflow.evaluate.tables import as_markdown
    from cardiotrack.workflow.evaluate.writing import write_evaluation

    if is_simulated:
        evaluation.notes.append(_SIMULATED)
    print(as_markdown(evaluation))
    write_evaluation(evaluation, out, overwrite=overwrite)
    print(f"Wrote the tables and figures to {out}.")
