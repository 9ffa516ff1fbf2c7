"""Steps 6 and 7: the mitral valve's detection and tracking."""

import holoviews as hv
import numpy as np

from cardiotrack.arrays import Array, Points
from cardiotrack.messages import InputError
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.mr.valve import Valve
from cardiotrack.mr.valve_detection import ValveDetection
from cardiotrack.plots.cuts import Cut, to_grey
from cardiotrack.plots.drawing import Dots, Drawing, Line, Raster, Shape, joined
from cardiotrack.plots.mr_slices import VIEW_NAMES, slice_of
from cardiotrack.plots.mr_steps.panels import in_rows, or_end_systole
from cardiotrack.plots.overlays import cut_drawing
from cardiotrack.plots.palette import LINE_COLOURS, WARNING

_PAIRS_SHOWN = 40
_CHOSEN, _FAINT = LINE_COLOURS["endocardium"], LINE_COLOURS["epicardium"]


def valve_detection(analysis: MrAnalysis) -> hv.Layout:
    """Each view's search box as air, soft tissue and blood, and below it the best candidate pairs
    and the chosen one.
    """
    detections = _valve_of(analysis).detections
    classes = [
        _box((127 * found.tissue).astype(np.uint8), f"{VIEW_NAMES[view]}: tissue", [])
        for view, found in detections.items()
    ]
    pairs = [
        _box(to_grey(found.picture), f"{VIEW_NAMES[view]}: vote {found.margin:+.2f}", _pairs(found))
        for view, found in detections.items()
    ]
    return in_rows([*classes, *pairs], len(detections))


def valve_tracking(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """Each view's hinges and their paths over the cycle, and the valve's surface from the apex."""
    valve, phase = _valve_of(analysis), or_end_systole(phase, analysis.result)
    drawings = []
    for number, view in enumerate(valve.views):
        one = slice_of(analysis.alignment.views.long_axis[view], analysis.result, VIEW_NAMES[view])
        paths = one.cut.to_plane(valve.points[:, 2 * number : 2 * number + 2])
        extra: list[Shape] = [
            Line(joined(paths.swapaxes(0, 1)), WARNING),
            Line(paths[phase], _CHOSEN),
            Dots(paths[phase], _CHOSEN),
        ]
        drawings.append(cut_drawing(one.cut, one.grey(phase), {}, extra=extra))
    if len(valve.faces) and analysis.views.short_axis:
        one = slice_of(analysis.alignment.views.reference, analysis.result, "Valve surface")
        mesh = _mesh(one.cut, *valve.surface(phase))
        drawings.append(cut_drawing(one.cut, one.grey(phase), {}, extra=mesh))
    return in_rows(drawings)


def _valve_of(analysis: MrAnalysis) -> Valve:
    if analysis.valve is None:
        raise InputError("No valve was tracked: that needs a long-axis cine.")
    return analysis.valve


def _box(grey: Array, title: str, shapes: list[Shape]) -> Drawing:
    """A picture whose pixel (x, y) lies at (x, -y)."""
    rows, columns = grey.shape
    bounds = (-0.5, 0.5 - rows, columns - 0.5, 0.5)
    return Drawing([Raster(np.dstack([grey] * 3), bounds), *shapes], bounds, title)


def _pairs(found: ValveDetection) -> list[Shape]:
    best = found.candidates[np.argsort(found.scores)[-_PAIRS_SHOWN:]] * (1, -1)
    chosen = found.pair * (1, -1)
    return [Line(joined(best), _FAINT, 0.5), Line(chosen, _CHOSEN), Dots(chosen, _CHOSEN)]


def _mesh(cut: Cut, points: Points, faces: Array) -> list[Shape]:
    xy = cut.to_plane(points)
    return [Line(joined(xy[faces[:, [0, 1, 2, 0]]]), _CHOSEN), Dots(xy, _CHOSEN)]
