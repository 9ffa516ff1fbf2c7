"""Fit the template to a label mask."""

from dataclasses import replace

import numpy as np

from cardiotrack.anatomy.axes import HeartFrame, heart_frame, septum_across
from cardiotrack.anatomy.border import Border
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.labels import (
    identify_labels,
    neighbours,
    septum_from_labels,
)
from cardiotrack.anatomy.pose import Pose, find_pose, sample_points
from cardiotrack.anatomy.template import Geometry
from cardiotrack.anatomy.tissue import Tissue, tissue_of
from cardiotrack.anatomy.vectors import any_perpendicular, length, unit, without_sign
from cardiotrack.anatomy.volume import enclosed_area, enclosed_volume
from cardiotrack.anatomy.voxelise import dice, voxelise
from cardiotrack.anatomy.wrap import wrap_apical, wrap_ring, wrap_surface
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.messages import CaseWarning, InputError

# The least length over width of a bare apical cavity. One real short-axis MR slice in seven is
# more oval than the first, and one in seventy more than the second. 2-D echo is mostly apical.
_APICAL_IN_ECHO, _APICAL_IN_MR = 1.25, 1.45


def fit_mask(
    values: Array,
    grid: Grid,
    *,
    cavity: int | None = None,
    myocardium: int | None = None,
    geometry: Geometry | None = None,
    septum: Floats | None = None,
    towards_base: Floats | None = None,
    is_mr: bool = False,
) -> Contour:
    """The contour of a ``(z, y, x)`` label mask, enclosing the same volume or area as the mask.

    What is not given is found from the mask: the labels, the base, the septum if the right
    ventricle is labelled, and for a single slice whether it is an ``"apical"`` view or a
    short-axis ``"ring"``, which MR more often is. ``towards_base`` need only be roughly right.
    """
    labels = identify_labels(values, grid, cavity=cavity, myocardium=myocardium)
    tissue = tissue_of(labels)
    blood, whole, part, notes = tissue.blood, tissue.whole, tissue.grid, list(tissue.notes)
    if not part.is_plane:
        geometry = "surface"
    elif geometry not in ("apical", "ring"):
        geometry = _plane_geometry(blood, whole, part, is_mr)
        if whole is None:
            view = "short" if geometry == "ring" else "long"
            notes.append(
                f"The cavity's shape was taken to show a {view}-axis view. `view` overrides this."
            )
    pose = None if geometry == "ring" else find_pose(tissue, towards_base)
    frame = _rough_frame(tissue, pose, towards_base)
    if septum is None and (found := septum_from_labels(labels, frame)) is not None:
        septum = found[0]
        notes.append(f"Label {found[1]} was taken as the right ventricle, to find the septum.")
    if septum is not None and geometry != "apical":
        frame = replace(frame, septum=septum_across(septum, frame.towards_apex))

    endo = _wrap(blood, part, frame, pose)
    if septum is not None:
        septum = heart_frame(endo, septum).septum
    return Contour(
        endo=endo,
        epi=None if whole is None else _wrap(whole, part, frame, pose),
        labels=labels,
        septum=septum,
        towards_base=unit(towards_base) if pose is None and towards_base is not None else None,
        warnings=(*tissue.warnings, *_warnings(endo, blood, part)),
        notes=(*notes, *_pose_notes(pose)),
    )


def _plane_geometry(blood: Array, whole: Array | None, grid: Grid, is_mr: bool) -> Geometry:
    """A short-axis cavity is round, and the wall closes around it."""
    _, short, long = np.linalg.eigvalsh(np.cov(sample_points(blood, grid).T))
    if whole is None:
        least = _APICAL_IN_MR if is_mr else _APICAL_IN_ECHO
        return "apical" if long > least**2 * short else "ring"
    is_open = neighbours(whole, blood, grid).mean() < 0.92
    return "apical" if long > (1.15 if is_open else 1.7) ** 2 * short else "ring"


def _rough_frame(tissue: Tissue, pose: Pose | None, towards_base: Floats | None) -> HeartFrame:
    """The frame that the vertices are laid out in, as long as the septum is unknown."""
    grid = tissue.grid
    if pose is None:
        axis = without_sign(grid.normal)
        if towards_base is not None and axis @ towards_base > 0:
            axis = -axis
        centre = sample_points(tissue.blood, grid).mean(axis=0)
        return HeartFrame(centre, centre, axis, -any_perpendicular(axis))
    axis = unit(pose.apex - pose.base)
    side = without_sign(np.cross(grid.normal, axis)) if grid.is_plane else any_perpendicular(axis)
    return HeartFrame(pose.base, pose.apex, axis, -side)


def _wrap(mask: Array, grid: Grid, frame: HeartFrame, pose: Pose | None) -> Points:
    """The template on a mask's border, scaled by the little that makes their sizes equal."""
    border = Border.of(mask, grid, None if pose is None else -pose.valve_normal)
    if pose is None:
        vertices = wrap_ring(border, frame)
    else:
        vertices = (wrap_apical if grid.is_plane else wrap_surface)(
            border, frame, pose.valve_normal
        )
    count = np.count_nonzero(mask)
    if grid.is_plane:
        pixel_area = length(np.cross(grid.affine[:3, 0], grid.affine[:3, 1]))
        scale = np.sqrt(count * pixel_area / enclosed_area(vertices))
    else:
        scale = np.cbrt(count * grid.voxel_volume / enclosed_volume(vertices))
    centre = vertices.mean(axis=0)
    return centre + scale * (vertices - centre)


def _warnings(endo: Points, blood: Array, grid: Grid) -> tuple[CaseWarning, ...]:
    overlap = dice(voxelise(endo, grid), blood)
    if overlap < 0.6:
        raise InputError(
            "The mask does not have the shape of a left ventricle's cavity. "
            "If it holds several labels, name them with `labels`, as in cavity=3,myocardium=2."
        )
    if overlap < 0.85:
        cause = f"The ventricle's template fits the mask poorly (Dice {overlap:.2f})."
        return (CaseWarning("mask-shape", cause),)
    return ()


def _pose_notes(pose: Pose | None) -> tuple[str, ...]:
    if pose is None or pose.is_sure:
        return ()
    return (
        "The mask's two ends look alike, so base and apex may be swapped. That leaves volumes as "
        "they are. Label the myocardium as well to settle it.",
    )
