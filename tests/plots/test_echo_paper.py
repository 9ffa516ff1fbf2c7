import numpy as np
import pandas as pd

from cardiotrack.echo.motion_model import default_model
from cardiotrack.plots import echo_paper

TABLE = pd.DataFrame(
    {
        "method": ["combined"] * 4 + ["local"],
        "cycle_fraction": [0, 0.5, 0, 0.51, 0.5],
        "surface_mm": [0, 1, 0, 2, 9],
        "volume_ml": [100, 52, 140, 66, 999],
        "true_volume_ml": [100, 50, 140, 70, 50],
    }
)


def titles(layout):
    return [panel.opts.get(backend="bokeh").kwargs["title"] for panel in layout]


def test_modes_are_shown_either_side_of_the_mean():
    figure = echo_paper.motion_modes(default_model())
    assert [title.split(", ")[1] for title in titles(figure)] == ["-3 SD", "mean", "+3 SD"] * 3
    low, mean, _, _, same_mean, *_ = (panel.RGB.II.data for panel in figure)
    np.testing.assert_array_equal(mean, same_mean)
    assert (low != mean).any()


def test_trackers_are_compared_in_the_two_chamber_cut(small_echo, small_result):
    tracks = {"truth": small_echo.positions, "joint": small_result["positions"].values}
    figure = echo_paper.tracked_contours(small_echo.sequence, small_result, tracks, [0, 8])
    assert titles(figure) == ["Phase 0", "Phase 8"]
    assert {"anterior", "truth", "joint"} <= set(list(figure)[1].Labels.I["words"])


def test_error_bullseyes_share_one_scale():
    local, combined = echo_paper.error_bullseyes({"local": {1: 2.0, 2: 1.0}, "combined": {1: 1.0}})
    assert local.Polygons.I.data[1]["fill"] == combined.Polygons.I.data[0]["fill"]


def test_cohort_curves_average_one_method_over_cases_with_unequal_phases():
    volumes = echo_paper.volume_over_cycle(TABLE, "combined")
    np.testing.assert_allclose(volumes.Curve.Combined.array(), [[0, 120], [50, 59]])
    errors = echo_paper.errors_over_cycle(TABLE, "combined")
    assert [panel.Curve.I["y"][1] for panel in errors] == [1.5, -1, 3]
