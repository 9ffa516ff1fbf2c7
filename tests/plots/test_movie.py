from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageSequence

from cardiotrack.echo.pipeline import track_echo
from cardiotrack.io.contour import open_contour
from cardiotrack.io.sequence import open_sequence
from cardiotrack.plots.movie import loop_of, render_movie, render_thumbnail
from cardiotrack.plots.style import LINE_COLOURS, to_rgb


def contour_width(picture):
    distance = np.abs(np.asarray(picture.convert("RGB"), int) - to_rgb(LINE_COLOURS["endocardium"]))
    return np.ptp(np.nonzero(distance.sum(axis=-1) < 150)[1])


def test_the_movie_lasts_one_heartbeat_and_its_contour_contracts(small_echo, small_result):
    movie = Image.open(BytesIO(render_movie(small_result, small_echo.sequence)))
    frames = [frame.copy() for frame in ImageSequence.Iterator(movie)]
    assert len(frames) == len(small_echo.sequence)
    total_ms = sum(frame.info["duration"] for frame in frames)
    assert total_ms == pytest.approx(small_echo.heart.cycle_ms, abs=10)
    ed, es = (contour_width(frames[phase].crop((0, 0, 320, 360))) for phase in (0, 8))
    assert es < 0.9 * ed


def test_a_thinned_loop_keeps_ed_es_and_its_duration(small_echo, small_result):
    loop = loop_of(small_result, small_echo.sequence, most_frames=5)
    assert len(loop.frames) <= 5
    assert "end-diastole" in loop.ed.caption
    assert "end-systole" in loop.es.caption
    total_ms = sum(frame.duration_ms for frame in loop.frames.values())
    assert total_ms == pytest.approx(small_echo.heart.cycle_ms)


def test_the_thumbnail_has_ed_beside_es(small_echo, small_result):
    picture = Image.open(BytesIO(render_thumbnail(small_result, small_echo.sequence)))
    ed, es = (contour_width(picture.crop((left, 0, left + 128, 128))) for left in (0, 128))
    assert es < 0.9 * ed


def test_a_real_2d_thumbnail_shows_the_whole_sector(real_data):
    name = str(real_data / "camus/patient0009/patient0009_4CH")
    sequence = open_sequence(f"{name}_half_sequence.nii.gz")
    contour = open_contour(f"{name}_ED_gt.nii.gz", sequence)
    result = track_echo(sequence, contour, ed_phase=contour.phase)
    picture = Image.open(BytesIO(render_thumbnail(result, sequence))).convert("L")
    assert (np.asarray(picture) > 20).mean() > 0.35
