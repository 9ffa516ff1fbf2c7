"""Find end-diastole and the endocardium in 3-D or apical 2-D echo, unaided or from three clicks.

Fit the shape model roughly, choose ED from the wall's motion, fit again at ED, and refine the mean
shape on the image's edges.
"""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.cycle import known_ed_phase
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import serial_algebra
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.segment.checks import as_warning, search_reasons, wall_reasons
from cardiotrack.segment.echo_images import (
    Beam,
    CoarseEcho,
    FeatureMaps,
    axes_along,
    find_beam,
    find_sector,
)
from cardiotrack.segment.echo_view import (
    check_clicks,
    clicked_in_view,
    contour_in_view,
    segment_view,
)
from cardiotrack.segment.network import load_network
from cardiotrack.segment.pose_search import CROSSWISE_POSES, USUAL_POSES, rank_poses
from cardiotrack.segment.shape_fit import Particles, sample_shapes
from cardiotrack.segment.shape_model import clicked_prior, mean_wall, shape_prior, template_vertices
from cardiotrack.segment.surface import gaussian_process
from cardiotrack.segment.wall_profiles import filling_curve, fullest_phase

# The edge refinement's lengths are shares of the long axis.
_EDGE_STEP = 0.005
_OFFSETS = np.arange(-24, 25) * _EDGE_STEP
_EDGE_WIDTH = 0.018
# Of the sector's depth. A 3-D probe's wide beam spreads the bright wall into the cavity.
_EDGE_INSIDE_WALL = {"plane": 0.001, "volume": 0.0095}
_EDGE_GAIN = 4.0  # The log odds in favour of a perfect edge.
_REACH = 0.028
_SHIFT_SD = 0.025
_SHIFT_EXTENT = 0.2
_EDGE_SD = 0.03
_EDGE_ITERATIONS = 4


@serial_algebra
def find_contour(sequence: xr.DataArray, *, ed_phase: int | None = None) -> Contour:
    """Find the left ventricle's endocardium at end-diastole in an echo, with no input.

    Parameters
    ----------
    sequence
        A 3-D echo, or a 2-D apical or short-axis view, as ``open_sequence`` gives it.
    ed_phase
        The phase to outline, counted from 0. By default it is the one that the file states, else
        that of the largest cavity.

    Returns
    -------
    Contour
        ``endo`` in LPS mm, its ``phase``, and ``warnings`` if it may be wrong. A 2-D view also
        gets ``epi``, and ``septum`` where it shows.

    Examples
    --------
    >>> contour = ct.find_contour(ct.open_sequence("echo.nii.gz"))  # doctest: +SKIP
    """
    if grid_of(sequence).is_plane:
        return contour_in_view(sequence, segment_view(sequence, load_network("echo")), ed_phase)
    sector = find_sector(sequence)
    echo = CoarseEcho(sequence, sector, find_beam(*sector))
    poses = USUAL_POSES + CROSSWISE_POSES
    ed_phase = known_ed_phase(sequence, ed_phase)
    ed_phase, features = _features_at_ed(
        echo, rank_poses(poses, echo.features())[0].particles, ed_phase
    )
    ranked = rank_poses(poses, features)
    particles = sample_shapes(
        shape_prior(ranked[0].pose, is_plane=echo.is_plane), features, thorough=True
    )
    endo = _endocardium(particles, echo, ed_phase, pinned=np.empty((0, 3)))
    reasons = search_reasons(ranked, particles, echo) + wall_reasons(endo, echo, ed_phase)
    remedy = "Check it, or click the apex and two mitral hinges (`clicks`)."
    return Contour(
        endo,
        phase=ed_phase,
        warnings=as_warning("The automatic contour", reasons, remedy),
        notes=(f"The ventricle was found automatically at phase {ed_phase}.",),
    )


@serial_algebra
def contour_from_clicks(
    sequence: xr.DataArray, phase: int | None, apex: Points, mitral_a: Points, mitral_b: Points
) -> Contour:
    """Fit the endocardium in an echo through its apex and two mitral hinges.

    Parameters
    ----------
    sequence
        A 3-D echo or a 2-D apical view, as ``open_sequence`` gives it.
    phase
        The phase that was clicked, counted from 0. None means ED, as ``find_contour`` chooses it.
    apex
        The endocardial apex, as ``(x, y, z)`` in LPS mm.
    mitral_a, mitral_b
        Two opposite hinges of the mitral valve, likewise.

    Returns
    -------
    Contour
        ``endo`` in LPS mm, its ``phase``, and ``warnings`` if much of the wall does not show.
    """
    clicks = np.array([apex, mitral_a, mitral_b], dtype=float)
    if grid_of(sequence).is_plane:
        segmentation = segment_view(sequence, load_network("echo"), clicks)
        return clicked_in_view(sequence, segmentation, phase, clicks)
    beam = _frame_of_clicks(clicks, grid_of(sequence))
    echo = CoarseEcho(sequence, find_sector(sequence), beam)
    local = beam.to_local(clicks)
    prior = clicked_prior(local[0], local[1:], is_plane=echo.is_plane)
    phase = known_ed_phase(sequence, phase)
    phase, features = _features_at_ed(echo, sample_shapes(prior, echo.features()), phase)
    endo = _endocardium(sample_shapes(prior, features, thorough=True), echo, phase, pinned=clicks)
    return Contour(
        endo,
        phase=phase,
        warnings=as_warning("The clicked contour", wall_reasons(endo, echo, phase), "Check it."),
        notes=(f"The contour was fitted to the image's edges from three clicks at phase {phase}.",),
    )


def _features_at_ed(
    echo: CoarseEcho, rough: Particles, ed_phase: int | None
) -> tuple[int, FeatureMaps]:
    """ED, unless it is given, and the features that compare it with systole."""
    wall, _ = mean_wall(rough.shapes, echo.beam, is_plane=echo.is_plane)
    filling = filling_curve(echo.frames, echo.grid, template_vertices(wall))
    if ed_phase is None:
        ed_phase = fullest_phase(filling)
    return ed_phase, echo.features(ed_phase, np.flatnonzero(filling <= 0.5))


def _endocardium(particles: Particles, echo: CoarseEcho, phase: int, *, pinned: Points) -> Points:
    wall, normals = mean_wall(particles.shapes, echo.beam, is_plane=echo.is_plane)
    return template_vertices(refine_to_edges(wall, normals, echo, phase, pinned))


def _frame_of_clicks(clicks: Points, grid: Grid) -> Beam:
    """A frame in which the clicked ventricle has the usual place and size."""
    check_clicks(clicks, grid)
    apex, first, second = clicks
    axis = (first + second) / 2 - apex
    size = float(length(axis))
    return Beam(apex - 0.3 * axis, axes_along(axis, second - first), size / 0.55)


def refine_to_edges(
    wall: Points, normals: Floats, echo: CoarseEcho, phase: int, pinned: Points
) -> Points:
    """Move ``(level, angle, 3)`` points along their normals to edges, except at ``pinned`` places.

    The shifts are a Gaussian process, so they are carried across drop-out, and the wall around a
    papillary muscle outweighs it.
    """
    size = float(length(wall[-1].mean(axis=0) - wall[0, 0]))
    some = np.s_[:, :] if echo.is_plane else np.s_[::2, ::2]
    inside = _EDGE_INSIDE_WALL["plane" if echo.is_plane else "volume"]
    edges = wall - inside * echo.beam.depth_mm * normals
    strengths = _edge_strengths(edges[some], size * normals[some], echo, phase)
    measured = wall[some].reshape(-1, 3)
    places = np.concatenate([measured, pinned])
    shifts: Floats = np.zeros(len(measured))
    for _ in range(_EDGE_ITERATIONS):
        found, variances = _nearby_edges(strengths, shifts)
        field = gaussian_process(
            wall.reshape(-1, 3),
            places,
            np.pad(found, (0, len(pinned))),
            length_mm=_SHIFT_EXTENT * size,
            noise=np.pad(variances, (0, len(pinned)), constant_values=1e-9) / _SHIFT_SD**2,
        ).reshape(*wall.shape[:2], 1)
        shifts = field[some].ravel()
    return wall + size * normals * field


def _edge_strengths(points: Points, outwards: Floats, echo: CoarseEcho, phase: int) -> Floats:
    """``(point, offset)``: from -1 to 1, how clearly the image brightens outwards."""
    reach = _OFFSETS[:, np.newaxis]
    probes = points[..., np.newaxis, :] + reach * outwards[..., np.newaxis, :]
    profiles = sample(echo.frames[phase], echo.grid, probes) / echo.contrast
    along_wall = (1.2, 0, 0) if echo.is_plane else (0.5, 0.5, 0)
    profiles = gaussian_filter(profiles, along_wall, mode=["nearest", "wrap", "nearest"])
    sigma = _EDGE_WIDTH / _EDGE_STEP
    rise = np.sqrt(2 * np.pi) * sigma * gaussian_filter1d(profiles, sigma, order=1, mode="nearest")
    rise /= max(np.median(rise.max(axis=-1)), 1)  # Else every edge of a clear image saturates.
    return (np.tanh(rise) * gaussian_filter1d(echo.sees(probes), sigma) ** 4).reshape(
        -1, len(reach)
    )


def _nearby_edges(strengths: Floats, shifts: Floats) -> tuple[Floats, Floats]:
    """Each point's expected edge near its present shift, and that estimate's variance."""
    weights = np.exp(_EDGE_GAIN * strengths - 0.5 * ((_OFFSETS - shifts[:, None]) / _REACH) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    clarity = np.clip((weights * strengths).sum(axis=1), 0.02, 1)
    return weights @ _OFFSETS, _EDGE_SD**2 / clarity
