"""``cardiotrack serve``: the browser app."""

import webbrowser
from pathlib import Path


def serve(
    *,
    data: Path | None = None,
    port: int = 5006,
    show: bool = False,
    address: str = "localhost",
    login: Path | None = None,
    origin: tuple[str, ...] = (),
) -> None:
    """Serve the browser app.

    Parameters
    ----------
    data
        A folder of studies, contours, results and cohorts that visitors may open.
    port
        The port to listen on.
    show
        Open the app in a browser.
    address
        The address to listen on. Any but this computer's own needs --login.
    login
        A JSON file of user names and their passwords.
    origin
        A further HOST:PORT by which browsers reach the server. Needs --login.
    """
    from cardiotrack.ui.server import make_server

    server = make_server(data=data, port=port, address=address, login=login, origins=origin)
    url = f"http://{address}:{port}/explorer"
    print(f"cardiotrack is at {url} (Ctrl+C stops it)", flush=True)
    if show:
        server.io_loop.add_callback(webbrowser.open, url)
    server.run_until_shutdown()
