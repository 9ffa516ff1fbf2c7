"""What is understood of an input, without tracking it."""

from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.store import open_result
from cardiotrack.io.units import impossible_spacing, spacing_note
from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.beats import find_beats
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.images import Images, Input, sequence_of, with_modality
from cardiotrack.pipeline.record import Record, lists_options, parse_record
from cardiotrack.result.views import loops_of


@lists_options
def inspect(path: Input, **record: Unpack[Record]) -> dict[str, Any]:
    """What is understood of an input, without tracking it, as ``cardiotrack inspect`` prints.

    Returns facts in plain types, with None for what is unknown, and a list of ``notes``. An MR
    study or an echo exam has a row for each of its ``series``. Of a ``result.nc`` it returns the
    summary.
    """
    if isinstance(path, str | PathLike) and Path(path).suffix == ".nc":
        result = open_result(path)
        summary = Analysis(result, measure(result)).summary
        facts = {key: one for key, one in summary.items() if key not in ("absent", "warnings")}
        return facts | ({"series": loops_of(result)} if loops_of(result) else {})
    case = Case(path)
    completed = case.complete_or_exam(record)
    if not isinstance(completed, dict):
        table = completed.table(parse_record(record).get("series", {}))
        return {"modality": "echo", "series": table, "notes": []}
    opened, contour = case.opened(completed), completed.get("contour")
    if isinstance(opened, Images) and opened.views is not None:
        sequence, notes = opened.sequence, list(opened.views.notes)
        facts = _sequence_facts(sequence) | {"modality": opened.modality}
        facts["series"] = opened.views.table()
    else:
        sequence, notes = with_modality(sequence_of(opened), contour), []
        is_known = "modality" in sequence.attrs
        beats = case.beats(completed)[0].beats if is_known else find_beats(sequence)
        facts = _sequence_facts(sequence) | {"beats": len(beats) or 1}
    notes += sequence.attrs["notes"]
    if contour is not None:
        if facts["modality"] is not None:
            contour = case.contour(completed)
        if cause := impossible_spacing(sequence, contour.endo, sequence.attrs.get("cycle_ms")):
            facts["spacing_mm"] = None
            notes.append(spacing_note(cause))
        facts |= _contour_facts(contour, spacing_known=facts["spacing_mm"] is not None)
        notes += [*map(str, contour.warnings), *contour.notes]
    return facts | {"notes": list(dict.fromkeys(notes))}


def _sequence_facts(sequence: xr.DataArray) -> dict[str, Any]:
    grid, times, attrs = grid_of(sequence), times_of(sequence), sequence.attrs
    axes = slice(2 if grid.is_plane else 3)
    return {
        "modality": attrs.get("modality"),
        "phases": sequence.sizes["phase"],
        "voxels": grid.size[axes].astype(int).tolist(),
        "spacing_mm": grid.spacing[axes].tolist() if attrs["spacing_known"] else None,
        "frame_ms": None if times is None else float(np.diff(times).mean()),
        "stored_as": sequence.dtype.name,
        "orientation": attrs["orientation"],
        **{
            name: np.asarray(attrs[name]).item()
            for name in ("view", "ed_phase", "cycle_ms", "heart_rate_bpm")
            if name in attrs
        },
    }


def _contour_facts(contour: Contour, *, spacing_known: bool) -> dict[str, Any]:
    geometry = contour.template.geometry
    facts: dict[str, Any] = {"contour": geometry, "contour_phase": contour.phase}
    if contour.labels is not None:
        facts["cavity_label"] = contour.labels.cavity
        if contour.labels.myocardium is not None:
            facts["myocardium_label"] = contour.labels.myocardium
    if spacing_known and geometry != "ring":
        facts["contour_volume_ml"] = float(enclosed_volume(contour.endo)) / 1000
    return facts
