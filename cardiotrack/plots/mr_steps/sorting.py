"""Steps 1 and 2: what the study holds, and when each frame was taken."""

import holoviews as hv
import numpy as np

from cardiotrack.image.sequence import times_of
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.plots.chart import Chart, Series
from cardiotrack.plots.drawing import joined
from cardiotrack.plots.figure import plot
from cardiotrack.plots.mr_slices import positions_in
from cardiotrack.plots.mr_steps.panels import cine_series, cine_slices, in_rows, tagged_slices
from cardiotrack.plots.overlays import cut_drawing
from cardiotrack.plots.palette import ACCENT, SERIES


def views(analysis: MrAnalysis, phase: int = 0) -> hv.Layout:
    """The middle slice of each series, under the name that sorting gave it."""
    acquired, result = analysis.views, analysis.result
    slices = [*cine_slices(acquired, result), *tagged_slices(acquired, result)]
    return in_rows(cut_drawing(one.cut, one.grey(phase), {}) for one in slices)


def timing(analysis: MrAnalysis) -> hv.Overlay:
    """Each series' frames as dots, and a line through the moments that stand for each phase."""
    named = [(name, one, False) for name, one in cine_series(analysis.views).items()]
    named += [(f"Tagged {n}", s.sequence, True) for n, s in enumerate(analysis.views.tagged, 1)]
    is_timed = all(times_of(one) is not None for _, one, _ in named)
    frames, moments = [], []
    for place, (_, one, tagged) in enumerate(named):
        numbers = np.arange(len(one))
        times = one.coords["time_ms"].values if is_timed else numbers
        frames += [(place, time) for time in times]
        moments.append(np.interp(positions_in(one, analysis.result, tagged=tagged), numbers, times))
    dots = np.array(frames, dtype=float)
    links = joined([np.array(list(enumerate(phase))) for phase in np.transpose(moments)])
    chart = Chart(
        [
            Series(links[:, 0], links[:, 1], SERIES[1], "one phase"),
            Series(dots[:, 0], dots[:, 1], ACCENT, "a frame", "dots"),
        ],
        "",
        "Trigger time (ms)" if is_timed else "Frame",
        categories=tuple(name for name, _, _ in named),
    )
    return plot(chart, width=90 * max(len(named), 3), height=320)
