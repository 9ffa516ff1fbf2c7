"""The geometry, colours and labels of the AHA bull's-eye, on a disc of radius 1.

It is the view from the apex: the base is outermost, anterior at the top and the septum on the left.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.anatomy.axes import APEX, CAP_SHARE, SEGMENTS, Segment, segment_at
from cardiotrack.arrays import Array, Floats
from cardiotrack.measures.glossary import describe
from cardiotrack.measures.measure import Measures
from cardiotrack.messages import InputError
from cardiotrack.plots.curve_layout import require_columns, unreliable_segments
from cardiotrack.plots.style import (
    INK,
    MUTED,
    ColourScale,
    KnownWalls,
    PlotLabel,
    PlotLine,
    ink_on,
    joined,
    known_walls,
    segment_name,
    to_hex,
    wall_name,
)

SegmentValues = ArrayLike | Mapping[int, float]
"""16 or 17 numbers in the segments' order, or a number for each of some segments."""

BOUNDS = (-1.28, -1.52, 1.28, 1.24)
DISC_BOUNDS = (-1, -1, 1, 1)
KEY_BOUNDS = (-0.7, -1.35, 0.7, -1.28)
TEXT_HEIGHT = 0.11
SMOOTH_PIXELS = 200
HATCH_STEP = 0.09
NEIGHBOURS = 16

# Fixed, so that a weak ventricle looks pale beside a healthy one.
LIMITS = {
    "longitudinal_percent": (-25.0, 25.0),
    "circumferential_percent": (-35.0, 35.0),
    "longitudinal_mid_percent": (-25.0, 25.0),
    "circumferential_mid_percent": (-25.0, 25.0),
    "longitudinal_epi_percent": (-25.0, 25.0),
    "circumferential_epi_percent": (-25.0, 25.0),
    "radial_percent": (-70.0, 70.0),
    "area_percent": (-50.0, 50.0),
    "confidence": (0.0, 1.0),
}

# Where the base, each border between levels and the apex lie: along the ventricle, and on the disc.
DEPTHS = (0.0, 1 / 3, 2 / 3, 1 - CAP_SHARE, 1.0)
RADII = (1.0, 0.73, 0.46, 0.17, 0.0)
_RING_OF = {"basal": 0, "mid": 1, "apical": 2, "apex": 3}
TERRITORY_LABEL_DEGREES = {"LAD": 135, "RCA": 225, "LCX": 315}


@dataclass(frozen=True, eq=False)
class BullseyeLayout:
    title: str
    segments: list[dict[str, Any]]
    """Each outline (``x``, ``y``) and ``fill``, and the ``part`` and ``value`` on hovering."""
    lines: list[PlotLine]
    labels: list[PlotLabel]
    key: Array
    """The pixels that fill ``KEY_BOUNDS``."""
    smooth: Array | None
    """The pixels that fill ``DISC_BOUNDS``, in place of the segments' fills."""


def bullseye_layout(
    values: SegmentValues,
    *,
    title: str = "",
    units: str = "",
    limits: tuple[float, float] | None = None,
    digits: int | None = None,
    walls: KnownWalls = "all",
    unreliable: Collection[int] = (),
    selected: Collection[int] = (),
    territories: bool = False,
    smooth: Floats | None = None,
) -> BullseyeLayout:
    """Lay out a bull's-eye. ``plots.bullseye.bullseye`` describes the options.

    ``smooth`` holds the ``known_samples`` that colour it in place of the segments' values.
    """
    numbers = by_segment(values)
    scale = ColourScale.for_values(numbers if smooth is None else smooth[2], limits)
    if digits is None:
        digits = int(np.clip(1 - np.floor(np.log10(max(-scale.low, scale.high))), 0, 3))
    cap = len(numbers) == APEX
    outlines = {segment: segment_outline(segment, cap=cap) for segment in SEGMENTS[: len(numbers)]}
    lines = [
        PlotLine(hatching(tuple(unreliable), cap=cap), INK, 1.0),
        PlotLine(joined(outlines.values()), MUTED, 1.0),
        PlotLine(joined(xy for each, xy in outlines.items() if each.number in selected), INK, 4.0),
    ]
    key, labels = scale.key(KEY_BOUNDS, units, 0.9 * TEXT_HEIGHT)
    labels += _wall_labels(walls)
    segments = []
    for segment, value, colour in zip(outlines, numbers, scale.colours(numbers), strict=True):
        number = f"{round(value, digits) + 0.0:.{digits}f}" if np.isfinite(value) else ""
        in_words = f"{number} {units}".strip() if number else "no value"
        in_words += " (unreliable)" if segment.number in unreliable else ""
        x, y = outlines[segment].T
        fill, part = to_hex(colour), segment_name(segment, walls)
        segments.append({"x": x, "y": y, "fill": fill, "part": part, "value": in_words})
        labels.append(PlotLabel(*segment_centre(segment), number, TEXT_HEIGHT, ink_on(colour)))
    if territories and walls == "all":
        lines.append(PlotLine(_territory_borders(cap), INK, 3.0))
        for artery, degrees in TERRITORY_LABEL_DEGREES.items():
            labels.append(PlotLabel(*_point(1.2, degrees), artery, TEXT_HEIGHT))
    disc = None if smooth is None else _smooth_disc(smooth, scale)
    return BullseyeLayout(title, segments, lines, labels, key, disc)


def measure_bullseye_layout(
    measures: Measures, key: str, *, phase: int | None = None, smooth: bool = False, **options: Any
) -> BullseyeLayout:
    """Lay out a measure's bull's-eye. ``plots.bullseye.measure_bullseye`` describes it."""
    if phase is None:
        require_columns([key], measures.segments.select_dtypes(float).columns)
        values = measures.segments[key].to_numpy()
    else:
        require_columns([key], list(measures.segment_curves))
        values = measures.segment_curves[key].values[phase]
    defaults: dict[str, Any] = {
        "title": describe(key).label,
        "units": describe(key).unit,
        "limits": LIMITS.get(key),
        "digits": 2 if key == "confidence" else None,
        "walls": known_walls(measures.walls_named, measures.handed),
        "unreliable": unreliable_segments(measures),
    }
    if smooth:
        require_columns([key], list(measures.maps))
        at = measures.maps[key].isel(phase=measures["es_phase"] if phase is None else phase)
        defaults["smooth"] = known_samples(at, at["depth"], at["degrees"])
    by_number = dict(zip(measures.segments["segment"], values, strict=True))
    return bullseye_layout(by_number, **defaults | options)


def by_segment(values: SegmentValues) -> Floats:
    """The 16 or 17 segments' values, with NaN for those that have none."""
    if isinstance(values, Mapping):
        if strangers := set(values) - set(range(1, APEX + 1)):
            raise InputError(f"Segments are numbered from 1 to 17, not {strangers.pop()!r}.")
        values = [values.get(segment.number, np.nan) for segment in SEGMENTS]
    numbers = np.asarray(values, dtype=float)
    if numbers.shape not in ((APEX - 1,), (APEX,)):
        raise InputError(f"A bull's-eye takes a row of 16 or 17 values, not {numbers.shape}.")
    return np.where(np.isfinite(numbers), numbers, np.nan)


def known_samples(values: ArrayLike, depth: ArrayLike, degrees: ArrayLike) -> Floats:
    """The depths, angles and values of the vertices that have a value, as three rows."""
    samples = np.array([depth, degrees, values], dtype=float)
    samples = samples[:, np.isfinite(samples).all(axis=0)]
    # Colours would be smeared across the disc from a single line or ring.
    if len(np.unique(segment_at(*samples[:2]))) < APEX - 1:
        raise InputError("A smooth bull's-eye needs values all over a 3-D surface.")
    return samples


def segment_under(x: ArrayLike, y: ArrayLike, *, cap: bool = True) -> Array:
    """The segment at a place on the bull's-eye, such as a click, or 0 beside it.

    Without a ``cap``, as in the 16-segment model, the apical segments meet at the centre.

    >>> int(segment_under(0, 0.9)), int(segment_under(-0.3, 0))
    (1, 14)
    """
    radius, degrees = np.hypot(x, y), np.degrees(np.arctan2(y, x))
    depth = np.interp(
        radius if cap else np.maximum(radius, RADII[2] - 0.01), RADII[::-1], DEPTHS[::-1]
    )
    return np.where(radius <= 1, segment_at(np.asarray(depth), np.asarray(degrees)), 0)


@cache
def segment_outline(segment: Segment, *, cap: bool = True) -> Floats:
    """A closed ``(point, 2)`` line."""
    outer, inner = _radii(segment)
    inner = inner if cap or segment.level != "apical" else 0.0
    degrees = np.arange(segment.start, segment.stop + 1, 5.0)
    if segment.number == APEX:
        return _polar(outer, degrees)
    return np.vstack(
        [_polar(outer, degrees), _polar(inner, degrees[::-1]), _polar(outer, degrees[:1])]
    )


def segment_centre(segment: Segment) -> tuple[float, float]:
    radius = 0.0 if segment.number == APEX else sum(_radii(segment)) / 2
    return _point(radius, (segment.start + segment.stop) / 2)


@lru_cache(maxsize=32)
def hatching(numbers: tuple[int, ...], *, cap: bool = True) -> Floats:
    """Diagonal strokes across some segments, which leave their values readable."""
    along, offset = np.meshgrid(np.arange(-1, 1, 0.005), np.arange(-1, 1, HATCH_STEP))
    xy = np.stack([along - offset, along + offset], axis=-1).reshape(-1, 2) / np.sqrt(2)
    under = segment_under(*xy.T, cap=cap)
    centres = np.array([segment_centre(segment) for segment in SEGMENTS])[under - 1]
    is_clear = np.hypot(*((xy - centres) / (1.25 * TEXT_HEIGHT, 0.75 * TEXT_HEIGHT)).T) > 1
    drawn = np.isin(under, list(numbers)) & is_clear
    runs = np.ma.clump_unmasked(np.ma.masked_array(under, ~drawn))
    return joined([xy[[run.start, run.stop - 1]] for run in runs])


def interpolate_scattered(places: Floats, values: Floats, pixels: Floats) -> Floats:
    """At each of ``pixels``, a weighted mean of the ``values`` at the nearest ``places``."""
    from scipy.spatial import KDTree

    distance, nearest = KDTree(places).query(pixels, k=NEIGHBOURS)
    # Weights that fade to nothing at the farthest neighbour leave no seams where neighbours change.
    weights = (1 - distance / (distance[..., -1:] + 1e-9)) ** 2 + 1e-9
    return (values[nearest] * weights).sum(axis=-1) / weights.sum(axis=-1)


def _radii(segment: Segment) -> tuple[float, float]:
    ring = _RING_OF[segment.level]
    return RADII[ring], RADII[ring + 1]


def _polar(radius: Floats | float, degrees: Floats | float) -> Floats:
    angle = np.radians(degrees)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


def _point(radius: float, degrees: float) -> tuple[float, float]:
    x, y = _polar(radius, degrees)
    return x, y


def _wall_labels(walls: KnownWalls) -> list[PlotLabel]:
    if walls == "none":
        return [PlotLabel(0, 1.12, "walls not identified", TEXT_HEIGHT, MUTED)]
    compass = {"anterior": (90, 0), "septal": (180, 90), "inferior": (270, 0), "lateral": (0, -90)}
    return [
        PlotLabel(*_point(1.11, degrees), wall_name(wall, walls), TEXT_HEIGHT, angle=turn)
        for wall, (degrees, turn) in compass.items()
    ]


def _territory_borders(cap: bool) -> Floats:
    """The borders between the coronary arteries' territories."""
    artery_of = np.array(["", *(segment.territory for segment in SEGMENTS)])
    outlines = [segment_outline(segment, cap=cap) for segment in SEGMENTS]
    edges = np.concatenate([np.stack([xy[:-1], xy[1:]], axis=1) for xy in outlines])
    sideways = 0.1 * (edges[:, 1] - edges[:, 0])[:, ::-1] * (1, -1)
    one, other = (
        artery_of[segment_under(*(edges.mean(axis=1) + step).T, cap=cap)]
        for step in (sideways, -sideways)
    )
    return joined(edges[one != other])


def _smooth_disc(samples: Floats, scale: ColourScale) -> Array:
    depth, degrees, values = samples
    vertices = _polar(np.interp(depth, DEPTHS, RADII), degrees)
    steps = (np.arange(SMOOTH_PIXELS) + 0.5) * 2 / SMOOTH_PIXELS - 1
    pixels = np.stack(np.meshgrid(steps, -steps), axis=-1)
    blended = interpolate_scattered(vertices, values, pixels)
    edge = (1 - np.linalg.norm(pixels, axis=-1)) * SMOOTH_PIXELS / 2
    opacity = (255 * np.clip(edge + 0.5, 0, 1)).astype(np.uint8)
    return np.dstack([scale.colours(blended), opacity])
