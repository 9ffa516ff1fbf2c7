import pytest

import cardiotrack as ct


@pytest.fixture(scope="module")
def plane():
    echo = ct.simulate_echo(size="plane", phases=8)
    return echo, ct.track(echo.sequence, echo.contour, bsa=2.0)


@pytest.mark.parametrize("form", ["objects", "path and result", "result", "result of a path"])
def test_it_shows_what_track_gives_and_no_path(plane, settle, tmp_path, form):
    echo, result = plane
    if form == "objects":
        explorer = ct.explore(echo.sequence, contour=echo.contour, bsa=2.0)
    elif form == "result":
        explorer = ct.explore(result)
    elif form == "path and result":
        ct.write_sequence(tmp_path / "a.nii", echo.sequence)
        explorer = ct.explore(tmp_path / "a.nii", contour=result)
    else:
        ct.write_sequence(tmp_path / "a.nii", echo.sequence)
        explorer = ct.explore(result := ct.track(tmp_path / "a.nii", echo.contour, bsa=2.0))
    assert (explorer.analysis.sequence is None) == (form == "result")
    expected = pytest.approx(ct.measure(result)["ef_percent"])
    assert explorer.analysis.measures["ef_percent"] == expected
    explorer._on_key("drawn")
    settle()
    assert explorer.session.error == ""
    assert explorer.analysis is explorer.display.analysis
    assert (explorer.analysis.measures["ef_percent"], explorer.choices.bsa) == (expected, "2")
    assert str(tmp_path) not in str(explorer.choices.texts())
    with pytest.raises(ct.InputError, match="does not offer"):
        explorer.session.library.value_of("given:study/b.nii")
    explorer.close()


def test_bad_input_is_refused_in_the_cell(plane, tmp_path):
    with pytest.raises(ct.InputError, match="no file"):
        ct.explore(tmp_path / "absent.nii")
    with pytest.raises(ct.InputError, match="takes no `movie`"):
        ct.explore(plane[0].sequence, movie=True)
