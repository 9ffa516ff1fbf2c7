"""The AHA bull's-eye."""

from typing import Any

import holoviews as hv
import pandas as pd
from numpy.typing import ArrayLike

from cardiotrack.anatomy.axes import segment_at
from cardiotrack.measures.measure import Measures
from cardiotrack.plots.bullseye_layout import SegmentValues, bullseye_drawing, known_samples
from cardiotrack.plots.figure import draw
from cardiotrack.plots.measure_views import measure_bullseye_drawing


def bullseye(values: SegmentValues, *, width: int = 320, **options: Any) -> hv.Overlay:
    """A bull's-eye of 16 or 17 values, or of ``{segment: value}``. Missing segments are grey.

    The options are:

    - ``title`` and ``units``; ``digits``, the decimals shown; ``limits`` of the colour scale.
    - ``walls``: which may be named, "all" (the default), "septum" or "none".
    - ``unreliable`` segments, which are hatched, and ``selected`` ones, which are outlined.
    - ``territories``: whether to mark what each coronary artery feeds, if all walls are known.

    >>> figure = bullseye(range(1, 18), title="Segment numbers", territories=True)
    """
    return draw(bullseye_drawing(values, **options), width=width)


def smooth_bullseye(
    values: ArrayLike, depth: ArrayLike, degrees: ArrayLike, *, width: int = 320, **options: Any
) -> hv.Overlay:
    """A bull's-eye of one value a vertex, labelled with each segment's mean. NaN is left out.

    ``depth`` and ``degrees`` place the vertices, as ``anatomy.aha.bullseye_coordinates`` gives
    them. The options are those of ``bullseye``.
    """
    samples = known_samples(values, depth, degrees)
    means = pd.Series(samples[2]).groupby(segment_at(*samples[:2])).mean().to_dict()
    return draw(bullseye_drawing(means, smooth=samples, **options), width=width)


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

    The title, units, wall names and hatching follow from the measures. ``options`` are those of
    ``bullseye``, and replace them.
    """
    drawing = measure_bullseye_drawing(measures, key, phase=phase, smooth=smooth, **options)
    return draw(drawing, width=width)
