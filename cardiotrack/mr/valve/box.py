"""The search box: a long-axis view redrawn about the valve, the same way up for every heart.

A box has a pixel for each millimetre of an adult's heart. Its x runs across the ventricle towards
the view's first wall in ``VIEW_DEGREES``, and its y from the apex towards the atrium.
"""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from cardiotrack.anatomy.axes import VIEW_DEGREES, HeartFrame
from cardiotrack.anatomy.vectors import across, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample

ADULT_LENGTH_MM = 90.0
SHAPE = (121, 129)
CENTRE = np.array([64.0, 66.0])
"""The pixel (x, y) at which the valve's centre is expected."""
REACH = np.array([40, 24])
"""How far from the centre a hinge is looked for."""

_TRUST_IN_CONTOUR = 0.1  # Against 1 for each view. It decides only what the views leave open.


def box_on(
    view: Grid, centre: Points, towards_base: Floats, side: Floats, length_mm: float
) -> Grid:
    """The box in a view's plane, for a cavity of the given length."""
    up = unit(across(towards_base, view.normal))
    right = np.cross(up, view.normal)
    right *= 1 if right @ side >= 0 else -1
    steps = np.column_stack([right, up, view.normal]) * length_mm / ADULT_LENGTH_MM
    in_plane = centre - (centre - view.affine[:3, 3]) @ view.normal * view.normal
    return Grid.from_axes((1, *SHAPE), steps, in_plane - steps[:, :2] @ CENTRE)


def search_boxes(views: Mapping[str, Grid], frame: HeartFrame) -> dict[str, Grid]:
    """Each view's box, on the line where the views intersect, level with the contour's base."""
    normals = np.array([grid.normal for grid in views.values()])
    gaps = [(grid.affine[:3, 3] - frame.base) @ grid.normal for grid in views.values()]
    off_planes = normals.T @ normals + _TRUST_IN_CONTOUR * np.eye(3)
    centre = frame.base + np.linalg.solve(off_planes, normals.T @ gaps)
    towards_base = unit(np.linalg.solve(off_planes, -frame.towards_apex))
    return {
        name: box_on(
            grid, centre, towards_base, frame.direction(VIEW_DEGREES[name][0]), frame.length
        )
        for name, grid in views.items()
    }


def redraw(frame: Array, view: Grid, box: Grid) -> Floats:
    """A ``(1, y, x)`` frame on a box's pixels, scaled so that the cavity's blood is 1."""
    picture = sample(frame, view, box.centres())[0]
    x, y = CENTRE.astype(int)
    blood = np.percentile(picture[y - 30 : y + 10, x - 12 : x + 12], 70)
    return np.clip(picture / max(blood, 1e-6), 0, 1.3).astype(np.float32)


def classify_tissue(picture: Floats) -> Array:
    """0 for air, 1 for soft tissue and 2 for blood, by a mixture of three Gaussians."""
    counts, edges = np.histogram(picture, 64, (0, 1.3))
    levels = (edges[:-1, np.newaxis] + edges[1:, np.newaxis]) / 2
    means, variances, shares = np.array([0.05, 0.35, 0.95]), np.full(3, 0.02), np.full(3, 1 / 3)
    for _ in range(20):
        density = shares / variances**0.5 * np.exp(-((levels - means) ** 2) / (2 * variances))
        density += 1e-30
        members = counts[:, np.newaxis] * density / density.sum(axis=1, keepdims=True) + 1e-6
        shares = members.sum(axis=0)
        means = (members * levels).sum(axis=0) / shares
        variances = (members * (levels - means) ** 2).sum(axis=0) / shares + 1e-3
    # A wide class also wins beyond a narrow one, so each border is sought between two means.
    borders = [
        levels[np.argmax((levels[:, 0] > means[k]) & (density[:, k + 1] > density[:, k])), 0]
        for k in (0, 1)
    ]
    return np.digitize(picture, sorted(borders))


def candidates(tissue: Array, side: int) -> Array:
    """The pixels (x, y) that may be the hinge on side 0 or 1: soft tissue that borders on blood."""
    possible = (minimum_filter(tissue, 5) < 2) & (maximum_filter(tissue, 9) == 2)
    pixels = np.argwhere(possible)[:, ::-1]
    return pixels[in_reach(pixels, side)]


def in_reach(pixels: Array, side: int) -> Array:
    offsets = (pixels - CENTRE) * [1 - 2 * side, 1]
    return (np.abs(offsets) <= REACH).all(axis=-1) & (offsets[..., 0] > -4)
