import shutil
from contextlib import nullcontext
from queue import SimpleQueue
from weakref import WeakSet

import panel as pn
import pytest

from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.pipeline import batch
from cardiotrack.simulate.echo import simulate_echo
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


CASES = """case,input,contour,frame_ms,spacing,note
a,echo.nii,ed.nii,,,007
b,echo.nii,ed.nii,31,0.7,-1.50
lost,missing.nii,,,,
"""


def run_batch(data, **options):
    """In this process, since starting workers takes longer than these cases do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "connect", lambda *_, **__: nullcontext())
        patch.setattr(batch, "run_each", lambda _, run, due, **__: ((one, run(one)) for one in due))
        return batch.run_batch(data / "cases.csv", data / "out", **options).set_index("case")


@pytest.fixture(scope="session")
def batched(tmp_path_factory):
    data, patient = tmp_path_factory.mktemp("data"), simulate_echo(size="plane", phases=8)
    write_sequence(data / "echo.nii", patient.sequence)
    write_nifti(data / "ed.nii", patient.contour.labels.values, patient.contour.labels.grid)
    (data / "cases.csv").write_text(CASES)
    run_batch(data)
    # Outside the data folder, where a page would offer it as a cohort to review.
    unreviewed = tmp_path_factory.mktemp("unreviewed") / "out"
    shutil.copytree(data / "out", unreviewed)
    return data, unreviewed


@pytest.fixture
def cohort_data(batched):
    """Two cases and a failed one, with their batch's output as yet unreviewed."""
    data, unreviewed = batched
    shutil.rmtree(data / "out")
    shutil.copytree(unreviewed, data / "out")
    return data
