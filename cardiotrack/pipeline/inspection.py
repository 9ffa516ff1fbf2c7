"""What is understood of an input, without tracking it."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.contour import open_contour
from cardiotrack.io.store import open_result
from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.case import open_case
from cardiotrack.pipeline.choices import measured_with
from cardiotrack.pipeline.images import Images, beats_of, with_modality
from cardiotrack.pipeline.options import Options
from cardiotrack.pipeline.outputs import summary_of
from cardiotrack.pipeline.start import placed_contour


def inspect_input(path: Path, options: Options) -> dict[str, Any]:
    """Facts in plain types, with None for what is unknown, and a list of ``notes``."""
    if path.suffix == ".nc":
        result = open_result(path)
        summary = summary_of(result, measure(result, **measured_with(result)))
        return {key: value for key, value in summary.items() if key not in ("absent", "warnings")}
    opened = open_case(path, options)
    sequence = opened.sequence if isinstance(opened, Images) else opened
    contour = None
    if options.contour is not None:
        contour = open_contour(options.contour, sequence, labels=options.labels)
    if isinstance(opened, Images) and opened.views is not None:
        facts = _sequence_facts(sequence) | {"modality": opened.modality}
        facts["series"], notes = opened.views.table(), list(opened.views.notes)
    else:
        sequence = with_modality(sequence, contour)
        facts, notes = _sequence_facts(sequence) | {"beats": len(beats_of(sequence))}, []
    notes += sequence.attrs["notes"]
    if contour is not None:
        if facts["modality"] is not None:
            images = Images(facts["modality"], sequence)
            contour = placed_contour(contour, images, contour.phase)
        facts |= _contour_facts(contour, spacing_known=sequence.attrs["spacing_known"])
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
            for name in ("view", "ed_phase", "cycle_ms")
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
