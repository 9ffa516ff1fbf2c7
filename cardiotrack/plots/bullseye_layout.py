"""The AHA bull's-eye as a drawing: the view from the apex, on a disc of radius 1.

The base is outermost, anterior is at the top and the septum is on the left.
"""

from collections.abc import Collection, Mapping
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.anatomy.axes import APEX, CAP_SHARE, SEGMENTS, Segment, segment_at
from cardiotrack.arrays import Array, Floats
from cardiotrack.messages import InputError
from cardiotrack.plots.blending import blend
from cardiotrack.plots.drawing import Drawing, Line, Patch, Raster, Shape, Text, colour_bar, joined
from cardiotrack.plots.palette import INK, MUTED, ColourScale, ink_on, to_hex
from cardiotrack.plots.walls import KnownWalls, segment_name, wall_name

SegmentValues = ArrayLike | Mapping[int, float]
"""16 or 17 numbers in the segments' order, or a number for each of some segments."""

BOUNDS = (-1.28, -1.52, 1.28, 1.24)
TEXT_HEIGHT = 0.11
SMOOTH_PIXELS = 200
HATCH_STEP = 0.09

# Where the base, each border between levels and the apex lie: along the ventricle, and on the disc.
DEPTHS = (0.0, 1 / 3, 2 / 3, 1 - CAP_SHARE, 1.0)
RADII = (1.0, 0.73, 0.46, 0.17, 0.0)
_RING_OF = {"basal": 0, "mid": 1, "apical": 2, "apex": 3}
TERRITORY_LABEL_DEGREES = {"LAD": 135, "RCA": 225, "LCX": 315}


def bullseye_drawing(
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
) -> Drawing:
    """Lay out a bull's-eye. ``plots.bullseye.bullseye`` describes the options.

    ``smooth`` holds the ``known_samples`` that colour it in place of the segments' values.
    """
    numbers = by_segment(values)
    scale = ColourScale.for_values(numbers if smooth is None else smooth[2], limits)
    if digits is None:
        digits = int(np.clip(1 - np.floor(np.log10(max(-scale.low, scale.high))), 0, 3))
    shapes: list[Shape] = [] if smooth is None else [_smooth_raster(smooth, scale)]
    cap = len(numbers) == APEX
    outlines = {segment: segment_outline(segment, cap=cap) for segment in SEGMENTS[: len(numbers)]}
    shapes += [
        Line(hatching(unreliable, cap=cap), INK, 1.0),
        Line(joined(list(outlines.values())), MUTED, 1.0),
        Line(joined([xy for each, xy in outlines.items() if each.number in selected]), INK, 4.0),
    ]
    for segment, value, colour in zip(outlines, numbers, scale.colours(numbers), strict=True):
        number = f"{round(value, digits) + 0.0:.{digits}f}" if np.isfinite(value) else ""
        reading = f"{number} {units}".strip() if number else "no value"
        reading += " (unreliable)" if segment.number in unreliable else ""
        fill = to_hex(colour) if smooth is None else None
        shapes.append(Patch(outlines[segment], fill, segment_name(segment, walls), reading))
        shapes.append(Text(*segment_centre(segment), number, TEXT_HEIGHT, ink_on(colour)))
    shapes += _wall_labels(walls)
    shapes += _territories(cap) if territories and walls == "all" else []
    shapes += colour_bar(scale, (-0.7, -1.35, 0.7, -1.28), units, 0.9 * TEXT_HEIGHT)
    return Drawing(shapes, BOUNDS, title)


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


def hatching(numbers: Collection[int], *, cap: bool = True) -> Floats:
    """Diagonal strokes across some segments, which leave their values readable."""
    along, offset = np.meshgrid(np.arange(-1, 1, 0.005), np.arange(-1, 1, HATCH_STEP))
    xy = np.stack([along - offset, along + offset], axis=-1).reshape(-1, 2) / np.sqrt(2)
    under = segment_under(*xy.T, cap=cap)
    centres = np.array([segment_centre(segment) for segment in SEGMENTS])[under - 1]
    is_clear = np.hypot(*((xy - centres) / (1.25 * TEXT_HEIGHT, 0.75 * TEXT_HEIGHT)).T) > 1
    drawn = np.isin(under, list(numbers)) & is_clear
    runs = np.ma.clump_unmasked(np.ma.masked_array(under, ~drawn))
    return joined([xy[[run.start, run.stop - 1]] for run in runs])


def _radii(segment: Segment) -> tuple[float, float]:
    ring = _RING_OF[segment.level]
    return RADII[ring], RADII[ring + 1]


def _polar(radius: Floats | float, degrees: Floats | float) -> Floats:
    angle = np.radians(degrees)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


def _point(radius: float, degrees: float) -> tuple[float, float]:
    x, y = _polar(radius, degrees)
    return x, y


def _wall_labels(walls: KnownWalls) -> list[Text]:
    if walls == "none":
        return [Text(0, 1.12, "walls not identified", TEXT_HEIGHT, MUTED)]
    compass = {"anterior": (90, 0), "septal": (180, 90), "inferior": (270, 0), "lateral": (0, -90)}
    return [
        Text(*_point(1.11, degrees), wall_name(wall, walls), TEXT_HEIGHT, angle=turn)
        for wall, (degrees, turn) in compass.items()
    ]


def _territories(cap: bool) -> list[Shape]:
    """The borders between the coronary arteries' territories, and their names."""
    artery_of = np.array(["", *(segment.territory for segment in SEGMENTS)])
    outlines = [segment_outline(segment, cap=cap) for segment in SEGMENTS]
    edges = np.concatenate([np.stack([xy[:-1], xy[1:]], axis=1) for xy in outlines])
    sideways = 0.1 * (edges[:, 1] - edges[:, 0])[:, ::-1] * (1, -1)
    one, other = (
        artery_of[segment_under(*(edges.mean(axis=1) + step).T, cap=cap)]
        for step in (sideways, -sideways)
    )
    borders = edges[one != other]
    names = [
        Text(*_point(1.2, degrees), artery, TEXT_HEIGHT)
        for artery, degrees in TERRITORY_LABEL_DEGREES.items()
    ]
    return [Line(joined(borders), INK, 3.0), *names]


def _smooth_raster(samples: Floats, scale: ColourScale) -> Raster:
    depth, degrees, values = samples
    vertices = _polar(np.interp(depth, DEPTHS, RADII), degrees)
    steps = (np.arange(SMOOTH_PIXELS) + 0.5) * 2 / SMOOTH_PIXELS - 1
    pixels = np.stack(np.meshgrid(steps, -steps), axis=-1)
    blended = blend(vertices, values, pixels)
    edge = (1 - np.linalg.norm(pixels, axis=-1)) * SMOOTH_PIXELS / 2
    opacity = (255 * np.clip(edge + 0.5, 0, 1)).astype(np.uint8)
    return Raster(np.dstack([scale.colours(blended), opacity]), (-1, -1, 1, 1))
