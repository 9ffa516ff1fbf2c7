import numpy as np
import pytest

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.messages import InputError
from cardiotrack.plots.bullseye import surface
from tests.shapes import SEPTUM, half_ellipse, half_ellipsoid

VERTICES = half_ellipsoid()
FRAME = heart_frame(VERTICES, SEPTUM)


def marked_pixels(is_marked, facing):
    pixels = surface(VERTICES, is_marked.astype(float), frame=FRAME, facing=facing).RGB.II.data
    return np.argwhere(pixels[..., 1] > 120) / len(pixels) - 0.5


def test_the_apex_is_on_top():
    assert marked_pixels(VERTICES[:, 2] > 70, 90)[:, 0].max() < -0.2


def test_the_far_wall_is_hidden():
    is_anterior = VERTICES[:, 1] > 18
    assert len(marked_pixels(is_anterior, 90)) > 5000
    assert len(marked_pixels(is_anterior, 270)) < 300  # The grey cap's edge.


def test_a_wall_lies_on_the_side_of_its_name():
    x = surface(VERTICES, frame=FRAME, walls="all").Labels.I.dframe().set_index("words")["x"]
    assert x["septal"] > 0 > x["lateral"]
    assert np.median(marked_pixels(VERTICES[:, 0] < -15, 90)[:, 1]) > 0.1


def test_a_2d_contour_is_refused():
    with pytest.raises(InputError, match="no surface"):
        surface(half_ellipse())
