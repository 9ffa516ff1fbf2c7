import numpy as np
import pytest
from scipy import ndimage

from cardiotrack.segment.atlas_network import convolve, depth_to_space, space_to_depth
from cardiotrack.segment.slices import CAVITY, MYOCARDIUM
from cardiotrack.training.atlas_network import initial_weights, loss_and_gradients, phantom_examples


def test_convolution_equals_scipys():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2, 5, 7, 3)).astype(np.float32)
    kernel = rng.normal(size=(3, 3, 3)).astype(np.float32)
    expected = [ndimage.correlate(image, kernel, mode="constant")[..., 1] for image in features]
    assert np.allclose(convolve(features, kernel.reshape(27, 1))[0][..., 0], expected, atol=1e-5)


def test_depth_to_space_undoes_space_to_depth():
    features = np.arange(2 * 4 * 6 * 3, dtype=np.float32).reshape(2, 4, 6, 3)
    assert np.array_equal(space_to_depth(features)[0, 0, 0], features[0, :2, :2].ravel())
    assert np.array_equal(depth_to_space(space_to_depth(features)), features)


def test_every_weights_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    weights = initial_weights(rng)
    features = rng.normal(size=(1, 32, 32, 3)).astype(np.float32)
    labels = rng.integers(4, size=(1, 32, 32))
    _, gradients = loss_and_gradients(weights, features, labels)
    assert set(gradients) == set(weights)
    for name, gradient in gradients.items():
        size = np.linalg.norm(gradient)
        losses = [
            loss_and_gradients(
                {**weights, name: weights[name] + step * gradient / size}, features, labels
            )[0]
            for step in (0.01, -0.01)
        ]
        assert (losses[0] - losses[1]) / 0.02 == pytest.approx(size, rel=0.05), name


def test_phantoms_show_blood_bright_in_cine_and_dark_in_tags():
    examples = phantom_examples(np.random.default_rng(0), 60)
    contrasts = {False: [], True: []}
    for one in examples:
        if np.sum(one.labels == CAVITY) > 100:
            blood, muscle = (one.image[one.labels == k].mean() for k in (CAVITY, MYOCARDIUM))
            contrasts[one.tagged].append(blood / muscle)
    assert np.median(contrasts[False]) > 1.5
    assert np.median(contrasts[True]) < 0.75
