"""Turn what was dragged in the viewer into edits."""

from dataclasses import replace

import numpy as np

from cardiotrack.arrays import Points
from cardiotrack.messages import InputError
from cardiotrack.pipeline.review import pushed_clear
from cardiotrack.pipeline.review.edits import Edits
from cardiotrack.ui.explorer.display import SEPTUM, Display


def _points(numbers: list[float], count: int) -> Points:
    points = np.asarray(numbers, dtype=float)
    if points.shape != (3 * count,) or not np.isfinite(points).all():
        raise InputError("That edit does not fit the contour, and was left out.")
    return points.reshape(count, 3)


def dragged_outline(edits: Edits, shown: Display, name: str, phase: int, numbers: list) -> Edits:
    """At ED a drag changes the starting contour. At any other phase it is a correction."""
    dragged = _points(numbers, len(edits.contour.endo))
    if phase != edits.ed_phase:
        return edits.with_correction(phase, dragged)
    endo = shown.layers["endo"][phase]
    if "epi" not in shown.layers:
        return edits.with_layers(dragged, None)
    epi = shown.layers["epi"][phase]
    if name == "endo":
        return edits.with_layers(dragged, pushed_clear(epi, dragged, endo, outwards=True))
    return edits.with_layers(pushed_clear(endo, dragged, epi, outwards=False), dragged)


def dragged_mark(edits: Edits, shown: Display, name: str, numbers: list) -> Edits:
    """``name`` is the septum's, or the number of a valve point."""
    [point] = _points(numbers, 1)
    if name == SEPTUM:
        return edits.with_septum_towards(point)
    assert shown.hinges is not None
    hinges = shown.hinges[edits.ed_phase].copy()
    hinges[int(name)] = point
    return replace(edits, valve_points=hinges)
