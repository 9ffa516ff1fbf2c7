"""Start the app and work it in a browser as a person would, for the benchmark and the tests."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import expect

PATIENCE_MS = 150_000
"""Generous, since a first run compiles every kernel, and the machine may be busy."""
SETTLED = ".status.ready, .status.warning, .status.error"

_COLOURED_PIXELS = """(canvas, [red, green, blue]) => {
  const {data, width} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const found = [];
  for (let n = 0; n < data.length; n += 4) {
    if (Math.hypot(data[n] - red, data[n + 1] - green, data[n + 2] - blue) < 50) {
      found.push([(n / 4) % width, Math.floor(n / 4 / width)]);
    }
  }
  return found;
}"""


def free_port():
    with socket.create_server(("localhost", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(*command, environment=None):
    """Run a module's server on a free port of this computer. Gives its address and process."""
    port = free_port()
    arguments = [
        sys.executable,
        "-m",
        *map(str, command[:2]),
        "--port",
        str(port),
        *map(str, command[2:]),
    ]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, env=os.environ | (environment or {})
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or _answers(port))
            assert process.poll() is None, "the server stopped as it started"
            yield f"http://localhost:{port}", process
        finally:
            process.terminate()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def log_in(page, user, password):
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


class AppTab:
    """A tab that notes console errors, and any request to another host, as ``faults``."""

    def __init__(self, browser, address, path="explorer", *, size=(1366, 768), script=""):
        self.page = page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.faults = []
        own = (address, "blob:", "data:")
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(own) or self.faults.append(sent.url))
        page.add_init_script(script)
        self.status = page.locator(".status")
        page.goto(f"{address}/{path}")

    def close(self):
        self.page.context.close()

    def tracked(self, title=""):
        """Wait until the study with this title is shown with its measures."""
        shown = self.page.locator(".caption").first.filter(has_text=title)
        shown.or_(self.page.locator(".status.error")).first.wait_for()
        self.page.locator(SETTLED).wait_for()
        assert "error" not in self.status.get_attribute("class"), self.status.inner_text()
        self.readout("confidence").wait_for()
        return self

    def readout(self, key):
        return self.page.locator(f"[data-measure={key}]")

    def number(self, key):
        return float(self.readout(key).inner_text().split()[0])

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def upload(self, label, *paths):
        self.page.get_by_label(label).set_input_files(paths)

    def download(self, label, folder):
        with self.page.expect_download() as started:
            self.press(label)
        path = folder / started.value.suggested_filename
        started.value.save_as(path)
        return path

    def go_to_phase(self, phase):
        self.page.get_by_label("Phase", exact=True).fill(str(phase))
        self.page.locator(f".viewer[data-phase='{phase}']").wait_for()

    def canvas(self, view):
        return self.page.get_by_role("img", name=view, exact=True)

    def pixels_in(self, view, colour):
        """The page positions at which a view shows a hex colour."""
        canvas = self.canvas(view)
        box, rgb = canvas.bounding_box(), list(bytes.fromhex(colour[1:]))
        return [(box["x"] + x, box["y"] + y) for x, y in canvas.evaluate(_COLOURED_PIXELS, rgb)]

    def drag(self, start, right, down):
        mouse = self.page.mouse
        mouse.move(*start)
        mouse.down()
        mouse.move(start[0] + right, start[1] + down, steps=4)
        mouse.up()

    def slider(self, label):
        return self.page.locator(".bk-Slider", has_text=label).get_by_role("slider")
