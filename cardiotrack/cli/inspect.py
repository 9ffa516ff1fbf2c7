"""``cardiotrack inspect``."""

import json as json_format
from pathlib import Path

from cardiotrack.cli.display import print_table
from cardiotrack.pipeline.options import Options


def inspect(
    input: Path,
    /,
    *,
    contour: Path | None = None,
    labels: str | None = None,
    series: tuple[str, ...] = (),
    spacing: str | None = None,
    frame_ms: float | None = None,
    beat: int | None = None,
    json: bool = False,
) -> None:
    """Show what is understood of a file or study, and what was repaired.

    Parameters
    ----------
    input
        What track takes, or a result.nc.
    contour
        Also fit this contour, and show its labels, phase and size.
    labels
        The mask's values, as in cavity=3,myocardium=2.
    series
        NUMBER=VIEW, to try a correction of an MR study's sorting.
    spacing
        The voxel size in mm, as one number or X,Y,Z.
    frame_ms
        The time between phases.
    beat
        The heartbeat to take from a long recording, from 0.
    json
        Print JSON, for scripts.
    """
    from cardiotrack.pipeline.inspection import inspect_input

    options = Options(
        contour=contour, labels=labels, series=series, spacing=spacing, frame_ms=frame_ms, beat=beat
    )
    facts = inspect_input(input, options)
    if json:
        print(json_format.dumps(facts, indent=2))
        return
    sorting, notes = facts.pop("series", []), facts.pop("notes")
    print_table((name, _shown(value)) for name, value in facts.items())
    if sorting:
        print()
        print_table((row.values() for row in sorting), header=list(sorting[0]))
    for note in notes:
        print("Note:", note)


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return (
        "unknown" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    )
