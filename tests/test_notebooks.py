import re
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
APPS = [path for path in NOTEBOOKS if ".servable(" in path.read_text("utf-8")]
# Long enough to compile the trackers on a busy machine.
PATIENCE_S = 600

PICTURES = """() => {
    const within = (root) => [...root.querySelectorAll("*")].flatMap((element) =>
        element.shadowRoot ? within(element.shadowRoot) : element.toDataURL ? [element] : []);
    return within(document).map((canvas) => canvas.toDataURL().length).join();
}"""


def name_of(path):
    return path.stem


def test_there_are_seven_of_which_the_four_that_teach_a_method_are_apps():
    assert len(NOTEBOOKS) == 7
    assert [path.name[0] for path in APPS] == list("2345")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name_of)
def test_it_is_stored_without_outputs(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name_of)
def test_it_runs_and_shows_live_figures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook, timeout=PATIENCE_S, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    pages = [output.get("data", {}).get("text/html", "") for output in outputs]
    assert any(re.search('"Figure"|CineViewer', page) and "comm_manager" in page for page in pages)


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    """``panel serve`` on a free port: its address, and the file that holds its log."""
    log = tmp_path_factory.mktemp("serve") / "log.txt"
    command = [
        sys.executable,
        "-m",
        "panel",
        "serve",
        *APPS,
        "--address",
        "127.0.0.1",
        "--port",
        "0",
    ]
    with log.open("w") as stream, subprocess.Popen(command, stderr=stream) as process:
        try:
            while not (started := re.search(r"running at: http://[^:]+:(\d+)", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"http://localhost:{started[1]}", log
        finally:
            process.terminate()


@pytest.mark.parametrize("path", APPS, ids=name_of)
def test_as_an_app_its_last_slider_changes_the_picture(path, server, browser):
    address, log = server
    with browser.new_context() as context:
        page, complaints = context.new_page(), []
        page.set_default_timeout(1000 * PATIENCE_S)
        page.on("pageerror", lambda error: complaints.append(error))
        page.route(re.compile(f"^(?!{address})http"), lambda route: route.abort())
        page.on("requestfailed", lambda request: complaints.append(request.url))
        page.goto(f"{address}/{path.stem}")
        page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
        assert page.get_by_text("Notice").count() > 0
        before = page.evaluate(PICTURES)
        page.get_by_role("slider").last.press("ArrowRight")
        page.wait_for_function(f"(before) => ({PICTURES})() != before", arg=before, polling=200)
        assert not complaints
        assert "Error running" not in log.read_text()
