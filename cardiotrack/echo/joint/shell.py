"""The wall as columns of small patches, and the smooth modes in which it can move.

Tissue at depth ``d`` behind the endocardial point ``s`` is displaced by ``u0(s) + d u1(s) +
d^2 u2(s)``. A wall that keeps its volume thickens most at its inner border: without the square,
that border's motion is under-read by most of a millimetre.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from cardiotrack.anatomy.normals import outward_normals
from cardiotrack.anatomy.template import Template, template_of
from cardiotrack.arrays import Array, Floats, Points

TUNE = dict(  # noqa: C408
    translation=6.0, linear=0.2, scales=((30.0, 3.0), (14.0, 1.0)), orders=(1.0, 0.07, 0.003)
)
_LANDMARKS = 250


@dataclass(frozen=True, eq=False)
class Modes:
    """Patterns of displacement on the vertices, in units, each of prior variance 1."""

    patterns: Floats
    """``(vertex, mode)``, broadest first."""


def wall_modes(endo: Points, unit_mm: float) -> Floats:
    """The ``(vertex, mode)`` eigenfunctions of a smooth prior on displacement, broadest first.

    Each is in mm and scaled to its standard deviation.
    """
    wall = endo[template_of(endo).is_wall]
    positions = (endo - wall.mean(axis=0)) / unit_mm
    chosen = _spread_evenly(wall, _LANDMARKS)
    landmarks = (wall[chosen] - wall.mean(axis=0)) / unit_mm
    squares = cdist(positions, landmarks, "sqeuclidean")
    covariance = TUNE["translation"] ** 2 + TUNE["linear"] ** 2 * positions @ landmarks.T
    for width, amplitude in TUNE["scales"]:
        covariance += amplitude**2 * np.exp(-0.5 * squares / width**2)
    variances, vectors = linalg.eigh(covariance[template_of(endo).is_wall][chosen])
    kept = np.flatnonzero(variances > 1e-7 * variances[-1])[::-1]
    return unit_mm * covariance @ (vectors[:, kept] / np.sqrt(variances[kept]))


def _spread_evenly(points: Points, count: int) -> Array:
    """The indices of points that are each the farthest from those before."""
    if len(points) <= count:
        return np.arange(len(points))
    squares = cdist(points, points, "sqeuclidean")
    chosen, nearest = [0], squares[0]
    while len(chosen) < count:
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, squares[chosen[-1]])
    return np.array(chosen)


@dataclass(frozen=True, eq=False)
class Shell:
    """Patches in the order site, then layer. A patch has four parts: its centre and three edges.

    The last edge runs through the wall. In a 2-D view the middle one is the plane's normal.
    """

    sites: Array
    """The vertex on which each column stands."""
    layer_count: int
    rest: Floats
    """``(part, patch, 3)`` at ED."""
    features: Floats
    """``(part, patch, coefficient)``: how each coefficient changes each part."""
    surface_features: Floats
    """``(vertex, coefficient)``: how each moves the endocardium."""

    def displacements(self, coefficients: Floats) -> Floats:
        """The change in ``(part, patch, phase, 3)`` from ``(coefficient, phase, 3)``."""
        flat = self.features.reshape(-1, len(coefficients)) @ coefficients.reshape(
            len(coefficients), -1
        )
        return flat.reshape(*self.rest.shape[:2], -1, 3)

    def loads(self, forces: Floats) -> Floats:
        """The transpose of ``displacements``."""
        count = self.features.shape[-1]
        flat = self.features.reshape(-1, count).T @ forces.reshape(-1, 3 * forces.shape[2])
        return flat.reshape(count, -1, 3)

    def patches(self, coefficients: Floats) -> Floats:
        return self.rest[:, :, np.newaxis] + self.displacements(coefficients)


def _on_sites(
    fields: Floats, template: Template, pitch_mm: float, level_stride: int
) -> tuple[Array, Floats]:
    """Choose sites, and give each ``(vertex, n)`` field's value and change along and around there.

    The first three fields are the positions.
    """
    if template.geometry != "surface":
        along = np.gradient(fields, axis=0)
        if template.geometry == "ring":
            along = (np.roll(fields, -1, axis=0) - np.roll(fields, 1, axis=0)) / 2
        return np.arange(len(fields)), np.stack([fields, along, np.zeros_like(fields)])
    on_meridians = fields[template.meridians]
    along = level_stride * np.gradient(on_meridians, axis=1)
    around = (np.roll(on_meridians, -1, axis=0) - np.roll(on_meridians, 1, axis=0)) / 2
    angle_count, level_count = template.meridians.shape
    sites, parts = [], []
    for level in range(level_count - 1, 0, -level_stride):
        girth = np.linalg.norm(around[:, level, :3], axis=-1).sum()
        count = int(np.clip(round(girth / pitch_mm), 4, angle_count))
        angles = ((np.arange(count) + 0.38 * level % 1) * angle_count / count).astype(int)
        sites.append(template.meridians[angles, level])
        width = around[angles, level] * angle_count / count
        parts.append(np.stack([on_meridians[angles, level], along[angles, level], width]))
    return np.concatenate(sites), np.concatenate(parts, axis=1)


def _through_wall(on_sites: Floats, depths: Floats, thickness: float, order: int) -> Floats:
    """The ``(part, patch, n)`` parts of ``depth ** order`` times a field."""
    centre_and_sides = on_sites[:, :, np.newaxis] * depths[:, np.newaxis] ** order
    slopes = order * depths ** max(order - 1, 0) * thickness
    outwards = on_sites[:1, :, np.newaxis] * slopes[:, np.newaxis]
    return np.concatenate([centre_and_sides, outwards]).reshape(4, -1, on_sites.shape[-1])


def build_shell(
    endo: Points,
    modes: Floats,
    *,
    unit_mm: float,
    depths_mm: Floats,
    pitch_mm: float,
    level_stride: int,
    mode_counts: tuple[int, ...],
    plane_normal: Floats | None,
) -> Shell:
    """Cover the wall with patches at evenly spaced depths behind the endocardium."""
    fields = np.column_stack([endo, outward_normals(endo), modes[:, : max(mode_counts)]])
    sites, on_sites = _on_sites(fields, template_of(endo), pitch_mm, level_stride)
    thickness = float(depths_mm[1] - depths_mm[0])
    rest = _through_wall(on_sites[..., :3], depths_mm, thickness, 0)
    rest += _through_wall(on_sites[..., 3:6], depths_mm, thickness, 1)
    if plane_normal is not None:
        rest[2] = plane_normal * unit_mm
    features = [
        _through_wall(on_sites[..., 6 : 6 + count], depths_mm, thickness, order)
        * (TUNE["orders"][order] / unit_mm**order)
        for order, count in enumerate(mode_counts)
    ]
    all_features = np.concatenate(features, axis=-1).astype(np.float32)
    on_surface = np.zeros((len(endo), all_features.shape[-1]), np.float32)
    on_surface[:, : features[0].shape[-1]] = modes[:, : mode_counts[0]]
    return Shell(sites, len(depths_mm), rest.astype(np.float32), all_features, on_surface)
