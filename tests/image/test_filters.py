import dask
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from cardiotrack.image.filters import gradients, smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.sector import sector_mask, without_text
from cardiotrack.image.sequence import grid_of, make_sequence
from tests.shapes import turn

AFFINE = np.diag([1.0, 0.5, 2.0, 1.0])
NOISE = np.random.default_rng(0).random((3, 14, 40, 24))


def ramp(slope):
    values = grid_of(make_sequence(NOISE, AFFINE)).centres() @ slope
    return make_sequence(values[np.newaxis], AFFINE)


def test_smoothing_agrees_with_scipy_away_from_the_border():
    expected = ndimage.gaussian_filter(NOISE, (0, 1, 4, 2), truncate=3)
    inner = np.s_[:, 3:-3, 12:-12, 6:-6]
    assert np.allclose(smooth(make_sequence(NOISE, AFFINE), 2.0).values[inner], expected[inner])


def test_resampling_leaves_the_image_where_it_was():
    slope = np.array([1.0, 2.0, 3.0])
    coarse = smooth(ramp(slope), 1.0, spacing_mm=1.6)
    expected = grid_of(coarse).centres() @ slope
    assert coarse.shape == (1, 14, 14, 16)
    assert np.allclose(coarse.values[0, 3:-3, 3:-3, 3:-3], expected[3:-3, 3:-3, 3:-3], atol=0.05)


@pytest.mark.parametrize("depth", [1, 14])
def test_gradients_are_per_millimetre_along_lps_on_a_slanted_grid(depth):
    steps = turn(2) @ [[1.0, 0, 0.4], [0, 0.5, 0], [0, 0, 2]]
    grid = Grid.from_axes((depth, 9, 8), steps, np.array([5.0, 0, -9]))
    slope = np.array([2.0, -3.0, 6.0])
    sequence = make_sequence((grid.centres() @ slope)[np.newaxis], grid.affine)
    seen = slope - (depth == 1) * (slope @ grid.normal) * grid.normal
    for selection in (sequence, sequence.isel(x=slice(None, None, -2))):
        found = gradients(selection)
        assert found.dims == ("phase", "z", "y", "x", "xyz")
        assert grid_of(found).matches(grid_of(selection))
        assert np.allclose(found, seen, atol=1e-3)


def test_falling_bytes_have_a_negative_gradient():
    falling = np.broadcast_to(np.arange(9, 0, -1, dtype=np.uint8), (1, 1, 3, 9))
    assert (gradients(make_sequence(falling, AFFINE)).sel(xyz="x") == -1).all()


def test_filters_are_lazy_and_ignore_chunks_and_scheduler():
    sequence = make_sequence(NOISE, AFFINE)
    for apply in (gradients, lambda images: smooth(images, 1.5)):
        lazy = apply(sequence)
        with dask.config.set(scheduler="synchronous"):
            rechunked = apply(sequence.chunk(phase=2, y=7)).values
        assert lazy.chunks is not None
        assert np.array_equal(lazy.values, rechunked)


def test_the_sector_holds_black_blood_and_no_text():
    rows, columns = np.indices((120, 160))
    fan = (abs(columns - 80) < 0.6 * rows) & (rows < 110)
    blood = np.hypot(rows - 70, columns - 80) < 15
    frames = np.random.default_rng(0).integers(1, 255, (6, 1, 120, 160)) * (fan & ~blood)
    frames[..., 5:15, 5:40] = 255
    mask = sector_mask(frames)[0]
    assert sector_mask(frames[:2] // 16)[0, fan].mean() > 0.97
    assert mask[blood].all()
    assert mask[fan].mean() > 0.98
    assert not mask[~fan].any()


@pytest.mark.parametrize(("ink", "ripple"), [(255, 0), (150, 0), (0, 0), (240, 6)])
def test_text_over_speckle_cannot_be_read_and_the_rest_is_untouched(ink, ripple):
    rng = np.random.default_rng(0)
    frames = rng.uniform(30, 200, (10, 1, 240, 240)).astype(np.uint8)
    layer = Image.new("1", (240, 240))
    ImageDraw.Draw(layer).text((40, 100), "DOE JANE 1961", 1, ImageFont.load_default(18))
    letters = np.array(layer)
    frames[..., letters] = ink + rng.integers(-ripple, ripple + 1, (10, 1, letters.sum()))
    shown = without_text(frames, np.ones(frames.shape[1:], bool))
    assert np.abs(shown[..., letters] - 115.0).max() < 20
    assert np.array_equal(shown[:, :, :90], frames[:, :, :90])
