"""Fit the template to a label mask, by casting rays from the cavity's centre to its border."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from cardiotrack.anatomy.axes import COLUMN_DEGREES, HeartFrame, heart_frame, septum_across
from cardiotrack.anatomy.contour import CAP_RINGS, LEVELS, Contour, Geometry
from cardiotrack.anatomy.geometry import dice, enclosed_area, enclosed_volume, voxelise
from cardiotrack.anatomy.landmarks import CavityLandmarks, find_landmarks, sample_points
from cardiotrack.anatomy.masks import (
    VentricleMask,
    identify_labels,
    neighbours,
    repair_mask,
    septum_from_labels,
)
from cardiotrack.anatomy.vectors import (
    across,
    any_perpendicular,
    dot,
    length,
    resample_line,
    unit,
    without_sign,
)
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid, thick_axis
from cardiotrack.image.sampling import sample
from cardiotrack.messages import CaseWarning, InputError

# The least length over width of a bare apical cavity. One real short-axis MR slice in seven is
# more oval than the first, and one in seventy more than the second. 2-D echo is mostly apical.
_APICAL_IN_ECHO, _APICAL_IN_MR = 1.25, 1.45
_RAYS = 97  # Along each meridian, from the apex to the middle of the valve.
_RAY_STEPS = 96
# The rim is where the border's normal has turned this far from the valve's towards the wall's.
_CORNER = np.radians(40)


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
    """Fit the template to a label mask. The contour encloses the mask's own volume or area.

    Parameters
    ----------
    values, grid
        The ``(z, y, x)`` integer labels, and where they lie, as ``grid_of`` gives it.
    cavity, myocardium
        Their labels. By default the cavity is the only label, or the one that another surrounds.
    geometry
        For a single slice, ``"apical"`` or a short-axis ``"ring"``. By default told from the shape.
    septum
        The LPS direction from the long axis to the mid-septum. By default towards the right
        ventricle, if that is labelled.
    towards_base
        The rough LPS direction from apex to base. By default told from the shape.
    is_mr
        Whether the image is MR, where a single slice is more often a short-axis one.
    """
    labels = identify_labels(values, grid, cavity=cavity, myocardium=myocardium)
    mask = repair_mask(labels)
    part, notes = mask.grid, list(mask.notes)
    if not part.is_plane:
        geometry = "surface"
    elif geometry not in ("apical", "ring"):
        geometry = _plane_geometry(mask, is_mr)
        if mask.with_wall is None:
            view = "short" if geometry == "ring" else "long"
            notes.append(
                f"The cavity's shape was taken to show a {view}-axis view. `view` overrides this."
            )
    landmarks = None if geometry == "ring" else find_landmarks(mask, towards_base)
    frame = _rough_frame(mask, landmarks, towards_base)
    if septum is None and (found := septum_from_labels(labels, frame)) is not None:
        septum = found[0]
        notes.append(f"Label {found[1]} was taken as the right ventricle, to find the septum.")
    if septum is not None and geometry != "apical":
        frame = replace(frame, septum=septum_across(septum, frame.towards_apex))
    if landmarks is not None and not landmarks.is_sure:
        notes.append(
            "The mask's two ends look alike, so base and apex may be swapped. That leaves volumes "
            "as they are. Label the myocardium as well to settle it."
        )

    endo = _fit_layer(mask.cavity, part, frame, landmarks)
    if septum is not None:
        septum = heart_frame(endo, septum).septum
    return Contour(
        endo=endo,
        epi=None if mask.with_wall is None else _fit_layer(mask.with_wall, part, frame, landmarks),
        labels=labels,
        septum=septum,
        towards_base=unit(towards_base) if landmarks is None and towards_base is not None else None,
        warnings=(*mask.warnings, *_warnings(endo, mask.cavity, part)),
        notes=tuple(notes),
    )


def _plane_geometry(mask: VentricleMask, is_mr: bool) -> Geometry:
    """A short-axis cavity is round, and the wall closes around it."""
    _, short, long = np.linalg.eigvalsh(np.cov(sample_points(mask.cavity, mask.grid).T))
    if mask.with_wall is None:
        least = _APICAL_IN_MR if is_mr else _APICAL_IN_ECHO
    else:
        is_open = neighbours(mask.with_wall, mask.cavity, mask.grid).mean() < 0.92
        least = 1.15 if is_open else 1.7
    return "apical" if long > least**2 * short else "ring"


def _rough_frame(
    mask: VentricleMask, landmarks: CavityLandmarks | None, towards_base: Floats | None
) -> HeartFrame:
    """The frame that the vertices are laid out in, as long as the septum is unknown."""
    grid = mask.grid
    if landmarks is None:
        axis = without_sign(grid.normal)
        if towards_base is not None and axis @ towards_base > 0:
            axis = -axis
        centre = sample_points(mask.cavity, grid).mean(axis=0)
        return HeartFrame(centre, centre, axis, -any_perpendicular(axis))
    axis = unit(landmarks.apex - landmarks.base)
    side = without_sign(np.cross(grid.normal, axis)) if grid.is_plane else any_perpendicular(axis)
    return HeartFrame(landmarks.base, landmarks.apex, axis, -side)


def _fit_layer(
    mask: Array, grid: Grid, frame: HeartFrame, landmarks: CavityLandmarks | None
) -> Points:
    """The template on a mask's border, scaled by the little that makes their sizes equal."""
    border = BorderLevelSet.of(mask, grid, None if landmarks is None else -landmarks.valve_normal)
    if landmarks is None:
        vertices = _smooth(border.cast(frame.base, frame.direction(COLUMN_DEGREES)), 1.0, 0, "wrap")
    elif grid.is_plane:
        vertices = _apical_curve(border, frame, landmarks.valve_normal)
    else:
        vertices = _surface(border, frame, landmarks.valve_normal)
    count = np.count_nonzero(mask)
    if grid.is_plane:
        pixel_area = length(np.cross(grid.affine[:3, 0], grid.affine[:3, 1]))
        scale = np.sqrt(count * pixel_area / enclosed_area(vertices))
    else:
        scale = np.cbrt(count * grid.voxel_volume / enclosed_volume(vertices))
    centre = vertices.mean(axis=0)
    return centre + scale * (vertices - centre)


def _warnings(endo: Points, cavity: Array, grid: Grid) -> tuple[CaseWarning, ...]:
    overlap = dice(voxelise(endo, grid), cavity)
    if overlap < 0.6:
        raise InputError(
            "The mask does not have the shape of a left ventricle's cavity. "
            "If it holds several labels, name them with `labels`, as in cavity=3,myocardium=2."
        )
    if overlap < 0.85:
        cause = f"The ventricle's template fits the mask poorly (Dice {overlap:.2f})."
        return (CaseWarning("mask-shape", cause),)
    return ()


@dataclass(frozen=True, eq=False)
class BorderLevelSet:
    """A level set that is positive inside a mask, which must not touch its grid's edge."""

    field: Floats
    grid: Grid

    @classmethod
    def of(cls, mask: Array, grid: Grid, towards_apex: Floats | None = None) -> "BorderLevelSet":
        axis = thick_axis(grid)
        if axis is None:
            # Just enough blur to take the steps out of the voxels.
            return cls(ndimage.gaussian_filter(mask - np.float32(0.5), 0.6), grid)
        slope = 0.0 if towards_apex is None else float(towards_apex @ grid.directions[:, axis])
        pixel = np.delete(grid.spacing, axis)[::-1]
        field = _between_slices(np.moveaxis(mask, 2 - axis, 0), pixel, slope)
        return cls(np.moveaxis(field, 0, 2 - axis), grid)

    def cast(self, origin: Points, rays: Floats) -> Points:
        """Where ``(..., 3)`` rays from ``origin`` last leave the mask."""
        start = self.grid.to_index(origin)
        heading = self.grid.to_index(origin + rays) - start
        if self.grid.is_plane:
            start[2] = heading[..., 2] = 0
        room = np.where(heading > 0, self.grid.size - 1 - start, start)
        reach = (room / np.maximum(np.abs(heading), 1e-12))[..., : 3 - self.grid.is_plane].min(-1)
        step = reach[..., np.newaxis] / (_RAY_STEPS - 1)
        index = start + (step * np.arange(_RAY_STEPS))[..., np.newaxis] * heading[..., None, :]
        values = sample(self.field, Grid(self.grid.shape, np.eye(4)), index).astype(float)
        values[..., 0] = np.maximum(values[..., 0], 1e-6)
        last = _RAY_STEPS - 2 - (values[..., -2::-1] > 0).argmax(axis=-1, keepdims=True)
        inside, outside = (np.take_along_axis(values, last + n, axis=-1) for n in (0, 1))
        return origin + rays * step * (last + inside / (inside - np.minimum(outside, 0)))


def _between_slices(mask: Array, pixel: Floats, apex_slope: float) -> Floats:
    """Each slice's signed distance to its outline, for shape-based interpolation between them."""
    filled = np.flatnonzero(mask.any(axis=(1, 2)))
    field = np.full(mask.shape, -length(pixel * mask.shape[1:]), np.float32)
    for n in filled:
        inward = ndimage.distance_transform_edt(mask[n], pixel)
        outward = ndimage.distance_transform_edt(~mask[n], pixel)
        field[n] = np.where(mask[n], inward - pixel.min() / 2, pixel.min() / 2 - outward)
    for end, step in ((filled[0], -1), (filled[-1], 1)):
        if step * apex_slope > 0.8:
            field[end + step] = field[end] - 1.2 * field[end].max()  # A tip beyond the last slice.
        else:
            field[end + step] = -np.abs(field[end])  # A flat end, half a slice further.
    return field


def _outlines(border: BorderLevelSet, frame: HeartFrame, sideways: Floats) -> Points:
    """The border from the apex to the valve's middle, ``(line, ray, 3)``, on each given side."""
    angle = np.linspace(0, np.pi, _RAYS)[:, np.newaxis]
    rays = np.cos(angle) * frame.towards_apex + 0.8 * np.sin(angle) * sideways[:, np.newaxis]
    return border.cast(frame.base + 0.4 * (frame.apex - frame.base), unit(rays))


def _corners(outlines: Points, sideways: Floats, valve_normal: Floats) -> Floats:
    """Where each outline meets the valve, as a fractional ray number (a soft argmax)."""
    outwards = unit(across(sideways, valve_normal))
    diagonal = np.cos(_CORNER) * valve_normal + np.sin(_CORNER) * outwards
    reach = dot(outlines, diagonal[:, np.newaxis])
    size = length(outlines[0, 0] - outlines[0, -1])
    weights = np.exp((reach - reach.max(axis=1, keepdims=True)) / (0.002 * size))
    return weights @ np.arange(_RAYS) / weights.sum(axis=1)


def _resample_outline(outline: Points, first: float, last: float, count: int) -> Points:
    """``count`` evenly spaced points on an outline, between two fractional ray numbers."""
    rays = np.linspace(first, last, 2 * _RAYS)
    line = np.column_stack([np.interp(rays, np.arange(_RAYS), values) for values in outline.T])
    return resample_line(line, count)


def _smooth(values: Floats, sigma: float, axis: int, mode: str) -> Floats:
    """Gaussian smoothing with the smoothed residual added back (twicing), so nothing shrinks."""
    blurred = ndimage.gaussian_filter1d(values, sigma, axis, mode=mode)
    return blurred + ndimage.gaussian_filter1d(values - blurred, sigma, axis, mode=mode)


def _smooth_line(line: Points, sigma: float) -> Points:
    """Smooth along the second last axis. Both ends stay where they are."""
    margin = int(8 * sigma)
    widths = [(0, 0)] * (line.ndim - 2) + [(margin, margin), (0, 0)]
    continued = np.pad(line, widths, mode="reflect", reflect_type="odd")
    return _smooth(continued, sigma, -2, "nearest")[..., margin:-margin, :]


def _surface(border: BorderLevelSet, frame: HeartFrame, valve_normal: Floats) -> Points:
    """The surface whose meridians follow the border from the apex to the mitral rim."""
    sideways = frame.direction(COLUMN_DEGREES)
    outlines = _smooth(_outlines(border, frame, sideways), 1.2, 0, "wrap")
    corners = _smooth(_corners(outlines, sideways, valve_normal), 2.5, 0, "wrap")
    pairs = list(zip(outlines, corners, strict=True))
    walls = np.stack([_resample_outline(line, 0, corner, 2 * LEVELS + 1) for line, corner in pairs])
    caps = np.stack(
        [_resample_outline(line, corner, _RAYS - 1, CAP_RINGS + 2) for line, corner in pairs]
    )
    # Each meridian joins the opposite one, so that the apex is smoothed like any other point.
    opposite = np.roll(walls, len(walls) // 2, axis=0)[:, :0:-1]
    walls = _smooth_line(np.concatenate([opposite, walls], axis=1), 1.5)[:, 2 * LEVELS :: 2]
    rings = np.concatenate([walls[:, 1:], caps[:, 1:-1]], axis=1).swapaxes(0, 1)
    return np.vstack([walls[:, 0].mean(axis=0), rings.reshape(-1, 3), caps[0, -1]])


def _apical_curve(border: BorderLevelSet, frame: HeartFrame, valve_normal: Floats) -> Points:
    """The curve whose first hinge is on the side of ``frame.septum``, which lies in the plane."""
    sideways = np.stack([frame.septum, frame.lateral])
    outlines = _outlines(border, frame, sideways)
    corners = _corners(outlines, sideways, valve_normal)
    first, second = (
        _resample_outline(line, 0, corner, 2 * LEVELS + 1)
        for line, corner in zip(outlines, corners, strict=True)
    )
    return _smooth_line(np.vstack([first[:0:-1], second]), 1.0)[::2]
