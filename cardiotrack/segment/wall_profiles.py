"""What intensity profiles across a contour show: its contrast, and the cavity's filling."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import pdist, squareform

from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.cycle import choose_ed
from cardiotrack.image.filters import smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of

_CLUTTER_SHARE = 0.7
"""This share of the mean over time is subtracted, or static echoes would bias the flow to zero."""


def _radius(endo: Points) -> float:
    return float(np.linalg.norm(endo - endo.mean(axis=0), axis=1).mean())


def _across_wall(endo: Points, offsets: Floats) -> Points:
    """``(offset, vertex, 3)`` points along the wall's normals, at shares of its radius."""
    wall = template_of(endo).is_wall
    steps = _radius(endo) * outward_normals(endo)[wall]
    return endo[wall] + offsets[:, np.newaxis, np.newaxis] * steps


def wall_steps(frame: Array, grid: Grid, endo: Points, *, reach: float = 0.14) -> Floats:
    """For each vertex of the wall, how much brighter it is just outside than just inside."""
    profiles = sample(frame, grid, _across_wall(endo, np.linspace(-reach, reach, 8)))
    return profiles[4:].mean(axis=0) - profiles[:4].mean(axis=0)


def wall_contrast(frame: Array, grid: Grid, endo: Points) -> float:
    """From 1 if it is brighter outside the contour all round, to -1 if it is darker."""
    rises = wall_steps(frame, grid, endo)
    return float(rises.mean() / max(np.sqrt(np.mean(rises**2)), 1e-12))


def filling_curve(frames: Floats, grid: Grid, endo: Points) -> Floats:
    """The cavity's relative size in each phase, from 0 (least) to 1 (most), near a contour.

    One-dimensional Lucas-Kanade flow along the normals gives the wall's shift between every two
    phases. Weighted least squares turns these into one position a phase. Similar frames weigh
    most, which closes a full cycle and leaves a partial one open.
    """
    across = _across_wall(endo, np.linspace(-0.4, 0.3, 15))
    profiles = np.array([sample(frame, grid, across) for frame in frames], dtype=float)
    profiles -= profiles.mean(axis=1, keepdims=True)
    profiles -= _CLUTTER_SHARE * profiles.mean(axis=0)
    gradients = np.gradient(profiles, axis=1)
    energy = (gradients**2).sum(axis=1).mean(axis=0)
    gradients /= energy + np.median(energy) + 1e-12
    flat = profiles.reshape(len(frames), -1)
    products = flat @ gradients.reshape(len(frames), -1).T
    # shifts[a, b] is -(profile[a] - profile[b]) . (gradient[a] + gradient[b]).
    own = products.diagonal()
    shifts = products.T - products + own - own[:, np.newaxis]
    dissimilarity = squareform(pdist(flat, "sqeuclidean"))
    weights = 1 / (dissimilarity / (dissimilarity.mean() + 1e-12) + 0.02) ** 3
    laplacian = np.diag(weights.sum(axis=1)) - weights
    outwards = np.linalg.lstsq(laplacian, (weights * shifts).sum(axis=1))[0]
    return (outwards - outwards.min()) / max(np.ptp(outwards), 1e-12)


def fullest_phase(filling: Floats) -> int:
    """ED of a ``filling_curve``, which is nearly as high for several phases before the R wave."""
    return choose_ed(filling, tolerance=0.2, plateau=0.06)


def frames_around(sequence: xr.DataArray, endo: Points) -> tuple[Floats, Grid]:
    """Every frame, coarsely and only near the contour."""
    radius = _radius(endo)
    box = sequence.isel(grid_of(sequence).box_around(endo, 0.2 * radius))
    coarse = smooth(box, 0.025 * radius, spacing_mm=0.05 * radius)
    return coarse.values, grid_of(coarse)


def phase_of_contour(sequence: xr.DataArray, endo: Points, *, dark_blood: bool) -> int:
    """Phase 0, unless the cavity is clearly fuller at another phase and fits the contour better."""
    frames, grid = frames_around(sequence, endo)
    fullest = fullest_phase(filling_curve(frames, grid, endo))
    first, other = (wall_contrast(frames[phase], grid, endo) for phase in (0, fullest))
    return fullest if (other > first) == dark_blood else 0
