"""A beating half-ellipsoid, which shares no code or texture with the package's simulator."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence

PHASES = 10


@dataclass
class Phantom:
    sequence: xr.DataArray
    endo: np.ndarray


def make_phantom(*, base="valve", length=85.0, centre=(4, -3, 62), turn=(8, -6, 0), seed=0):
    """``base`` is a "valve" before an atrium, an "open" atrium, or plain "tissue"."""
    grid = Grid.from_axes((64, 60, 60), 2.2 * np.eye(3), np.array([-65.0, -65.0, 0.0]))
    points = grid.centres()
    local = (points - centre) @ Rotation.from_euler("xyz", turn, degrees=True).as_matrix() / length
    local[..., 2] += 0.5
    random = np.random.default_rng(seed)
    grain = gaussian_filter(random.standard_normal((2, 80, 80, 80)), (0, 0.5, 0.5, 0.5))
    texture = np.hypot(*grain) / grain.std()
    in_sector = np.abs(points[..., :2]).max(axis=-1) < 0.75 * (points[..., 2] + 4)
    in_sector &= np.linalg.norm(points, axis=-1) < 138
    frames = []
    for phase in range(PHASES):
        at_rest = _at_rest(local, np.sin(np.pi * phase / PHASES) ** 2)
        echo = _echogenicity(at_rest, base)
        echo *= map_coordinates(
            texture, np.moveaxis(at_rest, -1, 0) * length / 2.2, order=1, mode="grid-wrap"
        )
        echo = gaussian_filter(echo + random.rayleigh(0.06, grid.shape), 0.5)
        frames.append(np.clip(150 + 55 * np.log(echo), 1, 255).astype(np.uint8) * in_sector)
    cavity = (_depth(local, 0.0) < 1) & (local[..., 2] < 1)
    endo = fit_mask(cavity.astype(np.uint8), grid).endo
    return Phantom(make_sequence(np.array(frames), grid.affine), endo)


def _depth(local, wall):
    """Under 1 within the cavity, grown by ``wall``."""
    across = np.hypot(local[..., 0], 1.08 * local[..., 1]) / (0.29 + wall)
    return np.hypot(across, (local[..., 2] - 0.75) / (0.75 + wall))


def _at_rest(local, contraction):
    radius = np.hypot(local[..., 0], local[..., 1])[..., np.newaxis]
    squeeze = np.sqrt(1 + 0.025 * contraction / (radius**2 + 0.012))
    return np.concatenate([local[..., :2] * squeeze, local[..., 2:] / (1 - 0.14 * contraction)], -1)


def _echogenicity(local, base):
    height = local[..., 2]
    atrium = np.linalg.norm(local - [0, 0, 1.16], axis=-1) < 0.28
    regions = [
        ((base == "valve") & (np.abs(height - 1) < 0.015) & (_depth(local, 0.0) < 1), 0.8),
        ((height < 1) & (_depth(local, 0.0) < 1), 0.06),
        ((height < 1) & (_depth(local, 0.11) < 1), 1.0),
        (atrium & (base != "tissue"), 0.06),
    ]
    return np.select(*zip(*regions, strict=True), default=0.3)
