"""The lines, colours and labels of a result's curves over the heartbeat."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.anatomy.axes import APEX, SEGMENTS
from cardiotrack.arrays import Floats
from cardiotrack.measures.glossary import HEADLINES, describe
from cardiotrack.measures.measure import Measures
from cardiotrack.messages import InputError
from cardiotrack.plots.style import (
    MUTED,
    SERIES,
    Bounds,
    PlotLabel,
    PlotLine,
    joined,
    named_lines,
    padded_range,
    to_hex,
    to_rgb,
)

LABEL_PIXELS = 11.0
MOST_FULL_NAMES = 3
_LONGEST_Y_LABEL = 30
_LIGHTNESS = {"basal": -0.4, "mid": 0.0, "apical": 0.45, "apex": -1.0}
"""How far a segment's colour is mixed with white, or with black."""
_SHORT_NAMES = HEADLINES | {
    "volume_ml": "LV",
    "rv_volume_ml": "RV",
    "la_volume_ml": "LA",
    "gcs_epi_percent": "GCS, epi",
    "gls_epi_percent": "GLS, epi",
    "basal_rotation_deg": "base",
    "apical_rotation_deg": "apex",
    "twist_deg": "twist",
}


@dataclass(frozen=True, eq=False)
class CurveLayout:
    lines: list[PlotLine]
    x_label: str
    y_label: str
    title: str
    events: Mapping[str, float]
    """The times of ED and ES."""

    @property
    def legend(self) -> list[PlotLine]:
        return [self.as_in_legend(line) for line in self.lines if line.name]

    def as_in_legend(self, line: PlotLine) -> PlotLine:
        """Many segments go by their numbers alone."""
        is_crowded = len(self.lines) > MOST_FULL_NAMES and line.name[:1].isdigit()
        return line._replace(name=line.name.split()[0]) if is_crowded else line

    @property
    def bounds(self) -> Bounds:
        """Axis limits that hold every curve, with room above for the events' names."""
        x, y = joined(line.xy for line in self.lines).T
        left, right = padded_range([*x, *self.events.values()], 0.04)
        bottom, top = padded_range(y, 0.08)
        return left, bottom, right, top + 0.08 * (top - bottom)

    def event_marks(self) -> tuple[PlotLine, list[PlotLabel]]:
        """A vertical line at each event, and its name on the side where there is room."""
        left, bottom, right, top = self.bounds
        gap, y = 0.01 * (right - left), top - 0.08 * (top - bottom)
        labels = [
            PlotLabel(x + gap, y, name, LABEL_PIXELS, MUTED, "left")
            if x < left + 0.9 * (right - left)
            else PlotLabel(x - gap, y, name, LABEL_PIXELS, MUTED, "right")
            for name, x in self.events.items()
        ]
        ends = joined([(x, bottom), (x, top)] for x in self.events.values())
        return PlotLine(ends, MUTED, 1.0, dashed=True), labels


def axis_label(key: str) -> str:
    """A measure's name and unit.

    >>> axis_label("volume_ml")
    'Volume (mL)'
    """
    quantity = describe(key)
    return f"{quantity.label} ({quantity.unit})" if quantity.unit else quantity.label


def size_key(measures: Measures) -> str:
    """The curve that best shows the cavity's size, given what the data can tell."""
    return next(key for key in ("volume_ml", "area_mm2", "size_percent") if key in measures.curves)


def named_curve_layout(
    measures: Measures, curves: Mapping[str, ArrayLike], y_label: str, *, title: str = ""
) -> CurveLayout:
    """Named curves over the phases of ``measures``."""
    times = time_axis(measures)[0]
    lines = named_lines({name: np.column_stack([times, y]) for name, y in curves.items()})
    return _layout(measures, lines, y_label, title)


def global_curve_layout(measures: Measures, keys: Sequence[str], *, title: str = "") -> CurveLayout:
    """Columns of ``measures.curves`` that share a unit."""
    require_columns(keys, measures.curves.columns)
    curves = {_SHORT_NAMES.get(key, describe(key).label): measures.curves[key] for key in keys}
    y_label = axis_label(keys[0]) if len(keys) == 1 else _kind_label(keys[0])
    if len(y_label) > _LONGEST_Y_LABEL:
        y_label = f"{next(iter(curves))} ({describe(keys[0]).unit})"
    return named_curve_layout(measures, curves, y_label, title=title)


def segment_curve_layout(
    measures: Measures, key: str, segments: Collection[int] = ()
) -> CurveLayout:
    """Some segments' curves, or else all but the apex's.

    A curve's hue gives its wall, and its lightness its level. Those of unreliable or excluded
    segments are dashed.
    """
    require_columns([key], list(measures.segment_curves))
    times, unreliable = time_axis(measures)[0], unreliable_segments(measures)
    table = measures.segments
    table = table[table["segment"].isin(segments) if segments else table["segment"] != APEX]
    values = measures.segment_curves[key].to_pandas()
    lines = []
    for place, (number, name) in enumerate(zip(table["segment"], table["name"], strict=True)):
        colour = SERIES[place] if len(table) <= len(SERIES) else _segment_colour(number)
        xy = np.column_stack([times, values[number]])
        lines.append(PlotLine(xy, colour, 2.0, number in unreliable, f"{number} {name}"))
    return _layout(measures, lines, _kind_label(key), f"{describe(key).label}, by segment")


def _segment_colour(number: int) -> str:
    segment = SEGMENTS[number - 1]
    hue = np.array(to_rgb(SERIES[int((segment.start + segment.stop) / 2 % 360 // 60)]))
    share = _LIGHTNESS[segment.level]
    return to_hex(np.rint(hue + abs(share) * (255 * (share > 0) - hue)).astype(np.uint8))


def unreliable_segments(measures: Measures) -> list[int]:
    table = measures.segments
    return table["segment"][~table["reliable"] | table["excluded"]].tolist()


def require_columns(keys: Sequence[str], available: Collection[Any]) -> None:
    if missing := [key for key in keys if key not in available]:
        raise InputError(f"This result has no {missing[0]} to plot. It has {', '.join(available)}.")


def time_axis(measures: Measures) -> tuple[Floats, str]:
    """Each phase's time, or its number if the times are unknown, and the axis's label."""
    key = "time_ms" if (np.diff(measures.curves["time_ms"]) > 0).all() else "phase"
    return measures.curves[key].to_numpy(float), axis_label(key)


def _kind_label(key: str) -> str:
    """What a measure has in common with its kin, as "Strain (%)" for longitudinal strain."""
    label, unit = describe(key).label.split(",")[0], describe(key).unit
    kind = "strain rate" if label.endswith("strain rate") else label.split()[-1]
    return f"{kind.capitalize()} ({unit})"


def _layout(measures: Measures, lines: list[PlotLine], y_label: str, title: str) -> CurveLayout:
    times, x_label = time_axis(measures)
    events = {"ED": times[measures["ed_phase"]], "ES": times[measures["es_phase"]]}
    return CurveLayout(list(map(_with_lone_points, lines)), x_label, y_label, title, events)


def _with_lone_points(line: PlotLine) -> PlotLine:
    """A value between two gaps becomes a short dash, since no line would pass through it."""
    is_known = np.pad(np.isfinite(line.xy[:, 1]), 1)
    lone = line.xy[is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]]
    half = np.array([0.015 * np.ptp(line.xy[:, 0]), 0])
    dashes = [[point - half, point + half] for point in lone]
    return line._replace(xy=joined([line.xy, *dashes])) if dashes else line
