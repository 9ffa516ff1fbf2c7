import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import KilledWorker, LocalCluster

from cardiotrack.cli.main import main
from cardiotrack.image.grid import Grid
from cardiotrack.io.frames import read_image
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.source import file_source
from cardiotrack.io.tables import read_cells
from cardiotrack.messages import InputError
from cardiotrack.pipeline import batch
from cardiotrack.pipeline.batch import run_batch
from cardiotrack.pipeline.case_list import read_cohort
from cardiotrack.pipeline.cluster import connect, run_each
from cardiotrack.simulate.echo import simulate_echo

NAMES = ["plain", "=1+1", "../<b>up</b>", "other"]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    echo = simulate_echo(size="plane", phases=8)
    write_nifti(folder / "ed.nii", echo.contour.labels.values, echo.contour.labels.grid)
    rows = []
    for number, name in enumerate(NAMES):
        write_sequence(folder / f"{number}.nii", echo.sequence.roll(phase=number))
        rows.append(
            {"case": name, "input": f"{number}.nii", "contour": "ed.nii", "ed_phase": number}
        )
    rows.insert(1, {"case": "broken", "input": "missing.nii", "ed_phase": 0})
    pd.DataFrame(rows).assign(group="A", mass_g=150).to_csv(folder / "cases.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def first_run(cohort):
    status = main(
        ["batch", str(cohort / "cases.csv"), "--out", str(cohort / "out"), "--workers", "1"]
    )
    return status, table_in(cohort / "out")


@pytest.fixture
def scheduler():
    """A scheduler on loopback, and two worker processes that nothing restarts."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        line = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        line += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        line += ["--no-nanny", "--nthreads", "1"]
        workers = [subprocess.Popen(line, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            yield cluster, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def table_in(out):
    return pd.read_csv(out / "cohort.csv").drop(columns="track_seconds")


def written_times(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/summary.json")}


def test_a_bad_case_stops_no_other_and_names_stay_text(cohort, first_run):
    status, table = first_run
    assert status == 1
    assert list(table["case"]) == ["plain", "broken", "'=1+1", "../<b>up</b>", "other"]
    assert list(table["status"]) == ["ok", "failed", "ok", "ok", "ok"]
    assert table["reason"][1] == "There is no file or folder missing.nii."
    done = table.drop(index=1)
    assert list(done["ed_phase"]) == [0, 1, 2, 3]
    assert list(done["ef_percent"]) == pytest.approx([done["ef_percent"][0]] * 4, abs=0.5)
    assert list(table["group"]) == ["A"] * 5
    assert "listed_mass_g" in table and "mass_g" not in table
    assert set(written_times(cohort / "out")) == set(done["folder"])
    page = (cohort / "out" / "index.html").read_text("utf-8")
    assert "&lt;b&gt;up" in page
    assert page.index("broken") < page.index("plain/report.html")


def test_a_rerun_does_only_what_is_missing_or_changed(cohort, first_run):
    out, cases = cohort / "again", cohort / "again.csv"
    shutil.copytree(cohort / "out", out)
    before, rows = written_times(out), pd.read_csv(cohort / "cases.csv").drop(index=1)
    rows.to_csv(cases, index=False)
    run_batch(cases, out)
    assert written_times(out) == before

    folders = first_run[1]["folder"]
    (out / folders[0] / "report.html").unlink()
    os.utime(cohort / "1.nii")
    rows.loc[3, "bsa"] = 1.9
    rows.to_csv(cases, index=False)
    table = run_batch(cases, out, workers=1)
    redone = {folder for folder, when in written_times(out).items() if when != before[folder]}
    assert redone == set(folders[[0, 2, 3]])
    assert list(table["status"]) == ["ok"] * 4


@pytest.fixture
def finished(cohort, first_run, request):
    """A copy of the first run's output, and a list of its cases that need no more work."""
    out = shutil.copytree(cohort / "out", cohort / request.node.name)
    rows = pd.read_csv(cohort / "cases.csv").query("case in ['plain', 'other']")
    rows.to_csv(cases := out.with_suffix(".csv"), index=False)
    return cases, out


def test_another_list_with_the_same_names_is_refused(finished):
    cases, out = finished
    before = written_times(out), (out / "cohort.csv").read_bytes()
    cases.write_text(cases.read_text().replace("0.nii", "2.nii"))
    with pytest.raises(InputError, match=r"'plain' from .*0\.nii"):
        run_batch(cases, out)
    assert (written_times(out), (out / "cohort.csv").read_bytes()) == before


def test_added_columns_stay_and_other_edits_are_copied(finished):
    cases, out = finished
    assert run_batch(cases, out).attrs["edited_copy"] is None
    mine = read_cells(out / "cohort.csv").assign(mine=["-1,5", "=A1"])[::-1]
    mine.to_csv(out / "cohort.csv", sep=";", index=False, encoding="utf-8-sig")
    for _ in range(2):
        assert run_batch(cases, out).attrs["edited_copy"] is None
        assert list(read_cells(out / "cohort.csv")["mine"]) == ["-1,5", "=A1"]

    mine.assign(ef_percent="12").to_csv(out / "cohort.csv", index=False)
    table = run_batch(cases, out)
    assert 12 not in set(table["ef_percent"])
    assert set(read_cells(table.attrs["edited_copy"])["ef_percent"]) == {"12"}

    cases.write_text("\n".join(cases.read_text().splitlines()[:2]))
    assert "=A1" in run_batch(cases, out).attrs["edited_copy"].read_text()


def test_a_mask_corrected_in_place_is_not_replaced(cohort, finished, capsys):
    folder = finished[1] / "plain"
    (mask := folder / "labels.nii.gz").write_bytes(b"corrected")
    line = ["track", cohort / "0.nii", "--contour", mask, "--out", folder, "--overwrite"]
    assert main(list(map(str, line))) == 2
    assert "would replace it" in capsys.readouterr().err
    assert mask.read_bytes() == b"corrected"


def test_a_second_batch_is_refused_and_ctrl_c_stops_the_first_cleanly(cohort, tmp_path):
    line = [sys.executable, "-m", "cardiotrack", "batch", cohort / "cases.csv", "--out", tmp_path]
    with subprocess.Popen(
        [*line, "--workers", "1"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        next(said for said in first.stderr if said.startswith(("Tracked 0", "Tracked 1")))
        with pytest.raises(InputError, match="Another batch"):
            run_batch(cohort / "cases.csv", tmp_path)
        os.killpg(first.pid, signal.SIGINT)  # As a terminal does.
        said = [one for one in first.stderr if not one.startswith("Tracked")]
    assert (first.returncode, said) == (130, ["Stopped. Whatever was finished is kept.\n"])


def test_a_worker_killed_midway_loses_nothing(cohort, first_run, scheduler, tmp_path):
    cluster, workers = scheduler

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(
            run_batch, cohort / "cases.csv", tmp_path, scheduler=cluster.scheduler_address
        )
        while not (any(tmp_path.glob("*/.cardiotrack-partial-*")) or run.done()):
            time.sleep(0.005)
        assert not run.done()
        workers[0].kill()
        run.result(timeout=600)
    assert len(cluster.scheduler.workers) == 1
    pd.testing.assert_frame_equal(table_in(tmp_path), first_run[1])
    assert not list(tmp_path.glob("*/.cardiotrack-partial-*"))


def test_a_swap_of_files_that_a_killed_worker_left_halfway_is_undone(finished):
    cases, out = finished
    folder, before = out / "plain", written_times(out)
    (folder / ".cardiotrack-previous").mkdir()
    (folder / "case.json").rename(folder / ".cardiotrack-previous" / "case.json")
    (folder / ".cardiotrack-partial-0").mkdir()
    assert batch._run(read_cohort(cases, {}, out=out)[0], out=out, overwrite=False) == ""
    assert written_times(out) == before
    assert not [*folder.glob(".cardiotrack-p*")]


def test_a_scheduler_without_workers_is_said_to_have_none(monkeypatch):
    monkeypatch.setattr("cardiotrack.pipeline.cluster._QUIET_SECONDS", 0.05)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        LocalCluster(n_workers=0, protocol="tcp://", **local) as cluster,
        connect(cluster.scheduler_address, workers=None, most=1) as client,
    ):
        outcomes = run_each(client, abs, [-1, -2], on_idle=lambda: cluster.scale(1))
        assert dict(outcomes) == {-1: 1, -2: 2}


def test_a_case_that_kills_its_workers_fails_alone_and_all_listen_on_loopback():
    def work(number):
        return os._exit(1) if number == 2 else dask.config.get("scheduler")

    failures = {"distributed.scheduler.allowed-failures": 0}
    with dask.config.set(failures), connect(None, workers=1, most=1) as client:
        processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
        sockets = [socket for process in processes for socket in process.net_connections()]
        outcomes = dict(run_each(client, work, range(5)))
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    assert isinstance(outcomes.pop(2), KilledWorker)
    assert outcomes == dict.fromkeys([0, 1, 3, 4], "synchronous")


def test_another_runs_files_are_left_alone(cohort, tmp_path):
    (tmp_path / "cohort.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write it"):
        run_batch(cohort / "cases.csv", tmp_path, overwrite=True)
    assert (tmp_path / "cohort.csv").read_text() == "mine"


def test_a_case_is_stale_once_any_file_that_was_looked_for_changes(cohort, tmp_path):
    values = open_sequence(cohort / "0.nii").values
    (raw := tmp_path / "voxels.bin").write_bytes(values.tobytes())
    size = " ".join(map(str, values.shape[::-1]))
    header = f"DimSize = {size}\nElementType = MET_UCHAR\nElementDataFile = voxels.bin\n"
    (tmp_path / "a.mhd").write_text(header)
    (tmp_path / "cases.csv").write_text("input,contour\na.mhd,ed.nii\n")
    mask = read_image(file_source(cohort / "ed.nii"))
    write_nifti(tmp_path / "ed.nii", mask.frame(0), Grid(mask.grid.shape, np.eye(4)))
    [case] = read_cohort(tmp_path / "cases.csv", {}, out=(out := tmp_path / "out"))
    assert batch._run(case, out=out, overwrite=False) == ""
    (tmp_path / "unrelated.raw").touch()
    assert batch._is_done(case, out)

    (tmp_path / "Info.cfg").touch()
    assert not batch._is_done(case, out)
    (tmp_path / "Info.cfg").unlink()
    assert batch._is_done(case, out)

    status = raw.stat()
    raw.write_bytes(values[::-1].tobytes())
    os.utime(raw, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not batch._is_done(case, out)
