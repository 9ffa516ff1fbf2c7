"""The AHA bull's-eye."""

from typing import Any

import holoviews as hv
import pandas as pd
from numpy.typing import ArrayLike

from cardiotrack.anatomy.axes import segment_at
from cardiotrack.measures.measure import Measures
from cardiotrack.plots.bullseye_layout import (
    BOUNDS,
    DISC_BOUNDS,
    KEY_BOUNDS,
    BullseyeLayout,
    SegmentValues,
    bullseye_layout,
    known_samples,
    measure_bullseye_layout,
)
from cardiotrack.plots.elements import as_picture, line_elements


def bullseye(values: SegmentValues, *, width: int = 320, **options: Any) -> hv.Overlay:
    """A bull's-eye of 16 or 17 values, or of ``{segment: value}``. Missing segments are grey.

    ``width`` is in pixels. The options are:

    - ``title`` and ``units``; ``digits``, the decimals shown; ``limits`` of the colour scale.
    - ``walls``: which may be named, "all" (the default), "septum" or "none".
    - ``unreliable`` segments, which are hatched, and ``selected`` ones, which are outlined.
    - ``territories``: whether to mark what each coronary artery feeds, if all walls are known.

    >>> figure = bullseye(range(1, 18), title="Segment numbers", territories=True)
    """
    return bullseye_figure(bullseye_layout(values, **options), width)


def smooth_bullseye(
    values: ArrayLike, depth: ArrayLike, degrees: ArrayLike, *, width: int = 320, **options: Any
) -> hv.Overlay:
    """A bull's-eye of one value a vertex, labelled with each segment's mean. NaN is left out.

    ``depth`` and ``degrees`` place the vertices, as ``ct.bullseye_coordinates`` gives them.
    ``width`` and the options are those of ``bullseye``.
    """
    samples = known_samples(values, depth, degrees)
    means = pd.Series(samples[2]).groupby(segment_at(*samples[:2])).mean().to_dict()
    return bullseye_figure(bullseye_layout(means, smooth=samples, **options), width)


def measure_bullseye(
    measures: Measures,
    key: str = "longitudinal_percent",
    *,
    phase: int | None = None,
    smooth: bool = False,
    width: int = 320,
    **options: Any,
) -> hv.Overlay:
    """A column of ``measures.segments``, or that measure at ``phase``, by segment or by vertex.

    ``key`` names the column, whose strains are those at end-systole. ``smooth`` colours each
    vertex of a 3-D surface. The title, units, wall names and hatching follow from the measures.
    ``width`` and the ``options`` are those of ``bullseye``, and replace them.

    >>> measure_bullseye(measures, "circumferential_percent", smooth=True)  # doctest: +SKIP
    """
    layout = measure_bullseye_layout(measures, key, phase=phase, smooth=smooth, **options)
    return bullseye_figure(layout, width)


def bullseye_figure(layout: BullseyeLayout, width: int) -> hv.Overlay:
    layers = [hv.RGB(layout.key, bounds=KEY_BOUNDS)]
    if layout.smooth is not None:
        layers.append(hv.RGB(layout.smooth, bounds=DISC_BOUNDS))
    segments = hv.Polygons(layout.segments, vdims=["fill", "part", "value"]).opts(
        color="fill",
        alpha=float(layout.smooth is None),
        line_width=0,
        hover_tooltips="@part: <b>@value</b>",
    )
    layers += [segments, *line_elements(line for line in layout.lines if len(line.xy))]
    return as_picture(layers, BOUNDS, layout.labels, title=layout.title, width=width)
