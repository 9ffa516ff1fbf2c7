"""``cardiotrack simulate``: write patients whose true motion is known."""

import shlex
from pathlib import Path
from typing import Any, Literal

from cyclopts import App

from cardiotrack.cli.display import show_progress
from cardiotrack.messages import InputError

Kind = Literal["normal", "dilated", "hypertrophic", "infarcted", "dyssynchronous"]

simulate = App(name="simulate", help="Write a simulated patient with known motion.")


@simulate.command
def echo(
    *,
    out: Path,
    kind: Kind | None = None,
    window: Literal["good", "poor"] | None = None,
    size: Literal["paper", "small", "plane"] = "paper",
    seed: int = 0,
    phases: int = 20,
    scale: float = 1.0,
    count: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write apical echo as NIfTI, with the ED mask and the true motion.

    Parameters
    ----------
    out
        The folder to write in.
    kind
        The heart's condition. By default normal, and in a cohort each in turn.
    window
        The acoustic window. By default good, and in a cohort poor for every third patient.
    size
        160 x 144 x 208 voxels, 72 x 64 x 80, or a 2-D four-chamber view.
    seed
        Which patient to draw. A cohort counts up from it.
    phases
        Frames in the heartbeat.
    scale
        The size of the heart and the voxels against an adult's.
    count
        Write a cohort of this many patients, and a case list for batch.
    overwrite
        Replace an earlier run's files.
    """
    if count is not None and count < 1:
        raise InputError(f"A cohort needs at least one patient, not {count}.")
    chosen = {"kind": kind, "window": window, "size": size, "phases": phases, "scale": scale}
    options: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
    with show_progress() as progress:
        from cardiotrack.io.staging import staged_output
        from cardiotrack.pipeline import simulation
        from cardiotrack.simulate.echo import cohort, simulate_echo

        with staged_output(out, overwrite=overwrite) as stage:
            if count is None:
                simulated = simulate_echo(seed=seed, **options, progress=progress)
                truth = simulation.write_echo(simulated, stage)
                written, septum = _described(truth), simulation.septum_option(truth)
                command = ["track", out / simulation.ECHO, "--contour", out / simulation.ED_LABELS]
                command.append(f"--septum={septum}")
            else:
                patients = [patient | options for patient in cohort(count, first_seed=seed)]
                simulation.write_echo_cohort(patients, stage, progress=progress)
                written, command = (
                    f"a simulated cohort of {count}",
                    ["batch", out / simulation.CASES],
                )
    _report(written, out, command)


@simulate.command
def mr(
    *,
    out: Path,
    kind: Kind = "normal",
    series: str = "sa,2ch,3ch,4ch,tags3d",
    size: Literal["paper", "small"] = "paper",
    seed: int = 0,
    phases: int | None = None,
    shift_mm: float = 2.5,
    scale: float = 1.0,
    overwrite: bool = False,
) -> None:
    """Write cine and tagged MR as DICOM, with the ED mask and the true motion.

    Parameters
    ----------
    out
        The folder to write in.
    kind
        The heart's condition.
    series
        Any of sa, 2ch, 3ch, 4ch, tags3d and tags2d, with commas between.
    size
        Pixels of 1.25 mm and 25 phases, or 2 mm and 12.
    seed
        Which patient to draw.
    phases
        Frames of the short-axis cine. The other series follow in proportion.
    shift_mm
        The standard deviation of the heart's head-to-foot position between breath-holds.
    scale
        The size of the heart and the pixels against an adult's.
    overwrite
        Replace an earlier run's files.
    """
    with show_progress() as progress:
        from cardiotrack.io.staging import staged_output
        from cardiotrack.pipeline import simulation
        from cardiotrack.simulate.mr import simulate_mr

        with staged_output(out, overwrite=overwrite) as stage:
            simulated = simulate_mr(
                kind,
                seed=seed,
                size=size,
                series=[name.strip() for name in series.split(",")],
                phases=phases,
                shift_mm=shift_mm,
                scale=scale,
                progress=progress,
            )
            progress("Writing DICOM", 1.0)
            truth = simulation.write_study(simulated, stage)
    _report(_described(truth), out, ["track", out / simulation.STUDY])


def _described(truth: dict[str, Any]) -> str:
    return (
        f"a simulated {truth['kind']} heart "
        f"(true EDV {truth['edv_ml']:.4g} mL, EF {truth['ef_percent']:.1f} %)"
    )


def _report(written: str, out: Path, command: list[Any]) -> None:
    words = ["cardiotrack", *command, "--out", out / "tracked"]
    print(f"Wrote {written} to {out}. Track it with:\n  {shlex.join(map(str, words))}")
