"""Steps 8 and 9: the tracked wall, the deformed grid and the displacement (figures 5 and 6)."""

from dataclasses import replace

import holoviews as hv
import numpy as np

from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.anatomy.voxelise import voxelise
from cardiotrack.arrays import Floats
from cardiotrack.image.sequence import grid_of
from cardiotrack.measures.strain import displacement_components
from cardiotrack.mr import tag_grid
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.mr.wall import wall_of
from cardiotrack.plots.blending import blend
from cardiotrack.plots.cuts import SHORT_AXIS_DEPTHS, Cut, cut_on_slice, cuts_of
from cardiotrack.plots.drawing import Drawing, Line
from cardiotrack.plots.mr_slices import Slice, slice_in
from cardiotrack.plots.mr_steps.panels import (
    cine_slices,
    contours_at,
    in_rows,
    or_end_systole,
    tagged_slices,
)
from cardiotrack.plots.overlays import cut_drawing, with_map
from cardiotrack.plots.palette import LINE_COLOURS, ColourScale
from cardiotrack.result.dataset import deformation_of
from cardiotrack.segment.views import is_volume

COMPONENTS = {
    "radial": "Radial, inwards",
    "longitudinal": "Longitudinal, to the apex",
    "circumferential": "Circumferential, anticlockwise",
}
_LAYERS = 4
_GRID_ZOOM = 0.7


def tracking(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """The contours in each aligned view, at end-systole unless a ``phase`` is given."""
    result, phase = analysis.result, or_end_systole(phase, analysis.result)
    contours = contours_at(result, phase)
    return in_rows(cut_drawing(one.cut, one.grey(phase), contours) for one in _slices(analysis))


def deformed_grid(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """A grid drawn on the wall at ED and carried to ``phase``, at up to three levels.

    On tagged images it starts on the tags, so that any gap later is a tracking error.
    """
    phase = or_end_systole(phase, analysis.result)
    return in_rows([_grid_in(cut, analysis, phase) for cut in _levels(analysis)], width=320)


def displacement(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """The three components of the myocardium's displacement since ED, in two views."""
    result, phase = analysis.result, or_end_systole(phase, analysis.result)
    wall = wall_of(analysis.contour)
    layers = np.linspace(wall.endo, wall.epi, _LAYERS)
    moved = deformation_of(result).ed_to_phase(layers, phase)
    by_layer = [
        displacement_components(np.stack(pair), 0, analysis.contour.towards_base)
        for pair in zip(layers, moved, strict=True)
    ]
    is_wall = wall.template.is_wall
    values = {
        name: np.array([layer[name][1, is_wall] for layer in by_layer]) for name in COMPONENTS
    }
    scale = ColourScale.for_values(list(values.values()))
    drawings = []
    for one in _slices(analysis)[:2]:
        muscle = (voxelise(moved[-1], one.cut.grid) & ~voxelise(moved[0], one.cut.grid))[0]
        for name, title in COMPONENTS.items():
            shown = np.full(muscle.shape, np.nan)
            shown[muscle] = blend(
                moved[:, is_wall].reshape(-1, 3), values[name].ravel(), one.cut.points[muscle]
            )
            picture = cut_drawing(one.cut, one.grey(phase), {}, title=title)
            drawings.append(with_map(picture, shown, scale, units="mm", opacity=1))
    return in_rows(drawings, len(COMPONENTS))


def _slices(analysis: MrAnalysis) -> list[Slice]:
    views, result = analysis.alignment.views, analysis.result
    slices = cine_slices(views, result) or tagged_slices(views, result)
    # A 2-D contour belongs to the reference's plane alone.
    return slices if result.attrs["geometry"] == "surface" else slices[:1]


def _levels(analysis: MrAnalysis) -> list[Cut]:
    """Three short-axis cuts where the images allow them, and otherwise their central slice."""
    views = analysis.alignment.views
    grid = grid_of(views.tagged[0].sequence if views.tagged else views.reference)
    cuts = cuts_of(analysis.result, levels=list(SHORT_AXIS_DEPTHS))[-3:]
    if not any(map(is_volume, views.tagged)):
        if grid.is_plane or abs(cuts[0].normal @ grid.normal) < 0.7:
            return [cut_on_slice(analysis.result, grid, "")]
        cuts = [cut.on_slice_of(grid) for cut in cuts]
    return [replace(cut, side_mm=_GRID_ZOOM * cut.side_mm) for cut in cuts]


def _grid_in(cut: Cut, analysis: MrAnalysis, phase: int) -> Drawing:
    result, views = analysis.result, analysis.alignment.views
    if not views.tagged:
        one = slice_in(cut, views.reference, result)
        lines = tag_grid.deformed_grid(result, cut.grid)
    else:
        one, waves = _with_crossed_tags(analysis, cut)
        ed_phase = int(result.attrs["ed_phase"])
        start = np.nan_to_num(one.images[ed_phase])
        lines = tag_grid.deformed_grid(
            result, cut.grid, waves=waves, ed_image=start if start.any() else None
        )
        if is_volume(views.tagged[0]) and lines.size:
            # The wall leaves the plane, and in a volume the picture can follow it.
            descent = np.nanmean((lines[phase] - lines[ed_phase]) @ cut.normal)
            followed = replace(cut, centre=cut.centre + descent * cut.normal)
            one, _ = _with_crossed_tags(analysis, followed)
    grid = Line(cut.to_plane(lines[phase]), LINE_COLOURS["endocardium"], 1.2)
    return cut_drawing(cut, one.grey(phase), {}, extra=[grid])


def _with_crossed_tags(analysis: MrAnalysis, cut: Cut) -> tuple[Slice, Floats]:
    """The tags that cross a cut, and their waves. 3-D tagging has a stack for each direction."""
    first, *others = analysis.views.tagged
    stacks = [first, *filter(is_volume, others)] if is_volume(first) else [first]
    crossing = [s for s in stacks if length(across(unit(s.waves), cut.normal)).max() > 0.8] or [
        first
    ]
    images = [slice_in(cut, s.sequence, analysis.result, tagged=True).images for s in crossing]
    combined = np.prod(np.abs(images), axis=0) ** (1 / len(images))
    return Slice(cut, combined), np.concatenate([stack.waves for stack in crossing])
