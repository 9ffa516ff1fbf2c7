"""Install the project as a user would, outside the checkout, and run ``track`` and ``serve``.

python .ci/check_install.py wheel|git
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

CHECKOUT = Path(__file__).resolve().parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]
_START_SECONDS = 300


def install(source: str, folder: Path) -> Path:
    requirement = f"cardiotrack @ git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([*UV, "build", "--out-dir", folder, CHECKOUT], check=True)
        requirement = str(next(folder.glob("*.whl")))
    environment = folder / "environment"
    subprocess.run([*UV, "venv", "--python", sys.executable, environment], check=True)
    # The git install goes unpinned, as a user's does.
    pins = ["--constraint", str(CHECKOUT / "constraints.txt")] if source == "wheel" else []
    subprocess.run([*UV, "pip", "install", "--python", environment, *pins, requirement], check=True)
    return environment / "bin" / "cardiotrack"


def check_track(program: Path, folder: Path) -> None:
    for arguments in (
        "data list",
        "simulate echo --size small --out patient",
        "track patient/echo.nii.gz --contour patient/ed_labels.nii.gz --out result",
    ):
        subprocess.run(
            [program, *arguments.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
    tracked, true = (
        json.loads((folder / part / "summary.json").read_text())["ef_percent"]
        for part in ("result", "patient/truth")
    )
    assert abs(tracked - true) < 3, f"EF {tracked} against a true {true}"
    assert (folder / "result" / "report.html").exists()


def check_serve(program: Path, folder: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    direct, deadline = build_opener(ProxyHandler({})), time.monotonic() + _START_SECONDS
    with subprocess.Popen([program, "serve", "--port", str(port)], cwd=folder) as server:
        try:
            while server.poll() is None and time.monotonic() < deadline:
                try:
                    page = direct.open(f"http://localhost:{port}/explorer").read()
                except URLError:
                    time.sleep(1)
                else:
                    assert b"cardiotrack" in page
                    return
            raise AssertionError("The server gave no page.")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        installed = install(sys.argv[1], Path(scratch))
        check_track(installed, Path(scratch))
        check_serve(installed, Path(scratch))
    print(f"The {sys.argv[1]} install tracks and serves.")
