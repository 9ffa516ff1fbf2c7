import os
import shutil
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where the data and the browser are provided, a skip would hide a test that never ran."""
    report = yield
    if report.skipped and os.environ.get("CARDIOTRACK_FORBID_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CARDIOTRACK_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set CARDIOTRACK_DATA to their folder")
    return Path(folder)


@pytest.fixture(scope="session")
def small_echo():
    from cardiotrack.simulate.echo import simulate_echo

    return simulate_echo(size="small")


@pytest.fixture(scope="session")
def small_result(small_echo):
    from cardiotrack.echo.pipeline import track_echo

    return track_echo(small_echo.sequence, small_echo.contour, ed_phase=0)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if program is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    offline = ["quic", "background-networking", "component-update", "sync"]
    flags = ["--no-first-run", "--disable-gpu", *(f"--disable-{name}" for name in offline)]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)
