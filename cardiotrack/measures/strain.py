"""Strain: the change since ED in the length, area or thickness that belongs to each vertex."""

import numpy as np

from cardiotrack.anatomy.normals import outward_normals, vertex_areas
from cardiotrack.anatomy.template import template_of
from cardiotrack.anatomy.vectors import dot, length, unit
from cardiotrack.arrays import Array, Floats, Points

STRAIN_MEASURE = "(L - L0) / L0 from ED; endocardial, but radial across the wall"

# A mask that lacks the wall somewhere, as at the apex of a stack, leaves nothing there to thicken.
_THINNEST_SHARE_OF_MEDIAN = 0.3


def green_lagrange(strain_percent: Floats) -> Floats:
    """A strain of length as the Green-Lagrange strain that MIRTK and DeepStrain report.

    >>> round(green_lagrange(-20.0), 6)
    -18.0
    """
    return strain_percent + strain_percent**2 / 200


def _lengths_at_vertices(positions: Points, lines: Array) -> Floats:
    """Give half of each step along ``(line, vertex)`` to the vertex at either end of it."""
    halves = length(np.diff(positions[:, lines], axis=2)) / 2
    sizes = np.zeros(positions.shape[:2])
    for ends in (lines[:, :-1], lines[:, 1:]):
        np.add.at(sizes, (np.arange(len(sizes))[:, np.newaxis, np.newaxis], ends), halves)
    return sizes


def wall_thickness(endo: Points, epi: Points) -> Floats:
    """The distance across the wall at each vertex, which sliding of the layers leaves as it is."""
    return dot(epi - endo, unit(outward_normals(endo) + outward_normals(epi)))


def wall_sizes(endo: Points, epi: Points | None, ed_phase: int) -> dict[str, Floats]:
    """For each strain that the contour shows, the ``(phase, vertex)`` sizes that it compares.

    Sums of them over a region give that region's strain. They are 0 where it is not defined.
    """
    template = template_of(endo)
    sizes = {}
    if len(template.meridians):
        sizes["longitudinal"] = _lengths_at_vertices(endo, template.meridians)
    if len(template.rings):
        closed = np.column_stack([template.rings, template.rings[:, 0]])
        sizes["circumferential"] = _lengths_at_vertices(endo, closed)
    if epi is not None:
        thickness = wall_thickness(endo, epi)
        typical = np.median(thickness[ed_phase, template.is_wall])
        has_wall = thickness[ed_phase] > max(_THINNEST_SHARE_OF_MEDIAN * typical, 0)
        sizes["radial"] = thickness * has_wall * vertex_areas(endo[ed_phase])
    if template.geometry == "surface":
        sizes["area"] = vertex_areas(endo)
    return sizes


def strain(sizes: Floats, ed_phase: int) -> Floats:
    """The change of ``(phase, ...)`` sizes in per cent, and NaN where there is no size at ED."""
    return 100 * (sizes / np.where(sizes[ed_phase] > 0, sizes[ed_phase], np.nan) - 1)
