"""A case's report and a batch's index: pages that need no server or network, and print well."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from cardiotrack import __version__
from cardiotrack.measures.glossary import (
    HEADLINES,
    SECTIONS,
    describe,
    headlines,
    interval_text,
    leading_modality,
    leading_strains,
    strains_for,
)
from cardiotrack.measures.measure import Measures, measure
from cardiotrack.measures.normal_ranges import NORMAL_RANGES, range_text
from cardiotrack.messages import with_plain_words
from cardiotrack.plots.bullseye_layout import BullseyeLayout, measure_bullseye_layout
from cardiotrack.plots.curve_layout import (
    CurveLayout,
    global_curve_layout,
    segment_curve_layout,
    size_key,
    unreliable_segments,
)
from cardiotrack.plots.cuts import contours_of
from cardiotrack.plots.movie import LongAxisViews, loop_of
from cardiotrack.plots.style import line_colour
from cardiotrack.plots.svg import bullseye_svg, curves_svg, cut_svg
from cardiotrack.result.chambers import chambers_of
from cardiotrack.result.corrections import edits_of
from cardiotrack.result.dataset import notes_of, parameters_of
from cardiotrack.result.views import EXAM_VIEWS, loops_of, views_of

MODALITIES = {"echo": "Echocardiography", "mr": "Cardiac MR", "tagged": "Tagged cardiac MR"}
GEOMETRIES = {"surface": "3-D", "apical": "one long-axis view", "ring": "one short-axis slice"}

HEADLINE_COUNT = 5
STRAIN_COLUMNS = {
    "At ES (%)": "percent",
    "Peak (%)": "peak_percent",
    "Peak systolic (%)": "peak_systolic_percent",
    "Post-systolic (%)": "post_systolic_percent",
    "Time to peak (ms)": "time_to_peak_ms",
    "Systolic rate (1/s)": "peak_rate_per_s",
    "Early diastolic rate (1/s)": "early_rate_per_s",
    "Late diastolic rate (1/s)": "late_rate_per_s",
    "Early over late": "rate_ratio",
}
SEGMENT_COLUMNS = ("ed_thickness_mm", "ef_percent", "time_to_least_volume_percent", "confidence")

THUMBNAIL = "thumbnail.jpg"
COHORT_COLUMN_COUNT = 7
REMARKS = ("reason", "warnings")


def render_report(
    result: xr.Dataset,
    measures: Measures,
    sequence: xr.DataArray,
    *,
    title: str = "",
    long_axis: LongAxisViews | None = None,
    review: Mapping[str, Any] | None = None,
) -> str:
    """The report of a result, with pictures from the sequence that was tracked.

    It is the text of one HTML file. ``title`` names the case: nothing is taken from the images'
    headers. An MR study's ``long_axis`` cines, by view, are shown in place of reformatted cuts.
    ``review`` holds the summary's keys of a cohort reviewer's verdict.

    >>> html = ct.render_report(result, measures, sequence, title="case 7")
    """
    warnings = [str(warning) for warning in measures.quality.warnings]
    notes = dict.fromkeys([*measures.notes, *notes_of(result)])
    loop, summary = loop_of(result, sequence, long_axis), measures.summary
    strains = [one for one in strains_for(measures.modality) if f"{one.whole}_percent" in summary]
    ranges = NORMAL_RANGES.get((measures.modality, result.attrs["geometry"]), {})
    ranges = {key: normal for key, normal in ranges.items() if key in summary}
    sources = list(dict.fromkeys(normal.source for normal in ranges.values()))
    layers = [*contours_of(result), *(chamber.name for chamber in chambers_of(result))]
    views = {view: measure(one).summary for view, one in views_of(result).items()}
    shows = " and ".join(map(EXAM_VIEWS.__getitem__, views)) or GEOMETRIES[result.attrs["geometry"]]
    return _fill(
        "report.html",
        views=views,
        loops=loops_of(result),
        title=title,
        terms=result.attrs.get("model_terms", ""),
        subject=f"{MODALITIES[result.attrs['modality']]}, {shows}",
        measures=measures,
        review=review or {},
        edits=edits_of(result),
        headlines=headlines(summary, measures.modality)[:HEADLINE_COUNT],
        beat=loop,
        pictures={
            phase: [cut_svg(cut) for cut in frame.cuts] for phase, frame in loop.frames.items()
        },
        layers={name: line_colour(name) for name in layers},
        charts=[(chart.title, curves_svg(chart)) for chart in _charts(measures)],
        bullseyes=[(layout.title, bullseye_svg(layout)) for layout in _bullseyes(measures)],
        groups=_groups(measures),
        normal={
            key: (range_text(normal, summary.get("sex")), sources.index(normal.source) + 1)
            for key, normal in ranges.items()
        },
        sources=sources,
        strains=strains,
        strain_columns={
            heading: suffix
            for heading, suffix in STRAIN_COLUMNS.items()
            if any(f"{one.whole}_{suffix}" in summary for one in strains)
        },
        segment_columns=[
            key
            for key in (*_segment_strains(measures), *SEGMENT_COLUMNS)
            if key in measures.segments
        ],
        beat_columns=_beat_columns(measures),
        unreliable=unreliable_segments(measures),
        absent=_absent_by_reason(measures),
        no_interval=_without_interval(measures),
        notes=[note for note in notes if note not in warnings],
        parameters={"method": result.attrs["method"], **parameters_of(result)},
        tracked_with=result.attrs["cardiotrack_version"],
    )


def render_cohort_page(table: pd.DataFrame, folders: Mapping[str, str | PurePath]) -> str:
    """A row for each case of a cohort's table: failures first, then by rising confidence.

    ``folders`` are those of the finished cases, relative to the page. Each holds ``report.html``
    and a ``THUMBNAIL``.
    """
    links = {case: quote(PurePath(folder).as_posix()) for case, folder in folders.items()}
    columns = cohort_columns(table)
    cases = table.reindex(columns=["case", "status", "reliable", *columns, *REMARKS])
    cases = cases.join(table.filter(regex="^(review|corrected_by|automatic_)|_(low|high)$"))
    cases["link"] = [links.get(case, "") for case in cases["case"]]
    cases["unreliable"] = cases["reliable"].eq(False)
    cases = cases.sort_values("confidence", na_position="first", kind="stable")
    return _fill(
        "cohort.html",
        cases=cases.to_dict("records"),
        columns=[key for key in columns if cases[key].notna().any()],
        remarks=REMARKS,
        thumbnail=THUMBNAIL,
    )


def cohort_columns(table: pd.DataFrame) -> list[str]:
    """The measures that an overview of a cohort shows."""
    keys = headlines(table.columns, leading_modality(table.get("modality", ())))
    return ["confidence", *keys[:COHORT_COLUMN_COUNT]]


def shown(value: Any, key: str) -> str:
    """A measure's value as a reader wants it, without the unit.

    >>> shown(-0.04, "gls_percent"), shown(0.207, "edv_ml"), shown(True, "reliable")
    ('0.0', '0.21', 'yes')
    """
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    return describe(key).number(value)


def _fill(template: str, **context: Any) -> str:
    page = _templates().get_template(template)
    return page.render(version=__version__, describe=describe, **context)


@cache
def _templates() -> Environment:
    """The pages' templates, in which all text is escaped. Each is compiled once."""
    environment = Environment(
        loader=PackageLoader("cardiotrack.plots"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=shown, plain=with_plain_words, interval=interval_text)
    return environment


def _beat_columns(measures: Measures) -> dict[str, str]:
    """The table of beats' keys and their short headings."""
    places = {key: describe(key).label for key in ("beat", "first_frame", "ed_frame", "es_frame")}
    keys = [
        *headlines(measures.beats.columns, measures.modality)[:HEADLINE_COUNT],
        "heart_rate_bpm",
    ]
    return places | {key: HEADLINES[key] for key in keys if key in measures.beats}


def _segment_strains(measures: Measures) -> list[str]:
    """One layer of each direction."""
    strains = leading_strains(measures.segments.columns, measures.modality)
    return [f"{one.local}_percent" for one in strains if len(measures.segments)]


def _charts(measures: Measures) -> list[CurveLayout]:
    strains = leading_strains(measures.summary, measures.modality)
    wanted = {
        "Cavity": [size_key(measures), "rv_volume_ml", "la_volume_ml"],
        "Global strain": [f"{one.whole}_percent" for one in strains if one.direction != "area"],
        "Left atrial strain": ["la_strain_percent"],
        "Ejection and filling": ["flow_ml_s"],
        "Rotation and twist": ["basal_rotation_deg", "apical_rotation_deg", "twist_deg"],
    }
    charts = [
        global_curve_layout(measures, present, title=title)
        for title, keys in wanted.items()
        if (present := [key for key in keys if key in measures.curves])
    ]
    return charts + [segment_curve_layout(measures, key) for key in _segment_strains(measures)[:2]]


def _bullseyes(measures: Measures) -> list[BullseyeLayout]:
    keys = [*_segment_strains(measures)[:3], "ed_thickness_mm", "confidence"]
    return [measure_bullseye_layout(measures, key) for key in keys if key in measures.segments]


def _groups(measures: Measures) -> dict[str, list[str]]:
    """The summary's numbers by heading, but for strain, which has its own table."""
    numbers = [key for key, value in measures.summary.items() if not isinstance(value, str)]
    groups = {name: [key for key in keys if key in numbers] for name, keys in SECTIONS.items()}
    return {heading: keys for heading, keys in groups.items() if keys}


def _without_interval(measures: Measures) -> dict[str, list[str]]:
    names = defaultdict(list)
    for key, reason in measures.quality.intervals.absent.items():
        names[reason].append(HEADLINES[key])
    return names


def _absent_by_reason(measures: Measures) -> dict[str, list[str]]:
    labels = defaultdict(list)
    for key, reason in measures.absent.items():
        # A strain's peaks, times and rates are listed for its first layer alone.
        if not re.match("g[lc]s_(mid|epi)_(?!percent)|.*_(low|high)$", key):
            labels[reason].append(describe(key).label)
    return labels
