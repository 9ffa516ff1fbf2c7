"""From sorted views and an ED contour to the valve in every phase."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from cardiotrack.anatomy.axes import VIEW_DEGREES, heart_frame, septum_from_patient_axes
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import CaseWarning, InputError
from cardiotrack.mr.timing import covers_cycle, frame_positions, frames_at
from cardiotrack.mr.valve.box import redraw, search_boxes
from cardiotrack.mr.valve.detection import DERIVED, detect
from cardiotrack.mr.valve.detector import Detector, default_detector
from cardiotrack.mr.valve.review import review_track
from cardiotrack.mr.valve.surface import Detection, Valve
from cardiotrack.mr.valve.tracking import Hinge, track_hinges
from cardiotrack.mr.views import Views

_SURE_MARGIN = 0.0
_SURE_CORRELATION = 0.5
_OFF_PLANE = 10.0  # In a box's pixels: a slice's thickness, and the shift that aligned it.


def find_valve(
    views: Views,
    contour: Contour,
    *,
    ed_phase: int,
    points: Points | None = None,
    detector: Detector | None = None,
) -> Valve | None:
    """Detect the mitral hinges at ED and track them, on the phases of the reference.

    ``points`` are ED hinges in any order, each of which replaces the detected one that it is
    nearest to. There is no valve without a long-axis view, or for a ring, which has no base.
    """
    cines = {name: views.long_axis[name] for name in VIEW_DEGREES if name in views.long_axis}
    if not cines or contour.template.geometry == "ring":
        if points is not None:
            raise InputError("Valve points need a long-axis cine and a contour with a base.")
        return None
    septum = septum_from_patient_axes(contour.endo) if contour.septum is None else contour.septum
    frame = heart_frame(contour.endo, septum)
    boxes = search_boxes({name: grid_of(cine) for name, cine in cines.items()}, frame)
    # Tracking runs at the finest of the views' frame rates, whatever the reference's.
    clock = max(cines.values(), key=len)
    whole = all(covers_cycle(series) is not False for series in (views.reference, *cines.values()))
    movies = {
        name: _movie(cine, boxes[name], _held(frame_positions(cine, clock, whole=whole)))
        for name, cine in cines.items()
    }
    reached = frame_positions(clock, views.reference, whole=whole)
    moments = _held(reached)
    ed_frame = round(moments[ed_phase]) % len(clock)
    pictures = {name: movie[ed_frame] for name, movie in movies.items()}
    detector = detector or default_detector()
    detections = detect(pictures, boxes, detector)
    start, is_given = _starting_pixels(detections, points)
    hinges = _hinges(movies, start, is_given, detector)
    track, correlations = track_hinges(hinges, ed_frame=ed_frame, closed=whole)
    offsets, margins = review_track(movies, track, detector, ed_frame=ed_frame)
    track = frames_at(track, moments)
    track += np.where(is_given[:, np.newaxis], start - track[ed_phase], offsets)
    warnings = list(_warnings(dict(zip(movies, margins, strict=True)), is_given, correlations))
    if np.isnan(reached).any():
        cause = "The long-axis views miss some phases, in which the valve was held still."
        warnings.append(CaseWarning("valve-lost", cause))
    return Valve(
        _to_lps(track, detections), ed_phase, -frame.towards_apex, detections, tuple(warnings)
    )


def _held(positions: Floats) -> Floats:
    """Frame positions in which each moment that a series misses takes the nearest that it has."""
    known = np.flatnonzero(np.isfinite(positions))
    if not len(known):
        raise InputError("The long-axis views share no moment of the cycle with the other series.")
    return np.interp(np.arange(len(positions)), known, positions[known])


def _movie(cine: xr.DataArray, box: Grid, positions: Floats) -> Floats:
    grid = grid_of(cine)
    return np.stack([redraw(frame, grid, box) for frame in frames_at(cine.values, positions)])


def _hinges(
    movies: Mapping[str, Floats], start: Floats, is_given: Array, detector: Detector
) -> list[Hinge]:
    """A user's point is followed by templates alone, since the detector may disagree with it."""
    return [
        Hinge(
            movies[view],
            side,
            at,
            None if given or (view, side) == DERIVED else detector[view].hinge,
        )
        for (view, side), at, given in zip(product(movies, (0, 1)), start, is_given, strict=True)
    ]


def _boxes_by_hinge(detections: Mapping[str, Detection]) -> list[Grid]:
    return [found.box for found in detections.values() for _ in range(2)]


def _to_lps(track: Floats, detections: Mapping[str, Detection]) -> Points:
    index = np.pad(track, [(0, 0), (0, 0), (0, 1)])
    boxes = _boxes_by_hinge(detections)
    return np.stack([box.to_lps(index[:, n]) for n, box in enumerate(boxes)], axis=1)


def _starting_pixels(
    detections: Mapping[str, Detection], points: Points | None
) -> tuple[Floats, Array]:
    """Each hinge's pixel at ED, and whether the user gave it."""
    start = np.concatenate([found.pair for found in detections.values()])
    is_given = np.zeros(len(start), bool)
    if points is None:
        return start, is_given
    if len(points) > len(start):
        raise InputError(
            f"There are {len(points)} valve points, but the long-axis views "
            f"({', '.join(detections)}) have only {len(start)} hinges."
        )
    boxes = _boxes_by_hinge(detections)
    index = np.stack([box.to_index(points) for box in boxes], axis=1)
    # A point's plane says which view it was put in, more surely than the detection near it does.
    costs = (3 * index[..., 2]) ** 2 + length(index[..., :2] - start) ** 2
    for point, hinge in zip(*linear_sum_assignment(costs), strict=True):
        *pixel, off_plane = index[point, hinge]
        inside = np.all((np.array(pixel) >= 0) & (pixel < boxes[hinge].size[:2]))
        if abs(off_plane) > _OFF_PLANE or not inside:
            raise InputError(
                f"Valve point {point + 1} is not near the ventricle's base in a long-axis view. "
                "Give up to two points a view, at ED, in LPS millimetres."
            )
        start[hinge], is_given[hinge] = pixel, True
    return start, is_given


def _warnings(
    margins: Mapping[str, float], is_given: Array, correlations: Floats
) -> Iterator[CaseWarning]:
    for n, (name, margin) in enumerate(margins.items()):
        hinges = slice(2 * n, 2 * n + 2)
        if margin < _SURE_MARGIN and not is_given[hinges].all():
            cause = f"The mitral valve was not found surely in the {name} view."
            yield CaseWarning("uncertain-valve", cause, "Check `valve_points`.")
        if correlations[:, hinges].mean(axis=0).min() < _SURE_CORRELATION:
            cause = f"The mitral valve could not be followed surely in the {name} view."
            yield CaseWarning("valve-lost", cause)
