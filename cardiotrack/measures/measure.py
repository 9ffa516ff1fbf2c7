"""Everything that is measured on a result."""

import json
from collections.abc import Iterable, Iterator, KeysView
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.axes import APEX
from cardiotrack.arrays import Array
from cardiotrack.measures import strain, volumes
from cardiotrack.measures.glossary import as_text
from cardiotrack.measures.quality import RELIABLE, Quality, assess, closure_error
from cardiotrack.measures.ventricle import MeasureTables, TrackedVentricle
from cardiotrack.messages import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Measures:
    """A result's measures. ``measures["ef_percent"]`` reads the summary.

    Names end in their unit, and ``glossary.describe`` gives each one's label.
    """

    summary: dict[str, Any]
    """Global values, at end-systole unless their name says otherwise."""
    absent: dict[str, str]
    """Why a measure is not in the summary."""
    notes: list[str]
    """What the measures assume, and the quality's warnings."""
    curves: pd.DataFrame
    """A row a phase."""
    segments: pd.DataFrame
    """A row for each AHA segment that the contour passes through, at end-systole."""
    segment_curves: xr.Dataset
    """By ``(phase, segment)``."""
    maps: xr.Dataset
    """By ``(phase, vertex)``, with each vertex's ``segment``, ``depth`` and ``degrees``."""
    quality: Quality
    walls_named: bool
    """Whether the septum's side is known. If not, segment numbers only give the level."""
    handed: bool
    """Whether anterior can be told from inferior."""

    def __getitem__(self, key: str) -> Any:
        if key in self.absent:
            raise KeyError(f"{key} is absent. {self.absent[key]}")
        return self.summary[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.summary)

    def keys(self) -> KeysView[str]:
        """Lets ``dict(measures)`` give the summary."""
        return self.summary.keys()

    def __repr__(self) -> str:
        return "\n".join([as_text(self.summary), *self.notes])


def measure(
    result: xr.Dataset, *, bsa_m2: float | None = None, excluded: Iterable[int] | None = None
) -> Measures:
    """Volumes, strain, motion and quality of a tracked ventricle.

    ``bsa_m2``, the body surface area, adds indexed volumes. Segments in ``excluded`` are left out
    of global strain and the dyssynchrony index. Volumes always take in the whole cavity.
    Both default to what the result was tracked with, and ``excluded=()`` excludes nothing.
    """
    record = json.loads(result.attrs.get("record", "{}"))
    bsa_m2 = record.get("bsa") if bsa_m2 is None else bsa_m2
    excluded = record.get("exclude", ()) if excluded is None else excluded
    beat = TrackedVentricle.of(result)
    regions = beat.regions
    included = _included(regions.numbers, list(excluded))
    sheet = MeasureTables(beat, summary={"ed_phase": beat.ed, "es_phase": beat.es})
    sheet.curves = {"phase": result["phase"].values, "time_ms": result["time_ms"].values}
    sheet.segments = {
        "segment": regions.numbers,
        "name": [regions.name(number) for number in regions.numbers],
        "territory": [regions.territory(number) for number in regions.numbers],
    }
    volumes.add_volumes(sheet)
    volumes.add_shape(sheet)
    volumes.add_flow(sheet)
    if bsa_m2 is not None:
        sheet.put(**volumes.indexed(sheet.summary, bsa_m2))
    strain.add_strains(sheet, included)
    strain.add_displacements(sheet)
    strain.add_rotation(sheet)
    volumes.add_regional_volumes(sheet, included)
    quality = _add_quality(sheet)
    sheet.segments["excluded"] = ~included

    phases = {"phase": sheet.curves["phase"], "time_ms": ("phase", sheet.curves["time_ms"])}
    places = {name: ("vertex", getattr(regions, name)) for name in ("segment", "depth", "degrees")}
    return Measures(
        summary=sheet.summary,
        absent=sheet.absent,
        notes=[*map(str, quality.warnings), *_notes(beat, included)],
        curves=pd.DataFrame(sheet.curves),
        segments=pd.DataFrame(sheet.segments),
        segment_curves=_dataset(
            sheet.segment_curves, "segment", phases | {"segment": regions.numbers}
        ),
        maps=_dataset(sheet.maps, "vertex", phases | places),
        quality=quality,
        walls_named=regions.walls_named,
        handed=regions.handed,
    )


def _dataset(arrays: dict[str, Any], dim: str, coords: dict[str, Any]) -> xr.Dataset:
    return xr.Dataset({name: (("phase", dim), values) for name, values in arrays.items()}, coords)


def _included(numbers: Array, excluded: list[int]) -> Array:
    if unknown := [number for number in excluded if number not in range(1, APEX + 1)]:
        raise InputError(f"Cannot exclude segment {unknown[0]}: segments run from 1 to {APEX}.")
    included = ~np.isin(numbers, excluded)
    if not included.any():
        raise InputError("Every segment is excluded, so there is nothing left to measure.")
    return included


def _add_quality(sheet: MeasureTables) -> Quality:
    quality = assess(sheet.beat)
    if sheet.can("cycle spacing", "closure_error_mm"):
        if (closure := closure_error(sheet.beat)) is None:
            sheet.absent["closure_error_mm"] = "This tracker does not go round the cycle."
        else:
            sheet.put(closure_error_mm=closure)
    sheet.summary |= {"confidence": quality.confidence, "reliable": quality.reliable}
    sheet.segments["confidence"] = quality.segment_confidence
    sheet.segments["reliable"] = quality.segment_confidence >= RELIABLE
    sheet.maps["confidence"] = np.broadcast_to(quality.vertex_confidence, sheet.beat.endo.shape[:2])
    return quality


def _notes(beat: TrackedVentricle, included: Array) -> list[str]:
    regions, geometry, notes = beat.regions, beat.template.geometry, []
    if not regions.walls_named:
        options = "`view` and `septum`" if geometry == "apical" else "`septum`"
        notes.append(
            f"The septum's side is unknown, so segments name no wall. Give it with {options}."
        )
    elif not regions.handed:
        notes.append("The image may be mirrored, so anterior is not told from inferior.")
    if geometry == "ring":
        notes.append("One slice does not show its level. Its segments are numbered as mid-cavity.")
    attrs = beat.result.attrs
    if geometry != "apical" and attrs["modality"] == "mr" and not attrs.get("tags_seen"):
        notes.append("Untagged MR hardly shows rotation: twist may be wrong by its whole size.")
    if not included.all():
        left_out = ", ".join(str(number) for number in regions.numbers[~included])
        notes.append(f"Global strain and dyssynchrony leave out segments {left_out}.")
    return notes
