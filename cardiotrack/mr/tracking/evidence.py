"""What quality control needs to know of a track, at each vertex."""

import numpy as np
from scipy.spatial import KDTree

from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats
from cardiotrack.messages import CaseWarning
from cardiotrack.mr.tracking.images import TrackedImage
from cardiotrack.mr.tracking.tracker import Track
from cardiotrack.mr.tracking.wall import Wall
from cardiotrack.registration.correlation import local_correlation, patches_of
from cardiotrack.registration.deformation import Deformation

_PATCH_MM = 20.0
_LEAST_SLICES = 3
_SEEN_WITHIN_MM = (6.0, 25.0)  # From the nearest image: fully seen, and not seen at all.


def gather_evidence(track: Track, wall: Wall, ed_phase: int) -> dict[str, Floats]:
    """``residual``, ``visibility`` and, for a full cycle, ``disagreement_mm``."""
    coefficients = track.deformation.coefficients
    residuals, nearness = np.zeros((2, len(coefficients), len(wall.endo)))
    visibility = np.zeros(len(wall.endo))
    near, far = np.multiply(_SEEN_WITHIN_MM, wall.scale)
    for one in track.comparisons:
        distances, nearest = KDTree(one.samples.points).query(wall.endo, distance_upper_bound=far)
        seen = np.clip((far - distances) / (far - near), 0, 1)
        visibility = np.maximum(visibility, seen)
        patches = patches_of(one.samples.points, one.image.grid, _PATCH_MM * wall.scale)
        phases = np.flatnonzero(one.image.present)
        start = ed_phase if ed_phase in phases else int(phases[0])
        first = one.appearance(start, coefficients[start])
        for phase in phases.tolist():
            match = local_correlation(first, one.appearance(phase, coefficients[phase]), patches)
            residuals[phase] += seen * (1 - match.take(nearest, mode="clip"))
            nearness[phase] += seen
    residual = np.divide(residuals, nearness, out=np.zeros_like(residuals), where=nearness > 0)
    evidence = {"residual": residual.clip(0, 1), "visibility": visibility}
    if track.arrivals is not None:
        evidence["disagreement_mm"] = length(np.subtract(*track.arrivals.trajectories(wall.endo)))
    return evidence


def least_volume_ratio(deformation: Deformation, wall: Wall) -> float:
    """The myocardium's greatest compression at the phase of least volume. At 0 it folds."""
    phase = int(cavity_size(deformation.trajectories(wall.endo)).argmin())
    muscle = np.concatenate([wall.layer(depth)[wall.template.is_wall] for depth in (0.2, 0.8)])
    return float(np.linalg.det(deformation.gradient(muscle, phase)).min())


def wall_warnings(
    deformation: Deformation, wall: Wall, images: list[TrackedImage]
) -> list[CaseWarning]:
    warnings = []
    if least_volume_ratio(deformation, wall) <= 0:
        remedy = "Check the contour and the images."
        warnings.append(CaseWarning("wall-folds", "The tracked wall folds over itself.", remedy))
    slices = sum(np.count_nonzero(image.weights.any(axis=(1, 2))) for image in images)
    if wall.template.geometry == "surface" and len(images) == 1 and slices < _LEAST_SLICES:
        cause = f"Only {slices} of the slices cut the ventricle, too few to show its shape."
        warnings.append(CaseWarning("too-few-slices", cause, "Track each slice by itself."))
    return warnings
