import base64
import io
import json
import re
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cardiotrack.echo.pipeline import track_echo
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.measures.measure import measure
from cardiotrack.plots.report import render_cohort_page, render_report
from cardiotrack.simulate.echo import simulate_echo
from tests.shapes import (
    centred_grid,
    circle,
    half_ellipse,
    half_ellipsoid,
    result_of,
    scaled,
    squeeze,
)

MARKUP = "<img src=x onerror=alert(1)>"


def report_of(result, sequence, **options):
    return render_report(result, measure(result), sequence, **options)


def text_of(report):
    return " ".join(re.sub(r"<[^>]*>", " ", report[report.index("<body>") :]).split())


@pytest.fixture(scope="module")
def report(small_echo, small_result):
    return report_of(small_result, small_echo.sequence)


@pytest.fixture
def page(browser, report, tmp_path):
    """The report, opened from a file with the network off. It must raise no error or request."""
    (tmp_path / "report.html").write_text(report, "utf-8")
    with browser.new_context(offline=True) as context:
        page, complaints = context.new_page(), []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("requestfailed", lambda request: complaints.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        yield page
    assert not complaints


def test_it_states_the_measures_and_what_the_software_is(report, small_result):
    measures, text = measure(small_result), text_of(report)
    assert f"Ejection fraction {measures['ef_percent']:.1f} %" in text
    assert f"Longitudinal (GLS), endocardial {measures['gls_percent']:.1f}" in text
    assert f"1 basal anterior {measures.segments['longitudinal_percent'][0]:.1f}" in text
    assert f"method {small_result.attrs['method']}" in text
    assert text.count("not a medical device") == 1
    assert "This result is unreliable" not in text


def test_the_loop_plays_pauses_and_follows_its_slider(page):
    page.wait_for_function("document.querySelector('input').valueAsNumber > 2")
    page.get_by_role("slider").fill("5")
    assert page.get_by_role("button").inner_text() == "Play"
    assert page.locator("output").inner_text().startswith("Phase 5,")
    assert page.locator(".frame:visible").count() == 1


def test_in_print_it_fits_the_page_and_stills_replace_the_loop(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within the margins.
    assert not page.locator("#loop").is_visible()
    assert page.locator(".still:visible").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 688


def test_warnings_are_announced_and_all_outside_text_stays_text(small_echo, small_result):
    result = small_result.assign_attrs(
        warnings=json.dumps([{"code": "test", "cause": f"doubt {MARKUP}", "measures": []}]),
        notes=json.dumps([MARKUP]),
        parameters=json.dumps({MARKUP: MARKUP}),
    )
    sequence = small_echo.sequence.assign_attrs(description="Jane Doe")
    report = report_of(result, sequence, title=MARKUP)
    assert re.search(r"This result is unreliable[^&]*doubt &lt;img", text_of(report))
    assert "<img" not in report
    assert "Jane Doe" not in report


def test_without_a_spacing_it_gives_a_reason_and_no_millilitres(small_echo, small_result):
    text = text_of(report_of(small_result.assign_attrs(spacing_known=0), small_echo.sequence))
    assert not re.search(r"\bmL\b|\bmm\b", text)
    assert "“Spacing”" in text
    assert not re.search("`|--[a-z]", text)


def test_a_long_recording_of_pure_noise_stays_under_5_mb():
    grid = centred_grid((0.7, 0.7, 0.7), extent=170)
    noise = np.random.default_rng(0).integers(0, 2, grid.shape, dtype=np.uint8)
    sequence = make_sequence(da.stack([da.from_array(noise, -1, name=False)] * 120), grid.affine)
    beat = scaled(half_ellipsoid(), squeeze(120))
    assert len(report_of(result_of(beat, 1.2 * beat), sequence).encode()) < 5e6


def test_text_burnt_in_beside_the_sector_is_left_out():
    echo = simulate_echo(size="plane", phases=8)
    result = track_echo(echo.sequence, echo.contour, ed_phase=0)
    voxels = echo.sequence.values.copy()
    is_beside = voxels.max(axis=0) == 0
    is_beside[:, ::2] = False
    voxels[:, is_beside] = 255

    def brightness(sequence):
        pictures = re.findall(r'base64,([^"]+)', report_of(result, sequence))
        return np.mean(Image.open(io.BytesIO(base64.b64decode(pictures[0]))))

    assert brightness(echo.sequence.copy(data=voxels)) == pytest.approx(
        brightness(echo.sequence), abs=0.5
    )


def test_it_needs_none_of_the_slow_plotting_imports():
    script = "import sys, cardiotrack.plots.report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"holoviews", "bokeh", "panel", "matplotlib"} & set(loaded)


@pytest.mark.parametrize("phases", [2, 20])
@pytest.mark.parametrize("shape", [half_ellipsoid, half_ellipse, circle])
def test_every_geometry_has_a_report_down_to_an_untimed_pair(shape, phases):
    result = result_of(scaled(shape(), squeeze(phases)), frame_ms=None, septum=None, modality="mr")
    steps = np.eye(3)[:, [0, 2, 1] if shape is half_ellipse else [0, 1, 2]] * 4
    size = (40 if shape is half_ellipsoid else 1, 50, 50)
    grid = Grid.from_axes(size, steps, -steps @ (np.array(size[::-1]) // 2))
    result.attrs |= {"image_shape": np.array(size), "image_index_to_lps": grid.affine.ravel()}
    voxels = np.random.default_rng(0).random((phases, *size))
    report = report_of(result, make_sequence(voxels, grid.affine))
    assert report.count('class="frame"') == phases
    assert "walls not identified" in report
    assert not re.search(
        r"\b(nan|None|anterior|septal|ms)\b", text_of(report).split("Not measured")[0]
    )


def test_failures_come_first_and_then_the_least_confident():
    table = pd.DataFrame(
        {
            "case": ["good", "poor", "broken"],
            "status": ["ok", "ok", "failed"],
            "confidence": [0.9, 0.2, np.nan],
            "reliable": [True, False, None],
            "ef_percent": [61.26, 30, np.nan],
            "reason": [None, None, "The file is empty."],
        }
    )
    page = render_cohort_page(table, {"good": "good", "poor": "poor"})
    broken, poor, good = page.split("<tr class=")[1:]
    assert "The file is empty." in broken
    assert "href" not in broken
    assert "unreliable" in poor
    assert "unreliable" not in good
    assert ">61.3<" in good
    assert "Failed: 1" in page


def test_names_stay_text_and_links_stay_in_the_folder():
    name = '<script>"#?'
    table = pd.DataFrame({"case": [name], "status": ["ok"], "confidence": [0.9]})
    page = render_cohort_page(table, {name: "javascript:a#b"})
    assert "<script>" not in page
    assert set(re.findall(r'<a href="([^"]*)"', page)) == {"./javascript%3Aa%23b/report.html"}


def test_a_cohort_in_which_everything_failed_still_has_a_page():
    table = pd.DataFrame({"case": ["a"], "status": ["failed"], "reason": ["Give `frame_ms`."]})
    assert "Give “Frame time”." in render_cohort_page(table, {})
