import holoviews as hv
import numpy as np
import pytest

from cardiotrack.measures.measure import measure
from cardiotrack.plots.curves import compared_curves, curves
from cardiotrack.plots.measure_views import global_chart, segment_chart
from tests.shapes import circle, half_ellipsoid, result_of, scaled, squeeze

BEAT = scaled(half_ellipsoid(), squeeze())


def test_the_volume_curve_is_over_time_with_ed_and_es_marked():
    measures = measure(result_of(BEAT))
    chart = global_chart(measures, ["volume_ml"])
    assert (chart.x_label, chart.y_label) == ("Time (ms)", "Volume (mL)")
    assert chart.events == {"ED": 0, "ES": 500}
    assert chart.series[0].y[[0, 10]] == pytest.approx([measures["edv_ml"], measures["esv_ml"]])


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
    chart = segment_chart(measures, "longitudinal_percent")
    assert [n for n, one in enumerate(chart.series, 1) if one.style == "dashed"] == [4]
    assert [one.name for one in chart.legend] == ["basal", "mid", "apical"]
    chosen = segment_chart(measures, "longitudinal_percent", [7])
    assert [one.name for one in chosen.series] == ["mid anterior"]


def test_compared_curves_hold_each_analysis_under_its_name():
    weak = measure(result_of(scaled(half_ellipsoid(), squeeze() / 2)))
    figure = compared_curves({"truth": measure(result_of(BEAT)), "local": weak})
    np.testing.assert_allclose(figure.Curve.Local["y"], weak.curves["volume_ml"])
    assert figure.Curve.Truth["y"].min() < weak["esv_ml"]
