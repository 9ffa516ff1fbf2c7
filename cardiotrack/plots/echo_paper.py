"""Our versions of the echo paper's figures 2 to 6. Figure 7 is ``charts.agreement_plots``.

Figures 5 and 6 take a table with a row for each case, method and phase, and the columns ``method``,
``cycle_fraction`` (0 at ED), ``surface_mm``, ``volume_ml`` and ``true_volume_ml``.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.geometry import distance_to_contour, enclosed_volume
from cardiotrack.arrays import Points
from cardiotrack.echo.motion_model import MotionModel
from cardiotrack.plots.bullseye import bullseye, surface
from cardiotrack.plots.bullseye_layout import SegmentValues, by_segment
from cardiotrack.plots.cuts import cuts_of
from cardiotrack.plots.elements import as_chart, line_element, side_by_side
from cardiotrack.plots.images import CutViewer
from cardiotrack.plots.style import ColourScale, KnownWalls, named_lines

SD_SHOWN = 3
CYCLE_STEPS = 20
CYCLE_LABEL = "Time from ED (% of cycle)"


def motion_modes(model: MotionModel) -> hv.Layout:
    """Figure 2: the first, second and last mode at end-systole, at -3, 0 and +3 SD.

    The colour is the distance from the mean beat's surface.
    """
    mean = model.trajectory(np.zeros(0))
    es, frame, count = enclosed_volume(mean).argmin(), heart_frame(mean[0]), len(model.variances)
    shapes = {}
    for mode in sorted({0, min(1, count - 1), count - 1}):
        name = f"Mode {mode + 1} ({model.variance_shares[mode]:.1%})"
        for weight, words in ((-SD_SHOWN, "-3 SD"), (0, "mean"), (SD_SHOWN, "+3 SD")):
            shapes[f"{name}, {words}"] = model.trajectory(weight * np.eye(count)[mode])[es]
    apart = {title: distance_to_contour(shape, mean[es]) for title, shape in shapes.items()}
    limits = 0.0, ColourScale.for_values(list(apart.values())).high
    return side_by_side(
        surface(shape, apart[title], frame=frame, title=title, units="mm", limits=limits, width=260)
        for title, shape in shapes.items()
    )


def tracked_contours(
    sequence: xr.DataArray, result: xr.Dataset, tracks: Mapping[str, Points], phases: Sequence[int]
) -> hv.Layout:
    """Figure 3: named ``(phase, vertex, 3)`` tracks in the 2-chamber cut, or a 2-D view's own."""
    viewer = CutViewer(sequence, result, cuts=cuts_of(result)[:2][-1:], width=340)
    return side_by_side(viewer.show(n, tracks)[0].opts(title=f"Phase {n}") for n in phases)


def error_bullseyes(errors: Mapping[str, SegmentValues], *, walls: KnownWalls = "all") -> hv.Layout:
    """Figure 4: each method's mean surface error by segment, in mm, on one colour scale."""
    limits = 0.0, ColourScale.for_values([by_segment(values) for values in errors.values()]).high
    return side_by_side(
        [
            bullseye(values, title=method, units="mm", limits=limits, walls=walls, width=300)
            for method, values in errors.items()
        ],
        columns=4,
    )


def volume_over_cycle(table: pd.DataFrame, method: str) -> hv.Overlay:
    """Figure 5: the true and one method's volume, as the cohort's mean and SD."""
    rows = table[table["method"] == method]
    volumes = {"truth": rows["true_volume_ml"], method: rows["volume_ml"]}
    return _mean_and_sd(
        rows, volumes, ylabel="Volume (mL)", title="Mean ± SD", width=440, height=280
    )


def errors_over_cycle(table: pd.DataFrame, method: str) -> hv.Layout:
    """Figure 6: one method's surface and volume errors, as the cohort's mean and SD."""
    rows = table[table["method"] == method]
    signed = rows["volume_ml"] - rows["true_volume_ml"]
    errors = {
        "Surface error (mm)": rows["surface_mm"],
        "Volume error (mL)": signed,
        "Absolute volume error (mL)": signed.abs(),
    }
    title = f"{method}, mean ± SD"
    return side_by_side(
        _mean_and_sd(rows, {method: values}, ylabel=label, title=title, width=280, height=240)
        for label, values in errors.items()
    )


def _mean_and_sd(rows: pd.DataFrame, values: dict[str, pd.Series], **options: Any) -> hv.Overlay:
    """Cases differ in their number of phases, so these are gathered in steps of the cycle."""
    groups = pd.DataFrame(values).groupby((rows["cycle_fraction"] * CYCLE_STEPS).round())
    means, sds = groups.mean(), groups.std().fillna(0)
    percent = 100 * means.index.to_numpy() / CYCLE_STEPS
    lines = named_lines({name: np.c_[percent, means[name]] for name in values})
    bands = [
        hv.Spread(np.c_[line.xy, sds[name]]).opts(color=line.colour, alpha=0.18, line_width=0)
        for line, name in zip(lines, values, strict=True)
    ]
    layers = [*bands, *map(line_element, lines)]
    return as_chart(layers, xlabel=CYCLE_LABEL, padding=(0.04, 0.08), **options)
