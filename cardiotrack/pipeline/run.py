"""Track one case in a single call, to a result or to an output folder."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.io.staging import check_not_replaced, check_output
from cardiotrack.pipeline.analysis import ALWAYS_WRITTEN, REPORT
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.images import Input
from cardiotrack.pipeline.record import (
    FilePath,
    Options,
    Record,
    lists_options,
    map_files,
    parse_record,
)
from cardiotrack.progress import Progress, silent


@lists_options
def track(
    images: Input,
    contour: FilePath | Contour | xr.Dataset | None = None,
    *,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Follow the left ventricle through the heartbeat.

    Positions and directions are in LPS mm, and phases count from 0. An option that names a file
    also takes what the file would hold, such as a ``Contour`` or an array of points.

    Parameters
    ----------
    images
        A file, folder or zip, or what ``open_sequence``, ``open_study`` or ``make_sequence`` gives.
    contour
        The ventricle at ED, as a file or from ``open_contour``. Without it the ventricle is found.
        An earlier result of the same images brings back all that it was tracked with.
    progress
        Called with each step's name and the share of the work that is done.

    Returns
    -------
    The result, for ``measure``, ``move_labels``, ``move_points`` and ``write_outputs``.
    ``measure`` gives an echo exam's biplane values, and ``views_of`` its views' own results.

    Examples
    --------
    >>> import cardiotrack as ct
    >>> patient = ct.simulate_echo(size="plane", phases=12)
    >>> result = ct.track(patient.sequence, patient.contour, bsa=1.9, exclude=[3])
    >>> result["positions"].dims
    ('phase', 'vertex', 'xyz')
    """
    result = Case(images).analyse({"contour": contour, **options}, progress).result
    if isinstance(images, str | PathLike):  # For `explore`. No file stores an encoding.
        result.encoding["images"] = Path(images).absolute()
    return result


@lists_options
def run_case(
    path: Input,
    out: FilePath,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    **record: Unpack[Record],
) -> dict[str, Any]:
    """Do what ``cardiotrack track`` does: write the files into ``out``, and return the summary."""
    check_output(Path(out), overwrite=overwrite, names=(*ALWAYS_WRITTEN, REPORT))
    check_inputs_stay(record, Path(out))
    analysis = Case(path).analyse(record, progress)
    progress("Writing the outputs", 0.95)
    return analysis.write(out, overwrite=overwrite)


def check_inputs_stay(record: Mapping[str, Any], out: Path) -> None:
    """Refuse to replace an option's file. A result may go, since the next one keeps its record."""

    def check(_: str, file: Any) -> None:
        if isinstance(file, Path) and file.suffix != ".nc":
            check_not_replaced(out, file)

    map_files(parse_record(record), check)
