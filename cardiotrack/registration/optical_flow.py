"""Lucas-Kanade optical flow, from coarse to fine with warping.

The flow equation is summed once in each cell of a coarse lattice, and a Gaussian window then
blends the cells. Windows overlap so much that solving one at every voxel would add only time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import xarray as xr
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import (
    GaussianPyramid,
    PyramidLevel,
    Scales,
    filter_volume,
    gaussian_matrix,
)
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sector import sector_mask
from cardiotrack.image.sequence import grid_of, vector_field
from cardiotrack.messages import InputError
from cardiotrack.registration.bspline import lattice_around
from cardiotrack.registration.flow_equation import SYMMETRIC, match_cubes

_WARPS = 2
_MOST_SAMPLES = 6
"""Along each side of a cell."""
_DAMPING = 0.01
"""The weight of the previous estimate, as a share of the mean tensor. Where a window shows
nothing in some direction, the coarser level's flow stands."""

_WINDOW_MM, _WINDOW_VOXELS = 4.0, 4
"""Dense flow's usual window is the wider of these. A narrower one holds too little speckle."""
_GAUSSIAN_SHARE = 0.85
"""Of dense flow's window. A cell's own width and the interpolation between cells add the rest."""
_COARSEST_WINDOWS, _FINEST_VOXELS, _SPACING_BLURS = 0.75, 0.8, 1.5
"""The blurs at the ends of dense flow's pyramid, and each level's voxel size for its blur."""
_WORST_CONDITION, _FAINTEST = 100, 1e-4
"""A tensor is singular if its eigenvalues differ by more than the first, or if the least is under
the second's share of the image's mean."""


@dataclass(frozen=True, eq=False)
class FlowField:
    """The motion from one phase to another, at the nodes of a lattice."""

    flow: Floats = field(repr=False)
    """``(3, z, y, x)``, in mm along LPS."""
    confidence: Floats = field(repr=False)
    """From 0, where a window shows nothing or does not match, towards 1."""
    tensors: Floats = field(repr=False)
    """``(z, y, x, 6)``: each window's structure tensor on the finest level."""
    lattice: Grid = field(repr=False)

    def at(self, points: Points) -> Floats:
        return np.stack([sample(part, self.lattice, points) for part in self.flow], axis=-1)

    def forwards(self, points: Points) -> Points:
        return points + self.at(points)

    def backwards(self, points: Points) -> Points:
        """Where the tissue at ``points`` came from, by fixed-point iteration."""
        return points - self.at(points - self.at(points - self.at(points)))


@njit(nogil=True, cache=True, fastmath=True)
def _systems(tensors: Floats, mismatch_gradients: Floats, mismatch: Floats, flow: Floats) -> Floats:
    """Rows of ``R``, ``e`` and the mismatch. ``e`` is for the whole flow and not for a correction
    to it, so that cells that were warped differently can be added."""
    rows = np.empty((len(flow), 10), np.float32)
    for n in range(len(flow)):
        for entry in range(6):
            rows[n, entry] = tensors[n, entry]
        for i in range(3):
            rows[n, 6 + i] = -mismatch_gradients[n, i]
            for j in range(3):
                rows[n, 6 + i] += tensors[n, SYMMETRIC[i, j]] * flow[n, j]
        rows[n, 9] = mismatch[n]
    return rows


@njit(nogil=True, cache=True, fastmath=True)
def _solve(systems: Floats, previous: Floats, damping: float) -> Floats:
    """``(R + damping) v = e + damping * previous``, by Cramer's rule."""
    flow = np.empty_like(previous)
    for n in range(len(systems)):
        row = systems[n]
        a, d, f = row[0] + damping, row[3] + damping, row[5] + damping
        b, c, e = row[1], row[2], row[4]
        x = row[6] + damping * previous[n, 0]
        y = row[7] + damping * previous[n, 1]
        z = row[8] + damping * previous[n, 2]
        xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
        yy, yz, zz = a * f - c * c, b * c - a * e, a * d - b * b
        determinant = a * xx + b * xy + c * xz
        flow[n, 0] = (xx * x + xy * y + xz * z) / determinant
        flow[n, 1] = (xy * x + yy * y + yz * z) / determinant
        flow[n, 2] = (xz * x + yz * y + zz * z) / determinant
    return flow


def cells_over(grid: Grid, cell_mm: float) -> Grid:
    """A lattice of cubic cells along a grid's axes, from its first voxel."""
    return lattice_around(
        grid.corners(), grid.directions, cell_mm, plane=grid.is_plane, margin=0, centred=False
    )


def lucas_kanade(
    levels: Sequence[PyramidLevel],
    phases: tuple[int, int],
    lattice: Grid,
    *,
    window_mm: float,
    band: Array | None = None,
    coarse_warps: int = _WARPS,
) -> FlowField:
    """Solve ``R v = e`` (equation 3 of the echo paper) in a Gaussian window around each node.

    Parameters
    ----------
    levels
        From ``build_pyramid``, coarsest first.
    phases
        The phase that the flow starts from, and the one that it leads to.
    lattice
        The nodes, equally far apart along each of the image's axes.
    window_mm
        The window's standard deviation. It widens on levels blurred by more than half of it.
    band
        A boolean for each node. Only those that are set read the images.
    coarse_warps
        How often the images are warped and the flow solved on each level but the finest.
    """
    active = slice(None) if band is None else np.flatnonzero(band)
    centres = lattice.centres().reshape(-1, 3)
    cell_mm = float(lattice.spacing[0])
    flow = np.zeros(centres.shape, np.float32)
    cells = np.zeros((len(centres), 10), np.float32)
    for level in levels:
        samples = int(np.clip(round(cell_mm / level.grid.spacing[:2].max()), 1, _MOST_SAMPLES))
        sigma = max(window_mm, 2 * level.blur_mm) / cell_mm
        window = [gaussian_matrix(n, np.arange(n, dtype=float), sigma) for n in lattice.shape]
        for _ in range(_WARPS if level is levels[-1] else coarse_warps):
            own = match_cubes(
                level, phases, centres[active], flow[active], width_mm=cell_mm, samples=samples
            )
            cells[active] = _systems(
                own.tensors, own.mismatch_gradients, own.mismatch, flow[active]
            )
            systems = filter_volume(cells.reshape(*lattice.shape, -1), window).reshape(cells.shape)
            trace = systems[:, 0] + systems[:, 3] + systems[:, 5]
            damping = _DAMPING * float(trace[active].mean()) + 1e-9
            flow = _solve(systems, flow, damping)
    # The squared difference that a shift by the level's blur would cause, against what is left.
    signal = trace * level.blur_mm**2
    confidence = signal / (signal + 2 * systems[:, 9] + 10 * damping * level.blur_mm**2)
    return FlowField(
        np.ascontiguousarray(flow.T).reshape(3, *lattice.shape),
        confidence.reshape(lattice.shape),
        systems[:, :6].reshape(*lattice.shape, 6),
        lattice,
    )


def _is_singular(tensors: Floats, grid: Grid) -> Array:
    """Whether each window leaves the flow open along some direction in which the grid extends."""
    # Per voxel and not per mm, or thick slices alone would make every tensor ill-conditioned.
    steps = grid.affine[:3, :3][:, grid.size > 1]
    eigenvalues = np.linalg.eigvalsh(steps.T @ tensors[..., SYMMETRIC] @ steps)
    least, greatest = eigenvalues[..., 0], eigenvalues[..., -1]
    return least <= np.maximum(greatest / _WORST_CONDITION, _FAINTEST * greatest.mean())


def _dense_flow(
    reference: Array,
    moving: Array,
    *,
    grid: Grid,
    scales: Scales,
    window_mm: float,
    has_sector: bool,
) -> Floats:
    """The ``(1, z, y, x, 3)`` flow between two ``(1, z, y, x)`` phases."""
    pair = np.concatenate([reference, moving], dtype=np.float32)
    shown = np.isfinite(pair[0]) & np.isfinite(pair[1])
    pair[:, ~shown] = 0
    if has_sector:
        shown &= sector_mask(pair)
    # On a range of 1, neither the images' units nor their offset matter to single precision.
    pair -= pair.min()
    pair /= pair.max() or 1
    pyramid = GaussianPyramid(grid, scales)
    levels = pyramid.levels([pyramid.blur(volume) for volume in pair], shown)
    lattice = cells_over(grid, window_mm)
    sigma_mm = _GAUSSIAN_SHARE * window_mm
    found = lucas_kanade(levels, (0, 1), lattice, window_mm=sigma_mm, coarse_warps=1)

    linear = []
    strides = (grid.spacing / lattice.spacing)[::-1]
    for voxels, nodes, stride in zip(grid.shape, lattice.shape, strides, strict=True):
        positions = np.minimum(stride * np.arange(voxels), nodes - 1)[:, np.newaxis]
        linear.append(np.maximum(1 - np.abs(positions - np.arange(nodes)), 0).astype(np.float32))
    dense = np.stack([filter_volume(part, linear) for part in found.flow], axis=-1)
    singular = filter_volume(_is_singular(found.tensors, levels[-1].grid), linear) > 0.5
    dense[singular | ~shown] = np.nan
    return dense[np.newaxis]


def optical_flow(sequence: xr.DataArray, *, window_mm: float | None = None) -> xr.DataArray:
    """The displacement of every voxel from each phase to the next, by Lucas-Kanade.

    Parameters
    ----------
    sequence
        A 2-D or 3-D sequence, or a crop of one, with any chunks. Each task holds two phases.
    window_mm
        The standard deviation of the Gaussian window within which motion is taken as uniform.
        A wider one is steadier and follows longer steps, but blurs the motion more. By default
        4 mm or four voxels, whichever is more.

    Returns
    -------
    A lazy ``(phase, z, y, x, xyz)`` array, a chunk a phase, in mm along the patient's LPS axes.
    The last phase is left out, unless the sequence's ``full_cycle`` says that the first follows it.
    The flow is NaN where the images do not determine it: in a blank window, along a bare straight
    edge, and outside an echo's sector.

    Examples
    --------
    >>> import cardiotrack as ct
    >>> y, x = np.mgrid[:60, :60]
    >>> frames = np.array([[np.sin((x - shift) / 4) + np.sin(y / 4)] for shift in (0, 1)])
    >>> flow = ct.optical_flow(ct.make_sequence(frames, np.diag([0.8, 0.8, 1, 1])))
    >>> round(float(flow.sel(phase=0, z=0, y=30, x=30, xyz="x")), 1)
    0.8
    """
    grid, count = grid_of(sequence), sequence.sizes.get("phase", 1)
    if count < 2 or np.count_nonzero(grid.size > 1) < 2:
        raise InputError("Optical flow needs two phases or more of a 2-D or 3-D image.")
    voxel_mm = float(grid.spacing[grid.size > 1].min())
    if window_mm is None:
        window_mm = max(_WINDOW_MM, _WINDOW_VOXELS * voxel_mm)
    if not 2 * voxel_mm <= window_mm < np.inf:
        raise InputError(f"`window_mm` must span two voxels, {2 * voxel_mm:g} mm, not {window_mm}.")
    coarsest, finest = _COARSEST_WINDOWS * window_mm, _FINEST_VOXELS * voxel_mm
    blurs = np.geomspace(coarsest, finest, 1 + round(np.log2(coarsest / finest)))
    scales = [(blur, _SPACING_BLURS * blur) for blur in blurs]
    if grid.is_plane:
        # A slanted step between slices would tilt the gradients, and so the flow, out of the plane.
        steps = np.column_stack([grid.affine[:3, :2], grid.normal])
        grid = Grid.from_axes(grid.shape, steps, grid.affine[:3, 3])
    starts = {"phase": slice(None if sequence.attrs.get("full_cycle") else -1)}
    has_sector = sequence.attrs.get("modality") == "echo"
    of_pair = partial(
        _dense_flow, grid=grid, scales=scales, window_mm=window_mm, has_sector=has_sector
    )
    pairs = [sequence.isel(starts), sequence.roll(phase=-1).isel(starts)]
    return vector_field(of_pair, pairs, name="optical_flow", units="mm")
