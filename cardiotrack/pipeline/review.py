"""What a reviewer does to a case: edit its record, measure it anew, or open a reference.

Each edit gives the entries of the record that it changes, with None for one that it removes. Its
phases count in the input, as the record's do.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import dot
from cardiotrack.arrays import Points
from cardiotrack.io.contour import open_contour, open_contour_sequence
from cardiotrack.io.frames import infer_time_axis, is_image_file, read_image
from cardiotrack.io.source import Source
from cardiotrack.io.store import open_result
from cardiotrack.measures.measure import measure
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.saved import check_tracked_on, with_record
from cardiotrack.pipeline.start import placed_contour

MEASURING_OPTIONS = ("bsa", "height", "weight", "sex", "exclude", "mirrored")
THINNEST_WALL = 0.02
"""How near one layer comes before it pushes the other, as a share of the ventricle's size."""
DRAGGED = "The starting contour was edited by hand."


def redraw_contour(
    contour: Contour, phase: int, endo: Points, epi: Points | None
) -> dict[str, Any]:
    """A new ED contour. The mask or clicks that the old one came from no longer describe it."""
    notes = tuple(dict.fromkeys([*contour.notes, DRAGGED]))
    drawn = replace(contour, endo=endo, epi=epi, labels=None, phase=phase, notes=notes)
    return {"contour": drawn, "ed_phase": phase, "clicks": None}


def move_ed(
    record: Mapping[str, Any], contour: Contour, phase: int, endo: Points, epi: Points | None
) -> dict[str, Any]:
    """Start from these layers at another phase. Valve points belonged to the old one."""
    others = {at: drawn for at, drawn in record.get("correction", {}).items() if at != phase}
    changes = redraw_contour(contour, phase, endo, epi)
    return changes | {"correction": others or None, "valve_points": None}


def correct_phase(record: Mapping[str, Any], phase: int, endo: Points) -> dict[str, Any]:
    return {"correction": {**record.get("correction", {}), phase: endo}}


def turn_septum(contour: Contour, towards: Points) -> dict[str, Any]:
    direction = towards - heart_frame(contour.endo).base
    frame = heart_frame(contour.endo, direction, towards_base=contour.towards_base)
    return {"septum": tuple(frame.septum.tolist())}


def pushed_clear(layer: Points, dragged: Points, before: Points, *, outwards: bool) -> Points:
    """``layer``, moved only where the other one would cross it when dragged from ``before``."""
    normals = outward_normals(before) * (1 if outwards else -1)
    thinnest = np.minimum(
        dot(layer - before, normals), THINNEST_WALL * np.ptp(before, axis=0).max()
    )
    return layer + np.maximum(thinnest - dot(layer - dragged, normals), 0)[:, None] * normals


def remeasure(analysis: Analysis, record: Mapping[str, Any]) -> Analysis:
    """The same track under the record's ``MEASURING_OPTIONS``. This needs no images."""
    kept = {name: one for name, one in analysis.record.items() if name not in MEASURING_OPTIONS}
    record = kept | {name: record[name] for name in MEASURING_OPTIONS if name in record}
    result = with_record(analysis.result, record)
    if "mirrored" in record:
        result = with_handedness(result, mirrored=record["mirrored"])
    return replace(analysis, result=result, measures=measure(result), record=record)


def open_reference(path: Path, images: Images, *, labels: str | None, root: Path) -> Points:
    """The ``(phase, vertex, 3)`` endocardium of a file, and NaN at the phases that it lacks."""
    sequence, source = images.sequence, Source(path, root)
    if path.suffix == ".nc":
        check_tracked_on(result := open_result(path, root=root), sequence, images.digest)
        return result["positions"].values
    if is_image_file(source) and infer_time_axis(read_image(source)).phases == len(sequence):
        return np.array([one.endo for one in open_contour_sequence(path, labels=labels, root=root)])
    contour = open_contour(path, sequence, labels=labels, root=root)
    contour = placed_contour(contour, images, contour.phase)
    track = np.full((len(sequence), *contour.endo.shape), np.nan)
    track[contour.phase] = contour.endo
    return track
