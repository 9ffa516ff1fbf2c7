"""Withhold what a sequence cannot give, by the checks that need only its tracked ventricle.

They judge its units, whether the images show a wall to follow, and whether it reaches ED and ES.
The same look at the images finds the papillary muscles.
"""

from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.geometry import cavity_size, outward_normals, ventricle_size, voxelise
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.cycle import covers_cycle, missing_ends
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import times_of
from cardiotrack.io.units import with_credible_units
from cardiotrack.result.dataset import contour_of, image_grid_of, shifts_of, withheld_of, withhold

_SMALL_ADULT_MM = {"surface": 28.0, "apical": 26.0, "ring": 18.0}
_NO_ES = "The sequence stops before end-systole: the cavity is still emptying."
_NO_ED = "The sequence does not show end-diastole: it starts in systole, or stops in filling."
# White noise reaches 0.03 and noise as coarse as speckle 0.1. A poor echo's ED and ES reach 0.27.
LEAST_PERSISTENCE = 0.2
_ACROSS_WALL = np.linspace(-0.5, 0.5, 31)  # Along the normal, as shares of the cavity's radius.
_SECTORS = 6
_LEAST_BLOOD_CONTRAST = 1.5  # Blood's signal over muscle's.


def with_checks(result: xr.Dataset, sequence: xr.DataArray) -> xr.Dataset:
    """The result, less what impossible units, images without a wall or part of a cycle spoil."""
    result = with_image_evidence(with_credible_units(result, sequence), sequence)
    return _with_ends_judged(result, sequence)


def _with_ends_judged(result: xr.Dataset, sequence: xr.DataArray) -> xr.Dataset:
    """The result, less the measures that need an ED or ES which its sizes do not reach."""
    attrs = result.attrs
    if covers_cycle(sequence) or "first_phase" in sequence.attrs or "motion" in withheld_of(result):
        return result
    positions, ed_phase, times = result["positions"].values, attrs["ed_phase"], times_of(result)
    size = float(ventricle_size(positions[ed_phase])) / _SMALL_ADULT_MM[attrs["geometry"]]
    judge = partial(
        missing_ends,
        ed_phase=ed_phase,
        times=times,
        cycle_ms=None if times is None else sequence.attrs.get("cycle_ms"),
        scale=size if attrs["spacing_known"] else 1.0,
        is_gated=attrs["modality"] != "echo",
    )
    curves = [cavity_size(positions)]
    if attrs["modality"] == "echo" and "tracked_size" in result:
        # Borders are smoothed in time, which flattens a cut end. The speckle's track is not.
        curves.append(result["tracked_size"].values)
    no_ed, no_es = np.any(list(map(judge, curves)), axis=0)
    if no_ed:
        # Its ends may look alike, at the same size in systole and in diastole.
        result = result.assign_attrs(full_cycle=0)
        for need in ("end-diastole", "end-systole", "strain"):
            result = withhold(result, need, _NO_ED)
    return withhold(result, "end-systole", _NO_ES) if no_es else result


def with_image_evidence(result: xr.Dataset, sequence: xr.DataArray) -> xr.Dataset:
    """The result without its motion if no wall shows, and else with its papillary muscles."""
    if wall_persistence(result, sequence) < LEAST_PERSISTENCE:
        return withhold(result, "motion", "The images show no wall to follow at the contour.")
    papillary = papillary_volume(result, sequence)
    return result if papillary is None else result.assign_attrs(papillary_mm3=papillary)


def wall_persistence(result: xr.Dataset, sequence: xr.DataArray) -> float:
    """How well the profiles across the tracked wall recur from one phase to the next.

    It is their correlation, as the median over sectors of the wall, at ED and a third and two
    thirds of the way on. Borders, speckle and tags all persist. Noise and blank images do not.
    """
    grid, count, tracks = image_grid_of(result), len(sequence), result["positions"].values
    template = template_of(tracks)
    lines = template.rings.T if len(template.rings) else np.arange(tracks.shape[1])
    radius = length(tracks[0] - tracks[0].mean(axis=0)).mean()

    def profiles(phase: int) -> list[Floats]:
        steps = radius * _ACROSS_WALL[:, np.newaxis, np.newaxis] * outward_normals(tracks[phase])
        points = shifts_of(result).aligned_to_acquired(tracks[phase] + steps)
        values = sample(sequence[phase].values, grid, points, outside=np.nan)
        return [values[:, sector].ravel() for sector in np.array_split(lines, _SECTORS)]

    firsts = np.minimum((result.attrs["ed_phase"] + np.arange(3) * count // 3) % count, count - 2)
    matches = [
        np.median(list(map(_correlation, profiles(first), profiles(first + 1))))
        for first in np.unique(firsts).tolist()
    ]
    return float(np.median(matches))


def _correlation(first: Floats, second: Floats) -> float:
    """Pearson's, where both are known. It is 0 where either is uniform."""
    pairs = np.stack([first, second])[:, np.isfinite(first + second)]
    if not pairs.size or (np.ptp(pairs, axis=1) <= 1e-5 * np.abs(pairs).max()).any():
        return 0.0
    return float(np.corrcoef(pairs)[0, 1])


def papillary_volume(result: xr.Dataset, sequence: xr.DataArray) -> float | None:
    """The mm3 of muscle within the cavity at ED, or None unless this is bright-blood MR in 3-D.

    A voxel is muscle if it is nearer to its slice's wall than to its blood in signal. The cavity's
    outermost voxels are left out, since they hold some of the wall itself.
    """
    contour, grid, shifts = contour_of(result), image_grid_of(result), shifts_of(result)
    if result.attrs["modality"] != "mr" or contour.epi is None or grid.is_plane:
        return None
    cavity, outer = (
        voxelise(shifts.aligned_to_acquired(layer), grid) for layer in (contour.endo, contour.epi)
    )
    frame, wall = sequence[result.attrs["ed_phase"]].values, outer & ~cavity
    inner = ndimage.binary_erosion(cavity, np.ones((1, 3, 3)))
    slices = np.flatnonzero(inner.any(axis=(1, 2)) & wall.any(axis=(1, 2)))
    if not len(slices) or not (frame[inner] > 0).any():
        return None
    frame = _without_shading(frame, inner)
    blood = np.array([np.percentile(frame[z][inner[z]], 75) for z in slices])
    muscle = np.array([np.median(frame[z][wall[z]]) for z in slices])
    is_clear = blood > _LEAST_BLOOD_CONTRAST * np.abs(muscle)
    if 2 * is_clear.sum() <= len(slices):
        return None
    levels = zip(slices[is_clear], (blood + muscle)[is_clear] / 2, strict=True)
    return grid.voxel_volume * sum(int((frame[z][inner[z]] < level).sum()) for z, level in levels)


def _without_shading(frame: Array, cavity: Array) -> Floats:
    """The frame over the blood's in-plane trend. Far from the coil, blood is as dark as muscle.

    The trend is linear in the logarithm, and is fitted to the brighter half of the voxels.
    """
    z, y, x = np.nonzero(cavity & (frame > 0))
    terms = np.column_stack([y, x, z[:, np.newaxis] == np.unique(z)])
    signal, is_blood = np.log(frame[z, y, x].astype(float)), np.ones(len(z), bool)
    for _ in range(3):
        trend = np.linalg.lstsq(terms[is_blood], signal[is_blood], rcond=None)[0]
        is_blood = signal - terms @ trend >= np.median(signal - terms @ trend)
    return frame / np.exp(np.tensordot(trend[:2], np.indices(frame.shape[1:]), 1))
