"""Combine one patient's 2-D apical views, as routine echo does."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.axes import APEX, VIEW_DEGREES, heart_frame
from cardiotrack.arrays import Floats
from cardiotrack.measures.glossary import as_text
from cardiotrack.measures.measure import Measures, measure
from cardiotrack.measures.quality import RELIABLE, Quality, judge, of_views, with_verdict
from cardiotrack.measures.strain import STRAIN_MEASURE
from cardiotrack.measures.volumes import biplane_volume, indexed
from cardiotrack.messages import CaseWarning, InputError
from cardiotrack.result.beats import other_beats
from cardiotrack.result.chambers import atrial_walls
from cardiotrack.result.dataset import image_grid_of

# The wall, in degrees on the bull's-eye, that the usual display puts on the left, apex up.
_LEFT_WALL = {"4ch": 210, "2ch": 270, "3ch": 330}
_FORESHORTENED, _OTHER_HEART = 0.1, 0.2
"""Of the longer long axis. Sonographers aim to keep the views within the first."""
_OTHER_RATE = 0.2
"""Of the faster heart rate. Between two loops at rest it changes by less."""
BIPLANE = ("4ch", "2ch")
STRAIN_KEYS = ("gls_percent", "gls_mid_percent", "gls_epi_percent")
_VOLUME_KEYS = ("edv_ml", "esv_ml", "sv_ml", "ef_percent")


@dataclass(frozen=True, eq=False, repr=False)
class CombinedViews:
    """The measures of several apical views, with the fields of ``Measures``."""

    summary: dict[str, Any]
    absent: dict[str, str]
    notes: list[str]
    segments: pd.DataFrame
    """Longitudinal strain at each view's end-systole, for the segments whose wall is known."""
    quality: Quality
    views: dict[str, Measures]
    """Each view's own."""

    @property
    def bullseye_values(self) -> Floats:
        """Longitudinal strain of all 17 segments, NaN where no view shows it."""
        table = self.segments.set_index("segment")
        return table.reindex(range(1, APEX + 1), columns=["longitudinal_percent"]).values[:, 0]

    def __repr__(self) -> str:
        return "\n".join([as_text(self.summary), *self.notes])


def combine_apical_views(
    results: Mapping[str, xr.Dataset],
    *,
    standard_display: bool = False,
    bsa_m2: float | None = None,
    excluded: Collection[int] | None = None,
) -> CombinedViews:
    """Biplane volumes, and GLS with its segments, from one patient's 2-D apical views.

    Each view is read at its own ED and ES, since each is another beat.

    Parameters
    ----------
    results
        Two or three tracked views, under the keys "4ch", "2ch" and "3ch".
    standard_display
        Your word that the images are not flipped: with the apex up, the inferoseptal, inferior or
        inferolateral wall is on the left. Without it, segments need each view's septum.
    bsa_m2
        The body surface area in m², which adds indexed volumes.
    excluded
        AHA segments to leave out of GLS. By default each result's own.
    """
    _check(results)
    views = {
        view: _as_view(result, view, standard_display=standard_display)
        for view, result in results.items()
    }
    measures = {view: measure(result, excluded=()) for view, result in views.items()}
    # Naming a view's walls may renumber its segments, so exclusions apply to it as it was tracked.
    as_tracked = {view: measure(result, excluded=excluded) for view, result in results.items()}
    summary: dict[str, Any] = {}
    absent: dict[str, str] = {}
    notes: list[str] = []
    if partial := [name for name, view in as_tracked.items() if view.segments["excluded"].any()]:
        notes.append(f"GLS leaves out the segments that were excluded from {', '.join(partial)}.")
    if not {"4ch", "2ch"} <= set(views):
        absent = dict.fromkeys(_VOLUME_KEYS, "Biplane volumes need the 4- and 2-chamber views.")
    else:
        summary, absent = _biplane(views, measures)
        if reason := _first_reason({view: measures[view] for view in ("4ch", "2ch")}, "la_max_ml"):
            absent |= dict.fromkeys(("la_max_ml", "la_min_ml", "la_ef_percent"), reason)
        else:
            summary |= _biplane_atrium(views, measures)
    if bsa_m2 is not None:
        summary |= indexed(summary, bsa_m2)
    for key in STRAIN_KEYS:
        if reason := _first_reason(as_tracked, key):
            absent[key] = reason
        else:
            summary[key] = float(np.mean([view[key] for view in as_tracked.values()]))
    summary["strain_measure"] = STRAIN_MEASURE
    quality = of_views({view: one.quality for view, one in measures.items()})
    warnings, differences = _compare(measures)
    quality = judge(summary, replace(quality, warnings=(*warnings, *quality.warnings)))
    summary, absent = with_verdict(summary, absent, quality)
    notes = [*map(str, quality.warnings), *differences, *notes]
    if unnamed := [
        name for name, view in measures.items() if not (view.walls_named and view.handed)
    ]:
        notes.append(
            f"The two walls of {', '.join(unnamed)} cannot be told apart, so their segments are "
            "left out. Give `standard_display` if the images are not flipped."
        )
    shown = {view: replace(one, curves=as_tracked[view].curves) for view, one in measures.items()}
    segments = _segments(measures if standard_display else as_tracked, unnamed)
    return CombinedViews(summary, absent, notes, segments, quality, shown)


def _first_reason(measures: Mapping[str, Measures], key: str) -> str | None:
    return next((view.absent[key] for view in measures.values() if key in view.absent), None)


def _check(results: Mapping[str, xr.Dataset]) -> None:
    if len(results) < 2 or not set(results) <= set(VIEW_DEGREES):
        known, given = ", ".join(VIEW_DEGREES), ", ".join(results) or "none"
        raise InputError(f"Give two or three of the views {known}; these are: {given}.")
    for view, result in results.items():
        if result.attrs["geometry"] != "apical":
            raise InputError(f"The result given as {view} is not of a single apical view.")
        if result.attrs["view"] not in ("", view) and not result.attrs.get("view_seen"):
            raise InputError(f"The result given as {view} was tracked as {result.attrs['view']}.")


def _as_view(result: xr.Dataset, view: str, *, standard_display: bool) -> xr.Dataset:
    if result.attrs["view"] != view and result.attrs.get("walls_seen"):
        result = result.drop_vars("septum")  # It was read for another view.
    result = result.assign_attrs(view=view)
    return with_standard_display(result) if standard_display else result


def with_standard_display(result: xr.Dataset) -> xr.Dataset:
    """An apical view's result, with each wall named by its side of the screen."""
    if (view := result.attrs["view"]) not in _LEFT_WALL or result.attrs["geometry"] != "apical":
        raise InputError("`standard_display` needs a 2-D apical view. Name it with `view`.")
    axis = heart_frame(result["positions"].values[int(result.attrs["ed_phase"])]).towards_apex
    # With rows running down the screen, the slice's normal points away from the viewer.
    left = np.cross(axis, image_grid_of(result).normal)
    to_septum = np.radians(180 - _LEFT_WALL[view])
    septum = np.cos(to_septum) * left + np.sin(to_septum) * np.cross(axis, left)
    return result.assign(septum=("xyz", septum)).assign_attrs(handedness_known=1, mirrored=0)


def _biplane(
    views: dict[str, xr.Dataset], measures: dict[str, Measures]
) -> tuple[dict[str, Any], dict[str, str]]:
    four, two = (_ends(views[view], measures[view]) for view in BIPLANE)
    pair = {view: measures[view] for view in ("4ch", "2ch")}
    absent = {key: reason for key in _VOLUME_KEYS if (reason := _first_reason(pair, key))}
    if "edv_ml" in absent:
        # Neither view's unknown scale may decide which long axis is the longer.
        four, two = (curves / heart_frame(curves[0, 0]).length for curves in (four, two))
    pairs = [biplane_volume(one, other) for one, other in product(four, two)]
    edv, esv = (float(volume) / 1000 for volume in np.mean(pairs, axis=0))
    summary = {
        "edv_ml": edv,
        "esv_ml": esv,
        "sv_ml": edv - esv,
        "ef_percent": 100 * (1 - esv / edv),
    }
    given = {key: value for key, value in summary.items() if key not in absent}
    return given | {"volume_method": "biplane method of discs"}, absent


def _ends(result: xr.Dataset, measures: Measures) -> Floats:
    """The wall by ``(beat, ED or ES)``, for the beats that the view's own summary averages."""
    if measures.beats.empty:
        return result["positions"].values[np.newaxis, [measures["ed_phase"], measures["es_phase"]]]
    others, ends = other_beats(result), []
    for beat in measures.beats.query("averaged").to_dict("records"):
        phases = [beat[end] - beat["first_frame"] for end in ("ed_frame", "es_frame")]
        ends.append(others.get(beat["beat"], result)["positions"].values[phases])
    return np.array(ends)


def _biplane_atrium(views: dict[str, xr.Dataset], measures: dict[str, Measures]) -> dict[str, Any]:
    """From the phases in which each view shows the atrium smallest and largest."""
    extremes = []
    for view in ("4ch", "2ch"):
        volumes, (wall,) = measures[view].curves["la_volume_ml"], atrial_walls(views[view]).values()
        extremes.append(wall[[volumes.argmin(), volumes.argmax()]])
    least, most = (float(volume) / 1000 for volume in biplane_volume(*extremes))
    return {
        "la_max_ml": most,
        "la_min_ml": least,
        "la_ef_percent": 100 * (1 - least / most),
        "la_volume_method": "biplane method of discs, 2ch and 4ch",
    }


def _compare(measures: dict[str, Measures]) -> tuple[list[CaseWarning], list[str]]:
    """Warnings and notes on whether the views can show one heart in one state."""

    def spread(key: str) -> tuple[str, float]:
        values = np.array([one.summary.get(key, np.nan) for one in measures.values()])
        return list(measures)[values.argmin()], 1 - values.min() / values.max()

    warnings, notes = [], []
    shortest, difference = spread("length_mm")
    cause = f"The long axis is {difference:.0%} shorter in {shortest}"
    if np.isnan(difference):
        reason = _first_reason(measures, "length_mm")
        notes.append(f"The views' long axes could not be compared. {reason}")
    elif difference > _OTHER_HEART:
        cause += ": the view is badly foreshortened, or shows another heart."
        warnings.append(CaseWarning("views-disagree", cause, "Check the loops and their spacing."))
    elif difference > _FORESHORTENED:
        notes.append(f"{cause}, which may be foreshortened.")
    slowest, difference = spread("heart_rate_bpm")
    if difference > _OTHER_RATE:
        notes.append(
            f"The heart beats {difference:.0%} slower in {slowest}, as if at another time."
        )
    return warnings, notes


def _segments(measures: dict[str, Measures], unnamed: list[str]) -> pd.DataFrame:
    """The views' segments, averaged where two cut the same one."""
    rows = pd.concat({name: view.segments for name, view in measures.items()})
    rows = rows.drop(index=unnamed, level=0)
    ways = dict.fromkeys(rows.select_dtypes(float), "mean") | {
        "confidence": "min",
        "excluded": "any",
    }
    table = rows.groupby(["segment", "name", "territory"], as_index=False).agg(ways)
    return table.assign(reliable=table["confidence"] >= RELIABLE, strain_measure=STRAIN_MEASURE)
