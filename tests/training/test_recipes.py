import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("onnx")

import torch

from benchmarks.prediction import predict
from cardiotrack.messages import InputError
from cardiotrack.segment.network import load_network
from cardiotrack.segment.region import SIZE, Region
from cardiotrack.training.augment import augment_echo, augment_mr
from cardiotrack.training.datasets import labelled_series
from cardiotrack.training.loop import marginal_loss
from cardiotrack.training.phantom_mr import mr_phantom
from cardiotrack.training.recipes import adapt_network, build_network
from cardiotrack.training.samples import Sample
from cardiotrack.training.unet import load_onnx


@pytest.mark.parametrize("augment", [augment_echo, augment_mr])
def test_augmented_labels_stay_on_their_image(augment):
    labels = np.zeros((150, 170), np.uint8)
    labels[50:90, 60:120] = 1
    sample, rng = Sample(labels * 255, labels, Region(70, 90, 110, 0.4)), np.random.default_rng(0)
    agreement = []
    for _ in range(30):
        image, drawn = augment(rng, sample, np.zeros(2, np.float32))
        halved = image.reshape(SIZE // 2, 2, SIZE // 2, 2).mean(axis=(1, 3))
        agreement.append(np.corrcoef(halved.ravel(), drawn.ravel())[0, 1])
    assert np.median(agreement) > 0.9


def test_a_class_that_was_not_drawn_costs_nothing():
    logits = 30 * torch.eye(3).reshape(1, 3, 1, 3)
    labels = torch.tensor([[[0, 1, 0]]])
    merged = torch.tensor([[[1.0, 0, 1], [0, 1, 0], [0, 0, 0]]])
    assert marginal_loss(logits, labels, merged) < 1e-4
    assert marginal_loss(logits, labels, torch.eye(3)[None]) > 1


def test_shipped_weights_load_back_into_torch():
    network, images = load_network("mr"), torch.rand(2, 1, SIZE, SIZE)
    expected = network.session.run(None, {"images": images.numpy()})[0]
    logits = load_onnx(network.path).eval()(images)[0]
    assert np.allclose(logits.detach().numpy(), expected, atol=1e-3)


@pytest.mark.parametrize("modality", ["echo", "mr", "tagged"])
def test_a_network_is_built_with_no_data(modality, tmp_path):
    network = load_network(build_network(modality, tmp_path / "new.onnx", steps=2))
    assert network.metadata["training_sets"] == "synthetic"
    assert "non-commercial" not in network.metadata["terms"]
    assert np.isfinite(predict(network, np.eye(64)).probabilities).all()


def test_open_only_leaves_out_the_non_commercial_sets(real_data, tmp_path):
    path = build_network("mr", tmp_path / "open.onnx", data=real_data, open_only=True, steps=1)
    assert "acdc" not in load_network(path).metadata["training_sets"]
    assert "sunnybrook" in load_network(path).metadata["training_sets"]


def test_adapting_learns_a_border_convention_and_keeps_the_terms(tmp_path):
    sample = mr_phantom(np.random.default_rng(101), "4ch")
    labels = np.where(sample.labels == 2, 1, sample.labels)
    samples = labelled_series(sample.image, labels)
    adapted = load_network(adapt_network("mr", samples, tmp_path / "mine.onnx", steps=50))
    before, after = (
        predict(network, sample.image).probability("cavity")[sample.labels == 2].mean()
        for network in (load_network("mr"), adapted)
    )
    assert after > before + 0.2
    assert adapted.metadata["terms"] == load_network("mr").metadata["terms"]


def test_bad_training_input_is_named(tmp_path):
    image = np.zeros((32, 32))
    with pytest.raises(InputError, match="do not fit"):
        labelled_series(image, image[1:])
    with pytest.raises(InputError, match="not 7"):
        labelled_series(image, image + 7)
    with pytest.raises(InputError, match="must show the cavity"):
        labelled_series(image, image)
    with pytest.raises(InputError, match="is missing"):
        build_network("echo", tmp_path / "echo.onnx", data=tmp_path)
