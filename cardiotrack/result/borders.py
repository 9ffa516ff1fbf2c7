"""Join a track with the borders that were segmented in every phase.

Segmentation says where the wall is, and tracking says which tissue is where. So the wall moves only
along its normals, and along the long axis as far as the mitral hinges ask. In each phase a
non-rigid iterative closest point finds the gap to the borders. Its change since ED is the tracker's
error, which is smoothed in time and removed. The gap at ED itself stays: it is the contour's own
border convention.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.axes import long_axis
from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.geometry import (
    cavity_size,
    outward_normals,
    ventricle_size,
    with_valve_on_rim,
)
from cardiotrack.anatomy.vectors import dot, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.result.corrections import with_layers

# Lengths are shares of the wall's root-mean-square radius, which is 36 mm in an adult.
_WALL_WIDTHS = (0.6, 0.3, 0.17, 0.17)
_RIM_WIDTHS = (1.5, 0.3)
"""The Gaussian kernels that spread the gaps over the wall and around the rim, coarse to fine."""
_OUTLIER = 0.3
"""A border point so far from the wall has half its weight."""
_OTHER_BORDER = 0.25
"""A gap this wide at ED is no convention: the contour and the segmentation mean different walls."""
_THINNEST = 0.4
"""The least share of its thickness at ED that the wall keeps."""
_LEAST_SUPPORT = 0.03
_SMOOTHING_TIME = 0.04
"""As a share of the sequence."""


@dataclass(frozen=True, eq=False)
class Border:
    """Points on one border, from any phases and planes. Each array has a row a point."""

    phases: Array
    points: Points
    normals: Floats
    """Outward unit vectors, within the point's own plane."""
    weights: Floats
    """The mm of border that a point stands for, times its certainty from 0 to 1. A hinge's is its
    certainty alone."""


class Borders(NamedTuple):
    """What one segmentation shows. Only long-axis planes have hinges."""

    endo: Border
    epi: Border
    hinges: Border

    def moved(self, move: Callable[[Points], Points]) -> "Borders":
        """The borders after a nearly rigid map, such as that from acquired to aligned slices."""
        return Borders(*(replace(one, points=move(one.points)) for one in self))


@serial_algebra
def follow_borders(
    result: xr.Dataset,
    seen: Iterable[Borders],
    *,
    tracker_weight: Floats | float = 0.05,
    tolerance: float = 0.0,
    sizes: Floats | None = None,
) -> xr.Dataset:
    """Move a result's wall onto segmented borders.

    The borders lie in the tracked frame and count the result's phases. ``tracker_weight``, one
    number or one a vertex, is what the track counts for beside a certain border. Gaps within
    ``tolerance``, a share of the wall's radius, are taken for the segmentation's own error.
    ``sizes`` are each phase's ``cavity_size``, where the segmentation measures that by itself.

    The result gains ``tracked_size`` and ``segmented_size``: the ``cavity_size`` of each alone.
    """
    tracked, ed_phase = result["positions"].values, int(result.attrs["ed_phase"])
    is_cycle = bool(result.attrs["full_cycle"])
    endo_border, epi_border, hinges = map(_concatenate, zip(*seen, strict=True))

    def smooth(gaps: Floats, certainty: Floats) -> Floats:
        # Breiman's non-negative garrote, which unlike a soft threshold leaves a wide gap whole.
        noise = tolerance * float(ventricle_size(tracked[ed_phase]))
        gaps = gaps * np.maximum(1 - noise**2 / (gaps**2 + 1e-12), 0)
        return _smooth_in_time(gaps, certainty, tracker_weight, ed_phase, is_cycle=is_cycle)

    slide = raw_slide = np.zeros_like(tracked)
    if len(hinges.points) and template_of(tracked).geometry != "ring":
        along, gaps, certainty = _rim_gaps(tracked, hinges, ed_phase)
        slide, raw_slide = smooth(gaps, certainty)[..., None] * along, gaps[..., None] * along
    normals, gaps, certainty = _wall_gaps(tracked + slide, endo_border, ed_phase)
    segmented = _with_valve(tracked + raw_slide + gaps[..., None] * normals, tracked)
    endo = _with_valve(tracked + slide + smooth(gaps, certainty)[..., None] * normals, tracked)
    if sizes is not None:
        endo = segmented = _with_sizes(endo, sizes)
    layers = {"positions": endo}

    if "epi_positions" in result:
        before = result["epi_positions"].values
        carried = before + endo - tracked
        normals, gaps, certainty = _wall_gaps(carried, epi_border, ed_phase)
        thickness = dot(carried - endo, normals)
        least = np.minimum(_THINNEST * thickness[ed_phase] - thickness, 0)
        shifts = np.maximum(smooth(gaps, certainty), least)
        layers["epi_positions"] = _with_valve(carried + shifts[..., None] * normals, before)

    return with_layers(result, layers).assign(
        tracked_size=("phase", cavity_size(tracked)),
        segmented_size=("phase", cavity_size(segmented)),
    )


def _concatenate(borders: Iterable[Border]) -> Border:
    return Border(*map(np.concatenate, zip(*(vars(one).values() for one in borders), strict=True)))


def _with_valve(moved: Points, before: Points) -> Points:
    """The cap across the valve moves as far as the rim has moved."""
    still = np.zeros_like(before[0])
    return before + with_valve_on_rim(moved - before, still)


def _with_sizes(positions: Points, sizes: Floats) -> Points:
    """Each phase scaled about its long axis, by the little that gives it its size."""
    base, apex = (end[:, np.newaxis] for end in long_axis(positions))
    along = unit(base - apex)
    radial = positions - apex - dot(positions - apex, along)[..., np.newaxis] * along
    return positions + (np.sqrt(sizes / cavity_size(positions)) - 1)[:, None, None] * radial


def _wall_gaps(positions: Points, border: Border, ed_phase: int) -> tuple[Floats, Floats, Floats]:
    """The normals, and by ``(phase, vertex)`` the gap's change since ED and its certainty."""
    normals, wall = outward_normals(positions), template_of(positions).is_wall
    radius = float(ventricle_size(positions[ed_phase]))
    gaps, certainty = np.zeros((2, *positions.shape[:2]))
    gaps[:, wall], certainty[:, wall] = _closest_point_gaps(
        positions[:, wall], normals[:, wall], border, ed_phase, radius, _WALL_WIDTHS, is_line=True
    )
    return normals, gaps, certainty


def _rim_gaps(positions: Points, hinges: Border, ed_phase: int) -> tuple[Floats, Floats, Floats]:
    """As ``_wall_gaps``, along the long axis. The rim's gap fades evenly towards the apex."""
    template = template_of(positions)
    base, apex = long_axis(positions)
    along, rim = unit(base - apex)[:, np.newaxis], positions[:, template.rim]
    radius = float(ventricle_size(positions[ed_phase]))
    at_rim, rim_certainty = _closest_point_gaps(
        rim, np.broadcast_to(along, rim.shape), hinges, ed_phase, radius, _RIM_WIDTHS, is_line=False
    )
    gaps, certainty = np.zeros((2, *positions.shape[:2]))
    heights = np.linspace(0, 1, template.meridians.shape[1])
    gaps[:, template.meridians] = at_rim[..., np.newaxis] * heights
    certainty[:, template.meridians] = rim_certainty[..., np.newaxis]
    return along, gaps, certainty


def _closest_point_gaps(
    positions: Points,
    directions: Floats,
    border: Border,
    ed_phase: int,
    radius: float,
    widths: tuple[float, ...],
    *,
    is_line: bool,
) -> tuple[Floats, Floats]:
    """How much further than at ED each vertex must go along its direction to meet the border.

    Each step gives every point's gap to its nearest vertex, and averages those by normalised
    convolution. The support is 1 where one certain line, or else one point, meets a vertex.
    """
    phases, count = positions.shape[:2]
    squares = cdist(positions[ed_phase], positions[ed_phase], "sqeuclidean").astype(np.float32)
    in_phase = [np.flatnonzero(border.phases == phase) for phase in range(phases)]
    points = [border.points[rows] for rows in in_phase]
    gaps, supports = np.zeros((phases, count)), []
    nearest = np.zeros(len(border.points), int)
    for width in radius * np.array(widths):
        moved = positions + gaps[..., np.newaxis] * directions
        found = map_tasks(_nearest_vertices, zip(moved, points, strict=True))
        nearest[np.concatenate(in_phase)] = np.concatenate(found)
        offsets = border.points - moved[border.phases, nearest]
        outwards = directions[border.phases, nearest]
        # A border that faces another way is the wall's cut end, or a slice that grazes the apex.
        facing = np.maximum(dot(border.normals, outwards), 0) ** 2
        weights = border.weights * facing / (1 + dot(offsets, offsets) / (_OUTLIER * radius) ** 2)
        # Cut off, since arithmetic on denormal numbers is very slow.
        kernel = np.exp(np.maximum(squares / np.float32(-2 * width**2), -30))
        kernel /= np.sqrt(2 * np.pi) * width if is_line else 1
        support, pull = (
            np.bincount(border.phases * count + nearest, values, gaps.size)
            .reshape(gaps.shape)
            .astype(np.float32)
            @ kernel
            for values in (weights, weights * dot(offsets, outwards))
        )
        gaps += pull / (support + _LEAST_SUPPORT)
        supports.append(np.minimum(support, 1))
    certainty = np.mean(supports[1:], axis=0)
    same_border = np.exp(-((gaps[ed_phase] / (_OTHER_BORDER * radius)) ** 4))
    return gaps - gaps[ed_phase], np.minimum(certainty, certainty[ed_phase]) * same_border


def _nearest_vertices(vertices_and_points: tuple[Points, Points]) -> Array:
    vertices, points = vertices_and_points
    return KDTree(vertices, balanced_tree=False, compact_nodes=False).query(points)[1]


def _smooth_in_time(
    gaps: Floats,
    certainty: Floats,
    tracker_weight: Floats | float,
    ed_phase: int,
    *,
    is_cycle: bool,
) -> Floats:
    """Whittaker's smoother, for an error that is zero at ED and drifts as a random walk.

    It minimises ``certainty (x - gaps)² + tracker_weight x² + stiffness (dx / dphase)²``.
    """
    count = len(gaps)
    steps = (np.roll(np.eye(count), 1, axis=1) - np.eye(count))[: count if is_cycle else -1]
    free = np.arange(count) != ed_phase
    stiffness = (_SMOOTHING_TIME * count) ** 2 * (steps.T @ steps)[np.ix_(free, free)]
    weights = (certainty + tracker_weight)[free].T
    systems = stiffness + weights[..., np.newaxis] * np.eye(count - 1)
    smoothed = np.zeros_like(gaps)
    smoothed[free] = np.linalg.solve(systems, (certainty * gaps)[free].T[..., np.newaxis])[..., 0].T
    return smoothed
