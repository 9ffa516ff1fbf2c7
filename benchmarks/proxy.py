"""Try the manual's TLS proxy on this computer: ``python -m benchmarks.proxy``.

Needs ``nginx``, ``openssl`` and ``chromium``. Everything listens on loopback.
"""

import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from benchmarks.app_driver import PATIENCE_MS, free_port, log_in, running, wait_until

MANUAL = Path(__file__).parents[1] / "docs" / "app.md"
CERTIFICATE = (
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -out heart.crt -keyout heart.key"
)


def configuration(port, address):
    server = re.search(r"```nginx\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    server = server.replace("443", f"127.0.0.1:{port}").replace("5006", address.split(":")[2])
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
    return (
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {scratch}{server} }}"
    )


def visit(origin):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(ignore_https_errors=True)  # The certificate is self-signed.
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{origin}/motion_model")
        with page.expect_websocket() as opening:
            log_in(page, "ann", "right")
        print("EF", page.locator("[data-measure]").first.inner_text(), "over", opening.value.url)
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True, True]
        page.get_by_role("link", name="Sign out").click()
        page.get_by_text("You have signed out").wait_for()
        page.goto(origin)
        assert page.url.startswith(f"{origin}/login")
        print("Logged in with secure cookies, and signed out.")


def main():
    origin = f"https://localhost:{(port := free_port())}"
    with TemporaryDirectory() as name:
        folder = Path(name)
        (users := folder / "users.json").write_text('{"ann": "right"}')
        subprocess.run(["openssl", *CERTIFICATE.split()], cwd=name, check=True, capture_output=True)
        with running("cardiotrack", "serve", "--login", users, "--origin", origin) as (address, _):
            (folder / "nginx.conf").write_text(configuration(port, address))
            with subprocess.Popen(
                ["nginx", "-p", name, "-c", "nginx.conf", "-e", "stderr"]
            ) as proxy:
                try:
                    wait_until((folder / "nginx.pid").exists)
                    visit(origin)
                finally:
                    proxy.terminate()


if __name__ == "__main__":
    main()
