"""The wall as columns of small patches, and how a few coefficients move them.

Tissue at depth ``d`` behind the endocardial point ``s`` is displaced by ``u0(s) + d u1(s) +
d^2 u2(s)``. A wall that keeps its volume thickens most at its inner border: without the square,
that border's motion is under-read by most of a millimetre. Patches in the cavity move by ``u0``
alone, since the border's blur belongs to the probe and does not stretch with the wall.
"""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.contour import Template
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats
from cardiotrack.echo.region import HeartRegion


@dataclass(frozen=True)
class JointStage:
    """The settings on one level of the pyramid. They were chosen on the tuning cases alone."""

    layers: tuple[int, int]
    """Layers of patches in the cavity and in the wall. The wall's fill its thickness."""
    pitch: float
    """A patch's width around the ventricle, in units."""
    level_stride: int
    """A patch's length, in the template's levels."""
    samples: tuple[int, int, int]
    """Along, around and through each patch."""
    mode_counts: tuple[int, int, int]
    """For the constant, linear and square terms in depth."""
    warps: int
    information: float
    """The independent samples that a patch is worth, which weighs the images against the prior."""
    lags: tuple[int, ...]
    """Each phase is compared with those so many later."""
    anchored: bool = False
    """Whether each phase is also compared with ED."""


VOLUME_STAGES = (
    JointStage((1, 2), 13, 3, (3, 3, 2), (25, 12, 4), warps=6, information=1.0, lags=(1,)),
    JointStage((1, 2), 9, 2, (4, 4, 2), (50, 30, 12), warps=2, information=2.0, lags=(1, 2)),
    JointStage((1, 2), 6, 1, (3, 4, 4), (90, 50, 20), 2, 0.7, lags=(1, 2), anchored=True),
)

# Tissue leaves a plane as the heart twists, so comparing with ED holds a 2-D track back. Real
# trabeculae carry much of a 2-D view's signal, hence the second layer in the cavity.
PLANE_STAGES = (
    JointStage((1, 2), 0, 1, (2, 1, 4), (8, 6, 3), warps=8, information=0.3, lags=(1,)),
    JointStage((2, 3), 0, 1, (4, 1, 3), (14, 10, 4), warps=5, information=0.8, lags=(1, 2)),
    JointStage((2, 3), 0, 1, (8, 1, 6), (18, 12, 6), warps=5, information=1.5, lags=(1, 2, 3)),
)

_DEPTH_TERMS = (1.0, 0.07, 0.003)
"""The expected sizes of ``u0``, ``u1`` and ``u2``, for depth in units."""

_THINNEST, _USUAL, _THICKEST = 7.0, 8.5, 14.0
"""The wall's thickness, in units."""


@dataclass(frozen=True, eq=False)
class PatchShell:
    """Patches in the order site, then layer. A patch has four parts: its centre and three edges.

    The last edge runs through the wall. In a 2-D view the middle one is the plane's normal.
    """

    sites: Array
    """The vertex on which each column stands."""
    depths_mm: Floats
    """Of each layer's middle. Those in the cavity are negative."""
    rest: Floats
    """``(part, patch, 3)`` at ED."""
    features: Floats
    """``(part, patch, coefficient)``: how each coefficient changes each part."""
    surface_features: Floats
    """``(vertex, coefficient)``: how each moves the endocardium."""

    @property
    def layer_count(self) -> int:
        return len(self.depths_mm)

    def by_site(self, values: Floats) -> Floats:
        """Split a leading patch axis into site and layer."""
        return values.reshape(len(self.sites), self.layer_count, *values.shape[1:])

    def displacements(self, coefficients: Floats) -> Floats:
        """The change in ``(part, patch, phase, 3)`` from ``(coefficient, phase, 3)``."""
        flat = self.features.reshape(-1, len(coefficients)) @ coefficients.reshape(
            len(coefficients), -1
        )
        return flat.reshape(*self.rest.shape[:2], -1, 3)

    def to_coefficients(self, by_part: Floats) -> Floats:
        """The transpose of ``displacements``, which carries a gradient to the coefficients."""
        count = self.features.shape[-1]
        flat = self.features.reshape(-1, count).T @ by_part.reshape(-1, 3 * by_part.shape[2])
        return flat.reshape(count, -1, 3)

    def patches(self, coefficients: Floats) -> Floats:
        """The moved ``(part, patch, phase, 3)``."""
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
    gradients = order * depths ** max(order - 1, 0) * thickness
    outwards = on_sites[:1, :, np.newaxis] * gradients[:, np.newaxis]
    return np.concatenate([centre_and_sides, outwards]).reshape(4, -1, on_sites.shape[-1])


def _wall_mm(region: HeartRegion) -> float:
    contour = region.contour
    if contour.epi is None:
        return _USUAL * region.unit_mm
    measured = np.median(length(contour.epi - contour.endo)[contour.template.is_wall])
    return float(np.clip(measured, _THINNEST * region.unit_mm, _THICKEST * region.unit_mm))


def build_shell(region: HeartRegion, modes: Floats, stage: JointStage) -> PatchShell:
    """Cover the wall, and the cavity next to it, with patches."""
    endo, unit = region.contour.endo, region.unit_mm
    in_cavity, in_wall = stage.layers
    thickness = _wall_mm(region) / in_wall
    depths = (np.arange(-in_cavity, in_wall) + 0.5) * thickness
    fields = np.column_stack([endo, outward_normals(endo), modes[:, : stage.mode_counts[0]]])
    sites, on_sites = _on_sites(
        fields, region.contour.template, stage.pitch * unit, stage.level_stride
    )
    rest = _through_wall(on_sites[..., :3], depths, thickness, 0)
    rest += _through_wall(on_sites[..., 3:6], depths, thickness, 1)
    if region.plane is not None:
        rest[2] = region.plane.normal * unit
    terms = [
        _through_wall(on_sites[..., 6 : 6 + count], depths, thickness, order) * size / unit**order
        for order, (count, size) in enumerate(zip(stage.mode_counts, _DEPTH_TERMS, strict=True))
    ]
    features = np.concatenate(terms, axis=-1).astype(np.float32)
    features[:, np.tile(depths < 0, len(sites)), stage.mode_counts[0] :] = 0
    on_surface = np.zeros((len(endo), features.shape[-1]), np.float32)
    on_surface[:, : stage.mode_counts[0]] = fields[:, 6:]
    return PatchShell(sites, depths, rest.astype(np.float32), features, on_surface)
