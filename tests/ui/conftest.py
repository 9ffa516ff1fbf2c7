from queue import SimpleQueue
from weakref import WeakSet

import panel as pn
import pytest

from cardiotrack.ui.explorer import Explorer
from cardiotrack.ui.jobs import Worker

PATIENCE_S = 600
"""Generous, since a first run compiles every kernel."""


@pytest.fixture
def settle(monkeypatch):
    """Stand in for the server's event loop: run callbacks here until every worker is idle."""
    callbacks, workers, start = SimpleQueue(), WeakSet(), Worker._start_next

    def start_and_note(worker):
        workers.add(worker)
        start(worker)

    def run(until=lambda: False):
        while not until() and any(worker._running for worker in workers):
            callbacks.get(timeout=PATIENCE_S)()

    monkeypatch.setattr(Worker, "_start_next", start_and_note)
    monkeypatch.setattr(Worker, "_on_event_loop", lambda _, callback: callbacks.put(callback))
    return run


@pytest.fixture
def open_explorer(settle, monkeypatch):
    """Open the explorer as a link with these address fields would."""
    opened = []

    def open_it(data=None, **address):
        arguments = {name: [str(value).encode()] for name, value in address.items()}
        monkeypatch.setattr(type(pn.state), "session_args", arguments)
        opened.append(Explorer(data))
        settle()
        return opened[-1]

    yield open_it
    for explorer in opened:
        explorer.close()


@pytest.fixture
def drag(settle):
    """Send what the viewer does at the end of a drag."""

    def send(explorer, name, phase, grip, shift):
        explorer._on_edit("drag", name, phase, [*map(float, grip), *map(float, shift)])
        settle()

    return send
