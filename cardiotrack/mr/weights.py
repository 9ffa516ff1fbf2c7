"""The wall at ED, and each image cropped to it and weighted (paper, equations 1 and 2).

Cine shows the wall's borders and nothing inside it. Tags show the inside, but not in blood.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour, Template, template_of
from cardiotrack.anatomy.geometry import outward_normals, voxelise
from cardiotrack.anatomy.vectors import across, length
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.filters import blur
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.tags import THROUGH_PLANE_MM
from cardiotrack.image.timing import cine_positions, frames_at
from cardiotrack.messages import InputError
from cardiotrack.mr.settings import MrSettings
from cardiotrack.segment.views import Views, is_volume

_ADULT_RADIUS_MM = 20.0  # The cavity's at its widest, in a small adult.
_BEYOND_HUMAN = 3.0  # Times that: a horse's heart, or a header in other units.
_USUAL_THICKNESS_MM = 8.0

_NEGLIGIBLE = 0.02

LEAST_SLICES = 3  # That show a ventricle's shape.
FEW_PHASES = 8  # Fewer lie too far apart for one to lead to the next.

_BOX_MARGIN_MM = 20.0
NEIGHBOURHOOD_MM = 9.0
_BRIGHTEST = 1.1  # Of blood. Fat and inflowing blood are brighter, and would outweigh the border.
_LEAST_WALL_VOXELS = 20
_TAG_BAND, _DETAGGING, _TAG_MARGIN = 0.57, 0.43, 0.2
"""In tag spacings: the blur that is taken for anatomy and subtracted, one that leaves 3 % of the
tags, and how far beyond the epicardium a tag counts, so that its outermost lines are whole."""
_UNTAGGED = 0.6  # Of the second frame's amplitude. Tags only fade, so the first has more.
_BRIGHTEST_DETAGGED = 1.5  # Of muscle.


@dataclass(frozen=True, eq=False)
class VentricleWall:
    """Both borders at ED in LPS mm, with the ventricle's long axis and relative size."""

    endo: Points
    epi: Points
    """Where the contour has none, a wall of usual thickness. It only says where to look."""
    towards_apex: Floats
    scale: float
    """The factor on all lengths: 1 for an adult, and no more for a dilated heart."""
    is_epi_assumed: bool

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
    size = float(radius) / _ADULT_RADIUS_MM
    scale = size if size > _BEYOND_HUMAN else min(1.0, size)
    epi = contour.epi
    if epi is None:
        thickness = _USUAL_THICKNESS_MM * scale * contour.template.is_wall[:, np.newaxis]
        epi = endo + thickness * outward_normals(endo)
    return VentricleWall(endo, epi, axis, scale, contour.epi is None)


def gradient_magnitude(volume: Floats, grid: Grid, sigma_mm: float) -> Floats:
    smooth = blur(volume, grid, sigma_mm)
    axes = [axis for axis in range(3) if grid.shape[axis] > 1]
    gradients = [np.gradient(smooth, grid.spacing[2 - axis], axis=axis) for axis in axes]
    strength = np.linalg.norm(gradients, axis=0)
    return strength / max(strength.max(), 1e-12)


def untagged_weights(image: Floats, wall: Array, grid: Grid, *, sigma_mm: float) -> Floats:
    """Equation 1: high where an edge of the ED image meets the border of the mask ``wall``."""
    muscle = image[wall]
    probability = wall * np.exp(-0.5 * (image - muscle.mean()) ** 2 / max(muscle.var(), 1e-12))
    weights = gradient_magnitude(image, grid, sigma_mm) * gradient_magnitude(
        probability, grid, sigma_mm
    )
    return np.where(weights > _NEGLIGIBLE * weights.max(), weights, 0)


def tagged_weights(wall: Array, grid: Grid, untagged: tuple[Floats, Grid] | None) -> Floats:
    """Equation 2: within the mask ``wall``, what the ``untagged`` weights leave."""
    weights = wall.astype(np.float32)
    if untagged is not None:
        points: Points = grid.to_lps(np.argwhere(wall)[:, ::-1])
        weights[wall] -= sample(*untagged, points, outside=0.0)
    return weights


def neighbourhood_weights(ventricle: Array, grid: Grid, *, margin_mm: float) -> Floats:
    """The default for cine: the whole mask ``ventricle`` and a margin, evenly.

    Patches already weigh edges by themselves, and a weight that ends at the border would hide the
    tissue outside it that shows where the border went.
    """
    distance = ndimage.distance_transform_edt(~ventricle, grid.spacing[::-1])
    return (distance < margin_mm).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TrackedImage:
    """One image, cropped to the heart and resampled in time to the reference's phases."""

    name: str
    grid: Grid
    frames: Floats
    """``(phase, z, y, x)``. In cine, muscle is 0 and blood 1; tags have unit amplitude."""
    present: Array
    """Whether the series reaches each phase."""
    weights: Floats
    tag_mm: float | None = None
    """The distance between its tags. Cine has none."""
    detagged: "TrackedImage | None" = None
    """The same image without its tags, in a study that has no cine to show the anatomy."""

    @property
    def tagged(self) -> bool:
        return self.tag_mm is not None


def _series_of(views: Views) -> Iterator[tuple[str, xr.DataArray, float | None]]:
    """Each image's name, series and distance between tags."""
    if views.short_axis:
        yield "short-axis cine", views.reference, None
    for name, series in views.long_axis.items():
        yield f"{name} cine", series, None
    for stack in views.tagged:
        tag_mm = float(1 / length(stack.waves).mean())
        if is_volume(stack):
            yield "tagged stack", stack.sequence, tag_mm
        else:
            # Each slice of a grid has its own breath-hold, so tags need not meet between slices.
            yield from (("tagged slice", piece, tag_mm) for piece in stack.slices)


def _normalised_cine(frames: Floats, ed: Floats, cavity: Array, muscle: Array) -> Floats:
    dark = np.median(ed[muscle])
    bright = np.percentile(ed[cavity], 70) if cavity.any() else ed.max()
    # The cavity's contrast may be reversed, or missing if the contour is wrong.
    contrast = np.copysign(max(abs(bright - dark), 0.5 * ed.std(), 1e-12), bright - dark)
    return np.minimum((frames - dark) / contrast, _BRIGHTEST).astype(np.float32)


def _normalised_tags(
    frames: Floats, muscle: Array, grid: Grid, tag_mm: float
) -> tuple[Floats, Array]:
    """The tags, high-pass filtered and rescaled to undo their fading, and the phases that have any.

    Some protocols take their first frame before the tags are laid down.
    """
    pattern = frames - blur(frames, grid, _TAG_BAND * tag_mm)
    amplitudes = np.maximum(pattern[:, muscle].std(axis=1), 1e-12)
    has_tags = np.ones(len(frames), bool)
    has_tags[0] = amplitudes[0] > _UNTAGGED * amplitudes[1]
    return pattern / amplitudes.reshape(-1, 1, 1, 1), has_tags


def _detagged(frames: Floats, muscle: Array, grid: Grid, tag_mm: float) -> Floats:
    """The anatomy under the tags, with muscle at 1 in every phase although its signal recovers."""
    anatomy = blur(frames, grid, _DETAGGING * tag_mm)
    anatomy /= np.maximum(abs(np.median(anatomy[:, muscle], axis=1)), 1e-12).reshape(-1, 1, 1, 1)
    return np.minimum(anatomy, _BRIGHTEST_DETAGGED)


def _in_plane_of(wall: VentricleWall, series: xr.DataArray) -> xr.DataArray | None:
    """The slice of ``series`` on which a 2-D contour was drawn, if it has it."""
    grid = grid_of(series)
    if np.ptp(wall.endo @ grid.normal) >= 1 or not grid.contains(wall.endo).any():
        return None
    depth = grid.to_index(wall.endo.mean(axis=0))[2]
    return series.isel(z=[int(np.clip(np.rint(depth), 0, series.sizes["z"] - 1))])


def prepare_images(
    views: Views, wall: VentricleWall, *, ed_phase: int, full_cycle: bool, settings: MrSettings
) -> list[TrackedImage]:
    """The images that cut the wall. A 2-D contour is followed only in those of its own plane."""
    images: list[TrackedImage] = []
    margin_mm, edge_blur_mm = NEIGHBOURHOOD_MM * wall.scale, settings.edge_blur_mm
    for name, acquired, tag_mm in _series_of(views):
        series = acquired if wall.template.geometry == "surface" else _in_plane_of(wall, acquired)
        if series is None:
            continue
        positions = cine_positions(series, views.reference, full_cycle=full_cycle and not tag_mm)
        if acquired is views.reference:
            positions = np.arange(len(series), dtype=float)
        box = series.isel(grid_of(series).box_around(wall.epi, _BOX_MARGIN_MM * wall.scale))
        grid, present = grid_of(box), np.isfinite(positions)
        cavity, muscle = wall.masks(grid)
        if muscle.sum() < _LEAST_WALL_VOXELS or present.sum() < 2:
            continue
        frames = frames_at(box.values, positions, blend=settings.blend_frames)
        detagged, has_cine = None, bool(images) and not images[0].tagged
        if tag_mm is None:
            ed = frames[ed_phase if present[ed_phase] else present.argmax()]
            if edge_blur_mm is None:
                weights = neighbourhood_weights(cavity | muscle, grid, margin_mm=margin_mm)
            else:
                weights = untagged_weights(ed, muscle, grid, sigma_mm=edge_blur_mm * wall.scale)
            frames = _normalised_cine(frames, ed, cavity, muscle)
        else:
            if edge_blur_mm is None:
                weights = neighbourhood_weights(muscle, grid, margin_mm=_TAG_MARGIN * tag_mm)
                weights[cavity] = 0  # Blood's tags at ED would hold the endocardium back.
            else:
                untagged = (images[0].weights, images[0].grid) if has_cine else None
                weights = tagged_weights(muscle, grid, untagged)
            if settings.anatomy_weight and not has_cine:
                around = neighbourhood_weights(cavity | muscle, grid, margin_mm=margin_mm)
                anatomy = _detagged(frames, muscle, grid, tag_mm)
                detagged = TrackedImage(name, grid, anatomy, present, around)
            frames, has_tags = _normalised_tags(frames, muscle, grid, tag_mm)
            present = present & has_tags
        images.append(TrackedImage(name, grid, frames, present, weights, tag_mm, detagged))
    if not images:
        raise InputError("No image of the study cuts the contour's wall. Is it this study's?")
    return images


def shows_long_axis(images: list[TrackedImage], wall: VentricleWall) -> bool:
    """Whether any image resolves motion along the ventricle, as thick short-axis slices do not."""
    for grid in (image.grid for image in images):
        resolved = (grid.spacing <= THROUGH_PLANE_MM * wall.scale) & (grid.size > 1)
        resolved[:2] = True
        if length(wall.towards_apex @ grid.directions[:, resolved]) > 0.7:
            return True
    return False


def shows_rings(images: list[TrackedImage], wall: VentricleWall) -> bool:
    """Whether enough short-axis slices and phases show how each part of a surface's rings moves."""
    crossing = [one for one in images if abs(one.grid.normal @ wall.towards_apex) > 0.7]
    slices = sum(np.count_nonzero(one.weights.any(axis=(1, 2))) for one in crossing)
    return int(slices) >= LEAST_SLICES and len(images[0].frames) >= FEW_PHASES
