"""The ventricle at ED, as the tracker needs it."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour, Template, template_of
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.anatomy.voxelise import voxelise
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid

_ADULT_RADIUS_MM = 20.0  # The cavity's at its widest, in a small adult.
_USUAL_THICKNESS_MM = 8.0


@dataclass(frozen=True, eq=False)
class VentricleWall:
    """Both borders at ED in LPS mm, with the ventricle's long axis and relative size."""

    endo: Points
    epi: Points
    """Where the contour has none, a wall of usual thickness. It only says where to look."""
    towards_apex: Floats
    scale: float
    """The factor on all lengths: 1 for an adult, and no more for a dilated heart."""

    @property
    def template(self) -> Template:
        return template_of(self.endo)

    def layer(self, depth: float) -> Points:
        """The vertices at ``depth``, from 0 at the endocardium to 1 at the epicardium."""
        return self.endo + depth * (self.epi - self.endo)

    def within_cavity(self, share: float) -> Points:
        """The endocardium shrunk to ``share`` of its width."""
        return self.endo - (1 - share) * across(self.endo - self.endo.mean(0), self.towards_apex)

    def masks(self, grid: Grid) -> tuple[Array, Array]:
        """The cavity and the myocardium on ``grid``."""
        cavity = voxelise(self.endo, grid)
        return cavity, voxelise(self.epi, grid) & ~cavity


def wall_of(contour: Contour) -> VentricleWall:
    endo = contour.endo
    axis = heart_frame(endo, towards_base=contour.towards_base).towards_apex
    radius = np.percentile(length(across(endo - endo.mean(axis=0), axis)), 75)
    scale = min(1.0, float(radius) / _ADULT_RADIUS_MM)
    epi = contour.epi
    if epi is None:
        thickness = _USUAL_THICKNESS_MM * scale * contour.template.is_wall[:, np.newaxis]
        epi = endo + thickness * outward_normals(endo)
    return VentricleWall(endo, epi, axis, scale)
