"""The commands that take cases, with the record's options as their flags."""

import json as json_format
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter as Keyword
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Group, Parameter

from cardiotrack.cli.display import print_table, show_progress
from cardiotrack.cli.main import importing
from cardiotrack.messages import with_flags
from cardiotrack.pipeline.record import DIRECTION, OPTIONS

Command = TypeVar("Command", bound=Callable[..., Any])

SOME_CASES_FAILED = 1
_TITLES = ("Images", "Starting contour", "Echo", "MR", "Measures and files")
_GROUPS = {title: Group.create_ordered(title) for title in _TITLES}
HEADLINE_COUNT = 8


def with_option_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command the named options, by default all, in place of its ``**options``."""

    def decorate(command: Command) -> Command:
        declared = signature(command)
        *own, _ = declared.parameters.values()
        flags = [_flag(name) for name in names or OPTIONS]
        command.__signature__ = declared.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def _flag(name: str) -> Keyword:
    option = OPTIONS[name]
    settings = Parameter(
        group=_GROUPS[option.group],
        help=option.help,
        allow_leading_hyphen=option.kind is DIRECTION,
        negative="--no-mirrored" if name == "mirrored" else (),
    )
    annotation = Annotated[option.kind.as_text | None, settings]  # type: ignore[name-defined]
    return Keyword(name, Keyword.KEYWORD_ONLY, default=None, annotation=annotation)


@with_option_flags()
def track(input: Path, /, *, out: Path, overwrite: bool = False, **options: Any) -> None:
    """Track one study and write its measures, masks, meshes and report.

    Parameters
    ----------
    input
        An image sequence, or a folder or zip of frames, of MR DICOM or of an echo exam's loops.
    out
        The folder to write to.
    overwrite
        Replace an earlier result in that folder.
    """
    with show_progress() as progress:
        with importing():
            import dask.threaded

            from cardiotrack.pipeline.run import run_case

        # Left to choose, dask would import its distributed scheduler just to look for a client.
        with dask.config.set(scheduler=dask.config.get("scheduler", None) or dask.threaded.get):
            summary = run_case(input, out, overwrite=overwrite, progress=progress, **options)
    _print_summary(summary)
    print(f"Wrote {out}. Open {out / 'report.html'} to check the contours.")


def _print_summary(summary: dict[str, Any]) -> None:
    from cardiotrack.measures.glossary import describe, headlines, interval_text

    rows = []
    first = headlines(summary, summary["modality"])[:HEADLINE_COUNT]
    for key in filter(summary.__contains__, ("ed_phase", "es_phase", *first, "confidence")):
        quantity = describe(key)
        value, interval = quantity.number(summary[key]), interval_text(summary, key)
        rows.append((quantity.label, f"{value} {quantity.unit}", interval and f"({interval})"))
    print_table(rows)
    if any(interval for *_, interval in rows):
        print("In brackets: the 90 % interval.")
    if "views" in summary:
        print(f"Loops: {summary['views']}.")
    if not summary["reliable"]:
        print("This result is unreliable. Check the contours before using its numbers.")
    for note in summary["notes"]:
        print("Warning:" if note in summary["warnings"] else "Note:", note)


@with_option_flags()
def batch(
    cases: Path,
    /,
    *,
    out: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> int:
    """Track a cohort and write one table. A rerun does only what is missing or changed.

    The options of track hold for every case whose row does not set them.

    Parameters
    ----------
    cases
        A CSV or .xlsx file with the columns case, input and any options, or a folder of studies.
    out
        The folder for cohort.csv, the long tables, cohort.xlsx, index.html and a folder a case.
    scheduler
        The address of a dask scheduler whose workers see the same files.
    workers
        How many local processes to start. By default one a core, as far as memory allows.
    overwrite
        Track finished cases again too, and replace cases of the same names from other inputs.
    """
    with show_progress() as progress:
        with importing():
            from cardiotrack.pipeline.batch import run_batch
            from cardiotrack.pipeline.case_list import BY_PATIENT, FAILED, INDEX, TABLE, WORKBOOK
            from cardiotrack.pipeline.patients import PATIENTS

        table = run_batch(
            cases,
            out,
            scheduler=scheduler,
            workers=workers,
            overwrite=overwrite,
            progress=progress,
            **options,
        )
    failed = table[table["status"] == FAILED]
    for name, reason in zip(failed["case"], failed["reason"], strict=True):
        print(f"Case {name!r} failed: {reason}", file=sys.stderr)
    tracked, unreliable = len(table) - len(failed), table["reliable"].eq(False).sum()
    print(f"{tracked} of {len(table)} cases are tracked, {unreliable} of them unreliably.")
    for copy in table.attrs["edited_copies"]:
        print(f"An earlier table may hold changes that the new one lacks. It is kept as {copy}.")
    if (patients := out / BY_PATIENT / PATIENTS).exists():
        print(f"Wrote {patients}, which joins each patient's apical views.")
    print(f"Wrote {out / TABLE} and {WORKBOOK}. Open {out / INDEX} for the worst cases first.")
    return SOME_CASES_FAILED if len(failed) else 0


@with_option_flags("contour", "labels", "series", "modality", "spacing", "frame_ms", "beat")
def inspect(input: Path, /, *, json: bool = False, **options: Any) -> None:
    """Show what is understood of a file or study, and what was repaired.

    Parameters
    ----------
    input
        What track takes, or a result.nc.
    json
        Print JSON, for scripts.
    """
    from cardiotrack.io.study import SortingError
    from cardiotrack.pipeline import inspection

    try:
        facts = inspection.inspect(input, **options)
    except SortingError as error:
        if json:
            print(json_format.dumps({"series": error.series}, indent=2))
        else:
            _print_series(error.series)
        raise
    facts["notes"] = [with_flags(note) for note in facts["notes"]]
    if json:
        print(json_format.dumps(facts, indent=2))
        return
    sorting, notes = facts.pop("series", []), facts.pop("notes")
    print_table((name, _shown(value)) for name, value in facts.items())
    if sorting:
        print()
        _print_series(sorting)
    for note in notes:
        print("Note:", note)


def _print_series(rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        print_table((map(_shown, row.values()) for row in rows), header=list(rows[0]))


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return (
        "unknown" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    )


def combine(
    *,
    out: Path,
    four: Annotated[Path | None, Parameter(name="--4ch")] = None,
    two: Annotated[Path | None, Parameter(name="--2ch")] = None,
    three: Annotated[Path | None, Parameter(name="--3ch")] = None,
    standard_display: bool = False,
    bsa: float | None = None,
    overwrite: bool = False,
) -> None:
    """Combine a patient's tracked apical views into biplane EF, GLS and one bull's-eye.

    Parameters
    ----------
    out
        The folder for summary.json, segments.csv and bullseye.png.
    four
        The 4-chamber view's output folder, or its result.nc.
    two
        The same for the 2-chamber view.
    three
        The same for the 3-chamber view.
    standard_display
        The images are not flipped, so each wall is known from its side of the screen.
    bsa
        The body surface area in square metres, to index volumes.
    overwrite
        Replace an earlier result in the folder.
    """
    from cardiotrack.measures.glossary import as_text
    from cardiotrack.pipeline.analysis import combine_files

    given = {"4ch": four, "2ch": two, "3ch": three}
    combined = combine_files(
        {view: path for view, path in given.items() if path is not None},
        out,
        standard_display=standard_display,
        bsa_m2=bsa,
        overwrite=overwrite,
    )
    print(as_text(combined.summary), *combined.notes, f"Wrote {out}.", sep="\n")
