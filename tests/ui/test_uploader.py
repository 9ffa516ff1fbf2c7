import pytest

from cardiotrack.ui.components import TAB_QUOTA_BYTES, Uploader
from cardiotrack.ui.library import Library


@pytest.fixture
def outcomes():
    return []


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture
def send(store, outcomes):
    uploader = Uploader(store, outcomes.append, outcomes.append)
    return lambda kind, **message: uploader._handle_msg({"kind": kind, **message})


def test_chunks_join_into_files_in_their_folders(send, outcomes):
    send("begin", size=6)
    for name, data in (("a/b.dcm", b"ab"), ("a/b.dcm", b"cd"), ("c.dcm", b"ef")):
        send("chunk", name=name, data=data)
    send("end")
    [folder] = outcomes
    assert [path.read_bytes() for path in sorted(folder.rglob("*.dcm"))] == [b"abcd", b"ef"]


@pytest.mark.parametrize("name", ["../../escaped", "{outside}/escaped", ""])
def test_a_name_cannot_leave_the_upload(send, outcomes, store, tmp_path, name):
    send("begin", size=1)
    send("chunk", name=name.format(outside=tmp_path), data=b"x")
    assert "file name" in str(outcomes[0])
    assert list(tmp_path.rglob("*")) == [store]


def test_too_much_is_refused_before_it_is_sent(send, outcomes):
    send("begin", size=TAB_QUOTA_BYTES + 1)
    assert "4 GB" in str(outcomes[0])


def test_a_cancelled_upload_leaves_nothing(send, outcomes, store):
    send("begin", size=9)
    send("chunk", name="a.nii", data=b"x")
    send("cancel")
    assert not outcomes
    assert not list(store.iterdir())


def test_the_library_lists_studies_and_their_contours_but_no_link_out(tmp_path):
    data = tmp_path / "data"
    slices = [f"mr/{number}.dcm" for number in range(20)]
    for name in ("echo/a.nii", "echo/a.vtk", "out/result.nc", "out/labels.nii.gz", *slices):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).touch()
    (data / "echo/out.vtk").symlink_to(tmp_path)
    library = Library(data)
    keys = {key for group in library.studies().values() for key in group.values()}
    assert {"data:echo/a.nii", "data:mr", "data:out/result.nc"} <= keys
    assert not {"data:mr/0.dcm", "data:out/labels.nii.gz"} & keys
    assert library.contours_beside("data:echo/a.nii") == {
        "Beside the study": {"a.vtk": "data:echo/a.vtk"}
    }
    library.close()
    assert not library.uploads.exists()
