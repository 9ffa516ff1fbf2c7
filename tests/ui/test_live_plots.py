import numpy as np
import pytest
from bokeh.document import Document
from bokeh.models import Plot
from bokeh.models.annotations import Span

from cardiotrack.measures.measure import measure
from cardiotrack.plots.bullseye_layout import bullseye_layout
from cardiotrack.plots.curve_layout import CurveLayout, segment_curve_layout
from cardiotrack.plots.style import PlotLine
from cardiotrack.ui.live_plots import LiveBullseye, LiveCurves
from tests.shapes import half_ellipsoid, result_of, scaled, squeeze


def plot_of(live):
    return live.pane.get_root(Document()).select_one({"type": Plot})


def test_a_bullseye_takes_new_values_in_place_and_stays_round():
    live = LiveBullseye(print)
    live.show(bullseye_layout(np.full(17, 5.0)))
    plot = plot_of(live)
    live.show(bullseye_layout(np.full(17, -18.0), units="%", selected=[2]))
    assert set(plot.hover[0].renderers[0].data_source.data["value"]) == {"-18 %"}
    assert plot.match_aspect


def test_curves_follow_their_data_in_number_and_range_and_keep_their_cursor():
    weak, strong = (
        measure(result_of(scaled(half_ellipsoid(), squeeze() * share))) for share in (0.3, 1)
    )
    live = LiveCurves()
    live.show(segment_curve_layout(weak, "longitudinal_percent"), "")
    plot = plot_of(live)
    live.show_phase(10)
    one = segment_curve_layout(strong, "longitudinal_percent", [7])
    live.show(one, "")
    _, curve = plot.renderers[0].data_source.data["ys"]
    np.testing.assert_allclose(curve, one.lines[0].xy[:, 1])
    assert plot.y_range.start == pytest.approx(one.bounds[1])
    assert plot.select_one({"type": Span}).location == 500


def test_curves_need_no_events():
    live = LiveCurves()
    live.show(CurveLayout([PlotLine(np.eye(2), "#000000")], "x", "y", "", {}), "")
    assert plot_of(live).renderers[0].data_source.data["ys"][-1].tolist() == [0, 1]
