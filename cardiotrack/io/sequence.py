"""Open an image sequence in any form."""

from pathlib import Path

import xarray as xr

from cardiotrack.image.sequence import with_notes
from cardiotrack.io.opening import open_input
from cardiotrack.io.source import PathLike
from cardiotrack.io.stack import parallel_groups, stack_slices
from cardiotrack.io.study import Study
from cardiotrack.io.supplied import Spacing
from cardiotrack.messages import InputError


def open_sequence(
    path: PathLike,
    *,
    spacing: Spacing | None = None,
    frame_ms: float | None = None,
    beat: int | None = None,
    root: PathLike | None = None,
) -> xr.DataArray:
    """Open a file, or a folder or zip of frames or slices, as a lazy ``(phase, z, y, x)`` array.

    ``spacing`` (mm; one number, or one for each of x, y and z) and ``frame_ms`` replace what the
    header says. ``beat`` picks one heartbeat of a long recording, counting from 0. With ``root``,
    nothing outside that folder is read, whatever links and headers point at.

    Of an MR study this gives the largest stack of parallel slices; ``open_study`` gives all views.
    What was assumed or repaired is listed in the attribute ``notes``.
    """
    opened = open_input(path, spacing=spacing, frame_ms=frame_ms, beat=beat, root=root)
    return main_stack(opened, Path(path).name) if isinstance(opened, Study) else opened


def main_stack(study: Study, name: str = "The study") -> xr.DataArray:
    """The study's largest group of parallel slices, as one sequence."""
    largest, *others = parallel_groups(study.series)
    if others and len(others[0]) == len(largest):
        raise InputError(
            f"{name} holds {len(others) + 1} views and no main stack. "
            "Take one of the series that open_study gives."
        )
    left_out = [f"{len(others)} other views of the study were left out."] * bool(others)
    return with_notes(stack_slices(largest), *study.notes, *left_out)
