"""The penalties that hold a deformation to what is known of a ventricle's motion."""

from collections.abc import Callable

import numpy as np

from cardiotrack.anatomy.contour import ANGLES, SURFACE
from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.anatomy.vectors import across
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.mr.settings import MrSettings
from cardiotrack.mr.valve import Valve
from cardiotrack.mr.weights import VentricleWall
from cardiotrack.registration.bspline import Basis
from cardiotrack.registration.optimiser import Cost
from cardiotrack.registration.penalties import Bending, Landmarks, VolumeChange

# The ventricle shortens by about 16 % while its endocardial rings shorten by 30 %. It falls behind
# that proportion where a thick wall closes the cavity.
_MOST_SHORTENING, _USUAL_CONTRACTION = 0.32, 0.55

_STILL_LEVEL = 0.15  # The level that stays, as a share of the length from the apex, which thickens.
_LEAST_CAVITY, _LEAST_WALL = 0.08, 0.5  # Volume ratios below which folding is near.
_FOLDING_WEIGHT = 4.0


Constraint = Callable[[int, Floats], Cost]
"""A further cost, given the phase and the coefficients so far."""


class RingAffinity:
    """The mean squared distance of ``(ring, ANGLES, 3)`` points from each ring's affine motion.

    Bending cannot tell the wall's thickening, which is steep, from a dent in its outline. This
    resists only the dent, and so bridges papillary muscles and borders without contrast.
    """

    def __init__(self, lattice: Grid, rings: Points, weight: float) -> None:
        self._basis = Basis(lattice, rings.reshape(-1, 3))
        spans = np.linalg.svd(rings - rings.mean(axis=1, keepdims=True), full_matrices=False)[0]
        affine = spans[..., :2] @ spans[..., :2].swapaxes(1, 2) + 1 / ANGLES
        self._matrices = ((np.eye(ANGLES) - affine) * weight * 3 / rings.size).astype(np.float32)

    def __call__(self, coefficients: Floats, gradient: Floats) -> float:
        moves = self._basis.evaluate(coefficients).reshape(-1, ANGLES, 3)
        weighted = self._matrices @ moves
        self._basis.pull_back(2 * weighted.reshape(-1, 3), gradient)
        return float(np.vdot(moves, weighted))


class BaseDescent:
    """Long-axis shortening towards a still apex, as usual for the rings' contraction."""

    def __init__(self, lattice: Grid, wall: VentricleWall, weight: float) -> None:
        self._axis = axis = lattice.normal * np.sign(lattice.normal @ wall.towards_apex)
        rings = wall.endo[SURFACE.rings[1::3, ::4]]
        radii = across(rings - rings.mean(axis=1, keepdims=True), axis).reshape(-1, 3)
        points = np.concatenate([rings.reshape(-1, 3), wall.epi[_sparse_vertices(wall)[::4]]])
        self._basis = Basis(lattice, points)
        self._inwards = -radii / np.sum(radii**2)
        heights = (wall.epi[SURFACE.apex] - points) @ axis
        heights = (heights - _STILL_LEVEL * heights.max()) / (1 - _STILL_LEVEL)
        self._furthest = heights * _MOST_SHORTENING
        self._weight = weight / len(points)

    def __call__(self, phase: int, coefficients: Floats) -> Cost:
        moves = self._basis.evaluate(coefficients)[: len(self._inwards)]
        share = np.tanh(np.vdot(moves, self._inwards) / _USUAL_CONTRACTION)
        wanted = np.outer(share * self._furthest, self._axis)
        return Landmarks(self._basis, wanted, self._weight, self._axis)


def valve_constraint(lattice: Grid, valve: Valve, weight: float) -> Constraint:
    """Equation 5: the distance of the moved ED valve surface from the tracked one."""
    samples, normals = valve.samples, valve.normals
    basis, moves = Basis(lattice, samples[valve.ed_phase]), samples - samples[valve.ed_phase]
    return lambda phase, _: Landmarks(basis, moves[phase], weight / moves.shape[1], normals[phase])


def _sparse_vertices(wall: VentricleWall) -> Array:
    """Wall vertices about a control point apart."""
    if wall.template.geometry != "surface":
        return np.arange(len(wall.endo))
    return np.append(SURFACE.apex, SURFACE.rings[1::2, ::2])


def _bending(lattice: Grid, wall: VentricleWall, settings: MrSettings) -> Bending:
    blood = voxelise(wall.within_cavity(0.75), lattice)
    heart = voxelise(wall.layer(1.4), lattice)
    relative = np.select([blood, heart], [settings.cavity_stiffness, 1], settings.outside_stiffness)
    stiffness = relative * settings.stiffness * wall.scale**2 / max(heart.sum(), 1)
    return Bending(lattice, stiffness, along_z=settings.long_axis_stiffness)


def _volume_change(lattice: Grid, wall: VentricleWall, incompressibility: float) -> VolumeChange:
    chosen = _sparse_vertices(wall)
    layers = [wall.layer(depth)[chosen] for depth in (0.05, 0.5, 0.95)]
    # The images act most at the rim, where a thick wall could fold between those layers.
    muscle = np.concatenate([*layers, *(wall.layer(d)[wall.template.rim] for d in (0.25, 0.75))])
    blood = np.concatenate([wall.within_cavity(0.8)[chosen], wall.within_cavity(0.4)[chosen[::3]]])
    is_muscle = np.arange(len(muscle) + len(blood)) < len(muscle)
    return VolumeChange(
        lattice,
        np.concatenate([muscle, blood]),
        stiffness=is_muscle * incompressibility / len(muscle),
        least=np.where(is_muscle, _LEAST_WALL, _LEAST_CAVITY),
        barrier=_FOLDING_WEIGHT / len(blood),
    )


def regularisers(
    lattice: Grid, wall: VentricleWall, settings: MrSettings, *, in_3d: bool
) -> list[Cost]:
    """The penalties that all phases share. Only motion ``in_3d`` conserves wall volume."""
    costs: list[Cost] = [
        _bending(lattice, wall, settings),
        _volume_change(lattice, wall, settings.incompressibility * in_3d),
    ]
    if settings.ring_weight and len(rings := wall.template.rings[::-2]):
        both = np.concatenate([wall.endo[rings], wall.epi[rings]])
        costs.append(RingAffinity(lattice, both, 2 * settings.ring_weight / wall.scale**2))
    if settings.cap_weight and wall.template.geometry == "surface":
        # The cap lies in blood, where nothing holds it to the rim that it spans.
        cap = np.flatnonzero(~SURFACE.is_wall)[::-6][: ANGLES // 2]
        span = wall.endo[np.append(SURFACE.rim[::2], cap)]
        costs.append(RingAffinity(lattice, span[np.newaxis], settings.cap_weight / wall.scale**2))
    return costs
