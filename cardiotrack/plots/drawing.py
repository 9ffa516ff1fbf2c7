"""A picture as plain shapes, with y upwards and both axes to one scale.

Importing HoloViews takes longer than tracking a heartbeat, and every ``track`` writes a report. So
each picture is laid out once in these terms: ``plots.figure`` turns it into a HoloViews figure and
``report.svg`` into SVG.
"""

from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from cardiotrack.arrays import Array, Floats
from cardiotrack.plots.palette import INK, MUTED, ColourScale, round_ticks

Bounds = tuple[float, float, float, float]
"""Left, bottom, right and top."""


@dataclass(frozen=True, eq=False)
class Raster:
    """8-bit ``(row, column, RGB or RGBA)`` pixels, top row first."""

    pixels: Array
    bounds: Bounds


@dataclass(frozen=True, eq=False)
class Patch:
    """A polygon that shows its ``name`` and ``reading`` under the pointer. No colour is clear."""

    xy: Floats
    colour: str | None
    name: str
    reading: str


@dataclass(frozen=True, eq=False)
class Line:
    """``(point, 2)`` positions, which a row of NaN breaks. The width is in screen pixels."""

    xy: Floats
    colour: str
    width: float = 1.5
    dashed: bool = False


@dataclass(frozen=True, eq=False)
class Dots:
    xy: Floats
    colour: str
    diameter: float = 7.0


@dataclass(frozen=True)
class Text:
    """Words whose ``height`` is in the drawing's units, turned by ``angle`` degrees."""

    x: float
    y: float
    words: str
    height: float
    colour: str = INK
    align: Literal["left", "center", "right"] = "center"
    angle: float = 0.0


Shape = Raster | Patch | Line | Dots | Text
Kind = TypeVar("Kind", Raster, Patch, Line, Dots, Text)


@dataclass(frozen=True, eq=False)
class Drawing:
    """Rasters lie lowest, then patches, lines, dots and text."""

    shapes: list[Shape]
    bounds: Bounds
    title: str = ""

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [shape for shape in self.shapes if isinstance(shape, kind)]

    @property
    def width(self) -> float:
        return self.bounds[2] - self.bounds[0]

    @property
    def height(self) -> float:
        return self.bounds[3] - self.bounds[1]


def joined(pieces: list[Floats] | Floats) -> Floats:
    """Several lines as one, with a row of NaN after each."""
    gap = np.full((1, 2), np.nan)
    return np.concatenate([gap[:0], *(part for piece in pieces for part in (piece, gap))])


def pieces_of(xy: Floats) -> list[Floats]:
    """The unbroken runs of a line."""
    runs = np.ma.clump_unmasked(np.ma.masked_invalid(xy.sum(axis=1))) if len(xy) else []
    return [xy[run] for run in runs]


def colour_bar(scale: ColourScale, bounds: Bounds, units: str, text_height: float) -> list[Shape]:
    """A horizontal key that fills ``bounds``, with its values below and its units beside it."""
    left, bottom, right, top = bounds
    ticks = round_ticks(scale.low, scale.high, 4)
    places = np.interp(ticks, [scale.low, scale.high], [left, right])
    return [
        Raster(scale.colours(np.linspace(scale.low, scale.high, 128)[np.newaxis]), bounds),
        Text(right + text_height / 2, (bottom + top) / 2, units, text_height, MUTED, "left"),
        *(
            Text(x, bottom - 0.8 * text_height, f"{tick:g}", text_height, MUTED)
            for x, tick in zip(places, ticks, strict=True)
        ),
    ]
