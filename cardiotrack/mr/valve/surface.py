"""The tracked valve, and the surface that spans its hinges (paper, section 4.4)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import Delaunay

from cardiotrack.anatomy.vectors import across, any_perpendicular, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.messages import CaseWarning


@dataclass(frozen=True, eq=False)
class Detection:
    """What the detector saw in one view at ED. Pixels are (x, y) in the search box."""

    box: Grid
    picture: Floats
    tissue: Array
    """0 for air, 1 for soft tissue and 2 for blood."""
    candidates: Floats
    """``(pair, 2, 2)`` pixels: the pairs that passed the first layer."""
    scores: Floats
    pair: Floats
    margin: float
    """The vote for ``pair``, from -1 to 1."""


@dataclass(frozen=True, eq=False)
class Valve:
    points: Points
    """``(phase, hinge, 3)``: two hinges for each of ``views``, in the order of ``VIEW_DEGREES``."""
    ed_phase: int
    towards_base: Floats
    detections: Mapping[str, Detection]
    warnings: tuple[CaseWarning, ...] = ()

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.detections)

    @cached_property
    def faces(self) -> Array:
        """The Delaunay triangles of the hinges as seen along the long axis at ED.

        They hold for every phase. One view gives only a line, and so no triangle.
        """
        if len(self.views) < 2:
            return np.empty((0, 3), int)
        first = any_perpendicular(self.towards_base)
        plane = np.column_stack([first, np.cross(self.towards_base, first)])
        return Delaunay(self.points[self.ed_phase] @ plane, qhull_options="QJ").simplices

    def surface(self, phase: int) -> tuple[Points, Array]:
        """The vertices and triangles at a phase."""
        return self.points[phase], self.faces

    @property
    def samples(self) -> Points:
        """``(phase, sample, 3)``: the hinges, and the centre of each triangle."""
        return np.concatenate([self.points, self.points[:, self.faces].mean(axis=2)], axis=1)

    @property
    def normals(self) -> Floats:
        """``(phase, 3)``: the surface's mean unit normal, towards the atrium."""
        if not len(self.faces):
            return unit(across(self.towards_base, unit(self.points[:, 0] - self.points[:, 1])))
        first, second, third = np.moveaxis(self.points[:, self.faces], 2, 0)
        return unit(np.cross(second - first, third - first).sum(axis=1))
