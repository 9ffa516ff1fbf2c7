"""The loop as an animated GIF, and a thumbnail of it."""

from io import BytesIO

import numpy as np
import xarray as xr
from PIL import Image, ImageDraw, ImageFont

from cardiotrack.arrays import Floats
from cardiotrack.plots.drawing import Drawing, Line, Raster, Text, pieces_of
from cardiotrack.plots.loop import Frame, LongAxisViews, loop_of
from cardiotrack.plots.overlays import ON_IMAGE
from cardiotrack.plots.palette import LINE_COLOURS, to_rgb

MOVIE_PIXELS, THUMBNAIL_PIXELS = 320, 128
"""The width of each cut."""
MOST_MOVIE_FRAMES = 50
HEADER_PIXELS = 22
OVERSAMPLING = 2
ANCHORS = {"left": "lm", "center": "mm", "right": "rm"}


def render_movie(
    result: xr.Dataset, sequence: xr.DataArray, *, long_axis: LongAxisViews | None = None
) -> bytes:
    """A GIF of the cuts with their contours, which loops at the recording's own speed."""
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


def _palette() -> Image.Image:
    """One palette for all frames, so that nothing flickers: greys, and lines fading into grey."""
    ramps = [np.linspace(0, (255, 255, 255), 224)]
    ramps += [
        np.linspace((grey,) * 3, to_rgb(LINE_COLOURS[layer]), 9)[1:]
        for layer in ("endocardium", "epicardium")
        for grey in (40, 160)
    ]
    holder = Image.new("P", (1, 1))
    holder.putpalette(np.concatenate(ramps).astype(np.uint8).tobytes())
    return holder


def _captioned(frame: Frame) -> Image.Image:
    row = _in_a_row(frame.cuts, MOVIE_PIXELS)
    picture = row.crop((0, -HEADER_PIXELS, row.width, row.height + HEADER_PIXELS))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(0.65 * HEADER_PIXELS)
    for place, cut in enumerate(frame.cuts):
        pen.text((place * MOVIE_PIXELS + 7, HEADER_PIXELS / 2), cut.title, ON_IMAGE, font, "lm")
    pen.text((7, picture.height - HEADER_PIXELS / 2), frame.caption, ON_IMAGE, font, "lm")
    return picture


def _in_a_row(cuts: list[Drawing], width: int) -> Image.Image:
    pictures = [_rasterise(cut, OVERSAMPLING * width).reduce(OVERSAMPLING) for cut in cuts]
    return Image.fromarray(np.hstack([np.asarray(picture) for picture in pictures]))


def _rasterise(cut: Drawing, width: int) -> Image.Image:
    scale = width / cut.width

    def place(xy: Floats) -> list[float]:
        return ((xy - (cut.bounds[0], cut.bounds[3])) * (scale, -scale)).ravel().tolist()

    picture = Image.new("RGB", (width, round(cut.height * scale)))
    for raster in cut.all(Raster):
        left, bottom, right, top = map(round, place(np.reshape(raster.bounds, (2, 2))))
        layer = Image.fromarray(raster.pixels)
        picture.paste(
            layer.resize((right - left, bottom - top), Image.Resampling.BILINEAR), (left, top)
        )
    pen = ImageDraw.Draw(picture)
    for line in cut.all(Line):
        for piece in pieces_of(line.xy):
            pen.line(place(piece), line.colour, round(line.width * OVERSAMPLING), "curve")
    for text in cut.all(Text):
        x, y = place(np.array([text.x, text.y]))
        font = ImageFont.load_default(text.height * scale)
        pen.text((x, y), text.words, text.colour, font, ANCHORS[text.align])
    return picture
