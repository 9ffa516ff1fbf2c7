from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.prediction import predict
from cardiotrack.messages import InputError
from cardiotrack.segment.network import SHIPPED, load_network
from cardiotrack.segment.region import Region, heart_region
from cardiotrack.training import datasets
from cardiotrack.training.phantom_echo import echo_phantom
from cardiotrack.training.phantom_mr import mr_phantom


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def four_chamber():
    return mr_phantom(np.random.default_rng(101), "4ch")


def test_the_region_puts_the_atrium_below_the_cavity_and_ignores_specks():
    labels = np.zeros((1, 80, 80), np.uint8)
    labels[0, 30:50, 10:40], labels[0, 30:50, 40:60], labels[0, 75, 75] = 1, 4, 1
    region = heart_region(labels)
    assert (region.row, region.column) == (39.5, 34.5)
    down, across = region.from_image(np.array([39.5, 50]))
    assert down > 0.1 and across == pytest.approx(0, abs=1e-9)
    assert heart_region(np.zeros_like(labels)) is None


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_weights_are_small_and_carry_their_terms(name):
    network = load_network(name)
    assert network is load_network(name)
    assert network.path.stat().st_size < 3e6
    is_restricted = any(each in network.metadata["training_sets"] for each in ("camus", "acdc"))
    assert ("non-commercial" in network.metadata["terms"]) == is_restricted
    assert network.metadata["credit"] or not is_restricted


@pytest.mark.parametrize(
    ("name", "view"),
    [("echo", "4ch"), ("echo", "sax"), ("mr", "4ch"), ("mr", "2ch"), ("tagged", "4ch")],
)
def test_phantoms_are_found_in_any_rotation(name, view):
    rng, scores = np.random.default_rng(100), []
    for turns in range(8):
        if name == "echo":
            sample = echo_phantom(rng, view)
        else:
            sample = mr_phantom(rng, view, tagged=name == "tagged")
        labels = predict(load_network(name), np.rot90(sample.image, turns)).labels
        scores.append(dice(labels == 1, np.rot90(sample.labels, turns) == 1))
    assert np.median(scores) > 0.88


def test_leading_axes_are_kept_and_probabilities_sum_to_one(four_chamber):
    images = np.broadcast_to(four_chamber.image[:, 5:], (2, 3, 160, 155))
    prediction = predict(load_network("mr"), images)
    assert prediction.probabilities.shape == (2, 3, 5, 160, 155)
    assert prediction.view_probabilities.shape == (2, 3, 5)
    assert np.allclose(prediction.probabilities.sum(axis=2), 1, atol=1e-5)
    assert prediction.view == "4ch"


def test_units_missing_values_and_oblong_pixels_do_not_matter(four_chamber):
    network = load_network("mr")
    expected = predict(network, four_chamber.image).labels == 1
    signed = four_chamber.image * 9.0 - 1000
    signed[0, 0] = np.nan
    assert dice(predict(network, signed).labels == 1, expected) > 0.99
    oblong = predict(network, four_chamber.image.repeat(2, axis=0), pixel_aspect=0.5)
    assert dice(oblong.labels == 1, expected.repeat(2, axis=0)) > 0.95


def test_threads_agree(four_chamber):
    def run(_):
        return predict(load_network("mr"), four_chamber.image, region=Region(80, 80, 120))

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(run, range(8))
    assert all(np.array_equal(first.probabilities, other.probabilities) for other in others)


@pytest.mark.parametrize("name", ["echo", "mr"])
def test_noise_and_blank_images_show_no_heart(name):
    noise = predict(load_network(name), np.random.default_rng(0).random((3, 120, 140)))
    assert noise.view == "other"
    assert not noise.labels.any()
    assert not predict(load_network(name), np.zeros((64, 64))).labels.any()


def test_bad_input_is_named(tmp_path):
    with pytest.raises(InputError, match="no network file"):
        load_network(tmp_path / "missing.onnx")
    (tmp_path / "text.onnx").write_text("no network")
    with pytest.raises(InputError, match="not an ONNX network"):
        load_network(tmp_path / "text.onnx")
    with pytest.raises(InputError, match="holds no images"):
        predict(load_network("mr"), np.zeros((0, 64, 64)))


def test_held_out_echo_patients(real_data):
    held = datasets.hold_out(datasets.camus_frames(real_data), 34)[1]
    scores, right_views = [], []
    for ed, es in zip(held[::2], held[1::2], strict=True):
        prediction = predict(load_network("echo"), np.stack([ed.image, es.image]))
        truth = np.stack([ed.labels, es.labels])
        scores.append([dice(prediction.labels == label, truth == label) for label in (1, 2, 4)])
        right_views.append(prediction.view == ed.view)
    assert (np.mean(scores, axis=0) > [0.934, 0.866, 0.905]).all()
    assert np.mean(right_views) > 0.94


def test_held_out_mr_patients(real_data):
    held, scores = datasets.hold_out(datasets.acdc_crops(real_data), 6)[1], []
    for patient in {sample.patient for sample in held}:
        slices = [sample for sample in held if sample.patient == patient]
        prediction = predict(load_network("mr"), np.stack([each.image for each in slices]))
        truth = np.stack([each.labels for each in slices])
        scores.append([dice(prediction.labels == label, truth == label) for label in (1, 2, 3)])
        assert prediction.view == "sax"
    assert (np.mean(scores, axis=0) > [0.95, 0.89, 0.895]).all()
