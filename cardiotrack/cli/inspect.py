"""``cardiotrack inspect``."""

import json as json_format
from pathlib import Path
from typing import Any

from cardiotrack.cli.display import print_table
from cardiotrack.cli.options import with_option_flags
from cardiotrack.messages import with_flags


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
    from cardiotrack.pipeline import inspection

    facts = inspection.inspect(input, **options)
    facts["notes"] = [with_flags(note) for note in facts["notes"]]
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
