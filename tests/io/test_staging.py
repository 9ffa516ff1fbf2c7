import errno
import json
import subprocess
import sys

import pytest

from cardiotrack.io.staging import RECORD, atomic_file, staged_output
from cardiotrack.messages import InputError

FIRST = {"summary.json": "1", "surfaces/a.vtk": "1", "surfaces/b.vtk": "1"}
SECOND = {"summary.json": "2", "surfaces/a.vtk": "2", "points.csv": "2"}


def publish(folder, files, **options):
    with staged_output(folder, **options) as stage:
        for name, text in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_result_is_replaced_only_when_told_and_then_wholly(tmp_path):
    publish(tmp_path, FIRST)
    (tmp_path / "surfaces" / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="`overwrite`"):
        publish(tmp_path, SECOND)
    publish(tmp_path, SECOND, overwrite=True)
    assert content(tmp_path) == {**SECOND, "surfaces/mine.txt": "mine"}


def test_another_s_file_is_never_overwritten(tmp_path):
    publish(tmp_path, FIRST)
    (tmp_path / "points.csv").write_text("mine")
    with pytest.raises(InputError, match=r"points.csv exists and cardiotrack did not write it"):
        publish(tmp_path, SECOND, overwrite=True)
    assert content(tmp_path) == {**FIRST, "points.csv": "mine"}


def test_a_record_cannot_claim_files_outside_its_folder(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    publish(tmp_path / "out", FIRST)
    (tmp_path / "out" / RECORD).write_text(json.dumps([*FIRST, "../mine.txt"]))
    publish(tmp_path / "out", SECOND, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "mine"


def fill_the_disk(path):
    path.write_text("half")
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_leaves_what_was_there(tmp_path):
    publish(tmp_path, FIRST)
    for folder in (tmp_path, tmp_path / "new"):
        with (
            pytest.raises(InputError, match="No space left"),
            staged_output(folder, overwrite=True) as stage,
        ):
            fill_the_disk(stage / "summary.json")
    with (
        pytest.raises(InputError, match="No space left"),
        atomic_file(tmp_path / "summary.json") as path,
    ):
        fill_the_disk(path)
    assert content(tmp_path) == FIRST
    assert not (tmp_path / "new").exists()


KILLED_RUN = """
import os, sys
from cardiotrack.io.staging import staged_output

def die_at_a_rename(event, arguments, left=[int(sys.argv[2])]):
    if event == "os.rename":
        left[0] -= 1
        if left[0] < 0:
            os._exit(9)

with staged_output(sys.argv[1], overwrite=True) as stage:
    for name in ("summary.json", "points.csv"):
        (stage / name).write_text("2")
    sys.addaudithook(die_at_a_rename)
"""


@pytest.mark.parametrize("renames", range(8))
def test_a_kill_at_any_moment_mixes_no_runs_and_loses_nothing(tmp_path, renames):
    publish(tmp_path, FIRST)
    assert (
        subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path, str(renames)]).returncode == 9
    )
    visible = {name: text for name, text in content(tmp_path).items() if name[0] != "."}
    assert len(set(visible.values())) <= 1
    assert renames or visible == FIRST
    with pytest.raises(InputError, match="earlier result"):
        publish(tmp_path, SECOND)
    assert FIRST.items() <= content(tmp_path).items()
    publish(tmp_path, SECOND, overwrite=True)
    assert content(tmp_path) == SECOND
