"""Track the mitral valve in long-axis cine (paper, sections 4.3 and 4.4).

``find_valve`` detects the hinges at ED (``valve_detection``), follows them by template matching,
and corrects each track by detections in other phases. Pixels are those of each view's search box.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np
import scipy
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter, map_coordinates, shift
from scipy.spatial import Delaunay

from cardiotrack.anatomy.axes import VIEW_DEGREES, heart_frame, septum_from_patient_axes
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.vectors import across, any_perpendicular, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.cycle import covers_cycle
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.timing import frame_positions, frames_at
from cardiotrack.messages import CaseWarning, InputError
from cardiotrack.mr.valve_detection import (
    DERIVED,
    Cascade,
    ValveDetection,
    ValveDetector,
    choose_pairs,
    default_detector,
    detect,
    haar_features,
    hypotheses,
    resample_to_box,
    search_boxes,
)
from cardiotrack.segment.views import Views

_LEAST_MARGIN = 0.0
_LEAST_CORRELATION = 0.5
_OFF_PLANE = 10.0  # In a box's pixels: a slice's thickness, and the shift that aligned it.

_TEMPLATE, _SEARCH = 10, 9  # Half widths, in pixels of the search box.
_STEPS = np.arange(-_SEARCH, _SEARCH + 1)
_ED_SHARE = 0.2  # The ED template stops drift, and the last frame's follows changes of appearance.
_DEVIATION_COST = 0.004  # The correlation that a squared pixel away from the common step costs.
_VOTE_WEIGHT = 0.5  # The correlation that a unanimous vote of the classifier is worth.
_WINDOW = np.outer(*2 * [np.exp(-0.5 * (np.arange(-_TEMPLATE, _TEMPLATE + 1) / 6) ** 2)])
_WINDOW /= _WINDOW.sum()

_CHECKED_FRAMES = 8


@dataclass(frozen=True, eq=False)
class Valve:
    """The mitral hinges in every phase in LPS mm, and the surface that spans them."""

    points: Points
    """``(phase, hinge, 3)``: two hinges for each of ``views``, in the order of ``VIEW_DEGREES``."""
    ed_phase: int
    towards_base: Floats
    detections: Mapping[str, ValveDetection]
    warnings: tuple[CaseWarning, ...] = ()

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.detections)

    @property
    def doubts(self) -> tuple[str, ...]:
        """``warnings`` as sentences."""
        return tuple(map(str, self.warnings))

    def __repr__(self) -> str:
        codes = ", ".join(warning.code for warning in self.warnings) or "none"
        return f"<Valve in {', '.join(self.views)}: {len(self.points)} phases; warnings: {codes}>"

    @cached_property
    def faces(self) -> Array:
        """The Delaunay triangles of the hinges as seen along the long axis at ED.

        They hold for every phase. One view gives only a line, and so no triangle.
        """
        if len(self.views) < 2:
            return np.empty((0, 3), int)
        first = any_perpendicular(self.towards_base)
        plane = np.column_stack([first, np.cross(self.towards_base, first)])
        return Delaunay(self.points[self.ed_phase] @ plane, qhull_options="QJ").simplices

    def surface(self, phase: int) -> tuple[Points, Array]:
        """The vertices and triangles at a phase."""
        return self.points[phase], self.faces

    @property
    def samples(self) -> Points:
        """``(phase, sample, 3)``: the hinges, and the centre of each triangle."""
        return np.concatenate([self.points, self.points[:, self.faces].mean(axis=2)], axis=1)

    @property
    def normals(self) -> Floats:
        """``(phase, 3)``: the surface's mean unit normal, towards the atrium."""
        if not len(self.faces):
            return unit(across(self.towards_base, unit(self.points[:, 0] - self.points[:, 1])))
        first, second, third = np.moveaxis(self.points[:, self.faces], 2, 0)
        return unit(np.cross(second - first, third - first).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Hinge:
    """A point to follow through a ``(frame, y, x)`` movie of its search box."""

    movie: Floats
    side: int
    start: Floats
    cascade: Cascade | None
    """Its first layer's vote keeps the point from sliding along the wall."""

    def match(self, frame: int, ed_frame: int, last_frame: int, last: Floats) -> Floats:
        """The templates' correlation for each step (y, x) from the pixel ``last``."""
        area = _patch(self.movie[frame], last, _TEMPLATE + _SEARCH)
        at_ed = _patch(self.movie[ed_frame], self.start, _TEMPLATE)
        templates = np.stack([at_ed, _patch(self.movie[last_frame], last, _TEMPLATE)])
        return _correlate(area, templates) @ (_ED_SHARE, 1 - _ED_SHARE)

    def vote(self, frame: int, last: Floats) -> Floats | float:
        """The classifier's margin for each step, smoothed, since it varies from pixel to pixel."""
        if self.cascade is None:
            return 0.0
        image, steps = self.movie[frame], _STEPS[::2]
        nearest = np.rint(last).astype(int)
        pixels = nearest + np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        pixels = np.clip(pixels, 0, np.subtract(image.shape[::-1], 1))
        margins = self.cascade.hinge.margin(haar_features(image, pixels, self.side))
        coarse = gaussian_filter(margins.reshape(len(steps), -1), 0.6, mode="nearest")
        at = np.indices((len(_STEPS),) * 2) + (last - nearest)[::-1, np.newaxis, np.newaxis]
        return map_coordinates(coarse, at / 2, order=2, mode="nearest")


def find_valve(
    views: Views,
    contour: Contour,
    *,
    ed_phase: int,
    points: Points | None = None,
    detector: ValveDetector | None = None,
) -> Valve | None:
    """Detect the mitral hinges at ED and track them, on the phases of ``views.reference``.

    Parameters
    ----------
    views
        The study, from ``sort_study``.
    contour, ed_phase
        The ventricle at end-diastole, whose base sets where to search, and its phase from 0.
    points
        ``(point, 3)`` hinges at ED in LPS mm, in any order. Each replaces the nearest detected one.
    detector
        A trained detector, in place of the shipped one.

    Returns
    -------
    The valve. None without a long-axis view, or for a short-axis ring, which has no base.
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
    finest = max(cines.values(), key=len)
    whole = all(covers_cycle(series) is not False for series in (views.reference, *cines.values()))
    movies = {
        name: _movie(cine, boxes[name], _filled(frame_positions(cine, finest, whole=whole)))
        for name, cine in cines.items()
    }
    reached = frame_positions(finest, views.reference, whole=whole)
    moments = _filled(reached)
    ed_frame = round(moments[ed_phase]) % len(finest)
    images = {name: movie[ed_frame] for name, movie in movies.items()}
    detector = detector or default_detector()
    detections = detect(images, boxes, detector)
    box_of_hinge = [box for box in boxes.values() for _ in range(2)]
    start = np.concatenate([found.pair for found in detections.values()])
    is_given = np.zeros(len(start), bool)
    if points is not None:
        chosen, pixels = _given_pixels(points, start, box_of_hinge, list(boxes))
        start[chosen], is_given[chosen] = pixels, True
    # A user's point is followed by templates alone, since the detector may disagree with it.
    hinges = [
        Hinge(movies[view], side, at, None if given or (view, side) == DERIVED else detector[view])
        for (view, side), at, given in zip(product(movies, (0, 1)), start, is_given, strict=True)
    ]
    track, correlations = track_hinges(hinges, ed_frame=ed_frame, closed=whole)
    offsets, margins = detection_offsets(movies, track, detector, ed_frame=ed_frame)
    track = frames_at(track, moments)
    track += np.where(is_given[:, np.newaxis], start - track[ed_phase], offsets)
    warnings = list(_warnings(dict(zip(movies, margins, strict=True)), is_given, correlations))
    if np.isnan(reached).any():
        cause = "The long-axis views miss some phases, in which the valve was held still."
        warnings.append(CaseWarning("valve-lost", cause))
    index = np.pad(track, [(0, 0), (0, 0), (0, 1)])
    in_lps = np.stack([box.to_lps(index[:, n]) for n, box in enumerate(box_of_hinge)], axis=1)
    return Valve(in_lps, ed_phase, -frame.towards_apex, detections, tuple(warnings))


def _filled(positions: Floats) -> Floats:
    """Frame positions in which each moment that a series misses takes the nearest that it has."""
    known = np.flatnonzero(np.isfinite(positions))
    if not len(known):
        raise InputError("The long-axis views share no moment of the cycle with the other series.")
    return np.interp(np.arange(len(positions)), known, positions[known])


def _movie(cine: xr.DataArray, box: Grid, positions: Floats) -> Floats:
    grid = grid_of(cine)
    return np.stack(
        [resample_to_box(frame, grid, box) for frame in frames_at(cine.values, positions)]
    )


def _given_pixels(
    points: Points, detected: Floats, boxes: Sequence[Grid], views: Sequence[str]
) -> tuple[Array, Floats]:
    """Which hinge each of a user's points stands for, and its pixel in that hinge's box."""
    if len(points) > len(detected):
        raise InputError(
            f"There are {len(points)} valve points, but the long-axis views "
            f"({', '.join(views)}) have only {len(detected)} hinges."
        )
    index = np.stack([box.to_index(points) for box in boxes], axis=1)
    # A point's plane says which view it was put in, more surely than the detection near it does.
    costs = (3 * index[..., 2]) ** 2 + length(index[..., :2] - detected) ** 2
    numbers, hinges = scipy.optimize.linear_sum_assignment(costs)
    pixels, off_plane = index[numbers, hinges, :2], abs(index[numbers, hinges, 2])
    is_inside = np.all((pixels >= 0) & (pixels < boxes[0].size[:2]), axis=1)
    for number in np.flatnonzero((off_plane > _OFF_PLANE) | ~is_inside):
        raise InputError(
            f"Valve point {number + 1} is not near the ventricle's base in a long-axis view. "
            "Give up to two points a view, at ED, in LPS millimetres."
        )
    return hinges, pixels


def _warnings(
    margins: Mapping[str, float], is_given: Array, correlations: Floats
) -> Iterator[CaseWarning]:
    for n, (name, margin) in enumerate(margins.items()):
        hinges = slice(2 * n, 2 * n + 2)
        if margin < _LEAST_MARGIN and not is_given[hinges].all():
            cause = f"The mitral valve was not found surely in the {name} view."
            yield CaseWarning("uncertain-valve", cause, "Check `valve_points`.")
        if correlations[:, hinges].mean(axis=0).min() < _LEAST_CORRELATION:
            cause = f"The mitral valve could not be followed surely in the {name} view."
            yield CaseWarning("valve-lost", cause)


def track_hinges(hinges: Sequence[Hinge], *, ed_frame: int, closed: bool) -> tuple[Floats, Floats]:
    """Each hinge's pixel ``(frame, hinge, 2)``, and how well its templates matched there.

    The hinges are followed both ways from ED. In a ``closed`` cycle both ways go all round, and
    each counts most where it has come least far.
    """
    count = len(hinges[0].movie)
    found, weights = np.zeros((count, len(hinges), 3)), np.zeros((count, 1, 1))
    for direction, remaining in ((1, count - ed_frame), (-1, ed_frame + 1)):
        steps = np.arange(count if closed else remaining)
        order = (ed_frame + direction * steps) % count
        weight = (count - steps)[:, np.newaxis, np.newaxis] ** 2
        found[order] += weight * np.dstack(_follow(hinges, order))
        weights[order] += weight
    found /= weights
    return found[..., :2], found[..., 2]


def _follow(hinges: Sequence[Hinge], order: Array) -> tuple[Floats, Floats]:
    track, correlations = [np.array([hinge.start for hinge in hinges])], [np.ones(len(hinges))]
    for last_frame, frame in pairwise(order):
        lasts = list(zip(hinges, track[-1], strict=True))
        matches = np.array([hinge.match(frame, order[0], last_frame, at) for hinge, at in lasts])
        scores = matches - _DEVIATION_COST * _STEPS**2
        for score, (hinge, at) in zip(scores, lasts, strict=True):
            score += _VOTE_WEIGHT * hinge.vote(frame, at)
        # The ring moves mainly along the long axis, and as one: the hinges agree on that step.
        common = _STEPS[scores.max(axis=2).sum(axis=0).argmax()]
        scores -= _DEVIATION_COST * (_STEPS[:, np.newaxis] - common) ** 2
        track.append(track[-1] + [_peak(score) for score in scores])
        best = scores.reshape(len(hinges), -1).argmax(axis=1)
        correlations.append(matches.reshape(len(hinges), -1)[np.arange(len(hinges)), best])
    return np.array(track), np.array(correlations)


def _patch(image: Floats, centre: Floats, half_width: int) -> Floats:
    offsets = np.indices((2 * half_width + 1,) * 2) - half_width
    at = offsets + centre[::-1, np.newaxis, np.newaxis]
    return map_coordinates(image, at, order=1, mode="nearest")


def _correlate(area: Floats, templates: Floats) -> Floats:
    """The normalised cross-correlation by ``(y, x, template)``, weighted to the middle."""
    weights, flat = _WINDOW.ravel(), templates.reshape(len(templates), -1)
    flat = flat - (flat @ weights)[:, np.newaxis]
    windows = sliding_window_view(area.astype(float), _WINDOW.shape).reshape(-1, weights.size)
    variance = windows**2 @ weights - (windows @ weights) ** 2
    spread = np.sqrt(np.maximum(np.outer(variance, flat**2 @ weights), 1e-12))
    return (windows @ (weights * flat).T / spread).reshape(len(_STEPS), len(_STEPS), -1)


def _peak(score: Floats) -> Floats:
    """The step (x, y) with the highest score, refined by a parabola on each axis."""
    y, x = np.add(np.unravel_index(score[1:-1, 1:-1].argmax(), np.subtract(score.shape, 2)), 1)
    before, after = score[[y, y - 1], [x - 1, x]], score[[y, y + 1], [x + 1, x]]
    curvature = np.maximum(2 * score[y, x] - before - after, 1e-9)
    return _STEPS[[x, y]] + np.clip((after - before) / (2 * curvature), -1, 1)


def detection_offsets(
    movies: Mapping[str, Floats], track: Floats, detector: ValveDetector, *, ed_frame: int
) -> tuple[Floats, Floats]:
    """Each hinge's median offset from its track to its detections, and each view's mean margin.

    At ED the leaflets are closing and hardly show, so it is the hardest phase to detect in.
    Tracking keeps whatever offset the ED detection had, and the other phases can measure it.
    """
    frames = np.unique(
        (ed_frame + np.arange(_CHECKED_FRAMES) * len(track) // _CHECKED_FRAMES) % len(track)
    )

    def check(frame: int) -> tuple[Floats, Sequence[float]]:
        # The prior on position holds at ED, so the ring's descent is taken out of the images.
        descent = np.rint((track[frame] - track[ed_frame])[:, 1].mean())
        pictures = {
            view: shift(movie[frame], (-descent, 0), order=0, mode="nearest")
            for view, movie in movies.items()
        }
        chosen = choose_pairs({v: hypotheses(one, v, detector[v]) for v, one in pictures.items()})
        pairs, votes = zip(*chosen.values(), strict=True)
        return np.concatenate(pairs) + np.array([0, descent]) - track[frame], votes

    offsets, margins = zip(*map_tasks(check, frames), strict=True)
    return np.median(offsets, axis=0), np.mean(margins, axis=0)
