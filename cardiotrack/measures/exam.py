"""An echo exam's measures, in the tables of a single result."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.arrays import Floats
from cardiotrack.measures.apical_views import BIPLANE, STRAIN_KEYS, combine_apical_views
from cardiotrack.measures.measure import Measures, measure
from cardiotrack.measures.volumes import biplane_volume
from cardiotrack.result.dataset import stored_record
from cardiotrack.result.views import chosen_in, loops_of, matching_phases, views_of

_OF_THE_LEAD = ("ed_phase", "es_phase", "height_cm", "weight_kg", "sex")
_BY_VIEW = "It is measured in each view alone, and stands in that view's folder."


def measure_exam(
    result: xr.Dataset, bsa_m2: float | None, excluded: Iterable[int] | None
) -> Measures:
    """The views' combined measures. Phases and maps are those of the first view."""
    record, chosen = stored_record(result), chosen_in(loops_of(result))
    own = {view: record | record.get("per_loop", {}).get(name, {}) for view, name in chosen.items()}
    # The exam's record may have been revised since its views were tracked.
    views = {
        view: one.assign_attrs(record=json.dumps(own[view]))
        for view, one in views_of(result).items()
    }
    excluded = None if excluded is None else tuple(excluded)
    named = ", ".join(f"{name} as {view}" for view, name in chosen.items())
    if len(views) == 1:
        [view] = views.values()
        view = view.assign_attrs(warnings=result.attrs["warnings"])
        alone = measure(view, bsa_m2=bsa_m2, excluded=excluded)
        return replace(alone, summary=alone.summary | {"views": named})
    lead = measure(next(iter(views.values())), bsa_m2=bsa_m2, excluded=excluded)
    combined = combine_apical_views(
        views,
        bsa_m2=lead.summary.get("bsa_m2"),
        excluded=excluded,
    )
    summary = {key: lead[key] for key in _OF_THE_LEAD if key in lead.summary} | combined.summary
    summary |= {"beats": min(one["beats"] for one in combined.views.values()), "views": named}
    notes = [*combined.notes, *combined.quality.intervals.notes]
    if max(one["beats"] for one in combined.views.values()) > 1:
        counts = ", ".join(f"{one['beats']} in {view}" for view, one in combined.views.items())
        notes.append(f"The summary is the mean over beats: {counts}. Curves are of one in each.")
    if not set(BIPLANE) <= set(views):
        stems = ("edv_ml", "esv_ml", "sv_ml", "ef_percent", "volume_method")
        summary |= {key: value for key, value in lead.summary.items() if key.startswith(stems)}
        notes.append(f"Volumes are single-plane, from {next(iter(views))} alone.")
    absent = (
        dict.fromkeys(filter(_is_measure, lead.summary), _BY_VIEW) | lead.absent | combined.absent
    )
    phases = {
        view: matching_phases(result, views[view], lead["es_phase"], one["es_phase"])
        for view, one in combined.views.items()
    }
    return replace(
        lead,
        summary=summary,
        absent={key: reason for key, reason in absent.items() if key not in summary},
        notes=notes,
        curves=_curves(views, combined.views, phases, summary),
        segments=combined.segments,
        segment_curves=_segment_curves(combined.views, phases, combined.segments["segment"]),
        quality=combined.quality,
        walls_named=not combined.segments.empty,
        handed=not combined.segments.empty,
        beats=pd.DataFrame(),
    )


def _is_measure(key: str) -> bool:
    return not key.endswith(("_sd", "_low", "_high"))


def _at(values: Floats, phases: Floats) -> Floats:
    """Interpolate along the first axis, on which the last entry leads back to the first."""
    before, share = np.nan_to_num(phases).astype(int), phases % 1
    start, end = values[before], values[(before + 1) % len(values)]
    return start + ((end - start).T * share).T


def _curves(
    views: Mapping[str, xr.Dataset],
    measures: Mapping[str, Measures],
    phases: Mapping[str, Floats],
    summary: Mapping[str, object],
) -> pd.DataFrame:
    lead = next(iter(measures.values()))
    curves = lead.curves.filter(["phase", "time_ms", "volume_ml", "size_percent"]).copy()
    if set(BIPLANE) <= set(views):
        walls = [
            _at(views[view]["positions"].values, np.nan_to_num(phases[view])) for view in BIPLANE
        ]
        sizes = [_at(measures[one].curves["size_percent"].values, phases[one]) for one in BIPLANE]
        volumes = np.where(np.isnan(sizes).any(axis=0), np.nan, biplane_volume(*walls) / 1000)
        curves["volume_ml"], curves["size_percent"] = (
            volumes,
            100 * volumes / volumes[lead["ed_phase"]],
        )
        if not all("volume_ml" in measures[view].curves for view in BIPLANE):
            del curves["volume_ml"]
    for key in filter(summary.__contains__, STRAIN_KEYS):
        each = [_at(one.curves[key].to_numpy(), phases[view]) for view, one in measures.items()]
        curves[key] = np.mean(each, axis=0)
    return curves


def _segment_curves(
    measures: Mapping[str, Measures], phases: Mapping[str, Floats], numbers: Iterable[int]
) -> xr.Dataset:
    """Averaged where two views cut the same segment."""
    lead, each = next(iter(measures.values())).segment_curves, []
    for view, one in measures.items():
        if one.walls_named and one.handed:
            curves = one.segment_curves
            moved = {key: (own.dims, _at(own.values, phases[view])) for key, own in curves.items()}
            each.append(xr.Dataset(moved, {**lead["phase"].coords, "segment": curves["segment"]}))
    if not each:
        return lead.isel(segment=[])
    return (
        xr.concat(each, "view", join="outer", data_vars="all")
        .mean("view")
        .sel(segment=list(numbers))
    )
