import hashlib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import yaml

from cardiotrack.cli.main import main
from cardiotrack.io.datasets import read_manifest

SERVED = {"a b.nii": b"image", "dicom/1.dcm": b"one", "dicom/2.dcm": b"two"}
ABOUT = {"content": "Test", "credit": "Nobody", "terms": "Ask first", "address": "the owner's page"}


@pytest.fixture
def served(tmp_path):
    for name, content in SERVED.items():
        (tmp_path / "served" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "served" / name).write_bytes(content)
    return tmp_path / "served"


@pytest.fixture
def run(tmp_path, served, monkeypatch):
    """Runs ``cardiotrack data`` with a manifest that points at a server on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    )
    Thread(target=server.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    files = {
        name.replace("dicom", "study.zip"): hashlib.sha256(content).hexdigest()
        for name, content in SERVED.items()
    }
    sets = {
        "free": {**ABOUT, "downloads": {"study.zip/": f"{url}dicom/", "": url}, "files": files},
        "closed": ABOUT,
    }
    (tmp_path / "manifest.yaml").write_text(yaml.safe_dump(sets, sort_keys=False))
    options = ["--manifest", str(tmp_path / "manifest.yaml"), "--folder", str(tmp_path / "data")]
    yield lambda *arguments: main(["data", *arguments, *options])
    server.shutdown()
    server.server_close()


def test_fetch_downloads_the_free_sets_and_points_to_the_others(run, tmp_path, capsys):
    assert run("verify") == 2
    assert run("fetch") == 0
    assert "closed: not offered for download here: see the owner's page" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "data/free").iterdir()) == [
        "a b.nii",
        "study.zip",
    ]
    with zipfile.ZipFile(tmp_path / "data/free/study.zip") as archive:
        assert archive.read("2.dcm") == b"two"
    assert run("verify", "free") == 0


def test_a_download_that_fails_its_checksum_is_not_kept_and_a_rerun_resumes(
    run, served, tmp_path, capsys
):
    (served / "dicom/2.dcm").write_bytes(b"other")
    assert run("fetch") == 2
    assert "2.dcm does not match its checksum" in capsys.readouterr().err
    assert not (tmp_path / "data/free/study.zip").exists()
    (served / "dicom/2.dcm").write_bytes(b"two")
    (served / "dicom/1.dcm").unlink()
    assert run("fetch") == 0


def test_a_file_that_the_server_lacks(run, served, capsys):
    (served / "a b.nii").unlink()
    assert run("fetch", "free") == 2
    assert "answered 404" in capsys.readouterr().err


def test_a_changed_file_is_reported_and_replaced_only_when_told(run, tmp_path, capsys):
    run("fetch")
    (path := tmp_path / "data/free/a b.nii").write_bytes(b"edited")
    assert run("verify") == 2
    assert "free/a b.nii is different" in capsys.readouterr().err
    assert (run("fetch"), path.read_bytes()) == (2, b"edited")
    assert (run("fetch", "--overwrite"), path.read_bytes()) == (0, b"image")


def test_an_unknown_set(run, capsys):
    assert run("fetch", "other") == 2
    assert "There are: free, closed" in capsys.readouterr().err


def test_list_shows_the_terms_of_every_shipped_set(capsys):
    assert main(["data", "list"]) == 0
    listed = capsys.readouterr().out
    sets = read_manifest()
    assert all(one.terms in listed and one.address in listed for one in sets)
    assert {one.name for one in sets if one.use == "training"} == {
        "sunnybrook",
        "amrg-tagged",
        "mvnet",
    }


def test_the_shipped_checksums_are_those_of_the_public_sets(real_data):
    names = [one.name for one in read_manifest() if one.files]
    assert main(["data", "verify", *names, "--folder", str(real_data)]) == 0
