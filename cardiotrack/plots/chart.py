"""A plot with axes as plain data, for ``plots.curves`` and ``report.svg`` to draw."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.arrays import Floats
from cardiotrack.plots.drawing import Bounds, Line, Text
from cardiotrack.plots.palette import DASHED_LINES, MUTED, line_colour

PADDING = 0.08
GUIDE_TEXT_PIXELS = 11.0


@dataclass(frozen=True, eq=False)
class Series:
    """Values to plot. One with a name is in the legend; ``spread`` shades a band either side."""

    x: Floats
    y: Floats
    colour: str
    name: str = ""
    style: Literal["line", "dashed", "dots"] = "line"
    spread: Floats | None = None

    @property
    def line(self) -> Line:
        return Line(np.column_stack([self.x, self.y]), self.colour, 2.0, self.style == "dashed")


@dataclass(frozen=True, eq=False)
class Chart:
    series: list[Series]
    x_label: str
    y_label: str
    title: str = ""
    events: Mapping[str, float] = field(default_factory=dict)
    """Named vertical lines, such as end-systole."""
    levels: Mapping[str, float] = field(default_factory=dict)
    """Named horizontal lines, such as limits of agreement."""
    categories: tuple[str, ...] = ()
    """Names for the x positions 0, 1, 2 and so on."""

    @property
    def legend(self) -> list[Series]:
        return [series for series in self.series if series.name]

    @property
    def bounds(self) -> Bounds:
        """Axis limits that hold everything, with a margin."""
        xs = [series.x for series in self.series] + [np.array(list(self.events.values()))]
        ys = [series.y for series in self.series] + [np.array(list(self.levels.values()))]
        ys += [
            s.y + sign * s.spread for s in self.series if s.spread is not None for sign in (-1, 1)
        ]
        left, right = _padded(np.concatenate(xs), PADDING / 2)
        bottom, top = _padded(np.concatenate(ys), PADDING)
        room_for_names = 0.05 * (top - bottom) if self.events else 0
        return left, bottom, right, top + room_for_names

    def guides(self) -> tuple[list[Line], list[Text]]:
        """The lines of ``events`` and ``levels``, and their names with heights in pixels."""
        left, bottom, right, top = self.bounds
        across, up = 0.01 * (right - left), 0.035 * (top - bottom)
        ends = [[(x, bottom), (x, top)] for x in self.events.values()]
        ends += [[(left, y), (right, y)] for y in self.levels.values()]
        texts = [
            Text(x + across, top - up, name, GUIDE_TEXT_PIXELS, MUTED, "left")
            if x < left + 0.9 * (right - left)
            else Text(x - across, top - up, name, GUIDE_TEXT_PIXELS, MUTED, "right")
            for name, x in self.events.items()
        ]
        texts += [
            Text(right - across, y + up, name, GUIDE_TEXT_PIXELS, MUTED, "right")
            for name, y in self.levels.items()
        ]
        return [Line(np.array(pair), MUTED, 1.0, dashed=True) for pair in ends], texts


def named_series(x: ArrayLike, lines: Mapping[str, ArrayLike]) -> list[Series]:
    """A series for each name, in the colour and style that the name has in every figure."""
    return [
        Series(
            np.asarray(x, dtype=float),
            np.asarray(y, dtype=float),
            line_colour(name, position),
            name if len(lines) > 1 else "",
            "dashed" if name in DASHED_LINES else "line",
        )
        for position, (name, y) in enumerate(lines.items())
    ]


def _padded(values: Floats, share: float) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    margin = share * (high - low) or 0.5
    return float(low - margin), float(high + margin)
