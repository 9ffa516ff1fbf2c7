"""Step 3: tag removal, and the slices before and after alignment (the paper's figure 1)."""

import holoviews as hv
import numpy as np
from contourpy import contour_generator
from scipy import fft, ndimage

from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.mr.detagging import pseudo_anatomical, remove_tags
from cardiotrack.mr.wall import wall_of
from cardiotrack.plots.cuts import Cut, cut_on_slice, to_grey
from cardiotrack.plots.drawing import Drawing, Line, Raster, joined
from cardiotrack.plots.mr_slices import positions_in, slice_of
from cardiotrack.plots.mr_steps.panels import cine_series, in_rows, or_end_systole
from cardiotrack.plots.overlays import cut_drawing
from cardiotrack.plots.palette import LINE_COLOURS
from cardiotrack.segment.views import TaggedStack, Views, is_volume

_ISOLINE_BLUR_PIXELS = 1.5


def tag_removal(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """A tagged slice, its spectrum, its low band and, for 3-D tagging, the mean of all stacks."""
    if not analysis.views.tagged:
        raise InputError("This study has no tagged images, so there are no tags to remove.")
    phase, stack = or_end_systole(phase, analysis.result), analysis.views.tagged[0]
    grid, frame = grid_of(stack.sequence), _nearest_frame(stack, analysis, phase)
    cut = cut_on_slice(analysis.result, grid, "")
    tagged = cut.image(frame, grid)
    images = {"Without tags": cut.image(remove_tags(frame, grid, stack.waves), grid)}
    if anatomy := _anatomy(analysis, phase):
        images["Pseudo-anatomical"] = cut.image(*anatomy)
    return in_rows(
        [
            cut_drawing(cut, to_grey(tagged), {}, title="Tagged"),
            _spectrum(tagged, cut, stack.waves),
            *(cut_drawing(cut, to_grey(image), {}, title=name) for name, image in images.items()),
        ]
    )


def alignment(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """The cine's border between blood and muscle, before and after alignment.

    It lies over the pseudo-anatomical image. Without 3-D tagging, the short-axis stack's border
    lies over each long-axis view.
    """
    phase = or_end_systole(phase, analysis.result)
    anatomy = _anatomy(analysis, phase)
    before = _borders(analysis, analysis.views, anatomy, phase, "before")
    after = _borders(analysis, analysis.alignment.views, anatomy, phase, "after")
    if not before:
        raise InputError("This figure needs cine with 3-D tagging, or short- and long-axis cine.")
    return in_rows([*before, *after], len(before))


def _nearest_frame(stack: TaggedStack, analysis: MrAnalysis, phase: int) -> Floats:
    positions = positions_in(stack.sequence, analysis.result, tagged=True)
    reached = np.flatnonzero(np.isfinite(positions))
    return stack.sequence[round(positions[reached[np.abs(reached - phase).argmin()]])].values


def _anatomy(analysis: MrAnalysis, phase: int) -> tuple[Floats, Grid] | None:
    if analysis.alignment.anatomy is None:
        return None
    detagged = []
    for stack in filter(is_volume, analysis.views.tagged):
        own = grid_of(stack.sequence)
        detagged.append(
            (remove_tags(_nearest_frame(stack, analysis, phase), own, stack.waves), own)
        )
    grid = analysis.alignment.anatomy.grid
    return pseudo_anatomical(detagged, grid), grid


def _spectrum(image: Floats, cut: Cut, waves: Floats) -> Drawing:
    """The frequencies up to twice the tags', on a logarithmic grey scale."""
    taper = np.outer(*[np.hanning(cut.pixels)] * 2)
    power = np.abs(fft.fftshift(fft.fft2(np.nan_to_num(image - np.nanmean(image)) * taper)))
    middle = cut.pixels // 2
    reach = min(round(2 * np.linalg.norm(waves, axis=1).max() * cut.side_mm), middle - 1)
    near = slice(middle - reach, middle + reach + 1)
    grey = to_grey(np.log1p(power[near, near] / np.median(power[near, near])))
    return Drawing([Raster(np.dstack([grey] * 3), cut.bounds)], cut.bounds, "Its spectrum")


def _borders(
    analysis: MrAnalysis, views: Views, anatomy: tuple[Floats, Grid] | None, phase: int, when: str
) -> list[Drawing]:
    drawings = []
    stack = (views.reference[phase].values, grid_of(views.reference)) if views.short_axis else None
    for name, series in cine_series(views).items():
        own, is_stack = slice_of(series, analysis.result, name), series is views.reference
        if anatomy:
            background, cine = own.cut.image(*anatomy), own.images[phase]
        elif stack and not is_stack:
            background, cine = own.images[phase], own.cut.image(*stack)
        else:
            continue
        extra = [_isolines(np.where(np.isnan(background), np.nan, cine), own.cut, analysis)]
        title = f"{name}, {when}"
        drawings.append(cut_drawing(own.cut, to_grey(background), {}, title=title, extra=extra))
    return drawings


def _isolines(image: Floats, cut: Cut, analysis: MrAnalysis) -> Line:
    """Where the image is halfway from its dark to its bright parts, near the ventricle."""
    outer = wall_of(analysis.contour).epi
    centre = outer.mean(axis=0)
    reach = 1.15 * np.linalg.norm(outer - centre, axis=1).max()
    is_near = np.linalg.norm(cut.points - centre, axis=-1) < reach
    smooth = np.where(is_near, ndimage.gaussian_filter(image, _ISOLINE_BLUR_PIXELS), np.nan)
    x, y = np.moveaxis(cut.to_plane(cut.points), -1, 0)
    level = np.nanpercentile(smooth, [30, 95]).mean()
    lines = contour_generator(x, y, np.ma.masked_invalid(smooth)).lines(level)
    return Line(joined([np.asarray(line) for line in lines]), LINE_COLOURS["endocardium"], 1.2)
