"""Train models on known contours, and score the trackers against them."""

from pathlib import Path
from typing import Literal

from cyclopts import App

from cardiotrack.cli.display import show_progress
from cardiotrack.messages import InputError

train = App(name="train", help="Build a model from your own labels.")


@train.command
def network(
    kind: Literal["echo", "echo3d", "mr", "tagged"],
    cases: Path | None = None,
    /,
    *,
    out: Path,
    start: Path | None = None,
    data: Path | None = None,
    open_only: bool = False,
    steps: int | None = None,
    overwrite: bool = False,
) -> None:
    """Adapt a segmentation network to your cases, or build one anew, for track --network.

    Parameters
    ----------
    kind
        The images that it is for.
    cases
        A case list with the columns input and contour: a mask, or a result.nc that you checked.
    out
        The network's file, such as network.onnx.
    start
        The network to adapt, in place of the shipped one.
    data
        The folder of public training sets, to build anew. This is how the shipped ones are built.
    open_only
        Build anew without the sets that are for non-commercial research only.
    steps
        Batches of 16 images. By default 600 to adapt, and the shipped recipe's to build.
    overwrite
        Replace the file if it exists.
    """
    _check_new(out, overwrite)
    with show_progress() as progress:
        from cardiotrack.pipeline.adapting import train_network

        train_network(
            kind,
            out,
            cases=cases,
            start=start,
            data=data,
            open_only=open_only,
            steps=steps,
            progress=progress,
        )
    print(f"Wrote {out}.")


@train.command
def motion(
    *sequences: Path,
    out: Path,
    labels: str | None = None,
    simulated: int | None = None,
    kind: tuple[str, ...] = (),
    overwrite: bool = False,
) -> None:
    """Train echo's motion model, for track --model.

    Parameters
    ----------
    sequences
        For each patient a whole cycle: a mask of all phases, or a folder of masks or meshes.
    out
        The model's file, such as model.npz.
    labels
        The masks' values, as in cavity=3,myocardium=2.
    simulated
        Train on this many simulated hearts instead. 100 gives the model that ships.
    kind
        Simulate only this kind of heart. Repeat it for more kinds.
    overwrite
        Replace the file if it exists.
    """
    _check_new(out, overwrite)
    if bool(sequences) == (simulated is not None) or (sequences and kind):
        raise InputError("Give either contour sequences, or --simulated N and any --kind.")
    with show_progress() as progress:
        from cardiotrack.echo.motion_model import save_model
        from cardiotrack.simulate.heart import KINDS
        from cardiotrack.training.motion import simulated_motion_model, train_motion

        progress("Training the motion model", 0.0)
        if simulated is None:
            model = train_motion(sequences, out, labels=labels)
        else:
            save_model(model := simulated_motion_model(simulated, kinds=kind or KINDS), out)
    print(f"Wrote {out}: {len(model.variances)} modes, {model.description}.")


@train.command
def atlas(
    cases: Path | None = None,
    /,
    *,
    out: Path,
    labels: str | None = None,
    steps: int | None = None,
    overwrite: bool = False,
) -> None:
    """Train MR's atlas, for track --atlas.

    Parameters
    ----------
    cases
        A case list with the columns input and contour. Without one, the shipped atlas is rebuilt.
    out
        The atlas's file, such as atlas.npz.
    labels
        The masks' values, as in cavity=3,myocardium=2.
    steps
        Ignored, for earlier scripts. An atlas is an average; train network adapts the network.
    overwrite
        Replace the file if it exists.
    """
    _check_new(out, overwrite)
    with show_progress() as progress:
        from cardiotrack.training.atlas import train_atlas, train_default_atlas

        if cases is None:
            train_default_atlas(out, progress=progress)
        else:
            train_atlas(cases, out, labels=labels, progress=progress)
    print(f"Wrote {out}.")


@train.command
def valve(
    *tables: Path, out: Path, simulated: int = 60, data: Path | None = None, overwrite: bool = False
) -> None:
    """Train MR's valve detector, for track --valve-model.

    Parameters
    ----------
    tables
        CSV files with a row for each labelled long-axis frame.
    out
        The detector's file, such as valve.npz.
    simulated
        How many simulated hearts to train on as well.
    data
        The folder that the tables' inputs are relative to. By default each table's own.
    overwrite
        Replace the file if it exists.
    """
    _check_new(out, overwrite)
    with show_progress() as progress:
        from cardiotrack.training.valve import train_valve

        train_valve(tables, out, simulated=simulated, data=data, progress=progress)
    print(f"Wrote {out}.")


def _check_new(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder, and --out names the model's file.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Choose another name, or replace it with --overwrite.")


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
