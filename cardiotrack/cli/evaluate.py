"""``cardiotrack evaluate``: score the trackers against known contours."""

from pathlib import Path
from typing import Literal

from cardiotrack.cli.display import show_progress
from cardiotrack.messages import InputError

_PATIENTS_IN_PAPER = {"echo": 35, "mr": 10}


def evaluate(
    modality: Literal["echo", "mr"],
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
    """Score the trackers against known contours, and write our version of a paper's figures.

    Parameters
    ----------
    modality
        Whose tables and figures to write: the echo paper's or the MR paper's.
    cases
        A CSV file with the columns case, input and reference. Without it, patients are simulated.
    out
        The folder for the tables and figures.
    method
        A tracker to score. Repeat it for more. By default all for echo, and the best for MR.
    count
        How many patients to simulate. By default 35 for echo and 10 for MR.
    size
        The simulated images' size, by default the paper's. A plane is a 2-D echo.
    seed
        The first simulated patient. 0 by default.
    overwrite
        Replace an earlier run's files.
    """
    if cases is not None and (count, size, seed) != (None, None, None):
        raise InputError("--count, --size and --seed describe simulated patients, not a case list.")
    with show_progress() as progress:
        from cardiotrack.io.staging import check_output
        from cardiotrack.pipeline.evaluate import patients, running, tables, writing
        from cardiotrack.simulate.echo import cohort

        check_output(out, overwrite=overwrite)
        if cases is not None:
            known = patients.labelled_patients(cases, modality=modality)
        else:
            count = _PATIENTS_IN_PAPER[modality] if count is None else count
            drawn = [
                each | {"size": size or "paper"} for each in cohort(count, first_seed=seed or 0)
            ]
            simulate = (
                patients.simulated_echoes if modality == "echo" else patients.simulated_studies
            )
            known = simulate(drawn)
        run = running.evaluate_echo if modality == "echo" else running.evaluate_mr
        evaluation = run(known, methods=method, progress=progress)
        if cases is None:
            evaluation.notes.append("The patients are simulated.")
        progress("Drawing the figures", 1.0)
        writing.write_evaluation(evaluation, out, overwrite=overwrite)
    print(tables.as_markdown(evaluation), f"Wrote the tables and figures to {out}.", sep="\n")
