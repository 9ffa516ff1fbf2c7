"""The whole loop in a real browser, against a real server."""

import json
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("playwright")
from playwright.sync_api import expect

from benchmarks.app_driver import AppTab, running, wait_until
from cardiotrack.io.nifti import write_sequence
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.store import open_result
from cardiotrack.pipeline.samples import sample
from cardiotrack.pipeline.saved import record_of
from cardiotrack.plots.style import LINE_COLOURS
from cardiotrack.ui.layers import VALVE_COLOUR

ENDO = LINE_COLOURS["endocardium"]
APPS = Path(__file__).parents[2] / "apps"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """The server's temporary folder, where its uploads go."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def address(browser, scratch):
    with running("cardiotrack", "serve", environment={"TMPDIR": str(scratch)}) as (address, _):
        yield address


@pytest.fixture
def visit(browser, address):
    tabs = []

    def open_tab(path="explorer", at=address):
        tabs.append(AppTab(browser, at, path))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


def pull_wall_inwards(tab, view, pixels):
    """Drag the left-hand wall to the right, and wait for the numbers."""
    tab.press("Edit")
    wait_until(lambda: tab.pixels_in(view, ENDO))
    drag_and_wait(tab, min(tab.pixels_in(view, ENDO)), pixels, 0)


def drag_and_wait(tab, start, right, down):
    listed = tab.page.locator("li", has_text=re.compile("^(Dragged|Placed)"))
    count = listed.count()
    tab.drag(start, right, down)
    expect(listed).to_have_count(count + 1)
    tab.tracked()


def count_files(folder, name):
    """Unlike ``rglob``, ``os.walk`` passes over a folder that is deleted meanwhile."""
    return sum(name in files for _, _, files in os.walk(folder))


def measures_of(name, **options):
    patient = sample(name)
    return patient.case.analyse({"contour": patient.contour, **options}).measures


def summary_in(tables):
    return json.loads(zipfile.ZipFile(tables).read("summary.json"))


def test_reweighting_equals_a_fresh_run_and_a_link_reproduces_it(visit, address):
    tab = visit().tracked()
    tab.slider("Balance").press("Home")
    for overlay in ("Local", "Global", "Weights"):
        tab.page.get_by_label(overlay, exact=True).check()
    tab.go_to_phase(7)
    wait_until(lambda: tab.pixels_in("2-chamber", LINE_COLOURS["local"]))
    tab.slider("Balance").press("ArrowRight")

    fresh = measures_of("normal", balance=0.01)
    expect(tab.readout("ef_percent")).to_contain_text(f"{fresh['ef_percent']:.1f}")
    expect(tab.readout("gls_percent")).to_contain_text(f"{fresh['gls_percent']:.1f}")

    bullseye = tab.page.locator(".bullseye")
    box = bullseye.bounding_box()
    bullseye.click(position={"x": box["width"] / 2, "y": 0.14 * box["height"]})
    expect(tab.page.locator(".caption").last).to_contain_text("1 basal anterior")
    expect(tab.page.locator("figcaption", has_text="Short axis")).to_contain_text(
        re.compile("[123]/9")
    )
    tab.page.wait_for_url(
        re.compile("(?=.*segment=1)(?=.*phase=7)(?=.*look=[^&]*,[012],0,0,0,0.15)")
    )

    twin = visit(tab.page.url.removeprefix(f"{address}/")).tracked()
    assert twin.number("ef_percent") == tab.number("ef_percent")
    wait_until(lambda: twin.pixels_in("Short axis", ENDO) == tab.pixels_in("Short axis", ENDO))


def test_menus_leave_the_keys_to_the_images_and_edits_outlive_the_page(visit):
    tab = visit().tracked()
    tab.page.get_by_label("1. Study").select_option(label="Simulated 2-D echo")
    tab.tracked("2-D echo").page.get_by_label("3. Tracking").select_option(label="Global")
    fresh = measures_of("plane", method="global")
    expect(tab.readout("esv_ml")).to_contain_text(f"{fresh['esv_ml']:.1f}")
    expect(tab.canvas("Short axis")).to_have_count(0)
    tab.page.keyboard.press("ArrowRight")  # The menu does not take it.
    expect(tab.page.locator(".viewer")).to_have_attribute("data-phase", "1")
    tab.press("Three clicks")
    expect(tab.page.locator(".viewer")).to_have_attribute("data-tool", "clicks")
    tab.page.keyboard.press("Escape")
    expect(tab.status).not_to_contain_text("Click the apex")

    pull_wall_inwards(tab, "4-chamber", 20)
    edited = tab.readout("edv_ml").inner_text()
    tab.page.goto(tab.page.url.partition("?")[0] + "?study=sample:plane")
    expect(tab.status).to_contain_text("edits are back")
    expect(tab.readout("edv_ml")).to_have_text(edited)


def test_playing_and_the_keys_need_no_server(visit):
    tab = visit().tracked()
    viewer = tab.page.locator(".viewer")
    expect(viewer).to_have_attribute("data-phase", re.compile("^[1-9]"))  # It plays by itself.
    tab.go_to_phase(0)
    tab.press("Reset view")
    tab.page.context.set_offline(True)
    tab.page.keyboard.press("ArrowLeft")
    expect(viewer).to_have_attribute("data-phase", "19")
    tab.page.keyboard.press("Space")  # The button that was clicked last does not take it.
    expect(viewer).not_to_have_attribute("data-phase", "19")
    tab.press("Pause")
    tab.go_to_phase(0)
    at_ed = np.ptp(tab.pixels_in("Short axis", ENDO), axis=0)
    tab.go_to_phase(8)
    assert (np.ptp(tab.pixels_in("Short axis", ENDO), axis=0) < 0.85 * at_ed).all()


def test_simulated_echo_from_upload_to_reopened_result(visit, small_echo, scratch, tmp_path):
    study = tmp_path / "<img src=x onerror=alert(1)>.nii"
    write_sequence(study, small_echo.sequence)
    tab = visit()
    tab.upload("Upload files", study)
    found = tab.tracked(study.name).number("edv_ml")
    views = tab.page.locator("figcaption > span:first-child").all_inner_texts()

    pull_wall_inwards(tab, views[0], 25)
    edited = tab.readout("edv_ml").inner_text()
    tab.press("Undo")
    expect(tab.readout("edv_ml")).to_contain_text(f"{found:.1f}")
    tab.page.keyboard.press("Control+y")
    expect(tab.readout("edv_ml")).to_have_text(edited)
    edv, esv = tab.number("edv_ml"), tab.number("esv_ml")
    assert edv < found - 1

    tab.go_to_phase(8)
    pull_wall_inwards(tab, views[1], 25)
    assert tab.number("esv_ml") < esv - 1

    summary = summary_in(tab.download("Tables", tmp_path))
    assert summary["esv_ml"] == pytest.approx(tab.number("esv_ml"), abs=0.051)
    assert "Ejection fraction" in tab.download("Report", tmp_path).read_text("utf-8")
    assert "endo_019.vtk" in zipfile.ZipFile(tab.download("Meshes", tmp_path)).namelist()
    assert open_sequence(tab.download("Masks", tmp_path)).shape == small_echo.sequence.shape
    assert tab.download("Movie", tmp_path).read_bytes().startswith(b"GIF")
    saved = tab.download("Result", tmp_path)

    later = visit()
    later.upload("Upload files", study, saved)
    assert later.tracked(study.name).number("edv_ml") == edv
    later.go_to_phase(8)
    expect(later.page.locator("output")).to_contain_text("corrected")

    wait_until(lambda: count_files(scratch, study.name) == 2)
    tab.close()
    later.close()
    wait_until(lambda: not count_files(scratch, study.name))


def test_camus_from_three_clicks_and_from_the_experts_mask(visit, real_data, tmp_path):
    folder = real_data / "camus" / "patient0001"
    names = ("patient0001_4CH_half_sequence.nii.gz", "Info_4CH.cfg", "patient0001_4CH_ED_gt.nii.gz")
    study, facts, mask = (folder / name for name in names)
    tab = visit()
    tab.upload("Upload files", study, facts)
    tab.tracked(study.name)
    tab.upload("Upload contour", mask)
    expect(tab.page.get_by_role("button", name="Undo")).to_be_enabled()
    from_mask = tab.tracked().number("edv_ml")
    assert summary_in(tab.download("Tables", tmp_path))["ef_percent"] == pytest.approx(54, abs=12)

    outline = np.array(tab.pixels_in("4-chamber", ENDO))
    middle = outline[:, 0].mean()
    sides = outline[outline[:, 0] < middle], outline[outline[:, 0] > middle]
    clicks = [outline[outline[:, 1].argmin()], *(side[side[:, 1].argmax()] for side in sides)]
    tab.press("Three clicks")
    wait_until(lambda: not tab.pixels_in("4-chamber", ENDO))
    for number, click in enumerate(clicks, start=1):
        expect(tab.page.locator(".hint")).to_contain_text(f"{number} of 3")
        tab.page.mouse.click(*click.tolist())
    expect(tab.page.locator("details", has_text="Notes")).to_contain_text("three clicks")
    assert tab.tracked().number("edv_ml") == pytest.approx(from_mask, rel=0.25)

    pull_wall_inwards(tab, "4-chamber", 20)
    assert "Ejection fraction" in tab.download("Report", tmp_path).read_text("utf-8")


def test_bivme_zip_with_a_dragged_valve_point(visit, real_data, tmp_path):
    tab = visit()
    tab.upload("Upload files", real_data / "bivme" / "study.zip")
    assert 45 < tab.tracked("study.zip").number("ef_percent") < 75
    for view in ("4-chamber", "2-chamber", "3-chamber", "Short axis"):
        wait_until(lambda view=view: tab.pixels_in(view, ENDO))

    tab.press("Edit")
    drag_and_wait(tab, tab.pixels_in("2-chamber", VALVE_COLOUR)[10], 9, 9)
    assert record_of(open_result(tab.download("Result", tmp_path)))["valve_points"].shape == (1, 3)

    picture = tab.canvas("Short axis")
    for overlay in ("Before alignment", "Grid", "Weights"):
        before = picture.evaluate("canvas => canvas.toDataURL()")
        tab.page.get_by_label(overlay, exact=True).check()
        wait_until(lambda before=before: picture.evaluate("canvas => canvas.toDataURL()") != before)
    tab.page.get_by_label("Valve", exact=True).check()
    expect(tab.page.locator(".legend")).to_contain_text("valve")
    tab.page.get_by_label("Measure").select_option(label="Radial displacement, inwards")
    expect(tab.page.locator(".caption").last).to_contain_text("Radial displacement, inwards (mm)")
    assert "Ejection fraction" in tab.download("Report", tmp_path).read_text("utf-8")


def test_a_large_bad_upload_is_named_and_costs_no_edit(visit, tmp_path):
    broken = tmp_path / "broken.nii"
    broken.write_bytes(b"not an image " * 2_000_000)  # Past one websocket message's 20 MB.
    tab = visit().tracked()
    pull_wall_inwards(tab, "4-chamber", 20)
    tab.upload("Upload files", broken)
    expect(tab.page.get_by_role("alert")).to_contain_text("broken.nii")
    pull_wall_inwards(tab, "2-chamber", 20)
    expect(tab.page.locator("summary", has_text="Edits")).to_have_text("Edits (2)")


def test_panel_serve_shows_the_motion_model_and_a_cohort_that_leads_to_its_cases(visit):
    apps = sorted(APPS.glob("*.py"))
    with running("panel", "serve", *apps, "--address", "localhost") as (address, server):
        tab = visit("motion_model", address)
        tab.press("Back to the mean")
        expect(tab.readout("'this beat'")).to_have_text(tab.readout("mean").inner_text())
        tab.slider("Mode 1 (").press("End")
        expect(tab.readout("'this beat'")).not_to_have_text(tab.readout("mean").inner_text())

        tab.page.get_by_role("link", name="Cohort").click()
        row = tab.page.get_by_role("row").filter(has_text="dilated")
        listed = float(row.get_by_role("cell").nth(4).inner_text().split()[0])
        expect(tab.page.locator(".bk-Figure")).to_have_count(2)
        row.get_by_role("link").click()
        assert tab.tracked("dilated").number("ef_percent") == listed
        faults = list(tab.faults)
        server.terminate()
        expect(tab.page.get_by_role("dialog")).to_contain_text("connection to the server is lost")
        tab.close()
        tab.faults = faults


def test_a_cohort_is_reviewed_by_keyboard(visit, cohort_data):
    with running("cardiotrack", "serve", "--data", cohort_data) as (address, _):
        tab = visit("cohort", address)
        tab.page.get_by_text("0 reviewed").wait_for()
        tab.page.keyboard.press("n")
        tab.tracked().page.get_by_text("Case 1 of 2").wait_for()
        tab.page.keyboard.type("rnot a 4ch\n")  # Its n and a are letters, and not keys.
        tab.page.get_by_text("Case 2 of 2").wait_for()
        tab.page.keyboard.press("p")
        expect(tab.page.locator("[data-verdict=rejected]")).to_contain_text("not a 4ch")
        tab.close()
