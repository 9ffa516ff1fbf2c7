"""Write a result as the files that scripts and people read."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.contour import TEMPLATES
from cardiotrack.arrays import Points
from cardiotrack.image.sequence import times_of
from cardiotrack.io.mesh import write_mesh
from cardiotrack.io.nifti import write_nifti
from cardiotrack.io.staging import staged_output
from cardiotrack.io.store import save_result
from cardiotrack.io.tables import write_table
from cardiotrack.measures.measure import Measures, measure
from cardiotrack.messages import with_flags
from cardiotrack.pipeline.choices import measured_with
from cardiotrack.plots.movie import render_movie
from cardiotrack.plots.report import render_report
from cardiotrack.result.dataset import notes_of, stored_grid_of
from cardiotrack.result.motion import motion_field, move_labels, move_points

SUMMARY = "summary.json"
RESULT = "result.nc"
REPORT = "report.html"
ALWAYS_WRITTEN = (SUMMARY, "curves.csv", "segments.csv", "labels.nii.gz", RESULT)


def write_outputs(
    result: xr.Dataset,
    folder: str | Path,
    *,
    sequence: xr.DataArray | None = None,
    long_axis: Mapping[str, xr.DataArray] | None = None,
    title: str = "",
    measures: Measures | None = None,
    points: Points | None = None,
    field: bool = False,
    movie: bool = False,
    track_seconds: float | None = None,
    further: Mapping[str, bytes] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write all of a result's files or none, and return its summary.

    The report and the movie need the ``sequence``, and show an MR study's ``long_axis`` views
    as acquired. ``further`` files join the others.
    """
    measures = measures or measure(result, **measured_with(result))
    if track_seconds is not None:
        result = result.assign_attrs(track_seconds=round(track_seconds, 3))
    with staged_output(folder, overwrite=overwrite) as stage:
        write_tables(result, measures, stage)
        write_surfaces(result, stage / "surfaces")
        write_labels(result, stage / "labels.nii.gz")
        save_result(result, stage / RESULT)
        if points is not None:
            write_table(points_table(result, points), stage / "points.csv")
        if field:
            write_field(result, stage / "motion.nii.gz")
        if sequence is not None:
            page = render_report(result, measures, sequence, title=title, long_axis=long_axis)
            (stage / REPORT).write_text(page, "utf-8")
            if movie:
                (stage / "movie.gif").write_bytes(
                    render_movie(result, sequence, long_axis=long_axis)
                )
        for name, content in (further or {}).items():
            (stage / name).write_bytes(content)
    return summary_of(result, measures)


def summary_of(result: xr.Dataset, measures: Measures) -> dict[str, Any]:
    """What ``summary.json`` holds, in plain types."""
    described = ("modality", "method", "track_seconds", "cardiotrack_version")
    values = measures.summary | {key: result.attrs[key] for key in described if key in result.attrs}
    plain = {key: np.asarray(value).item() for key, value in values.items()}
    undefined = [
        key for key, value in plain.items() if isinstance(value, float) and not math.isfinite(value)
    ]
    return {
        **{key: value for key, value in plain.items() if key not in undefined},
        "warnings": [with_flags(warning) for warning in measures.quality.warnings],
        "notes": list(dict.fromkeys(map(with_flags, [*measures.notes, *notes_of(result)]))),
        "absent": {key: with_flags(reason) for key, reason in measures.absent.items()}
        | dict.fromkeys(undefined, "It is not defined for this motion."),
    }


def write_tables(result: xr.Dataset, measures: Measures, folder: Path) -> None:
    """``summary.json``, ``curves.csv`` and ``segments.csv``."""
    write_table(measures.curves, folder / "curves.csv")
    write_table(measures.segments, folder / "segments.csv")
    (folder / SUMMARY).write_text(
        json.dumps(summary_of(result, measures), indent=2) + "\n", "utf-8"
    )


def write_surfaces(result: xr.Dataset, folder: Path) -> None:
    """A mesh for each phase and layer. For a 2-D view it is a closed outline."""
    faces = TEMPLATES[result.attrs["geometry"]].faces
    for layer, name in (("endo", "positions"), ("epi", "epi_positions")):
        for phase, vertices in enumerate(result[name].values if name in result else ()):
            write_mesh(folder / f"{layer}_{phase:03d}.vtk", vertices, faces, closed=True)


def write_labels(result: xr.Dataset, path: Path) -> None:
    write_nifti(path, move_labels(result), stored_grid_of(result), time_ms=times_of(result))


def write_field(result: xr.Dataset, path: Path) -> None:
    write_nifti(path, motion_field(result), stored_grid_of(result), time_ms=times_of(result))


def points_table(result: xr.Dataset, ed_points: Points) -> pd.DataFrame:
    """A row for each point and phase."""
    columns = move_points(result, ed_points).to_dataset("xyz").to_dataframe(["point", "phase"])
    return columns[["x", "y", "z"]].reset_index()
