"""The cine loop with its contours: its frames for the report, a GIF and a thumbnail."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from io import BytesIO

import numpy as np
import xarray as xr
from PIL import Image, ImageDraw, ImageFont

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import thick_axis
from cardiotrack.image.sequence import times_of
from cardiotrack.measures.timing import CycleTiming
from cardiotrack.plots.cuts import (
    SHORT_AXIS_DEPTHS,
    Cut,
    chamber_lines,
    contours_at,
    cuts_of,
    images_of,
    or_end_systole,
    to_grey,
)
from cardiotrack.plots.style import LINE_COLOURS, ON_IMAGE, PlotLine, pieces_of, to_rgb
from cardiotrack.result.chambers import aligned_chambers
from cardiotrack.result.dataset import image_grid_of
from cardiotrack.result.views import EXAM_VIEWS, matching_phases, views_of

MOST_FRAMES = 32
"""More are thinned out, which keeps a report below 5 MB even if its images are pure noise."""
PLANE_PIXELS = 320
LEVELS_BESIDE_VIEWS = {1: ("basal", "mid", "apical"), 2: ("basal", "mid"), 3: ("mid",)}
UNTIMED_LOOP_MS = 1000.0
MOVIE_PIXELS, THUMBNAIL_PIXELS = 320, 128
"""The width of each cut."""
MOST_MOVIE_FRAMES = 50
HEADER_PIXELS = 22
OVERSAMPLING = 2
ANCHORS = {"left": "lm", "center": "mm", "right": "rm"}

LongAxisViews = Mapping[str, xr.DataArray]
"""An MR study's long-axis cines as acquired, or an echo exam's loops, by view."""


@dataclass(frozen=True, eq=False)
class CutImage:
    cut: Cut
    grey: Array
    contours: list[PlotLine]


@dataclass(frozen=True, eq=False)
class LoopFrame:
    phase: int
    caption: str
    duration_ms: float
    cuts: list[CutImage]


@dataclass(frozen=True, eq=False)
class CineLoop:
    frames: Mapping[int, LoopFrame]
    """By phase, in order."""
    ed: LoopFrame
    es: LoopFrame


def loop_of(
    result: xr.Dataset,
    sequence: xr.DataArray,
    long_axis: LongAxisViews | None = None,
    *,
    most_frames: int = MOST_FRAMES,
) -> CineLoop:
    """Frames that always hold ED and ES, and last as long as the recording did."""
    if long_axis and (views := views_of(result)):
        return _side_by_side(views, long_axis, most_frames)
    ed, es = int(result.attrs["ed_phase"]), or_end_systole(None, result)
    count = result.sizes["phase"]
    spread = np.linspace(0, count - 1, min(count, most_frames - 2)).round().astype(int)
    phases = sorted({ed, es, *spread.tolist()})
    times = times_of(result)
    cuts, greys = pictures_of(result, sequence, long_axis or {}, phases)
    durations = np.diff(phases, append=phases[0] + count) * _phase_ms(result)
    frames, chambers = {}, aligned_chambers(result)
    for phase, duration, images in zip(phases, durations, greys.swapaxes(0, 1), strict=True):
        caption = f"Phase {phase}" + ("" if times is None else f", {times[phase]:.0f} ms")
        caption += {es: ", end-systole", ed: ", end-diastole"}.get(phase, "")
        contours = contours_at(result, phase)
        pictures = [
            CutImage(cut, grey, chamber_lines(chambers, cut, phase) + cut.contour_lines(contours))
            for cut, grey in zip(cuts, images, strict=True)
        ]
        frames[phase] = LoopFrame(phase, caption, float(duration), pictures)
    return CineLoop(frames, frames[ed], frames[es])


def _side_by_side(
    views: Mapping[str, xr.Dataset], cines: LongAxisViews, most_frames: int
) -> CineLoop:
    """An echo exam's first view, and beside it the others at the same stage of their own beats."""
    loops = {view: loop_of(views[view], cines[view], most_frames=most_frames) for view in cines}
    first = next(iter(loops))
    lead, cuts = loops[first], defaultdict(list)
    for view, own in loops.items():
        matched = matching_phases(views[first], views[view], lead.es.phase, own.es.phase)
        for phase in lead.frames:
            wanted = np.nan_to_num(matched[phase], nan=own.ed.phase)
            nearest = list(own.frames.values())[np.abs(list(own.frames) - wanted).argmin()]
            for image in nearest.cuts:
                named = replace(image.cut, name=image.cut.name or EXAM_VIEWS[view])
                cuts[phase].append(replace(image, cut=named))
    frames = {phase: replace(frame, cuts=cuts[phase]) for phase, frame in lead.frames.items()}
    return CineLoop(frames, frames[lead.ed.phase], frames[lead.es.phase])


def render_movie(
    result: xr.Dataset, sequence: xr.DataArray, *, long_axis: LongAxisViews | None = None
) -> bytes:
    """A GIF of the cuts with their contours, which loops at the recording's own speed.

    ``result`` was tracked on ``sequence``. An MR study's ``long_axis`` cines, by view, are shown in
    place of reformatted cuts.
    """
    loop = loop_of(result, sequence, long_axis, most_frames=MOST_MOVIE_FRAMES)
    frames = list(loop.frames.values())
    palette = _palette()
    first, *rest = (
        _captioned(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    # A GIF counts in hundredths of a second, and browsers slow down frames shorter than two.
    ends = np.cumsum([0, *(frame.duration_ms for frame in frames)]).round(-1)
    durations = np.maximum(np.diff(ends), 20).tolist()
    movie = BytesIO()
    first.save(movie, "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return movie.getvalue()


def render_thumbnail(result: xr.Dataset, sequence: xr.DataArray) -> bytes:
    """A JPEG of one cut at ED and, beside it, at ES."""
    loop = loop_of(result, sequence, most_frames=2)
    pair = [frame.cuts[:2][-1] for frame in (loop.ed, loop.es)]
    thumbnail = BytesIO()
    _in_a_row(pair, THUMBNAIL_PIXELS).save(thumbnail, "jpeg", quality=85)
    return thumbnail.getvalue()


def pictures_of(
    result: xr.Dataset, sequence: xr.DataArray, long_axis: LongAxisViews, phases: list[int]
) -> tuple[list[Cut], Array]:
    """Up to four cuts and their ``(cut, phase, row, column)`` images, acquired ones by choice."""
    grid = image_grid_of(result)
    if grid.is_plane:
        # The sector is told from burnt-in text by what moves, which takes all the phases.
        cuts = cuts_of(result, pixels=PLANE_PIXELS)
        return cuts, to_grey(images_of(result, sequence, cuts)[:, phases])
    acquired = []
    if long_axis:
        from cardiotrack.plots.mr_slices import long_axis_slices

        acquired = long_axis_slices(long_axis, result)
        cuts = cuts_of(result, levels=LEVELS_BESIDE_VIEWS[len(acquired)])[3:]
    elif thick_axis(grid) is None:
        cuts = cuts_of(result)
    else:
        # A stack shows little along its long axis, so it gets more short-axis levels instead.
        along, _, _, *cuts = cuts_of(result, levels=list(SHORT_AXIS_DEPTHS))
        cuts.append(replace(along, name=f"{along.name}, reformatted"))
    greys = to_grey(images_of(result, sequence.isel(phase=phases), cuts))
    others = [to_grey(view.images[phases]) for view in acquired]
    return [*cuts, *(view.cut for view in acquired)], np.stack([*greys, *others])


def _phase_ms(result: xr.Dataset) -> float:
    clock = CycleTiming.of(result)
    if clock.time_ms is None:
        return UNTIMED_LOOP_MS / clock.phase_count
    return float(np.diff(clock.time_ms).mean())


def _palette() -> Image.Image:
    """One palette for all frames, so that nothing flickers: greys, and lines fading into grey."""
    ramps = [np.linspace(0, (255, 255, 255), 192)]
    ramps += [
        np.linspace((grey,) * 3, to_rgb(LINE_COLOURS[layer]), 9)[1:]
        for layer in ("endocardium", "epicardium", "right ventricle", "left atrium")
        for grey in (40, 160)
    ]
    holder = Image.new("P", (1, 1))
    holder.putpalette(np.concatenate(ramps).astype(np.uint8).tobytes())
    return holder


def _captioned(frame: LoopFrame) -> Image.Image:
    row = _in_a_row(frame.cuts, MOVIE_PIXELS)
    picture = row.crop((0, -HEADER_PIXELS, row.width, row.height + HEADER_PIXELS))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(0.65 * HEADER_PIXELS)
    for place, each in enumerate(frame.cuts):
        pen.text((place * MOVIE_PIXELS + 7, HEADER_PIXELS / 2), each.cut.name, ON_IMAGE, font, "lm")
    pen.text((7, picture.height - HEADER_PIXELS / 2), frame.caption, ON_IMAGE, font, "lm")
    return picture


def _in_a_row(cuts: list[CutImage], width: int) -> Image.Image:
    pictures = [_rasterise(cut, OVERSAMPLING * width).reduce(OVERSAMPLING) for cut in cuts]
    return Image.fromarray(np.hstack([np.asarray(picture) for picture in pictures]))


def _rasterise(image: CutImage, width: int) -> Image.Image:
    grey, (left, bottom, right, top), labels = image.cut.with_footer(image.grey)
    scale = width / (right - left)

    def place(xy: Floats) -> list[float]:
        return ((xy - (left, top)) * (scale, -scale)).ravel().tolist()

    size = width, round((top - bottom) * scale)
    picture = Image.fromarray(grey).resize(size, Image.Resampling.BILINEAR).convert("RGB")
    pen = ImageDraw.Draw(picture)
    for line in image.contours:
        for piece in pieces_of(line.xy):
            pen.line(place(piece), line.colour, round(line.width * OVERSAMPLING), "curve")
    for label in labels:
        x, y = place(np.array([label.x, label.y]))
        font = ImageFont.load_default(label.height * scale)
        pen.text((x, y), label.words, label.colour, font, ANCHORS[label.align])
    return picture
