from dataclasses import replace

import holoviews as hv
import numpy as np
import pytest

from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.mr.analysis import analyse_mr
from cardiotrack.mr.sorting import sort_study
from cardiotrack.plots import mr_steps
from cardiotrack.plots.images import CutViewer
from cardiotrack.plots.movie import loop_of
from cardiotrack.plots.mr_slices import long_axis_slices, slice_of
from cardiotrack.plots.report import render_report
from cardiotrack.segment.mr import analyse_ed
from cardiotrack.simulate.mr import simulate_mr

VIEWS = ["Short axis", "4-chamber", "2-chamber", "3-chamber"]


@pytest.fixture(scope="module")
def simulated():
    return simulate_mr(size="small")


@pytest.fixture(scope="module")
def analysis(simulated):
    return analyse_mr(sort_study(simulated.study), simulated.contour, ed_phase=0)


def titles(layout):
    return [panel.opts.get(backend="bokeh").kwargs["title"] for panel in layout]


def brightness_under(panel):
    """The mean grey level along a panel's last line, as a share of that a little to its side."""
    image, xy = panel.RGB.I, panel.traverse(specs=[hv.Curve])[-1].array()
    left, _, right, top = image.bounds.lbrt()
    xy = xy[np.isfinite(xy).all(axis=1)]
    columns, rows = (
        ((xy - (left, top)) * (1, -1) / (right - left) * image.data.shape[1]).astype(int).T
    )
    return image.data[rows, columns, 0].mean() / image.data[rows + 5, columns + 5, 0].mean()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("views", [*VIEWS, "Tagged 1", "Tagged 2", "Tagged 3"]),
        ("tag_removal", ["Tagged", "Its spectrum", "Without tags", "Pseudo-anatomical"]),
        ("alignment", [f"{view}, {when}" for when in ("before", "after") for view in VIEWS]),
        ("segmentation", VIEWS),
        ("weights", ["Short-axis cine", "2ch cine", "3ch cine", "4ch cine", "Tagged stack"]),
        ("valve_detection", 2 * VIEWS[1:]),
        ("valve_tracking", [*VIEWS[1:], "Valve surface"]),
        ("displacement", 2 * ["Radial", "Longitudinal", "Circumferential"]),
    ],
)
def test_each_step_shows_a_picture_in_each_of_its_panels(analysis, step, expected):
    figure = getattr(mr_steps, step)(analysis)
    assert all(t.startswith(start) for t, start in zip(titles(figure), expected, strict=True))
    assert all(max(i.data.std() for i in panel.traverse(specs=[hv.RGB])) > 20 for panel in figure)


def test_timing_has_a_dot_for_every_frame_of_a_series(analysis):
    dots = mr_steps.timing(analysis).Scatter.A_frame.array()
    four_chamber = analysis.views.long_axis["4ch"]
    np.testing.assert_allclose(dots[dots[:, 0] == 1, 1], four_chamber["time_ms"])


def test_the_segmentations_stages_are_the_atlas_and_its_refinement(analysis):
    figure = mr_steps.segmentation(analysis, analyse_ed(analysis.views, ed_phase=0, refine=False))
    assert titles(figure) == 4 * ["Atlas"] + 4 * ["After EM"]


def test_the_grid_lies_on_the_dark_tags_at_end_systole(analysis):
    assert max(brightness_under(panel) for panel in mr_steps.deformed_grid(analysis)) < 0.95


def test_the_wall_is_coloured_as_moving_inwards(analysis):
    colours = next(iter(mr_steps.displacement(analysis))).RGB.II.data
    red, _, blue, _ = colours[colours[..., 3] > 0].mean(axis=0)
    assert blue > red + 20


@pytest.mark.parametrize("step", ["tag_removal", "alignment", "valve_tracking"])
def test_a_step_that_the_study_skipped_says_why(analysis, step):
    stack = replace(analysis.views, long_axis={}, tagged=())
    alignment = replace(analysis.alignment, views=stack, anatomy=None)
    with pytest.raises(InputError, match=r"needs|has no"):
        getattr(mr_steps, step)(replace(analysis, views=stack, alignment=alignment, valve=None))


def test_a_result_alone_puts_long_axis_views_where_the_alignment_did(analysis):
    shown = long_axis_slices(analysis.views.long_axis, analysis.result)[0]
    aligned = slice_of(analysis.alignment.views.long_axis["4ch"], analysis.result, "")
    np.testing.assert_allclose(shown.images, aligned.images, atol=0.01)


def test_an_mr_report_prefers_acquired_views_to_reformatted_ones(analysis):
    result, views = analysis.result, analysis.views
    report = render_report(result, measure(result), views.reference, long_axis=views.long_axis)
    assert "3-chamber" in report
    assert "reformatted" not in report
    cuts = loop_of(result, views.reference).es.cuts
    assert cuts[-1].cut.name == "4-chamber, reformatted"
    assert all(cut.grey.std() > 20 for cut in cuts)


def test_the_cut_viewer_takes_a_study_and_shows_its_acquired_views(simulated, analysis):
    viewer = CutViewer(simulated.study, analysis.result)
    assert titles(viewer.show(3))[1:] == VIEWS[1:]
    assert viewer.__panel__()[0].end == analysis.result.sizes["phase"] - 1
