import json

import numpy as np
import pytest

from cardiotrack.cli.main import main
from cardiotrack.io.store import save_result
from cardiotrack.measures.apical_views import combine_apical_views
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from tests.shapes import half_ellipse, half_ellipsoid, result_of, scaled, squeeze


def view(radius=25, *, radial=0.3, length=80, phases=20, left_share=1.0, size=1.0, **facts):
    """On the screen, with the apex up and x to the right."""
    curve, beat = half_ellipse(radius, length), squeeze(phases)
    positions = np.where(
        curve[:, :1] < 0, *(scaled(curve, beat * s, radial) for s in (left_share, 1))
    )
    return result_of(size * positions[..., [0, 2, 1]] * [1, -1, 1], septum=None, **facts)


def test_biplane_volumes_of_an_elliptical_ventricle():
    views = {"4ch": view(20, radial=0.4), "2ch": view(30, radial=0.2, phases=14)}
    summary = combine_apical_views(views, bsa_m2=2).summary
    assert summary["edv_ml"] == pytest.approx(2 / 3 * np.pi * 20 * 30 * 80 / 1000, rel=0.003)
    assert summary["edv_ml_m2"] == summary["edv_ml"] / 2
    assert summary["ef_percent"] == pytest.approx(100 * (1 - 0.6 * 0.8 * 0.85))


def test_unknown_spacing_gives_ef_alone():
    views = {"4ch": view(radial=0.4), "2ch": view(radial=0.2, size=3, spacing_known=False)}
    combined = combine_apical_views(views)
    assert combined.summary["ef_percent"] == pytest.approx(100 * (1 - 0.6 * 0.8 * 0.85))
    assert "edv_ml" in combined.absent


def test_three_views_fill_the_bullseye_with_the_left_walls_in_their_places():
    views = {name: view(left_share=0.5) for name in ("4ch", "2ch", "3ch")}
    strain = combine_apical_views(views, standard_display=True).bullseye_values
    assert np.isfinite(strain).all()
    assert (np.flatnonzero(strain[:6] > -10) + 1).tolist() == [3, 4, 5]


def test_walls_are_not_guessed():
    combined = combine_apical_views({"4ch": view(), "3ch": view()})
    assert np.isnan(combined.bullseye_values).all()
    assert combined.summary["gls_percent"] < -15
    assert "2-chamber" in combined.absent["ef_percent"]


def test_foreshortening_is_named():
    assert (
        "shorter in 2ch" in combine_apical_views({"4ch": view(), "2ch": view(length=65)}).notes[0]
    )


@pytest.mark.parametrize(
    "views",
    [
        {"4ch": view()},
        {"4ch": view(), "5ch": view()},
        {"4ch": view(view="2ch"), "2ch": view()},
        {"4ch": view(), "2ch": result_of(scaled(half_ellipsoid(), squeeze()))},
    ],
)
def test_wrong_views_are_refused(views):
    with pytest.raises(InputError):
        combine_apical_views(views)


def test_the_command_writes_what_python_returns(tmp_path):
    views = {"4ch": view(20), "2ch": view(30)}
    arguments = ["combine", "--standard-display", "--out", str(tmp_path / "out")]
    for name, result in views.items():
        save_result(result, tmp_path / name / "result.nc")
        arguments += [f"--{name}", str(tmp_path / name)]
    assert main(arguments) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["edv_ml"] == pytest.approx(combine_apical_views(views).summary["edv_ml"])
    assert (tmp_path / "out/bullseye.png").read_bytes().startswith(b"\x89PNG")


def test_gls_is_the_mean_of_the_views_own_with_their_exclusions():
    curve = half_ellipse()
    one_wall_still = np.where(curve[:, :1] < 0, curve, scaled(curve, squeeze()))
    plain = result_of(one_wall_still, septum=None)
    edited = plain.assign_attrs(record='{"exclude": [3, 9]}')
    own = [measure(result)["gls_percent"] for result in (plain, edited)]
    assert abs(own[0] - own[1]) > 1
    combined = combine_apical_views({"4ch": plain, "2ch": edited})
    assert combined.summary["gls_percent"] == pytest.approx(np.mean(own))
    assert any("excluded from 2ch" in note for note in combined.notes)
