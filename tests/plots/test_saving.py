from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cardiotrack.anatomy.axes import bullseye_coordinates
from cardiotrack.messages import InputError
from cardiotrack.plots.bullseye import bullseye, smooth_bullseye
from cardiotrack.plots.charts import agreement_plots, box_plot
from cardiotrack.plots.echo_paper import volume_over_cycle
from cardiotrack.plots.images import CutViewer
from cardiotrack.plots.saving import save_figure
from cardiotrack.plots.style import LINE_COLOURS, RAMPS, to_rgb
from tests.shapes import SEPTUM, half_ellipsoid


def places_of(colour, path):
    """Where a colour is, as shares of the picture's height and width."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    return np.argwhere((pixels == to_rgb(colour)).all(axis=-1)) / pixels.shape[:2]


def test_a_png_has_the_figures_colours_in_their_places(tmp_path):
    save_figure(bullseye({2: -20.0}), tmp_path / "one.PNG")
    down, across = np.median(places_of(RAMPS["diverging"][0], tmp_path / "one.PNG"), axis=0)
    assert down < 0.4
    assert across < 0.3


def test_an_svg_keeps_its_words_as_text(tmp_path):
    title = r"<b> {a} $\bad$"
    figures = bullseye(range(17), title=title) + agreement_plots([1, 2, 4], [1, 2, 3], label="EF")
    save_figure(figures, tmp_path / "all.svg")
    words = set(ElementTree.parse(tmp_path / "all.svg").getroot().itertext())
    assert {title, "anterior", "Reference EF", "bias"} <= words


def test_every_cut_of_a_layout_is_saved_with_its_contour(small_echo, small_result, tmp_path):
    save_figure(CutViewer(small_echo.sequence, small_result).show(5), tmp_path / "cuts.png")
    across = places_of(LINE_COLOURS["endocardium"], tmp_path / "cuts.png")[:, 1]
    assert np.histogram(across, 4, (0, 1))[0].min() > 200


def test_a_pdf_is_vector_and_dpi_sets_a_pngs_size(tmp_path):
    figure = agreement_plots([1, 2, 4], [1, 2, 3], label="EF")[0]
    save_figure(figure, tmp_path / "a.pdf")
    content = (tmp_path / "a.pdf").read_bytes()
    assert (content[:4], b"/FontFile2" in content) == (b"%PDF", True)
    assert b"/Subtype /Image" not in content
    widths = []
    for dpi in (48, 96):
        save_figure(figure, tmp_path / "a.png", dpi=dpi)
        widths.append(Image.open(tmp_path / "a.png").width)
    assert widths[1] == 2 * widths[0]


def test_other_formats_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"figure\.tiff"):
        save_figure(bullseye(range(17)), tmp_path / "figure.tiff")
    assert not list(tmp_path.iterdir())


def test_a_smooth_bullseye_is_saved_with_its_own_colours_on_top(tmp_path):
    depth, degrees = bullseye_coordinates(half_ellipsoid(), SEPTUM)
    stripes = np.where(degrees % 30 < 15, -1.0, 1.0)  # Each segment's mean is near zero.
    save_figure(smooth_bullseye(stripes, depth, degrees, limits=(-0.3, 0.3)), tmp_path / "a.png")
    assert (places_of(RAMPS["diverging"][0], tmp_path / "a.png")[:, 0] < 0.5).sum() > 1000


def test_bands_and_boxes_are_saved(tmp_path):
    table = pd.DataFrame(
        {"method": "local", "cycle_fraction": [0, 0.5] * 2, "volume_ml": [9, 5, 7, 1]}
    )
    bands = volume_over_cycle(table.assign(true_volume_ml=4), "local")
    save_figure(bands + box_plot({"first": [1, 2, 3]}, x_label="", y_label=""), tmp_path / "a.svg")
    svg = (tmp_path / "a.svg").read_text("utf-8")
    assert f"fill: {LINE_COLOURS['local']}; fill-opacity: 0.18" in svg
    assert ">first<" in svg
