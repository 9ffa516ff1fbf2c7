"""What a reviewer changes after tracking: drags, a new ED, and the options that only measure."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.vectors import length
from cardiotrack.image.sequence import grid_of
from cardiotrack.measures.measure import measure
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.saved import with_record
from cardiotrack.result.corrections import NEW_ED, Edit, apply_drags, dragged_phases, hinge_views
from cardiotrack.result.dataset import contour_of, placement_of, warnings_of
from cardiotrack.result.motion import move_labels
from cardiotrack.segment.stack import slice_numbers

_LASTING_WARNINGS = ("contour-from-tags", "mask-in-pieces")
MEASURING_OPTIONS: tuple[str, ...] = ("bsa", "height", "weight", "sex", "exclude", "mirrored")
SAME_HINGE_MM = 3.0
"""A valve point that is dragged further at ED lies on other tissue, and is followed anew."""


def edits_in(record: Mapping[str, Any]) -> list[Edit]:
    return [Edit.parse(text) for text in record.get("edits", ())]


def last_new_ed(edits: list[Edit]) -> int | None:
    """The place of the last edit after which tracking starts anew."""
    return max((n for n, edit in enumerate(edits) if edit.part == NEW_ED), default=None)


def with_drags(
    result: xr.Dataset, record: Mapping[str, Any], first_phase: int, *, done: int = 0
) -> xr.Dataset:
    """The result after the record's drags, of which it already holds the first ``done``."""
    drags = [edit._replace(phase=edit.phase - first_phase) for edit in edits_in(record)]
    corrected = [phase - first_phase for phase in record.get("correction", ())]
    return apply_drags(result, drags[done:], [*corrected, *dragged_phases(drags[:done])])


def restarted(analysis: Analysis, phase: int, first_phase: int) -> dict[str, Any]:
    """The record that starts from an analysis's contour at ``phase``, counted in the input.

    Phases that were dragged become corrections. Valve points belonged to the old ED.
    """
    result, record, at = analysis.result, dict(analysis.record), phase - first_phase
    if not 0 <= at < result.sizes["phase"]:
        raise InputError(f"In `edits`, there is no phase {phase} to start from.")
    drags, ed_phase = edits_in(record), result.attrs["ed_phase"] + first_phase
    contour = contour_of(result.assign_attrs(ed_phase=at))
    if labels := contour.labels:
        mask = move_labels(result)[at]
        labels = replace(labels, values=mask.values, grid=grid_of(mask))
    note = " ".join(edit.words for edit in [*drags, Edit(NEW_ED, phase)])
    notes = (*getattr(record.get("contour"), "notes", ()), note)
    corrected = {*record.get("correction", ()), *dragged_phases(drags)} - {phase, ed_phase}
    for name in ("clicks", "correction", "edits", *["valve_points"] * (phase != ed_phase)):
        record.pop(name, None)
    if corrected:
        positions = result["positions"].values
        record["correction"] = {one: positions[one - first_phase] for one in sorted(corrected)}
    # Drags may have mended a misfit, but not what the images or the mask lack.
    warnings = tuple(one for one in warnings_of(result) if one.code in _LASTING_WARNINGS)
    contour = replace(contour, labels=labels, phase=phase, notes=notes, warnings=warnings)
    return record | {"contour": contour, "ed_phase": phase}


def after_drag(analysis: Analysis, edits: list[Edit], drag: Edit, ed_phase: int) -> dict[str, Any]:
    """The options that a drag changes. ``drag`` and ``ed_phase`` count phases in the input."""
    if drag.hinge is None or drag.phase != ed_phase or length(np.array(drag.shift)) < SAME_HINGE_MM:
        return {"edits": tuple(map(str, [*edits, drag]))}
    result = analysis.result
    hinges = result["valve_points"].values[result.attrs["ed_phase"]]
    turn = placement_of(result, hinge_views(result)[drag.hinge])[:3, :3]
    given = analysis.record.get("valve_points", ())
    others = [point for point in given if length(hinges - point).argmin() != drag.hinge]
    return {
        "edits": tuple(str(edit) for edit in edits if edit[:2] != drag[:2]),
        "valve_points": np.array([*others, hinges[drag.hinge] + drag.shift @ turn]),
    }


def basal_switches(analysis: Analysis, phase: int) -> dict[int, bool]:
    """The two slices that a reviewer may switch: the basal one, which is in, and the next, out."""
    if "basal_slice" not in analysis.result or analysis.sequence is None:
        return {}
    basal, count = int(analysis.result["basal_slice"][phase]), analysis.sequence.sizes["z"]
    both = {basal: True, basal + _step_to_base(analysis): False}
    return {number: is_in for number, is_in in both.items() if 0 <= number < count}


def after_switch(analysis: Analysis, number: int, phase: int) -> dict[str, str]:
    """The option ``slices`` with one switched, and without the choices that this contradicts."""
    was_in, step = basal_switches(analysis, phase).get(number), _step_to_base(analysis)
    choice, at_ed = "out" if was_in else "in", analysis.result.attrs["ed_phase"]

    def still_holds(name: str, other: str) -> bool:
        other_number, *other_phase = map(int, name.split("@"))
        ours, theirs = (number, [phase]), (other_number, other_phase)
        (inner, in_at), (outer, out_at) = (theirs, ours) if was_in else (ours, theirs)
        is_in_at_ed_only = in_at == [at_ed] and out_at not in ([], [at_ed])
        return other == choice or step * inner < step * outer or is_in_at_ed_only

    earlier = analysis.record.get("slices", {}).items()
    return dict(one for one in earlier if still_holds(*one)) | {f"{number}@{phase}": choice}


def _step_to_base(analysis: Analysis) -> int:
    """1 if the slices' numbers rise from apex to base, and else -1."""
    assert analysis.sequence is not None
    frame, numbers = heart_frame(contour_of(analysis.result).endo), slice_numbers(analysis.sequence)
    base, apex = grid_of(analysis.sequence).to_index(np.array([frame.base, frame.apex]))[:, 2]
    return int(np.sign((base - apex) * (numbers[-1] - numbers[0])))


def can_revise(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Whether ``revise`` can follow the change in the two records' measuring options and edits."""
    done = before.get("edits", ())
    # Once stated, mirroring has replaced the header's word in the result.
    needs_header = "mirrored" in before and "mirrored" not in after
    return after.get("edits", ())[: len(done)] == done and not needs_header


def revise(analysis: Analysis, record: Mapping[str, Any], first_phase: int = 0) -> Analysis:
    """The same track with the record's further drags and measuring options. It needs no images."""
    names = (*MEASURING_OPTIONS, "edits")
    kept = {name: one for name, one in analysis.record.items() if name not in names}
    record = kept | {name: record[name] for name in names if name in record}
    done = len(analysis.record.get("edits", ()))
    result = with_record(with_drags(analysis.result, record, first_phase, done=done), record)
    if "mirrored" in record:
        result = with_handedness(result, mirrored=record["mirrored"])
    return replace(analysis, result=result, measures=measure(result), record=record)
