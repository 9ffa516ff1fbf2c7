"""Curves over the heartbeat."""

from collections.abc import Collection, Mapping

import holoviews as hv

from cardiotrack.measures.measure import Measures
from cardiotrack.plots.figure import plot
from cardiotrack.plots.measure_views import (
    axis_label,
    global_chart,
    segment_chart,
    size_key,
    timed_chart,
)


def curves(measures: Measures, *keys: str, title: str = "", **size: int) -> hv.Overlay:
    """Columns of ``measures.curves`` that share a unit; by default the cavity's volume.

    ``size`` is a ``width`` and a ``height`` in pixels, here and below.
    """
    return plot(global_chart(measures, keys or [size_key(measures)], title=title), **size)


def segment_curves(
    measures: Measures,
    key: str = "longitudinal_percent",
    *,
    segments: Collection[int] = (),
    **size: int,
) -> hv.Overlay:
    """A curve for each of ``segments``, or for all. Unreliable segments are dashed."""
    return plot(segment_chart(measures, key, segments), **size)


def compared_curves(
    measures: Mapping[str, Measures], key: str = "volume_ml", *, title: str = "", **size: int
) -> hv.Overlay:
    """One curve from each of several named analyses of a sequence. The first marks ED and ES."""
    lines = {name: each.curves[key] for name, each in measures.items()}
    return plot(
        timed_chart(next(iter(measures.values())), lines, axis_label(key), title=title), **size
    )
