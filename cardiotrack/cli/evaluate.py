"""``cardiotrack evaluate``: score the trackers against known contours."""

from pathlib import Path
from typing import Literal

from cardiotrack.cli.display import show_progress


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
    with show_progress() as progress:
        from cardiotrack.pipeline.evaluate import running

        evaluation = running.evaluate(
            modality,
            cases,
            out=out,
            methods=method,
            count=count,
            size=size,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    print(evaluation, f"Wrote the tables and figures to {out}.", sep="\n")
