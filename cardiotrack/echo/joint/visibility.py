"""Tell the wall from the static clutter that fills its place where it drops out.

Clutter matches itself perfectly at rest, so it would hold the track still. A place is distrusted
when it shows no border and its texture also outlasts the beat. An akinetic wall keeps its border,
and a dim wall that moves takes its texture with it, so both are still tracked.
"""

import numpy as np
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.arrays import Floats
from cardiotrack.echo.joint.shell import PatchShell
from cardiotrack.echo.region import HeartRegion
from cardiotrack.image.sampling import sample
from cardiotrack.registration.flow_equation import match_patches, patch_offsets

_IN_VOLUME, _IN_PLANE = 4.5, 8.0
"""The reach of the neighbourhood. A plane needs a longer one to average as much speckle."""
_WALL_DEPTHS, _BLOOD_DEPTHS = (2, 4, 6), (-3, -6, -9)
_DARK = 10.0
"""A grey value that keeps the contrast finite where blood is black."""
_FAINTEST = 0.3
"""Of the well-seen wall's contrast. Speckle alone reaches about this much."""
_COMPARED_PHASES = 12


def _border_clarity(region: HeartRegion, shell: PatchShell, nearby: Floats) -> Floats:
    """The contrast between wall and blood at ED, from 0 to 1 for the clearer third of the wall."""
    level, endo = region.levels[1], region.contour.endo
    sites, outwards = endo[shell.sites], region.unit_mm * outward_normals(endo)[shell.sites]
    wall, blood = (
        sample(
            level.frames[region.ed_phase], level.grid, sites + np.multiply.outer(depths, outwards)
        ).mean(axis=0)
        for depths in (_WALL_DEPTHS, _BLOOD_DEPTHS)
    )
    # With a contrast agent it is the blood that is bright.
    if np.median(wall - blood) < 0:
        wall, blood = blood, wall
    contrast = nearby @ ((wall - blood) / (blood + _DARK))
    relative = contrast / max(np.percentile(contrast[shell.sites], 70), 1e-6)
    return np.clip((relative - _FAINTEST) / (1 - _FAINTEST), 0, 1) ** 2


def _lasting_share(
    region: HeartRegion, shell: PatchShell, samples: tuple[int, ...], nearby: Floats
) -> Floats:
    """How like ED a fixed place looks in its least alike phases, against its most alike ones."""
    others = np.delete(np.arange(region.phase_count), region.ed_phase)
    others = others[:: max(1, len(others) // _COMPARED_PHASES)]
    pairs = np.column_stack([np.full_like(others, region.ed_phase), others])
    still = np.repeat(shell.rest[:, :, np.newaxis], region.phase_count, axis=2)
    match = match_patches(
        region.levels[-1], still, shell.layer_count, patch_offsets(samples), pairs
    )
    correlation = np.maximum(1 - match.mismatch / (match.contrast + 1e-6), -1) * (
        match.coverage > 0
    )
    likeness = np.sort(np.clip(nearby @ shell.by_site(correlation).mean(axis=1), 0, 1), axis=1)
    least = likeness[:, : max(1, len(others) // 2)].mean(axis=1)
    return least / (likeness[:, -2:].mean(axis=1) + 0.02)


def site_weights(region: HeartRegion, shell: PatchShell) -> Floats:
    """The ``(vertex, site)`` matrix that averages the sites near each vertex."""
    endo = region.contour.endo / region.unit_mm
    squares = cdist(endo, endo[shell.sites], "sqeuclidean")
    reach = _IN_VOLUME if region.plane is None else _IN_PLANE
    weights = np.exp(-0.5 * (squares - squares.min(axis=1, keepdims=True)) / reach**2)
    return weights / weights.sum(axis=1, keepdims=True)


def wall_visibility(region: HeartRegion, shell: PatchShell, samples: tuple[int, ...]) -> Floats:
    """How far the images at each vertex show the wall, from 0 to 1."""
    nearby = site_weights(region, shell)
    clarity = _border_clarity(region, shell, nearby)
    moving = np.clip(1 - _lasting_share(region, shell, samples, nearby), 0, 1) ** 4
    return np.clip((clarity + (1 - clarity) * moving - 0.05) / 0.95, 0, 1)
