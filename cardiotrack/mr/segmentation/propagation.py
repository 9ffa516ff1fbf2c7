"""Carry the atlas onto the images by affine, locally affine and non-rigid registration.

Each stage maximises the same likelihood: at every pixel, the sum over tissues of the atlas's
probability times the image's evidence for that tissue. Pixels may lie in any planes, so short- and
long-axis views are registered together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.sampling import sample, trilinear
from cardiotrack.mr.segmentation.atlas import GRID, LENGTH_MM, RADIUS_MM
from cardiotrack.registration.bspline import Basis, Deformation, lattice_around
from cardiotrack.registration.optimiser import Cost, SplineLevel, lbfgs
from cardiotrack.registration.penalties import Bending

STAGES = ("affine", "locally affine", "non-rigid")
_MIDDLE = np.array([0, 0, -LENGTH_MM / 2])
_REGIONS = np.array([[0, 0, -20.0], [0, 0, -70.0], [55, 0, -35.0]])  # Base, apex, right ventricle.
_REGION_MM = 28.0
_BREATH_HOLD_MM = 5.0
_LATTICE_MM = 14.0
_STIFFNESS = 6000.0

Evidence = Callable[[Floats], Floats]
"""From ``(pixel, tissue)`` priors to each tissue's likelihood there."""


@dataclass(frozen=True, eq=False)
class Warp:
    """The map from the patient to the atlas."""

    pose: Floats
    """``(4, 4)``: the rough first alignment, in whose frame the other parts work."""
    affine: Floats = field(default_factory=lambda: np.zeros((4, 3)))
    regional: Floats = field(default_factory=lambda: np.zeros((4 * len(_REGIONS), 3)))
    spline: Deformation | None = None

    @classmethod
    def from_axis(cls, base: Points, apex: Points, septum: Floats, radius_mm: float) -> "Warp":
        """The alignment of a cavity of this axis and radius. ``septum`` is across the axis."""
        up = (base - apex) / np.linalg.norm(base - apex)
        scales = np.array([RADIUS_MM / radius_mm] * 2 + [LENGTH_MM / np.linalg.norm(base - apex)])
        pose = np.eye(4)
        pose[:3, :3] = scales[:, np.newaxis] * np.stack([septum, np.cross(up, septum), up])
        pose[:3, 3] = -pose[:3, :3] @ base
        return cls(pose)

    def posed(self, points: Points) -> Floats:
        return points @ self.pose[:3, :3].T + self.pose[:3, 3]

    def unposed(self, posed: Floats) -> Points:
        return (posed - self.pose[:3, 3]) @ np.linalg.inv(self.pose[:3, :3]).T

    def patient_to_atlas(self, points: Points) -> Floats:
        posed = self.posed(points)
        moved = posed + _linear(posed) @ self.affine + _regional(posed) @ self.regional
        return moved if self.spline is None else moved + self.spline.displacement(posed, 0)


def priors_at(tissues: Floats, atlas_points: Floats) -> Floats:
    """The atlas's probabilities, on a new last axis."""
    return np.stack([sample(tissue, GRID, atlas_points) for tissue in tissues], axis=-1)


def propagate(
    tissues: Floats,
    start: Warp,
    points: Points,
    breath_holds: Array,
    evidence: Evidence,
    *,
    pixel_weight: float,
    stages: Sequence[str] = STAGES,
) -> tuple[Warp, Floats]:
    """Register the atlas to ``(pixel, 3)`` points.

    ``breath_holds`` numbers each point's short-axis slice, or is -1 in other views. Each slice may
    shift in its plane; the second result is these shifts in the atlas, ``(slice, 3)``.
    Neighbouring pixels err together, so each counts only ``pixel_weight`` against the priors.
    """
    warp, posed = start, start.posed(points)
    in_slice = (breath_holds[:, np.newaxis] == np.arange(breath_holds.max() + 1)).astype(float)
    shifts = np.zeros((in_slice.shape[1], 3))
    for stage in stages:
        now = warp.patient_to_atlas(points) + in_slice @ shifts
        misfit = _Misfit(tissues, now, evidence(priors_at(tissues, now)), pixel_weight)
        if stage == "affine":
            spreads = np.array([[6, 6, 8], [4, 3, 3], [3, 4, 3], [2, 2, 3]])
            warp = replace(warp, affine=warp.affine + _fit_linear(misfit, _linear(posed), spreads))
        elif stage == "locally affine":
            basis = np.hstack([_regional(posed), in_slice])
            spreads = np.full((basis.shape[1], 3), 3.0)
            spreads[len(warp.regional) :] = _BREATH_HOLD_MM, _BREATH_HOLD_MM, 0
            regional, more = np.split(_fit_linear(misfit, basis, spreads), [len(warp.regional)])
            warp, shifts = replace(warp, regional=warp.regional + regional), shifts + more
        else:
            warp = replace(warp, spline=_fit_spline(misfit, posed))
    return warp, shifts


def _linear(posed: Floats) -> Floats:
    return np.concatenate([np.ones_like(posed[..., :1]), (posed - _MIDDLE) / 30], axis=-1)


def _regional(posed: Floats) -> Floats:
    """An affine basis for each region, which fades into the others'."""
    offsets = (posed[..., np.newaxis, :] - _REGIONS) / _REGION_MM
    nearness = np.exp(-0.5 * (offsets**2).sum(axis=-1, keepdims=True)) + 1e-9
    shares = nearness / nearness.sum(axis=-2, keepdims=True)
    return np.concatenate([shares, shares * offsets], axis=-1).reshape(*posed.shape[:-1], -1)


@njit(nogil=True, cache=True, fastmath=True)
def _log_likelihood(tissues: Floats, index: Floats, evidence: Floats) -> tuple[float, Floats]:
    total, slopes = 0.0, np.zeros(index.shape)
    for n in range(len(index)):
        # The floor keeps a pixel that the atlas cannot explain from pulling on it.
        likelihood = 0.01 * evidence[n].sum()
        for k in range(len(tissues)):
            value, x, y, z = trilinear(tissues[k], index[n, 0], index[n, 1], index[n, 2])
            likelihood += evidence[n, k] * value
            for axis, slope in enumerate((x, y, z)):
                slopes[n, axis] += evidence[n, k] * slope
        total += np.log(likelihood)
        for axis in range(3):
            slopes[n, axis] /= likelihood
    return total, slopes


@dataclass(frozen=True, eq=False)
class _Misfit:
    """Minus the log-likelihood once the points are displaced, and its slope by displacement."""

    tissues: Floats
    atlas_points: Floats
    evidence: Floats
    weight: float

    def __call__(self, displacements: Floats) -> tuple[float, Floats]:
        index = GRID.to_index(self.atlas_points + displacements)
        total, slopes = _log_likelihood(self.tissues, index, self.evidence.astype(np.float32))
        return -self.weight * total, -self.weight * slopes / GRID.spacing


def _fit_linear(misfit: _Misfit, basis: Floats, spreads_mm: Floats) -> Floats:
    """The coefficients of ``basis``, each of which has a Gaussian prior of the given spread."""

    def objective(scores: Floats) -> tuple[float, Floats]:
        value, slopes = misfit(basis @ (spreads_mm * scores.reshape(-1, 3)))
        return value + float(scores @ scores) / 2, (
            spreads_mm * (basis.T @ slopes)
        ).ravel() + scores

    scores = lbfgs(objective, np.zeros(spreads_mm.size), steps=25, first_step=0.3)
    return spreads_mm * scores.reshape(-1, 3)


def _fit_spline(misfit: _Misfit, posed: Floats) -> Deformation:
    lattice = lattice_around(GRID.corners(), np.eye(3), np.full(3, _LATTICE_MM), plane=False)
    basis = Basis(lattice, posed)

    def match(coefficients: Floats, gradient: Floats) -> float:
        value, slopes = misfit(basis.evaluate(coefficients))
        basis.pull_back(slopes, gradient)
        return value

    level = SplineLevel(lattice, spacing_mm=_LATTICE_MM, reach_mm=_LATTICE_MM)
    costs: list[Cost] = [match, Bending(lattice, _STIFFNESS / _LATTICE_MM**2)]
    coefficients = level.minimise(costs, np.zeros((*lattice.shape, 3), np.float32), steps=25)
    return Deformation(coefficients[np.newaxis], lattice)
