"""Let the wall leave the shape model, smoothly, towards the edges that the image shows.

Lengths are shares of the long axis. The shifts along the normals are a Gaussian process, so they
are carried across drop-out, and a papillary muscle is outvoted by the wall around it.
"""

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.finding.scene import Scene
from cardiotrack.image.sampling import sample

_STEP = 0.005
_OFFSETS = np.arange(-24, 25) * _STEP
_EDGE_WIDTH = 0.018
# Of the sector's depth. A 3-D probe's wide beam spreads the bright wall into the cavity.
_EDGE_INSIDE_WALL = {"plane": 0.001, "volume": 0.0095}
_EDGE_GAIN = 4.0  # The log odds in favour of a perfect edge.
_REACH = 0.028
_SHIFT_SD = 0.025
_SHIFT_EXTENT = 0.2
_EDGE_SD = 0.03
_ROUNDS = 4


def settle_on_edges(
    wall: Points, normals: Floats, scene: Scene, phase: int, pinned: Points
) -> Points:
    """Move ``(level, angle, 3)`` points along their normals, except at the ``pinned`` places."""
    size = float(length(wall[-1].mean(axis=0) - wall[0, 0]))
    some = np.s_[:, :] if scene.is_plane else np.s_[::2, ::2]
    inside = _EDGE_INSIDE_WALL["plane" if scene.is_plane else "volume"]
    edges = wall - inside * scene.beam.depth_mm * normals
    strengths = _edge_strengths(edges[some], size * normals[some], scene, phase)

    def covariance(first: Points, second: Points) -> Floats:
        distances = cdist(first.reshape(-1, 3), second) / (_SHIFT_EXTENT * size)
        return _SHIFT_SD**2 * np.exp(-0.5 * distances**2)

    places = np.concatenate([wall[some].reshape(-1, 3), pinned])
    prior = covariance(places, places)
    shifts = np.zeros(len(strengths))
    for _ in range(_ROUNDS):
        found, variances = _nearby_edges(strengths, shifts)
        noise = np.diag(np.pad(variances, (0, len(pinned)), constant_values=1e-9))
        pull = np.linalg.solve(prior + noise, np.pad(found, (0, len(pinned))))
        shifts = (prior @ pull)[: len(strengths)]
    return wall + size * normals * (covariance(wall, places) @ pull).reshape(*wall.shape[:2], 1)


def _edge_strengths(points: Points, outwards: Floats, scene: Scene, phase: int) -> Floats:
    """``(point, offset)``: from -1 to 1, how clearly the image brightens outwards."""
    reach = _OFFSETS[:, np.newaxis]
    probes = points[..., np.newaxis, :] + reach * outwards[..., np.newaxis, :]
    profiles = sample(scene.frames[phase], scene.grid, probes) / scene.contrast
    along_wall = (1.2, 0, 0) if scene.is_plane else (0.5, 0.5, 0)
    profiles = gaussian_filter(profiles, along_wall, mode=["nearest", "wrap", "nearest"])
    sigma = _EDGE_WIDTH / _STEP
    rise = np.sqrt(2 * np.pi) * sigma * gaussian_filter1d(profiles, sigma, order=1, mode="nearest")
    rise /= max(np.median(rise.max(axis=-1)), 1)  # Else every edge of a clear image saturates.
    return (np.tanh(rise) * gaussian_filter1d(scene.sees(probes), sigma) ** 4).reshape(
        -1, len(reach)
    )


def _nearby_edges(strengths: Floats, shifts: Floats) -> tuple[Floats, Floats]:
    """Each point's expected edge near its present shift, and that estimate's variance."""
    weights = np.exp(_EDGE_GAIN * strengths - 0.5 * ((_OFFSETS - shifts[:, None]) / _REACH) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    clarity = np.clip((weights * strengths).sum(axis=1), 0.02, 1)
    return weights @ _OFFSETS, _EDGE_SD**2 / clarity
