"""A result's measures as charts and bull's-eyes, labelled from the glossary."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.anatomy.axes import APEX, LEVEL_NAMES, SEGMENTS
from cardiotrack.arrays import Floats
from cardiotrack.measures.glossary import GLOBAL_STRAINS, describe
from cardiotrack.measures.measure import Measures
from cardiotrack.messages import InputError
from cardiotrack.plots.bullseye_layout import bullseye_drawing, known_samples
from cardiotrack.plots.chart import Chart, Series, named_series
from cardiotrack.plots.drawing import Drawing
from cardiotrack.plots.palette import SERIES
from cardiotrack.plots.walls import known_walls

# Fixed, so that a weak ventricle looks pale beside a healthy one.
LIMITS = {
    "longitudinal_percent": (-25.0, 25.0),
    "circumferential_percent": (-35.0, 35.0),
    "radial_percent": (-70.0, 70.0),
    "area_percent": (-50.0, 50.0),
    "confidence": (0.0, 1.0),
}
_SHORT_NAMES = {f"{short}_percent": short.upper() for short in GLOBAL_STRAINS.values()} | {
    "basal_rotation_deg": "base",
    "apical_rotation_deg": "apex",
    "twist_deg": "twist",
}


def axis_label(key: str) -> str:
    """A measure's name and unit.

    >>> axis_label("volume_ml")
    'Volume (mL)'
    """
    label, unit, _ = describe(key)
    return f"{label} ({unit})" if unit else label


def size_key(measures: Measures) -> str:
    """The curve that best shows the cavity's size, given what the data can tell."""
    return next(key for key in ("volume_ml", "area_mm2", "size_percent") if key in measures.curves)


def timed_chart(
    measures: Measures, lines: Mapping[str, ArrayLike], y_label: str, *, title: str = ""
) -> Chart:
    """Named curves over the phases of ``measures``, with ED and ES marked."""
    return _chart(measures, named_series(_times(measures)[0], lines), y_label, title)


def global_chart(measures: Measures, keys: Sequence[str], *, title: str = "") -> Chart:
    """Columns of ``measures.curves`` that share a unit."""
    _require(keys, measures.curves.columns)
    lines = {_SHORT_NAMES.get(key, describe(key).label): measures.curves[key] for key in keys}
    y_label = axis_label(keys[0]) if len(keys) == 1 else _kind_label(keys[0])
    return timed_chart(measures, lines, y_label, title=title)


def segment_chart(measures: Measures, key: str, segments: Collection[int] = ()) -> Chart:
    """Some segments' curves, or else all but the apex's, coloured by level.

    Those of unreliable or excluded segments are dashed.
    """
    _require([key], list(measures.segment_curves))
    times, doubtful = _times(measures)[0], doubtful_segments(measures)
    table = measures.segments
    table = table[table["segment"].isin(segments) if segments else table["segment"] != APEX]
    names = dict(zip(table["segment"], table["name"], strict=True))
    colours = {number: SERIES[place % len(SERIES)] for place, number in enumerate(names)}
    if not segments:
        levels = {number: SEGMENTS[number - 1].level for number in names}
        colours = {number: SERIES[LEVEL_NAMES.index(level)] for number, level in levels.items()}
        # One curve stands for each level in the legend: a solid one, if there is any.
        chosen = {levels[n]: n for n in sorted(levels, key=lambda n: n not in doubtful)}
        names = {number: level for level, number in chosen.items()}
    series = [
        Series(
            times,
            measures.segment_curves[key].sel(segment=number).values,
            colour,
            names.get(number, ""),
            "dashed" if number in doubtful else "line",
        )
        for number, colour in colours.items()
    ]
    return _chart(measures, series, _kind_label(key), f"{describe(key).label} by segment")


def doubtful_segments(measures: Measures) -> list[int]:
    table = measures.segments
    return table["segment"][~table["reliable"] | table["excluded"]].tolist()


def measure_bullseye_drawing(
    measures: Measures, key: str, *, phase: int | None = None, smooth: bool = False, **options: Any
) -> Drawing:
    """Lay out a measure's bull's-eye. ``plots.bullseye.measure_bullseye`` describes it."""
    if phase is None:
        _require([key], measures.segments.select_dtypes(float).columns)
        values = measures.segments[key].to_numpy()
    else:
        _require([key], list(measures.segment_curves))
        values = measures.segment_curves[key].values[phase]
    defaults: dict[str, Any] = {
        "title": describe(key).label,
        "units": describe(key).unit,
        "limits": LIMITS.get(key),
        "digits": 2 if key == "confidence" else None,
        "walls": known_walls(measures.walls_named, measures.handed),
        "unreliable": doubtful_segments(measures),
    }
    if smooth:
        _require([key], list(measures.maps))
        at = measures.maps[key].isel(phase=measures["es_phase"] if phase is None else phase)
        defaults["smooth"] = known_samples(at, at["depth"], at["degrees"])
    by_number = dict(zip(measures.segments["segment"], values, strict=True))
    return bullseye_drawing(by_number, **defaults | options)


def _kind_label(key: str) -> str:
    """What a measure has in common with its kin, as "Strain (%)" for longitudinal strain."""
    label, unit, _ = describe(key)
    kind = "strain rate" if label.endswith("strain rate") else label.split()[-1]
    return f"{kind.capitalize()} ({unit})"


def _require(keys: Sequence[str], available: Collection[Any]) -> None:
    if missing := [key for key in keys if key not in available]:
        raise InputError(f"This result has no {missing[0]} to plot. It has {', '.join(available)}.")


def _times(measures: Measures) -> tuple[Floats, str]:
    key = "time_ms" if (np.diff(measures.curves["time_ms"]) > 0).all() else "phase"
    return measures.curves[key].to_numpy(float), axis_label(key)


def _chart(measures: Measures, series: list[Series], y_label: str, title: str) -> Chart:
    times, x_label = _times(measures)
    events = {"ED": times[measures["ed_phase"]], "ES": times[measures["es_phase"]]}
    return Chart(series, x_label, y_label, title, events)
