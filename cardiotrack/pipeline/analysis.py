"""The last stages: a result with its measures, and the files that scripts and people read."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from shutil import make_archive
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.arrays import Points
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.dicom_sources import Origin
from cardiotrack.io.nifti import write_nifti
from cardiotrack.io.staging import staged_output
from cardiotrack.io.store import open_result, save_result
from cardiotrack.io.tables import write_table
from cardiotrack.measures.apical_views import CombinedViews, combine_apical_views
from cardiotrack.measures.measure import Measures, measure
from cardiotrack.measures.quality import Quality
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.messages import InputError, with_flags
from cardiotrack.pipeline.meshes import write_surfaces
from cardiotrack.pipeline.record import FilePath
from cardiotrack.pipeline.saved import ABOUT_FILES_ONLY, record_of
from cardiotrack.plots.movie import render_movie
from cardiotrack.plots.report import render_report
from cardiotrack.plots.style import known_walls
from cardiotrack.result.dataset import notes_of, stored_grid_of
from cardiotrack.result.motion import motion_field, move_labels, move_points
from cardiotrack.result.views import EXAM_VIEWS, loops_of, views_of

if TYPE_CHECKING:
    from cardiotrack.mr.analysis import MrAnalysis

SUMMARY = "summary.json"
RESULT = "result.nc"
REPORT = "report.html"
LABELS = "labels.nii.gz"
MOVIE = "movie.gif"
FIELD = "motion.nii.gz"
POINTS = "points.csv"
BEATS = "beats.csv"
DICOM = "dicom"
LOOPS = "loops.csv"
TABLES = (SUMMARY, "curves.csv", "segments.csv")
ALWAYS_WRITTEN = (*TABLES, LABELS, RESULT)


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A tracked case. Every interface gets its numbers and its files from one of these."""

    result: xr.Dataset
    measures: Measures
    sequence: xr.DataArray | None = None
    """A saved result may be open without its images."""
    long_axis: Mapping[str, xr.DataArray] | None = None
    """An MR study's long-axis cines, as acquired."""
    name: str = ""
    record: Mapping[str, Any] = field(default_factory=dict)
    """All that was said of the case, with each file read."""
    mr_steps: "MrAnalysis | None" = None
    review: Mapping[str, Any] = field(default_factory=dict)
    """A cohort reviewer's verdict, and the automatic values that a correction replaced."""
    view_sequences: Mapping[str, xr.DataArray] = field(default_factory=dict)
    """An echo exam's loops, by view."""
    inputs: Mapping[str, Origin] = field(default_factory=dict)
    """The files that DICOM output refers to: an exam's by view, and any other case's under ""."""

    def __repr__(self) -> str:
        ef = self.measures.summary.get("ef_percent")
        facts = [self.name, *(self.result.attrs[key] for key in ("modality", "method"))]
        return f"<Analysis: {', '.join(filter(None, [*facts, ef and f'EF {ef:.1f} %']))}>"

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What ``summary.json`` holds, in plain types."""
        attrs, measures = self.result.attrs, self.measures
        described = ("modality", "method", "track_seconds", "cardiotrack_version", "model_terms")
        values = measures.summary | {key: attrs[key] for key in described if key in attrs}
        plain = {key: np.asarray(value).item() for key, value in values.items()}
        undefined = {
            key: "It is not defined for this motion."
            for key, value in plain.items()
            if isinstance(value, float) and not math.isfinite(value)
        }
        notes = [*measures.notes, *notes_of(self.result)]
        long_axis = "seen" if TrackedVentricle.of(self.result).sees_long_axis else "assumed"
        return {
            **{key: value for key, value in plain.items() if key not in undefined},
            **({} if attrs["geometry"] == "ring" else {"long_axis_motion": long_axis}),
            "walls_known": known_walls(measures.walls_named, measures.handed),
            **self.review,
            **_messages(measures.quality, notes, measures.absent | undefined),
        }

    @cached_property
    def view_masks(self) -> dict[str, xr.DataArray]:
        """By view, the labels on each long-axis cine other than the tracked sequence."""
        if self.sequence is None or not self.long_axis:
            return {}
        from cardiotrack.pipeline.long_axis_masks import long_axis_labels

        return {
            view: long_axis_labels(self.result, self.sequence, view, cine)
            for view, cine in self.long_axis.items()
            if not grid_of(cine).matches(grid_of(self.sequence))
        }

    @cached_property
    def views(self) -> dict[str, "Analysis"]:
        """By view, the analyses of an echo exam's loops."""
        files = {name: self.record[name] for name in ABOUT_FILES_ONLY if name in self.record}
        return {
            view: Analysis(
                result,
                measure(result),
                self.view_sequences.get(view),
                name=f"{self.name} {EXAM_VIEWS[view]}".strip(),
                record=record_of(result) | files | {"dicom": False},  # The exam writes it for all.
            )
            for view, result in views_of(self.result).items()
        }

    @property
    def _view_files(self) -> dict[str, xr.DataArray]:
        return {f"labels_{view}.nii.gz": masks for view, masks in self.view_masks.items()}

    def write(
        self, out: FilePath, *, further: Mapping[str, bytes] | None = None, overwrite: bool = False
    ) -> dict[str, Any]:
        """Write all files or none, with any ``further`` ones, and return the summary."""
        wanted = {
            **dict.fromkeys([*ALWAYS_WRITTEN, "surfaces", *self._view_files], True),
            BEATS: len(self.measures.beats),
            POINTS: "points" in self.record,
            FIELD: self.record.get("field"),
            DICOM: self.record.get("dicom"),
            REPORT: self.sequence is not None,
            MOVIE: self.sequence is not None and self.record.get("movie"),
        }
        if self.views:  # What lies on one loop's pixels goes into that view's folder.
            of_all = {name: wanted[name] for name in (*TABLES, RESULT, REPORT, MOVIE, DICOM)}
            wanted = of_all | dict.fromkeys([LOOPS, *self.views], True)
        with staged_output(Path(out), overwrite=overwrite) as stage:
            for name, content in (further or {}).items():
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).write_bytes(content)
            due = [name for name in wanted if wanted[name] and not (stage / name).exists()]
            # Labels are painted by compiled code, which runs beside the other writers' Python.
            with ThreadPoolExecutor(1) as pool:
                painting = pool.map(self._write_file, [stage / LABELS] * (LABELS in due))
                for name in due:
                    if name != LABELS:
                        self._write_file(stage / name)
                list(painting)  # Raises what the painting raised.
        return self.summary

    def export(self, name: str) -> bytes:
        """The content of one of ``write``'s files, or of several as a zip.

        The zips are ``tables.zip``, ``masks.zip``, ``surfaces.zip`` and ``dicom.zip``.
        """
        with TemporaryDirectory(prefix="cardiotrack-") as scratch:
            path = Path(scratch, name)
            if path.suffix != ".zip":
                self._write_file(path)
                return path.read_bytes()
            (folder := path.with_suffix("")).mkdir()
            tables = [*TABLES, BEATS] if len(self.measures.beats) else TABLES
            parts = {"tables": tables, "masks": [LABELS, *self._view_files]}
            for part in parts.get(path.stem, ["."]):
                self._write_file(folder / part)
            return Path(make_archive(str(folder), "zip", folder)).read_bytes()

    def _write_file(self, path: Path) -> None:
        result, measures, long_axis = (
            self.result,
            self.measures,
            self.view_sequences or self.long_axis,
        )

        def images() -> xr.DataArray:
            if self.sequence is None:
                raise InputError("This file needs the images. Open them first.")
            return self.sequence

        def write_image(values: xr.DataArray) -> None:
            axes = result.attrs.get("file_axes", "xyzt")
            write_nifti(path, values, stored_grid_of(result), time_ms=times_of(result), axes=axes)

        def write_as_dicom() -> None:
            from cardiotrack.pipeline.dicom_export import write_dicom

            write_dicom(replace(self, sequence=images()), path)

        writers: dict[str, Callable[[], object]] = {
            SUMMARY: lambda: path.write_text(json.dumps(self.summary, indent=2) + "\n", "utf-8"),
            "curves.csv": lambda: write_table(measures.curves, path),
            "segments.csv": lambda: write_table(measures.segments, path),
            LOOPS: lambda: write_table(_loops_table(result), path),
            **{view: partial(one.write, path) for view, one in self.views.items()},
            BEATS: lambda: write_table(measures.beats, path),
            "surfaces": lambda: write_surfaces(result, path, measures.maps),
            LABELS: lambda: write_image(move_labels(result)),
            RESULT: lambda: save_result(result, path),
            POINTS: lambda: write_table(_points_table(result, self.record["points"]), path),
            FIELD: lambda: write_image(motion_field(result)),
            REPORT: lambda: path.write_text(
                render_report(
                    result,
                    measures,
                    images(),
                    title=self.name,
                    long_axis=long_axis,
                    review=self.review,
                ),
                "utf-8",
            ),
            DICOM: write_as_dicom,
            MOVIE: lambda: path.write_bytes(render_movie(result, images(), long_axis=long_axis)),
        }
        if (masks := self._view_files.get(path.name)) is not None:
            write_nifti(path, masks, grid_of(masks), time_ms=times_of(masks))
        else:
            writers[path.name]()


def write_outputs(
    result: xr.Dataset,
    folder: FilePath,
    *,
    sequence: xr.DataArray | None = None,
    long_axis: Mapping[str, xr.DataArray] | None = None,
    title: str = "",
    measures: Measures | None = None,
    points: Points | None = None,
    field: bool = False,
    movie: bool = False,
    dicom: FilePath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a result's files as ``cardiotrack track`` does, and return its summary.

    Parameters
    ----------
    sequence, long_axis
        The tracked images, which the report and the movie need, and an MR study's long-axis cines.
    title
        The case's name in the report.
    measures
        By default those of ``measure(result)``.
    points
        ``(point, 3)`` LPS mm at ED, whose tracks go to ``points.csv``.
    field, movie
        Also write ``motion.nii.gz``, and ``movie.gif``.
    dicom
        The DICOM input that ``sequence`` was read from. Also write SEG and SR that refer to it.
    overwrite
        Replace an earlier result in the folder.
    """
    if loops_of(result) and (points is not None or dicom is not None):
        raise InputError(
            "`points` and `dicom` refer to one loop, and this result is of an exam. "
            "Write one of its views_of, or give them to run_case."
        )
    record: dict[str, Any] = {"field": field, "movie": movie, "dicom": dicom is not None}
    record |= {} if points is None else {"points": points}
    analysis = Analysis(result, measures or measure(result), sequence, long_axis, title, record)
    analysis = replace(analysis, inputs={"": Origin(dicom)})
    return analysis.write(folder, overwrite=overwrite)


def _messages(quality: Quality, notes: Iterable[str], absent: Mapping[str, str]) -> dict[str, Any]:
    """The texts of a ``summary.json``, which name options by their flags."""
    return {
        "warnings": [with_flags(warning) for warning in quality.warnings],
        "warning_codes": [warning.code for warning in quality.warnings],
        "notes": list(dict.fromkeys(map(with_flags, notes))),
        "absent": {key: with_flags(why) for key, why in absent.items()},
    }


def _loops_table(result: xr.Dataset) -> pd.DataFrame:
    table = pd.DataFrame(loops_of(result)).astype({"frames": "Int64"})
    return table.assign(reason=table["reason"].map(with_flags))


def _points_table(result: xr.Dataset, ed_points: Points) -> pd.DataFrame:
    """A row for each point and phase."""
    columns = move_points(result, ed_points).to_dataset("xyz").to_dataframe(["point", "phase"])
    return columns[["x", "y", "z"]].reset_index()


def combine_files(
    paths: Mapping[str, Path],
    out: Path,
    *,
    standard_display: bool = False,
    bsa_m2: float | None = None,
    overwrite: bool = False,
) -> CombinedViews:
    """Do what ``cardiotrack combine`` does. Each view's path is a result or its folder."""
    from cardiotrack.plots.bullseye import bullseye
    from cardiotrack.plots.saving import save_figure

    results = {
        view: open_result(path / RESULT if path.is_dir() else path) for view, path in paths.items()
    }
    combined = combine_apical_views(results, standard_display=standard_display, bsa_m2=bsa_m2)
    summary = combined.summary | _messages(combined.quality, combined.notes, combined.absent)
    segments = combined.segments
    with staged_output(out, overwrite=overwrite) as stage:
        (stage / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
        if len(segments):
            write_table(segments, stage / "segments.csv")
            figure = bullseye(
                combined.bullseye_values,
                title="Longitudinal strain, endocardial",
                units="%",
                unreliable=segments["segment"][~segments["reliable"]].tolist(),
            )
            save_figure(figure, stage / "bullseye.png")
    return combined
