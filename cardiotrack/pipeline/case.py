"""One case, from its files to its output folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.echo.motion_model import load_model
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_input
from cardiotrack.io.staging import check_output
from cardiotrack.io.store import open_result
from cardiotrack.io.study import Study
from cardiotrack.io.tables import read_points
from cardiotrack.measures.measure import Measures, measure
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.messages import InputError
from cardiotrack.pipeline.choices import measured_with, with_choices
from cardiotrack.pipeline.images import Images, understand, with_modality
from cardiotrack.pipeline.options import (
    Options,
    parse_corrections,
    parse_numbers,
    parse_pairs,
    parse_whole,
)
from cardiotrack.pipeline.outputs import ALWAYS_WRITTEN, REPORT, write_outputs
from cardiotrack.pipeline.track import prepare
from cardiotrack.progress import Progress, silent
from cardiotrack.result.dataset import contour_of


@dataclass(frozen=True, eq=False)
class Analysis:
    """All that is computed for a case before anything is written."""

    result: xr.Dataset
    measures: Measures
    images: Images
    points: Points | None
    track_seconds: float
    options: Options

    def write(self, out: str | Path, **keywords: Any) -> dict[str, Any]:
        """``write_outputs`` with what the case's options ask for."""
        return write_outputs(
            self.result,
            out,
            sequence=self.images.sequence,
            long_axis=self.images.views.long_axis if self.images.views else None,
            measures=self.measures,
            points=self.points,
            field=self.options.field,
            movie=self.options.movie,
            track_seconds=self.track_seconds,
            **keywords,
        )


def run_case(
    path: str | Path,
    out: str | Path,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> dict[str, Any]:
    """Do what ``cardiotrack track`` does, with its ``Options``, and return the summary."""
    check_output(out, overwrite=overwrite, names=(*ALWAYS_WRITTEN, REPORT))
    analysis = analyse_case(path, Options(**options), progress=progress)
    progress("Writing the outputs", 0.95)
    return analysis.write(out, overwrite=overwrite)


def analyse_case(path: str | Path, options: Options, *, progress: Progress = silent) -> Analysis:
    """Open, track and measure a case. Small files are read first, so that a slip costs no wait."""
    preparation, settings = _start_settings(options), _tracker_settings(options)
    excluded = [parse_whole(n, "`exclude`") for n in (options.exclude or "").split(",") if n]
    points = _point_list(options.points)
    progress("Reading the images", 0.0)
    began = perf_counter()
    opened = open_case(path, options)
    sequence = opened.sequence if isinstance(opened, Images) else opened
    if points is not None:
        _check_points(points, sequence, f"{options.points}")
    contour = None
    if options.contour is not None:
        contour = open_start(Path(options.contour), sequence, options.labels, options.ed_phase)
    elif options.labels is not None:
        raise InputError("`labels` names the values of a mask, so it needs `contour`.")
    corrections = {
        phase: open_start(file, sequence, options.labels, phase).endo
        for phase, file in parse_corrections(options.correction).items()
    }
    start = prepare(opened, contour, progress=progress, **preparation)
    if points is not None and options.ed_phase is None and (phase := start.contour.phase):
        note = f"The points were taken to lie at ED, phase {phase}. `ed_phase` overrides this."
        start = replace(start, contour=replace(start.contour, notes=(*start.contour.notes, note)))
    result = start.track(corrections=corrections, progress=progress, **settings)
    seconds = perf_counter() - began
    if options.mirrored is not None:
        result = with_handedness(result, mirrored=options.mirrored)
    result = with_choices(result, excluded=excluded, bsa_m2=options.bsa)
    measures = measure(result, **measured_with(result))
    return Analysis(result, measures, start.images, points, seconds, options)


def open_case(
    path: str | Path, options: Options, *, root: Path | None = None
) -> xr.DataArray | Images:
    """A sorted study, or a sequence with all that the options and its images say of it."""
    spacing = parse_numbers(options.spacing, "`spacing`", 1, 2, 3)
    opened = open_input(
        path, spacing=spacing, frame_ms=options.frame_ms, beat=options.beat, root=root
    )
    series = parse_pairs(options.series, "`series`", "NUMBER=VIEW")
    if isinstance(opened, Study) or series:
        if options.view or options.cycle:
            raise InputError("`view` and `cycle` describe one sequence. For a study, use `series`.")
        return understand(opened, modality=options.modality, series=series)
    if options.view and not grid_of(opened).is_plane and options.view != "sa":
        raise InputError(f"`view` {options.view} names a single plane, and the input is a volume.")
    full_cycle = None if options.cycle is None else options.cycle == "full"
    stated = {"modality": options.modality, "view": options.view, "full_cycle": full_cycle}
    return with_modality(opened.assign_attrs({k: v for k, v in stated.items() if v is not None}))


def open_start(
    path: Path,
    sequence: xr.DataArray,
    labels: str | None = None,
    phase: int | None = None,
    *,
    root: Path | None = None,
) -> Contour:
    """A contour file, or the contour that a saved result started from."""
    if path.suffix == ".nc":
        return contour_of(open_result(path, root=root))
    return open_contour(path, sequence, labels=labels, phase=phase, root=root)


def _point_list(path: Path | None) -> Points | None:
    return None if path is None else read_points(path)


def _check_points(points: Points, sequence: xr.DataArray, name: str) -> None:
    """Points in RAS or in voxels would get tracks that look real."""
    grid = grid_of(sequence)
    # Tissue may lie a slice or two beyond a stack.
    reach = 0.55 * grid.size + [0, 0, 2]
    off = np.flatnonzero((np.abs(grid.to_index(points) - (grid.size - 1) / 2) > reach).any(axis=1))
    if len(off):
        raise InputError(f"{name}: point {off[0]} lies off the image. Give points in LPS mm.")


def _start_settings(options: Options) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "ed_phase": options.ed_phase,
        "method": options.method,
        "clicks": _point_list(options.clicks),
        "septum": parse_numbers(options.septum, "`septum`", 3),
        "towards_base": parse_numbers(options.towards_base, "`towards_base`", 3),
    }
    if options.atlas is not None:
        from cardiotrack.segment.atlas import load_atlas

        settings["atlas"] = load_atlas(options.atlas)
    return settings


def _tracker_settings(options: Options) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "method": options.method,
        "models": [load_model(model) for model in options.model] or None,
        "balance": options.balance,
        "exponent": options.exponent,
        "backward": False if options.forward_only else None,
        "phase_weighting": options.phase_weighting,
        "valve_points": _point_list(options.valve_points),
    }
    if options.valve_model is not None:
        from cardiotrack.mr.valve_detection import load_detector

        settings["detector"] = load_detector(options.valve_model)
    return settings
