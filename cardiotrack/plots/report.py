"""A case's report and a batch's index: pages that need no server or network, and print well."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from cardiotrack import __version__
from cardiotrack.measures.glossary import GLOBAL_STRAINS, describe
from cardiotrack.measures.measure import Measures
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
from cardiotrack.result.dataset import notes_of, parameters_of
from cardiotrack.result.edits import edits_of

MODALITIES = {"echo": "Echocardiography", "mr": "Cardiac MR", "tagged": "Tagged cardiac MR"}
GEOMETRIES = {"surface": "3-D", "apical": "one long-axis view", "ring": "one short-axis slice"}

HEADLINE_COUNT = 5
HEADLINES = (
    *("edv_ml", "esv_ml", "ef_percent", "ed_area_mm2", "es_area_mm2", "fac_percent"),
    *("gls_percent", "gcs_percent", "mass_g", "mapse_mm"),
)
# A summary key goes under the first heading whose pattern it matches.
GROUPS = {
    "Beat and quality": "phase|heart_rate|confidence|closure|reliable",
    "Motion": "mapse|rotation|twist|torsion|dyssynchrony",
    "Flow": "output|_ml_s",
    "Indexed to body surface": "_ml_m2|_g_m2|bsa",
    "Volume and shape": "^(?!g[lcra]s_)",
}
STRAIN_COLUMNS = {
    "At ES (%)": "percent",
    "Peak (%)": "peak_percent",
    "Time to peak (ms)": "time_to_peak_ms",
    "Peak systolic rate (1/s)": "peak_rate_per_s",
}
SEGMENT_COLUMNS = (
    *(f"{kind}_percent" for kind in GLOBAL_STRAINS),
    *("ef_percent", "time_to_least_volume_percent", "confidence"),
)

THUMBNAIL = "thumbnail.jpg"
COHORT_COLUMNS = ("confidence", "edv_ml", "esv_ml", "ef_percent", "gls_percent", "gcs_percent")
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

    >>> html = render_report(result, measures, sequence, title="case 7")  # doctest: +SKIP
    """
    warnings = [str(warning) for warning in measures.quality.warnings]
    notes = dict.fromkeys([*measures.notes, *notes_of(result)])
    loop = loop_of(result, sequence, long_axis)
    return _fill(
        "report.html",
        title=title,
        subject=f"{MODALITIES[result.attrs['modality']]}, {GEOMETRIES[result.attrs['geometry']]}",
        measures=measures,
        review=review or {},
        edits=edits_of(result),
        headlines=[key for key in HEADLINES if key in measures.summary][:HEADLINE_COUNT],
        beat=loop,
        pictures={
            phase: [cut_svg(cut) for cut in frame.cuts] for phase, frame in loop.frames.items()
        },
        layers={name: line_colour(name) for name in contours_of(result)},
        charts=[(chart.title, curves_svg(chart)) for chart in _charts(measures)],
        bullseyes=[(layout.title, bullseye_svg(layout)) for layout in _bullseyes(measures)],
        groups=_groups(measures),
        strains={
            k: short
            for k, short in GLOBAL_STRAINS.items()
            if f"{short}_percent" in measures.summary
        },
        strain_columns={
            heading: suffix
            for heading, suffix in STRAIN_COLUMNS.items()
            if any(f"{short}_{suffix}" in measures.summary for short in GLOBAL_STRAINS.values())
        },
        segment_columns=[key for key in SEGMENT_COLUMNS if key in measures.segments],
        unreliable=unreliable_segments(measures),
        absent=_absent_by_reason(measures),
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
    cases = table.reindex(columns=["case", "status", "reliable", *COHORT_COLUMNS, *REMARKS])
    cases = cases.join(table.filter(regex="^(review|corrected_by|automatic_)"))
    cases["link"] = [links.get(case, "") for case in cases["case"]]
    cases["unreliable"] = cases["reliable"].eq(False)
    cases = cases.sort_values("confidence", na_position="first", kind="stable")
    return _fill(
        "cohort.html",
        cases=cases.to_dict("records"),
        columns=[key for key in COHORT_COLUMNS if cases[key].notna().any()],
        remarks=REMARKS,
        thumbnail=THUMBNAIL,
    )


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
    """A page from its template, in which all text is escaped."""
    environment = Environment(
        loader=PackageLoader("cardiotrack.plots"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=shown, plain=with_plain_words)
    page = environment.get_template(template)
    return page.render(version=__version__, describe=describe, **context)


def _segment_strains(measures: Measures) -> list[str]:
    return [key for kind in GLOBAL_STRAINS if (key := f"{kind}_percent") in measures.segments]


def _charts(measures: Measures) -> list[CurveLayout]:
    wanted = {
        "Cavity": [size_key(measures)],
        "Global strain": ["gls_percent", "gcs_percent", "grs_percent"],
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
    keys = [*_segment_strains(measures)[:3], "confidence"]
    return [measure_bullseye_layout(measures, key) for key in keys]


def _groups(measures: Measures) -> dict[str, list[str]]:
    """The summary's numbers by heading, but for strain, which has its own table."""
    groups: dict[str, list[str]] = {heading: [] for heading in reversed(GROUPS)}
    for key, value in measures.summary.items():
        matches = [heading for heading, pattern in GROUPS.items() if re.search(pattern, key)]
        if matches and not isinstance(value, str):
            groups[matches[0]].append(key)
    return {heading: keys for heading, keys in groups.items() if keys}


def _absent_by_reason(measures: Measures) -> dict[str, list[str]]:
    labels = defaultdict(list)
    for key, reason in measures.absent.items():
        # Where a strain is absent altogether, its peak, timing and rate go without saying.
        if not ("_peak" in key and f"{key.split('_')[0]}_percent" in measures.absent):
            labels[reason].append(describe(key).label)
    return labels
