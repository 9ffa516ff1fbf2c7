"""Everything that is measured on a result."""

from collections.abc import Callable, Iterable, Iterator, KeysView
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.axes import APEX
from cardiotrack.arrays import Array
from cardiotrack.measures import displacement, strain, volumes
from cardiotrack.measures.glossary import HEADLINES, as_text
from cardiotrack.measures.needs import MeasureTables
from cardiotrack.measures.quality import Quality, add_quality, judge, with_verdict
from cardiotrack.measures.ventricle import TrackedVentricle
from cardiotrack.messages import InputError
from cardiotrack.result.beats import beat_frames, other_beats
from cardiotrack.result.dataset import stored_record
from cardiotrack.result.motion import untracked_labels

_NOT_AVERAGED = ("bsa_m2", "confidence")
_PER_MINUTE = ("heart_rate_bpm", "cardiac_output_l_min", "cardiac_output_l_min_m2")
"""Their mean is over time, to which a short beat adds less than a long one."""


@dataclass(frozen=True, eq=False, repr=False)
class Measures:
    """A result's measures. ``measures["ef_percent"]`` reads the summary.

    Names end in their unit, and ``glossary.describe`` gives each one's label.
    """

    summary: dict[str, Any]
    """Global values, at end-systole unless their name says otherwise. ``<key>_low`` and
    ``<key>_high`` bound a 90 % interval."""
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
    modality: str
    """It decides which layer of strain is shown first."""
    beats: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each whole beat of a longer recording. The summary is then their mean, and all
    else belongs to the one beat that the result shows."""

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
    """Volumes, strain, motion and quality of a tracked ventricle, as in ``summary.json``.

    Parameters
    ----------
    result
        From ``track`` or ``open_result``.
    bsa_m2
        The body surface area in m², which adds indexed volumes. By default the result's own,
        from its ``bsa``, or else its ``height`` and ``weight``.
    excluded
        AHA segments, 1 to 17, to leave out of global strain, thickness and dyssynchrony.
        Volumes always take in the whole cavity. By default the result's own;
        ``()`` excludes none.

    Examples
    --------
    >>> import cardiotrack as ct
    >>> echo = ct.simulate_echo(size="plane")
    >>> measures = ct.measure(ct.track(echo.sequence, echo.contour), bsa_m2=1.9)
    >>> 50 < measures["ef_percent"] < 70
    True
    >>> measures.absent["gcs_percent"]
    'An apical view does not show it.'
    """
    if "views" in result.attrs:
        from cardiotrack.measures.exam import measure_exam  # Which measures each view with this.

        return measure_exam(result, bsa_m2, excluded)
    excluded = list(stored_record(result).get("exclude", ()) if excluded is None else excluded)
    measure_beat = partial(_measure_beat, bsa_m2=bsa_m2, excluded=excluded)
    measures = _over_beats(measure_beat(result), result, measure_beat)
    quality = judge(measures.summary, measures.quality)
    summary, absent = with_verdict(measures.summary, measures.absent, quality)
    notes = [*map(str, quality.warnings), *measures.notes, *quality.intervals.notes]
    return replace(measures, summary=summary, absent=absent, notes=notes, quality=quality)


def _measure_beat(result: xr.Dataset, bsa_m2: float | None, excluded: list[int]) -> Measures:
    """All but the intervals and the verdict."""
    record = stored_record(result)
    if bsa_m2 is None:
        bsa_m2 = record.get("bsa", volumes.body_surface(record.get("height"), record.get("weight")))
    ventricle = TrackedVentricle.of(result)
    regions = ventricle.regions
    tables = MeasureTables(ventricle, summary={"ed_phase": ventricle.ed, "es_phase": ventricle.es})
    unseen = {n: reason for n in regions.numbers if (reason := tables.lacks(f"segment {n}"))}
    tables.absent |= {f"segment_{number}": reason for number, reason in unseen.items()}
    seen = ~np.isin(regions.numbers, list(unseen))
    chosen = _included(regions.numbers, excluded)
    included = chosen & seen
    tables.curves = {"phase": result["phase"].values, "time_ms": result["time_ms"].values}
    tables.segments = {
        "segment": regions.numbers,
        "name": [regions.name(number) for number in regions.numbers],
        "territory": [regions.territory(number) for number in regions.numbers],
    }
    volumes.add_volumes(tables)
    volumes.add_flow(tables)
    volumes.add_right_ventricle(tables)
    volumes.add_left_atrium(tables)
    strain.add_strains(tables, included)
    strain.add_wall(tables, included)
    displacement.add_displacements(tables)
    displacement.add_rotation(tables)
    volumes.add_regional_volumes(tables, included)
    if bsa_m2 is not None:
        tables.put(**volumes.indexed(tables.summary, bsa_m2))
    elif "height" in record or "weight" in record:
        tables.absent["bsa_m2"] = "It needs both `height` and `weight`."
    stated = {"height_cm": "height", "weight_kg": "weight", "sex": "sex"}
    tables.put(**{key: record[option] for key, option in stated.items() if option in record})
    quality = add_quality(tables)
    tables.segments["excluded"] = ~chosen

    phases = {"phase": tables.curves["phase"], "time_ms": ("phase", tables.curves["time_ms"])}
    places = {name: ("vertex", getattr(regions, name)) for name in ("segment", "depth", "degrees")}
    is_unseen = np.isin(regions.segment, list(unseen))
    maps = {
        key: np.where(is_unseen, np.nan, one) for key, one in tables.allowed(tables.maps).items()
    }
    curves = {key: one[:, seen] for key, one in tables.allowed(tables.segment_curves).items()}
    return Measures(
        summary=tables.summary,
        absent=tables.absent,
        notes=_notes(ventricle, chosen),
        curves=pd.DataFrame(tables.allowed(tables.curves)),
        segments=pd.DataFrame(tables.allowed(tables.segments))[seen].reset_index(drop=True),
        segment_curves=_dataset(curves, "segment", phases | {"segment": regions.numbers[seen]}),
        maps=_dataset(maps, "vertex", phases | places),
        quality=quality,
        walls_named=regions.walls_named,
        handed=regions.handed,
        modality=result.attrs["modality"],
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


def _notes(ventricle: TrackedVentricle, included: Array) -> list[str]:
    regions, geometry, notes = ventricle.regions, ventricle.template.geometry, []
    if not regions.walls_named:
        options = "`view` and `septum`" if geometry == "apical" else "`septum`"
        notes.append(
            f"The septum's side is unknown, so segments name no wall. Give it with {options}."
        )
    elif not regions.handed:
        notes.append("The image may be mirrored, so anterior is not told from inferior.")
    if geometry == "ring":
        notes.append("One slice does not show its level. Its segments are numbered as mid-cavity.")
    if labels := untracked_labels(ventricle.result):
        notes.append(
            f"The masks leave out label {', '.join(map(str, labels))}, which could not be tracked."
        )
    if not included.all():
        left_out = ", ".join(str(number) for number in regions.numbers[~included])
        notes.append(f"Global strain, thickness and dyssynchrony leave out segments {left_out}.")
    return notes


def _over_beats(
    shown: Measures, result: xr.Dataset, measure: Callable[[xr.Dataset], Measures]
) -> Measures:
    """The ``shown`` beat's measures, with the summary of all beats that the result holds."""
    if not (frames := beat_frames(result)):
        return replace(shown, summary=shown.summary | {"beats": 1})
    own = [one.start for one in frames].index(result.attrs["first_phase"])
    measured = {own: shown} | {n: measure(one) for n, one in other_beats(result).items()}
    table = pd.DataFrame.from_dict({n: one.summary for n, one in measured.items()}, "index")
    doubted = sorted(
        n for n, one in measured.items() if _warning_codes(one) - _warning_codes(shown)
    )
    used = table.drop(doubted)

    summary = shown.summary | {"beats": len(used)}
    for key, value in shown.summary.items():
        if isinstance(value, float) and key not in _NOT_AVERAGED:
            values = used[key].dropna()
            weights = 1 / used["heart_rate_bpm"][values.index] if key in _PER_MINUTE else None
            summary[key] = float(np.average(values, weights=weights))
            if key in HEADLINES and len(values) > 1:
                summary[f"{key}_sd"] = float(values.std())

    rows = pd.DataFrame(
        [(one.start, len(one)) for one in frames], columns=["first_frame", "frames"]
    )
    for end in ("ed", "es"):
        rows[f"{end}_frame"] = (rows["first_frame"] + table[f"{end}_phase"]).astype("Int64")
    rows["averaged"] = rows.index.isin(used.index)
    keys = [key for key in shown.summary if key in HEADLINES or key == "confidence"]
    rows = rows.join(table[keys]).reset_index(names="beat")
    notes = [f"The summary is the mean over {len(used)} of {len(rows)} beats."] * (len(rows) > 1)
    if doubted:
        listed = ", ".join(map(str, doubted))
        notes.append(f"The mean leaves out beat {listed}, whose track has a warning of its own.")
    return replace(shown, summary=summary, beats=rows, notes=[*shown.notes, *notes])


def _warning_codes(measures: Measures) -> set[str]:
    return {warning.code for warning in measures.quality.warnings}
