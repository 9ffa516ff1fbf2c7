"""The penalties that hold a deformation to what is known of a ventricle's motion."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from cardiotrack.anatomy.contour import ANGLES, SURFACE
from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.mr.settings import MrSettings
from cardiotrack.mr.valve import Valve
from cardiotrack.mr.weights import TrackedImage, VentricleWall, shows_rings
from cardiotrack.registration.bspline import Basis
from cardiotrack.registration.optimiser import Cost
from cardiotrack.registration.penalties import Bending, Landmarks, SurfaceDistance, VolumeChange

# The ventricle shortens by about 16 % while its endocardial rings shorten by 30 %. It falls behind
# that proportion where a thick wall closes the cavity.
_MOST_SHORTENING, _USUAL_CONTRACTION = 0.32, 0.55

_STILL_LEVEL = 0.15  # The level that stays, as a share of the length from the apex, which thickens.
_LEAST_CAVITY, _LEAST_WALL = 0.08, 0.5  # Volume ratios below which folding is near.
_FOLDING_WEIGHT = 1.0

_AROUND, _IN_PROPORTION = 0.07, 0.25  # See ``EvenStrain``: relative to its weight along the wall.
_CIRCUMFERENTIAL_RATIO = 1.5  # Healthy endocardium shortens by 30 % around and 20 % along.
_STRAIN_DEPTHS = (0.05, 0.7)
_TAGGED_RING = 0.3  # Of ``ring_weight``: only enough to carry a slice's wall where tags have faded.

Constraint = Callable[[int, Floats], Cost]
"""A further cost, given the phase and the coefficients so far."""


class RingAffinity:
    """The mean squared distance of ``(ring, ANGLES, 3)`` points from each ring's affine motion.

    Bending cannot tell the wall's thickening, which is steep, from a dent in its outline. This
    resists only the dent, and so bridges papillary muscles and the walls that no image shows. It
    also hides a weak segment, so it is only for images that cannot show one.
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


class EvenStrain:
    """How unevenly two layers of the wall stretch, along their meridians and around their rings.

    Cine shows where a border goes, and not how tissue slides along it. This chooses the sliding.
    Longitudinal strain changes slowly towards the apex, and may change quickly around a ring.
    There weak muscle shortens less in both directions, so the two strains vary in proportion.
    """

    def __init__(self, lattice: Grid, wall: VentricleWall, weight: float) -> None:
        mesh = SURFACE.rings[1::2, ::2]
        points = np.stack([wall.layer(depth)[mesh.ravel()] for depth in _STRAIN_DEPTHS], axis=1)
        levels, gaps, columns = np.eye(len(mesh)), np.eye(len(mesh) - 1), np.eye(mesh.shape[1])
        up, turned = np.diff(levels, axis=0), np.roll(columns, 1, axis=1)
        kron, from_mean = sparse.kron, _IN_PROPORTION**0.5 * (columns - columns.mean())
        around = _AROUND**0.5 * (turned - columns)
        # The columns are the edges along meridians, and then those along rings.
        residuals = sparse.block_array(
            [
                [kron(np.diff(gaps, axis=0), columns), None],
                [kron(gaps, around), None],
                [None, kron(levels, around)],
                [
                    kron(-_CIRCUMFERENTIAL_RATIO * gaps, from_mean @ (turned + columns) / 2),
                    kron(abs(up) / 2, from_mean),
                ],
            ],
            format="csr",
        )
        self._form = (residuals.T @ residuals).tocsr() * (weight / mesh[1:].size)
        self._edges = sparse.vstack([kron(up, columns), kron(levels, turned - columns)], "csr")
        self._edges_transposed = self._edges.T.tocsr()
        self._basis, self._points = Basis(lattice, points.reshape(-1, 3)), points
        self._lengths = np.maximum(length(self._vectors(points)), 1e-6)

    def _vectors(self, points: Points) -> Floats:
        return np.reshape(self._edges @ points.reshape(len(points), -1), (-1, *points.shape[1:]))

    def __call__(self, coefficients: Floats, gradient: Floats) -> float:
        moves = self._basis.evaluate(coefficients).reshape(self._points.shape)
        vectors = self._vectors(self._points + moves)
        lengths = np.maximum(length(vectors), 1e-6)
        strains = lengths / self._lengths - 1
        weighted = self._form @ strains
        by_vector = vectors * (2 * weighted / (lengths * self._lengths))[..., np.newaxis]
        by_point = self._edges_transposed @ by_vector.reshape(len(vectors), -1)
        self._basis.pull_back(by_point.reshape(-1, 3), gradient)
        return float(np.vdot(strains, weighted))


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


def valve_constraint(lattice: Grid, valve: Valve, settings: MrSettings, scale: float) -> Constraint:
    """The distance of the moved ED valve surface from the tracked one."""
    samples, normals, ed_phase = valve.samples, valve.normals, valve.ed_phase
    if settings.valve_distance == "closest points":
        faces = valve.faces if len(valve.faces) else np.array([[0, 1, 1]])  # One view's line.
        hinges, weight = valve.points, settings.valve_weight / scale
        return lambda phase, _: SurfaceDistance(
            lattice, hinges[ed_phase], hinges[phase], faces, weight
        )
    basis, moves = Basis(lattice, samples[ed_phase]), samples - samples[ed_phase]
    weight = settings.valve_weight / scale**2 / moves.shape[1]
    return lambda phase, _: Landmarks(basis, moves[phase], weight, normals[phase])


def _sparse_vertices(wall: VentricleWall) -> Array:
    """Wall vertices about a control point apart."""
    if wall.template.geometry != "surface":
        return np.arange(len(wall.endo))
    return np.append(SURFACE.apex, SURFACE.rings[1::2, ::2])


def _bending(lattice: Grid, wall: VentricleWall, settings: MrSettings, factor: float) -> Bending:
    blood = voxelise(wall.within_cavity(0.75), lattice)
    heart = voxelise(wall.layer(1.4), lattice)
    relative = np.select([blood, heart], [settings.cavity_stiffness, 1], settings.outside_stiffness)
    stiffness = relative * factor * settings.stiffness * wall.scale**2 / max(heart.sum(), 1)
    return Bending(lattice, stiffness, along_z=settings.long_axis_stiffness)


def _volume_change(lattice: Grid, wall: VentricleWall, incompressibility: float) -> VolumeChange:
    """A slice's wall gains area as the ventricle shortens, so there only unevenness is resisted."""
    chosen = _sparse_vertices(wall)
    # A surface has many vertices, which its layers take in turn.
    turns = (chosen, chosen) if lattice.is_plane else (chosen[::2], chosen[1::2])
    depths = np.linspace(0, 1, 6) if lattice.is_plane else (0.05, 0.5, 0.95)
    layers = [wall.layer(depth)[turns[n % 2]] for n, depth in enumerate(depths)]
    # The images act most at the rim, where a thick wall could fold between those layers.
    muscle = np.concatenate(
        [*layers, *(wall.layer(d)[wall.template.rim[::2]] for d in (0.25, 0.75))]
    )
    blood = np.concatenate(
        [wall.within_cavity(0.8)[turns[1]], wall.within_cavity(0.4)[turns[0][::3]]]
    )
    is_muscle = np.arange(len(muscle) + len(blood)) < len(muscle)
    return VolumeChange(
        lattice,
        np.concatenate([muscle, blood]),
        stiffness=is_muscle * incompressibility / len(muscle),
        least=np.where(is_muscle, _LEAST_WALL, _LEAST_CAVITY),
        barrier=_FOLDING_WEIGHT / len(blood),
        about_mean=lattice.is_plane,
    )


class Priors:
    """The penalties that all phases share."""

    def __init__(
        self, lattice: Grid, wall: VentricleWall, images: list[TrackedImage], settings: MrSettings
    ) -> None:
        tags_alone = all(image.tagged for image in images)
        if any(image.tagged for image in images) and not lattice.is_plane:
            # Tags show what cine needs stiffness for, and stiffness would flatten the thickening.
            settings = replace(
                settings,
                incompressibility=settings.tag_incompressibility,
                cavity_stiffness=min(settings.cavity_stiffness, 1),
                long_axis_stiffness=min(settings.long_axis_stiffness, 1),
            )
        self._viscosity = settings.tag_viscosity * (tags_alone and lattice.is_plane)
        self._bending = _bending(lattice, wall, settings, 1 + self._viscosity)
        incompressibility = settings.incompressibility * (tags_alone or not lattice.is_plane)
        self._others = costs = list[Cost]([_volume_change(lattice, wall, incompressibility)])
        is_surface, rings = wall.template.geometry == "surface", wall.template.rings[::-2]
        if settings.strain_weight and is_surface:
            costs.append(EvenStrain(lattice, wall, settings.strain_weight))
        if settings.ring_weight and len(rings) and not shows_rings(images, wall):
            both = np.concatenate([wall.endo[rings], wall.epi[rings]])
            weight = settings.ring_weight * (_TAGGED_RING if tags_alone else 1)
            costs.append(RingAffinity(lattice, both, 2 * weight / wall.scale**2))
        if settings.cap_weight and is_surface:
            # The cap lies in blood, where nothing holds it to the rim that it spans.
            cap = np.flatnonzero(~SURFACE.is_wall)[::-6][: ANGLES // 2]
            span = wall.endo[np.newaxis, np.append(SURFACE.rim[::2], cap)]
            costs.append(RingAffinity(lattice, span, settings.cap_weight / wall.scale**2))

    def after(self, last: Floats) -> list[Cost]:
        """The costs of the phase that follows the one whose coefficients are ``last``.

        The bending since ED, plus ``viscosity`` times that since ``last``, is one bending about a
        shape between the two.
        """
        rest = last * (self._viscosity / (1 + self._viscosity))
        return [lambda now, gradient: self._bending(now - rest, gradient), *self._others]
