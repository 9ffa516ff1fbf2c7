import holoviews as hv
import numpy as np
import pytest
from matplotlib.path import Path

from cardiotrack.anatomy.axes import bullseye_coordinates
from cardiotrack.measures.measure import measure
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.messages import InputError
from cardiotrack.plots.bullseye import bullseye, measure_bullseye
from cardiotrack.plots.bullseye_layout import (
    bullseye_layout,
    known_samples,
    measure_bullseye_layout,
    segment_under,
)
from cardiotrack.plots.style import MISSING, pieces_of
from tests.shapes import SEPTUM, half_ellipsoid, result_of, scaled, squeeze

# Cerqueira et al.: each segment's ring, as a radius here, and its angles from 3 o'clock.
SIXTHS = [(60, 120), (120, 180), (180, 240), (240, 300), (300, 360), (0, 60)]
QUARTERS = [(45, 135), (135, 225), (225, 315), (-45, 45)]
PLACES = [
    *((0.87, span) for span in SIXTHS),
    *((0.6, span) for span in SIXTHS),
    *((0.3, span) for span in QUARTERS),
    (0.05, (0, 360)),
]


def polar(radius, degrees):
    return radius * np.cos(np.radians(degrees)), radius * np.sin(np.radians(degrees))


def patch_at(layout, xy):
    (patch,) = (
        patch for patch in layout.segments if Path(np.c_[patch["x"], patch["y"]]).contains_point(xy)
    )
    return patch


def words_of(layout):
    return {text.words: text for text in layout.labels}


@pytest.mark.parametrize("number", range(1, 18))
def test_each_value_fills_its_segment_of_the_standard_model(number):
    layout = bullseye_layout(range(1, 18))
    radius, (start, stop) = PLACES[number - 1]
    for degrees in (start + 1, stop - 1):
        assert patch_at(layout, polar(radius, degrees))["value"] == str(number)
        assert segment_under(*polar(radius, degrees)) == number


def test_anterior_is_on_top_and_the_septum_on_the_left():
    words = words_of(bullseye_layout(np.ones(17)))
    assert words["anterior"].y > 1 > -1 > words["inferior"].y
    assert words["septal"].x < -1 < 1 < words["lateral"].x


def test_sixteen_segments_meet_at_the_centre():
    layout = bullseye_layout(range(1, 17))
    assert len(layout.segments) == 16
    assert patch_at(layout, (0, 0.03))["part"] == "13 apical anterior"


@pytest.mark.parametrize(
    ("walls", "never"),
    [("none", ["anterior", "inferior", "septal", "lateral"]), ("septum", ["antero", "infero"])],
)
def test_unknown_walls_are_not_named(walls, never):
    layout = bullseye_layout(np.ones(17), walls=walls, territories=True)
    names = [*words_of(layout), *(patch["part"] for patch in layout.segments)]
    assert not [name for name in names if any(word in name for word in [*never, "LAD"])]
    assert all(("anterior" in name) == ("inferior" in name) for name in names)


def test_missing_segments_are_grey_and_have_no_number():
    layout = bullseye_layout({1: -20.0, 2: np.inf})
    assert [patch["fill"] == MISSING for patch in layout.segments] == [False] + [True] * 16
    assert patch_at(layout, polar(0.87, 150))["value"] == "no value"


def test_hatching_covers_only_unreliable_segments():
    layout = bullseye_layout(np.ones(17), unreliable=[2, 16])
    ends = np.concatenate(pieces_of(layout.lines[0].xy))
    assert set(segment_under(*ends.T)) == {2, 16}
    assert "unreliable" in patch_at(layout, polar(0.3, 0))["value"]


def test_territories_are_parted_between_arteries_and_not_within_one():
    borders = bullseye_layout(np.ones(17), territories=True).lines[-1]
    middles = np.array([piece.mean(axis=0) for piece in pieces_of(borders.xy)])
    basal = middles[np.abs(np.hypot(*middles.T) - 0.87) < 0.05]
    assert set(np.degrees(np.arctan2(*basal.T[::-1])).round() % 360) == {60, 180, 300}


@pytest.mark.parametrize("values", [np.ones(15), np.ones((17, 2)), {18: 1.0}])
def test_other_than_16_or_17_values_are_refused(values):
    with pytest.raises(InputError, match="17"):
        bullseye(values)


def test_the_browser_figure_has_hover_with_names_and_units():
    plot = hv.render(bullseye(np.full(17, -18.0), units="%", title="a {b}"), backend="bokeh")
    data = plot.hover[0].renderers[0].data_source.data
    assert (data["part"][1], data["value"][1]) == ("2 basal anteroseptal", "-18 %")
    assert plot.title.text == "a {b}"


def test_a_smooth_bullseye_puts_a_spot_where_it_lies_on_the_wall():
    vertices = half_ellipsoid()
    is_basal_anterior = (vertices[:, 1] > 20) & (vertices[:, 2] < 20)
    samples = known_samples(is_basal_anterior, *bullseye_coordinates(vertices, SEPTUM))
    pixels = bullseye_layout(np.ones(17), smooth=samples).smooth
    rows, columns = np.nonzero((pixels[..., 1] > 200) & (pixels[..., 3] > 0))
    assert segment_under(columns.mean() / 100 - 1, 1 - rows.mean() / 100) == 1


def lesioned(at_degrees=90):
    """A ventricle whose wall does not contract at one side of the mid-cavity."""
    ed = half_ellipsoid()
    positions = scaled(ed, squeeze())
    depth, degrees = bullseye_coordinates(ed, SEPTUM)
    still = (np.abs(degrees - at_degrees) < 38) & (np.abs(depth - 0.5) < 0.22)
    positions[:, still, :2] = ed[still, :2]
    return result_of(positions)


@pytest.mark.parametrize("mirrored", [False, True])
def test_an_anterior_lesion_shows_on_top_also_in_a_mirrored_copy(mirrored):
    result = with_handedness(lesioned(270 if mirrored else 90), mirrored=mirrored)
    layout = measure_bullseye_layout(measure(result), "circumferential_percent")
    weakest = max(layout.segments, key=lambda patch: float(patch["value"].split()[0]))
    assert weakest is patch_at(layout, (0, 0.6))


def test_a_measure_that_the_result_lacks_is_refused_with_those_that_it_has():
    with pytest.raises(InputError, match=r"no radial_percent.*longitudinal_percent"):
        measure_bullseye(measure(lesioned()), "radial_percent")
