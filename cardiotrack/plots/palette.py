"""The colours of every figure, chosen to stay distinct under colour blindness.

Line colours are Okabe and Ito's; the ramps pass through ColorBrewer's and viridis's stops.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.arrays import Array, Floats

INK = "#1f2933"
MUTED = "#616e7c"
MISSING = "#d9dde2"
ACCENT = "#0072b2"
WARNING = "#d55e00"

SERIES = (ACCENT, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", WARNING)
LINE_COLOURS = {
    "endocardium": "#f0e442",
    "epicardium": "#56b4e9",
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


def round_ticks(low: float, high: float, count: int = 5) -> Floats:
    """About ``count`` round values between two limits.

    >>> round_ticks(-22, 3).tolist()
    [-20.0, -15.0, -10.0, -5.0, 0.0]
    """
    rough = (high - low) / count
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
    step = steps[np.argmin(np.abs(np.log(steps / rough)))]
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0
