from threading import Event

from cardiotrack.messages import InputError
from cardiotrack.ui.jobs import Worker, plain_words


def test_a_drag_runs_only_its_first_and_last_steps(settle):
    shown = []
    worker = Worker(shown.append)
    for step in range(30):
        worker.submit(lambda _, step=step: step, shown.append)
    settle()
    assert shown == [0, 29]
    assert not worker.busy


def test_cancelled_work_stops_at_its_next_report_and_holds_up_no_other_tab(settle):
    seen, release = [], Event()

    def long_work(progress):
        progress("Tracking", 0.5)
        release.wait()
        progress("Tracking", 0.6)
        seen.append("went on")

    slow, other = Worker(seen.append), Worker(seen.append)
    slow.submit(long_work, seen.append)
    other.submit(lambda _: "other tab", seen.append)
    settle(until=lambda: seen and slow.done == 0.5)
    slow.cancel()
    release.set()
    settle()
    assert seen == ["other tab"]


def test_a_fault_of_ours_is_logged_and_not_shown(caplog):
    assert plain_words(InputError("a.nii is empty.")) == "a.nii is empty."
    assert "/srv/private" not in plain_words(KeyError("/srv/private"))
    assert "/srv/private" in caplog.text
