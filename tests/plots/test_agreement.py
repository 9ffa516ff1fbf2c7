import holoviews as hv
import numpy as np
import pytest

from cardiotrack.plots.agreement import agreement_plots, box_plot


def test_bland_altman_shows_measured_minus_reference_with_its_limits():
    regression, differences = agreement_plots([12, 23, 34, np.nan], [10, 20, 30, 40])
    assert hv.render(regression, backend="bokeh").title.text.startswith(
        "y = 1.10 x +1.0, r = 1.000"
    )
    np.testing.assert_allclose(differences.Scatter.I.array()[:3], [[11, 2], [21.5, 3], [32, 4]])
    levels = [curve["y"][0] for curve in differences.traverse(specs=[hv.Curve])]
    assert levels == pytest.approx([4.96, 3, 1.04])


def test_a_box_spans_the_quartiles_and_leaves_outliers_beyond_its_whiskers():
    figure = box_plot({"a": [1, 2, 3, 4, 50], "empty": [np.nan]}, x_label="", y_label="")
    _, box, median = figure.traverse(specs=[hv.Curve])
    assert set(box["y"][np.isfinite(box["y"])]) == {1, 2, 4}
    assert median["y"].tolist() == [3, 3]
    assert figure.Scatter.I["y"].tolist() == [50]
