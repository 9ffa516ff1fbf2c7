"""The colours, lines and labels of every figure, and what it may call each wall.

Colours stay distinct under colour blindness: those of lines are Okabe and Ito's, and the ramps pass
through ColorBrewer's and viridis's stops.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.anatomy.axes import Segment
from cardiotrack.arrays import Array, Floats

Bounds = tuple[float, float, float, float]
"""Left, bottom, right and top."""

INK = "#1f2933"
ON_IMAGE = "#ffffff"
MUTED = "#616e7c"
MISSING = "#d9dde2"
ACCENT = "#0072b2"
WARNING = "#d55e00"

SERIES = (ACCENT, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", WARNING)
LINE_COLOURS = {
    "endocardium": "#f0e442",
    "epicardium": "#56b4e9",
    "right ventricle": "#cc79a7",
    "left atrium": "#009e73",
    "local": "#cc79a7",
    "global": "#e69f00",
    "combined": "#56b4e9",
    "joint": WARNING,
    "reference": "#009e73",
    "truth": "#009e73",
}
DASHED_LINES = ("reference", "truth")

RAMPS = {
    "diverging": ("#b2182b", "#ef8a62", "#fddbc7", "#f7f7f7", "#d1e5f0", "#67a9cf", "#2166ac"),
    "sequential": ("#440154", "#443983", "#31688e", "#21918c", "#35b779", "#90d743", "#fde725"),
}
KnownWalls = Literal["all", "septum", "none"]
"""``septum`` where the image may be mirrored, so that anterior cannot be told from inferior."""

_MIRROR_FREE = {
    "anterior": "anterior or inferior",
    "inferior": "anterior or inferior",
    "anteroseptal": "septal",
    "inferoseptal": "septal",
    "anterolateral": "lateral",
    "inferolateral": "lateral",
}


class PlotLine(NamedTuple):
    """``(point, 2)`` positions, which a row of NaN breaks. The width is in screen pixels."""

    xy: Floats
    colour: str
    width: float = 1.5
    dashed: bool = False
    name: str = ""
    """Its entry in a legend, if it has one."""


class PlotLabel(NamedTuple):
    """Words turned by ``angle`` degrees. ``height`` is in a picture's units or a chart's pixels."""

    x: float
    y: float
    words: str
    height: float
    colour: str = INK
    align: Literal["left", "center", "right"] = "center"
    angle: float = 0.0


def named_lines(lines: Mapping[str, Floats], width: float = 2.0) -> list[PlotLine]:
    """Lines in the colour and dash that their names have in every figure. One needs no legend."""
    return [
        PlotLine(
            xy, line_colour(name, position), width, name in DASHED_LINES, name * (len(lines) > 1)
        )
        for position, (name, xy) in enumerate(lines.items())
    ]


def joined(pieces: Iterable[ArrayLike]) -> Floats:
    """Several lines as one, with a row of NaN after each."""
    gap = np.full((1, 2), np.nan)
    return np.concatenate([gap[:0], *(part for piece in pieces for part in (piece, gap))])


def pieces_of(xy: Floats) -> list[Floats]:
    """The unbroken runs of a line."""
    runs = np.ma.clump_unmasked(np.ma.masked_invalid(xy.sum(axis=1))) if len(xy) else []
    return [xy[run] for run in runs]


def line_colour(name: str, position: int = 0) -> str:
    """The colour that ``name`` has in every figure, or else that of its position in a legend."""
    return LINE_COLOURS.get(name, SERIES[position % len(SERIES)])


def to_rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour.removeprefix("#")))


def to_hex(rgb: Array) -> str:
    return f"#{bytes(rgb.tolist()).hex()}"


def ink_on(rgb: Array) -> str:
    """The colour in which text can be read on a background."""
    return INK if rgb @ (0.299, 0.587, 0.114) > 130 else "#ffffff"


@dataclass(frozen=True)
class ColourScale:
    """Colours for the values from ``low`` to ``high``.

    A range that spans zero diverges from white at zero, with shortening in red as on scanners.

    >>> ColourScale(-20, 20).colours([-20, 0]).tolist()
    [[178, 24, 43], [247, 247, 247]]
    """

    low: float
    high: float

    @classmethod
    def for_values(
        cls, values: ArrayLike, limits: tuple[float, float] | None = None
    ) -> "ColourScale":
        """The scale with these limits, or else one that holds zero and every finite value."""
        if limits is not None:
            return cls(*limits)
        finite = np.ma.masked_invalid(values).compressed()
        reach = float(np.abs(finite).max(initial=0)) or 1.0
        return cls(-reach if (finite < 0).any() else 0.0, reach)

    def colours(self, values: ArrayLike) -> Array:
        """The 8-bit RGB colour of each value, on a new last axis. NaN is grey."""
        values = np.asarray(values, dtype=float)
        if self.low < 0 < self.high:
            ramp, position = "diverging", np.interp(values, [self.low, 0, self.high], [0, 0.5, 1])
        else:
            ramp, position = "sequential", np.interp(values, [self.low, self.high], [0, 1])
        stops = np.array([to_rgb(stop) for stop in RAMPS[ramp]])
        knots = np.linspace(0, 1, len(stops))
        rgb = np.stack([np.interp(position, knots, channel) for channel in stops.T], axis=-1)
        return np.where(np.isnan(values)[..., None], to_rgb(MISSING), rgb).round().astype(np.uint8)

    def palette(self, count: int = 128) -> list[str]:
        """Hex colours at even steps from ``low`` to ``high``, for a plotting library."""
        return [to_hex(rgb) for rgb in self.colours(np.linspace(self.low, self.high, count))]

    def key(self, bounds: Bounds, units: str, text_height: float) -> tuple[Array, list[PlotLabel]]:
        """The pixels of a colour bar that fills ``bounds``, and its ticks and units."""
        left, bottom, right, top = bounds
        ticks = round_ticks(self.low, self.high, 4)
        places = np.interp(ticks, [self.low, self.high], [left, right])
        labels = [
            PlotLabel(x, bottom - 0.8 * text_height, f"{tick:g}", text_height, MUTED)
            for x, tick in zip(places, ticks, strict=True)
        ]
        beside = right + text_height / 2, (bottom + top) / 2
        labels.append(PlotLabel(*beside, units, text_height, MUTED, "left"))
        return self.colours(np.linspace(self.low, self.high, 128)[np.newaxis]), labels


def round_ticks(low: float, high: float, count: int = 5) -> Floats:
    """About ``count`` round values between two limits.

    >>> round_ticks(-22, 3).tolist()
    [-20.0, -15.0, -10.0, -5.0, 0.0]
    """
    rough = (high - low) / count
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
    step = steps[np.argmin(np.abs(np.log(steps / rough)))]
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def padded_range(values: ArrayLike, share: float) -> tuple[float, float]:
    """Axis limits that hold every finite value, with a margin of ``share`` of their range."""
    finite = np.ma.masked_invalid(values).compressed()
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    margin = share * (high - low) or 0.5
    return float(low - margin), float(high + margin)


def known_walls(septum_known: bool, handedness_known: bool) -> KnownWalls:
    if not septum_known:
        return "none"
    return "all" if handedness_known else "septum"


def wall_name(wall: str, walls: KnownWalls) -> str:
    """What a wall may be called.

    >>> wall_name("anteroseptal", "septum")
    'septal'
    """
    return {"all": wall, "septum": _MIRROR_FREE.get(wall, wall), "none": ""}[walls]


def segment_name(segment: Segment, walls: KnownWalls) -> str:
    name = f"{segment.level} {wall_name(segment.wall, walls)}".strip()
    return f"{segment.number} {name}" if walls == "all" else name
