import holoviews as hv
import numpy as np
import pytest

from cardiotrack.measures.measure import measure
from cardiotrack.plots.charts import agreement_plots, box_plot, compared_curves, curves
from cardiotrack.plots.curve_layout import global_curve_layout, segment_curve_layout
from tests.shapes import circle, half_ellipsoid, result_of, scaled, squeeze

BEAT = scaled(half_ellipsoid(), squeeze())


def test_the_volume_curve_is_over_time_with_ed_and_es_marked():
    measures = measure(result_of(BEAT))
    chart = global_curve_layout(measures, ["volume_ml"])
    assert (chart.x_label, chart.y_label) == ("Time (ms)", "Volume (mL)")
    assert chart.events == {"ED": 0, "ES": 500}
    assert chart.lines[0].xy[[0, 10], 1] == pytest.approx([measures["edv_ml"], measures["esv_ml"]])


@pytest.mark.parametrize(
    ("result", "labels"),
    [
        (result_of(BEAT, frame_ms=None), ("Phase", "Volume (mL)")),
        (result_of(BEAT, spacing_known=False), ("Time (ms)", "Cavity size (% of ED)")),
        (result_of(scaled(circle(), squeeze())), ("Time (ms)", "Cavity area (mm²)")),
    ],
)
def test_axes_claim_no_unit_that_the_data_lack(result, labels):
    plot = hv.render(curves(measure(result)), backend="bokeh")
    assert (plot.xaxis[0].axis_label, plot.yaxis[0].axis_label) == labels


def test_segment_curves_are_dashed_where_not_to_be_trusted():
    measures = measure(result_of(BEAT), excluded=[4])
    chart = segment_curve_layout(measures, "longitudinal_percent")
    assert [n for n, one in enumerate(chart.lines, 1) if one.dashed] == [4]
    assert [one.name for one in chart.legend] == [str(number) for number in range(1, 17)]
    assert len({line.colour for line in chart.lines}) == 16
    chosen = segment_curve_layout(measures, "longitudinal_percent", [7])
    assert [one.name for one in chosen.lines] == ["7 mid anterior"]


def test_compared_curves_hold_each_analysis_under_its_name():
    weak = measure(result_of(scaled(half_ellipsoid(), squeeze() / 2)))
    figure = compared_curves({"truth": measure(result_of(BEAT)), "local": weak})
    np.testing.assert_allclose(figure.Curve.Local["y"], weak.curves["volume_ml"])
    assert figure.Curve.Truth["y"].min() < weak["esv_ml"]


def test_bland_altman_shows_measured_minus_reference_with_its_limits():
    regression, differences = agreement_plots([12, 23, 34, np.nan], [10, 20, 30, 40])
    assert hv.render(regression, backend="bokeh").title.text.startswith(
        "y = 1.10 x +1.0\nr = 1.000"
    )
    np.testing.assert_allclose(differences.Scatter.I.array()[:3], [[11, 2], [21.5, 3], [32, 4]])
    levels = differences.Curve.I["y"][::3]
    assert levels == pytest.approx([4.96, 3, 1.04])


def test_a_box_spans_the_quartiles_and_leaves_outliers_beyond_its_whiskers():
    figure = box_plot({"a": [1, 2, 3, 4, 50], "empty": [np.nan]}, x_label="", y_label="")
    drawn = hv.render(figure.BoxWhisker.I, backend="bokeh").renderers
    data = {key: values for glyph in drawn for key, values in glyph.data_source.data.items()}
    edges = {
        key: [g.data_source.data[key][0] for g in drawn if key in g.data_source.data]
        for key in ("top", "bottom")
    }
    assert {*edges["top"], *edges["bottom"]} == {2, 3, 4}
    assert list(data["value"]) == [50]
