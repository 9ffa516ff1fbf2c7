"""``report.html``: one file that needs no server or network, and prints on A4 or letter."""

import re
from collections import defaultdict

import xarray as xr

from cardiotrack.measures.glossary import GLOBAL_STRAINS, describe
from cardiotrack.measures.measure import Measures
from cardiotrack.plots.chart import Chart
from cardiotrack.plots.drawing import Drawing
from cardiotrack.plots.html import fill
from cardiotrack.plots.loop import LongAxisViews, loop_of
from cardiotrack.plots.measure_views import (
    doubtful_segments,
    global_chart,
    measure_bullseye_drawing,
    segment_chart,
    size_key,
)
from cardiotrack.plots.overlays import contours_of
from cardiotrack.plots.palette import line_colour
from cardiotrack.plots.svg import chart_svg, drawing_svg
from cardiotrack.result.dataset import notes_of, parameters_of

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


def render_report(
    result: xr.Dataset,
    measures: Measures,
    sequence: xr.DataArray,
    *,
    title: str = "",
    long_axis: LongAxisViews | None = None,
) -> str:
    """The report of a result, with pictures from the sequence that was tracked.

    ``title`` names the case. Nothing is taken from the images' headers.
    """
    warnings = [str(warning) for warning in measures.quality.warnings]
    notes = dict.fromkeys([*measures.notes, *notes_of(result)])
    loop = loop_of(result, sequence, long_axis)
    return fill(
        "report.html",
        title=title,
        subject=f"{MODALITIES[result.attrs['modality']]}, {GEOMETRIES[result.attrs['geometry']]}",
        measures=measures,
        headlines=[key for key in HEADLINES if key in measures.summary][:HEADLINE_COUNT],
        beat=loop,
        pictures={
            phase: [drawing_svg(cut, width=240) for cut in frame.cuts]
            for phase, frame in loop.frames.items()
        },
        layers={name: line_colour(name) for name in contours_of(result)},
        charts=[(chart.title, chart_svg(chart)) for chart in _charts(measures)],
        bullseyes=[(drawing.title, drawing_svg(drawing)) for drawing in _bullseyes(measures)],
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
        doubtful=doubtful_segments(measures),
        absent=_absent_by_reason(measures),
        notes=[note for note in notes if note not in warnings],
        parameters={"method": result.attrs["method"], **parameters_of(result)},
        tracked_with=result.attrs["cardiotrack_version"],
    )


def _segment_strains(measures: Measures) -> list[str]:
    return [key for kind in GLOBAL_STRAINS if (key := f"{kind}_percent") in measures.segments]


def _charts(measures: Measures) -> list[Chart]:
    wanted = {
        "Cavity": [size_key(measures)],
        "Global strain": ["gls_percent", "gcs_percent", "grs_percent"],
        "Ejection and filling": ["flow_ml_s"],
        "Rotation and twist": [
            "basal_rotation_deg",
            "apical_rotation_deg",
            "twist_deg",
        ],
    }
    charts = [
        global_chart(measures, present, title=title)
        for title, keys in wanted.items()
        if (present := [key for key in keys if key in measures.curves])
    ]
    return charts + [segment_chart(measures, key) for key in _segment_strains(measures)[:2]]


def _bullseyes(measures: Measures) -> list[Drawing]:
    keys = [*_segment_strains(measures)[:3], "confidence"]
    return [measure_bullseye_drawing(measures, key) for key in keys]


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
