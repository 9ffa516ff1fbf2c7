"""What the docstrings' examples take as given: `ct`, a tracked echo, and a few simulated files."""

import shutil

import pytest

import cardiotrack as ct


@pytest.fixture(scope="session")
def example_files(tmp_path_factory):
    from cardiotrack.io.nifti import write_nifti
    from cardiotrack.simulate.mr import write_dicom

    folder, echo = tmp_path_factory.mktemp("examples"), ct.simulate_echo(size="plane", phases=8)
    ct.write_sequence(folder / "echo.nii.gz", echo.sequence)
    write_nifti(folder / "ed.nii.gz", echo.contour.labels.values, echo.contour.labels.grid)
    write_dicom(ct.simulate_mr(size="small", series=["4ch"], phases=3), folder / "study")
    shutil.make_archive(folder / "study", "zip", folder / "study")
    return folder


@pytest.fixture(scope="session")
def example_names(example_files):
    sequence = ct.open_sequence(example_files / "echo.nii.gz")
    result = ct.track(sequence, example_files / "ed.nii.gz")
    return {"ct": ct, "sequence": sequence, "result": result, "measures": ct.measure(result)}


@pytest.fixture(autouse=True)
def _given_to_examples(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem) and "ct." in request.node.dtest.docstring:
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("example_files"))
        doctest_namespace |= request.getfixturevalue("example_names")
