"""A figure for each step of the MR method, in the method's order.

Each takes the ``analysis`` that ``ct.analyse_mr`` returns. A ``phase`` of None is end-systole. A
step that the study could not run raises ``InputError`` with the reason.
"""

from collections.abc import Iterable
from dataclasses import replace

import holoviews as hv
import numpy as np
from holoviews.operation import contours
from scipy import fft, ndimage

from cardiotrack.anatomy.axes import VIEW_NAMES
from cardiotrack.anatomy.contour import MYOCARDIUM
from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.measures.displacement import displacement_components
from cardiotrack.messages import InputError
from cardiotrack.mr import tag_images
from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.mr.tag_images import pseudo_anatomical, remove_tags
from cardiotrack.mr.valve import Valve
from cardiotrack.mr.valve_detection import ValveDetection
from cardiotrack.mr.weights import wall_of
from cardiotrack.plots.bullseye_layout import interpolate_scattered
from cardiotrack.plots.charts import dots_element
from cardiotrack.plots.cuts import (
    SHORT_AXIS_DEPTHS,
    Cut,
    contours_at,
    cut_on_slice,
    cuts_of,
    or_end_systole,
    to_grey,
)
from cardiotrack.plots.elements import (
    as_chart,
    as_picture,
    grey_element,
    line_element,
    marker_element,
    side_by_side,
)
from cardiotrack.plots.images import ColourMap, cut_figure
from cardiotrack.plots.mr_slices import (
    AcquiredSlice,
    cine_series,
    cine_slices,
    positions_in,
    slice_in,
    slice_of,
    tagged_slices,
)
from cardiotrack.plots.style import LINE_COLOURS, SERIES, WARNING, ColourScale, PlotLine, joined
from cardiotrack.result.dataset import deformation_of
from cardiotrack.segment.mr import EdSegmentation
from cardiotrack.segment.views import TaggedStack, Views, is_volume

COMPONENTS = {
    "radial": "Radial, inwards",
    "longitudinal": "Longitudinal, to the apex",
    "circumferential": "Circumferential, anticlockwise",
}
_LAYERS = 4
_GRID_ZOOM = 0.7
_ISOLINE_BLUR_PIXELS = 1.5
_FAINT_SHARE = 0.03
_PAIRS_SHOWN = 40
_YELLOW, _BLUE = LINE_COLOURS["endocardium"], LINE_COLOURS["epicardium"]


def views(analysis: MrAnalysis, phase: int = 0) -> hv.Layout:
    """The middle slice of each series, under the name that sorting gave it."""
    acquired, result = analysis.views, analysis.result
    slices = [*cine_slices(acquired, result), *tagged_slices(acquired, result)]
    return _in_rows(cut_figure(one.cut, one.grey(phase)) for one in slices)


def timing(analysis: MrAnalysis) -> hv.Overlay:
    """Each series' frames as dots, and a line through the moments that stand for each phase."""
    named = [(name, one, False) for name, one in cine_series(analysis.views).items()]
    named += [(f"Tagged {n}", s.sequence, True) for n, s in enumerate(analysis.views.tagged, 1)]
    is_timed = all(times_of(one) is not None for _, one, _ in named)
    frames, moments = [], []
    for place, (_, one, tagged) in enumerate(named):
        numbers = np.arange(len(one))
        times = one.coords["time_ms"].values if is_timed else numbers
        frames += [(place, time) for time in times]
        moments.append(np.interp(positions_in(one, analysis.result, tagged=tagged), numbers, times))
    dots = np.array(frames, dtype=float)
    links = joined([np.array(list(enumerate(phase))) for phase in np.transpose(moments)])
    return as_chart(
        [
            line_element(PlotLine(links, SERIES[1], 2.0, name="one phase")),
            dots_element(dots, "a frame"),
        ],
        xlabel="",
        ylabel="Trigger time (ms)" if is_timed else "Frame",
        xticks=list(enumerate(name for name, _, _ in named)),
        padding=(0.04, 0.08),
        width=90 * max(len(named), 3),
        height=320,
    )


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
    return _in_rows(
        [
            cut_figure(cut, to_grey(tagged), title="Tagged"),
            _spectrum(tagged, cut, stack.waves),
            *(cut_figure(cut, to_grey(image), title=name) for name, image in images.items()),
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
    return _in_rows([*before, *after], len(before))


def segmentation(analysis: MrAnalysis, stages: EdSegmentation | None = None) -> hv.Layout:
    """The ED contour in every view.

    Given the ``stages`` that ``segment.mr.analyse_ed`` returns with an atlas, it shows instead the
    probability of myocardium: in the registered atlas, and once the image has refined it.
    """
    if stages is None or stages.labelling is None:
        return tracking(analysis, int(analysis.result.attrs["ed_phase"]))
    figures = []
    labelling = stages.labelling
    for title, predictions in {"Atlas": labelling.priors, "After EM": labelling.posteriors}.items():
        for prediction in predictions:
            cut = cut_on_slice(analysis.result, prediction.grid, title)
            muscle = cut.image(prediction.tissues[..., MYOCARDIUM], prediction.grid)
            grey = to_grey(cut.image(prediction.images, prediction.grid))
            figures.append(cut_figure(cut, grey, colours=_share_map(muscle)))
    return _in_rows(figures, len(labelling.priors))


def weights(analysis: MrAnalysis) -> hv.Layout:
    """Each kind of image as it was compared, with its weights as shares of the greatest."""
    ed_phase = int(analysis.result.attrs["ed_phase"])
    centre = analysis.contour.endo.mean(axis=0)
    farthest_first = sorted(
        analysis.images, key=lambda one: -np.linalg.norm(one.grid.corners().mean(axis=0) - centre)
    )
    nearest = {image.name: image for image in farthest_first}
    figures = []
    for name in dict.fromkeys(image.name for image in analysis.images):
        image = nearest[name]
        cut = cut_on_slice(analysis.result, image.grid, name.capitalize())
        frame = image.frames[ed_phase if image.present[ed_phase] else image.present.argmax()]
        share = cut.image(image.weights, image.grid) / image.weights.max()
        grey = to_grey(cut.image(frame, image.grid))
        figures.append(cut_figure(cut, grey, colours=_share_map(share, opacity=0.6)))
    return _in_rows(figures, 5)


def valve_detection(analysis: MrAnalysis) -> hv.Layout:
    """Each view's search box as air, soft tissue and blood, and below it the best candidate pairs
    and the chosen one.
    """
    detections = _valve_of(analysis).detections
    classes = [
        _search_box((127 * found.tissue).astype(np.uint8), f"{VIEW_NAMES[view]}: tissue")
        for view, found in detections.items()
    ]
    pairs = [
        _search_box(
            to_grey(found.picture), f"{VIEW_NAMES[view]}: vote {found.margin:+.2f}", _pairs(found)
        )
        for view, found in detections.items()
    ]
    return _in_rows([*classes, *pairs], len(detections))


def valve_tracking(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """Each view's hinges and their paths over the cycle, and the valve's surface from the apex."""
    valve, phase = _valve_of(analysis), or_end_systole(phase, analysis.result)
    figures = []
    for number, view in enumerate(valve.views):
        one = slice_of(analysis.alignment.views.long_axis[view], analysis.result, VIEW_NAMES[view])
        paths = one.cut.to_plane(valve.points[:, 2 * number : 2 * number + 2])
        lines = [PlotLine(joined(paths.swapaxes(0, 1)), WARNING), PlotLine(paths[phase], _YELLOW)]
        hinges = marker_element(paths[phase], _YELLOW)
        figures.append(cut_figure(one.cut, one.grey(phase), lines, markers=hinges))
    if len(valve.faces) and analysis.views.short_axis:
        one = slice_of(analysis.alignment.views.reference, analysis.result, "Valve surface")
        points, faces = valve.surface(phase)
        xy = one.cut.to_plane(points)
        edges = [PlotLine(joined(xy[faces[:, [0, 1, 2, 0]]]), _YELLOW)]
        figures.append(
            cut_figure(one.cut, one.grey(phase), edges, markers=marker_element(xy, _YELLOW))
        )
    return _in_rows(figures)


def tracking(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """The contours in each aligned view, at end-systole unless a ``phase`` is given."""
    result, phase = analysis.result, or_end_systole(phase, analysis.result)
    now = contours_at(result, phase)
    return _in_rows(
        cut_figure(one.cut, one.grey(phase), one.cut.contour_lines(now))
        for one in _slices(analysis)
    )


def deformed_grid(analysis: MrAnalysis, phase: int | None = None) -> hv.Layout:
    """A grid drawn on the wall at ED and carried to ``phase``, at up to three levels.

    On tagged images it starts on the tags, so that any gap later is a tracking error.
    """
    phase = or_end_systole(phase, analysis.result)
    return _in_rows([_grid_in(cut, analysis, phase) for cut in _levels(analysis)])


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
    figures = []
    for one in _slices(analysis)[:2]:
        muscle = (voxelise(moved[-1], one.cut.grid) & ~voxelise(moved[0], one.cut.grid))[0]
        for name, title in COMPONENTS.items():
            shown = np.full(muscle.shape, np.nan)
            shown[muscle] = interpolate_scattered(
                moved[:, is_wall].reshape(-1, 3), values[name].ravel(), one.cut.points[muscle]
            )
            colours = ColourMap(shown, scale, "mm", opacity=1)
            figures.append(cut_figure(one.cut, one.grey(phase), colours=colours, title=title))
    return _in_rows(figures, len(COMPONENTS))


def _in_rows(figures: Iterable[hv.Overlay], columns: int = 4) -> hv.Layout:
    return side_by_side(figures, columns=columns)


def _share_map(share: Floats, opacity: float = 0.75) -> ColourMap:
    return ColourMap(np.where(share > _FAINT_SHARE, share, np.nan), ColourScale(0, 1), "", opacity)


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


def _spectrum(image: Floats, cut: Cut, waves: Floats) -> hv.Overlay:
    """The frequencies up to twice the tags', on a logarithmic grey scale."""
    taper = np.outer(*[np.hanning(cut.pixels)] * 2)
    power = np.abs(fft.fftshift(fft.fft2(np.nan_to_num(image - np.nanmean(image)) * taper)))
    middle = cut.pixels // 2
    reach = min(round(2 * np.linalg.norm(waves, axis=1).max() * cut.side_mm), middle - 1)
    near = slice(middle - reach, middle + reach + 1)
    grey = to_grey(np.log1p(power[near, near] / np.median(power[near, near])))
    return as_picture([grey_element(grey, cut.bounds)], cut.bounds, title="Its spectrum", width=240)


def _borders(
    analysis: MrAnalysis, views: Views, anatomy: tuple[Floats, Grid] | None, phase: int, when: str
) -> list[hv.Overlay]:
    figures = []
    stack = (views.reference[phase].values, grid_of(views.reference)) if views.short_axis else None
    for name, series in cine_series(views).items():
        own, is_stack = slice_of(series, analysis.result, name), series is views.reference
        if anatomy:
            background, cine = own.cut.image(*anatomy), own.images[phase]
        elif stack and not is_stack:
            background, cine = own.images[phase], own.cut.image(*stack)
        else:
            continue
        isolines = [_isolines(np.where(np.isnan(background), np.nan, cine), own.cut, analysis)]
        title = f"{name}, {when}"
        figures.append(cut_figure(own.cut, to_grey(background), isolines, title=title))
    return figures


def _isolines(image: Floats, cut: Cut, analysis: MrAnalysis) -> PlotLine:
    """Where the image is halfway from its dark to its bright parts, near the ventricle."""
    outer = wall_of(analysis.contour).epi
    centre = outer.mean(axis=0)
    reach = 1.15 * np.linalg.norm(outer - centre, axis=1).max()
    is_near = np.linalg.norm(cut.points - centre, axis=-1) < reach
    smooth = np.where(is_near, ndimage.gaussian_filter(image, _ISOLINE_BLUR_PIXELS), np.nan)
    level = np.nanpercentile(smooth, [30, 95]).mean()
    isolines = contours(hv.Image(smooth, bounds=cut.bounds), levels=[level])
    return PlotLine(joined(path.array([0, 1]) for path in isolines.split()), _YELLOW, 1.2)


def _valve_of(analysis: MrAnalysis) -> Valve:
    if analysis.valve is None:
        raise InputError("No valve was tracked: that needs a long-axis cine.")
    return analysis.valve


def _search_box(grey: Array, title: str, layers: Iterable[hv.Element] = ()) -> hv.Overlay:
    """A picture whose pixel (x, y) lies at (x, -y)."""
    rows, columns = grey.shape
    bounds = (-0.5, 0.5 - rows, columns - 0.5, 0.5)
    return as_picture([grey_element(grey, bounds), *layers], bounds, title=title, width=240)


def _pairs(found: ValveDetection) -> list[hv.Element]:
    best = found.candidates[np.argsort(found.scores)[-_PAIRS_SHOWN:]] * (1, -1)
    chosen = found.pair * (1, -1)
    lines = PlotLine(joined(best), _BLUE, 0.5), PlotLine(chosen, _YELLOW)
    return [*map(line_element, lines), marker_element(chosen, _YELLOW)]


def _slices(analysis: MrAnalysis) -> list[AcquiredSlice]:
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


def _grid_in(cut: Cut, analysis: MrAnalysis, phase: int) -> hv.Overlay:
    result, views = analysis.result, analysis.alignment.views
    if not views.tagged:
        one = slice_in(cut, views.reference, result)
        lines = tag_images.deformed_grid(result, cut.grid)
    else:
        one, waves = _with_crossed_tags(analysis, cut)
        ed_phase = int(result.attrs["ed_phase"])
        start = np.nan_to_num(one.images[ed_phase])
        lines = tag_images.deformed_grid(
            result, cut.grid, waves=waves, ed_image=start if start.any() else None
        )
        if is_volume(views.tagged[0]) and lines.size:
            # The wall leaves the plane, and in a volume the picture can follow it.
            descent = np.nanmean((lines[phase] - lines[ed_phase]) @ cut.normal)
            followed = replace(cut, centre=cut.centre + descent * cut.normal)
            one, _ = _with_crossed_tags(analysis, followed)
    grid = PlotLine(cut.to_plane(lines[phase]), _YELLOW, 1.2)
    return cut_figure(cut, one.grey(phase), [grid], width=320)


def _with_crossed_tags(analysis: MrAnalysis, cut: Cut) -> tuple[AcquiredSlice, Floats]:
    """The tags that cross a cut, and their waves. 3-D tagging has a stack for each direction."""
    first, *others = analysis.views.tagged
    stacks = [first, *filter(is_volume, others)] if is_volume(first) else [first]
    crossing = [s for s in stacks if length(across(unit(s.waves), cut.normal)).max() > 0.8] or [
        first
    ]
    images = [slice_in(cut, s.sequence, analysis.result, tagged=True).images for s in crossing]
    combined = np.prod(np.abs(images), axis=0) ** (1 / len(images))
    return AcquiredSlice(cut, combined), np.concatenate([stack.waves for stack in crossing])
