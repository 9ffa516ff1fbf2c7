"""Label MR slices by Bayes' rule, with the registered atlas as each pixel's prior.

The likelihood is the network's prediction or, as in the paper, a Gaussian mixture of intensities
that expectation maximisation (EM) fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM
from cardiotrack.arrays import Floats
from cardiotrack.segment.atlas import GRID, AtlasWarp, priors_at, propagate
from cardiotrack.segment.outline import SlicePrediction

_STRIDE = 2  # Of the pixels that are registered and fitted.
_NETWORK_WEIGHT = 1 / 12
_INTENSITY_WEIGHT = 1 / 80  # Lung and liver pass for muscle, and would draw the wall out.
_NETWORK_FLOOR = 0.01
_ATLAS_FLOOR = 0.03
_ATLAS_POWER = 0.5
"""The network has already seen the shape in each slice, so the atlas counts less beside it."""

_SURROUNDINGS, _BLOOD, _MUSCLE = range(3)
_KIND_OF_TISSUE = np.array([_SURROUNDINGS, _BLOOD, _MUSCLE, _BLOOD])
"""All blood shares its components, or the cavity's would claim the atrium as well."""
_COMPONENTS = np.array([4, 3, 2])
"""The surroundings hold air, muscle, fat and blood. The others are pure or partial volumes."""
_KIND = np.repeat(np.arange(3), _COMPONENTS)
_MEMBERSHIP = (_KIND[:, np.newaxis] == _KIND_OF_TISSUE).astype(float)
_EM_ITERATIONS = 8


@dataclass(frozen=True, eq=False)
class Labelling:
    """The atlas's registration, and each pixel's tissue probabilities before and after Bayes."""

    warp: AtlasWarp
    shifts: list[Floats]
    """For each prediction, ``(z, 3)``: the LPS move of each slice that undoes its breath-hold."""
    priors: list[SlicePrediction]
    """The registered atlas on each prediction's windows."""
    posteriors: list[SlicePrediction]


def label_under_atlas(
    predictions: Sequence[SlicePrediction], tissues: Floats, start: AtlasWarp, *, refine: bool
) -> Labelling:
    """Register the atlas to all ``predictions``, of which the first may be a short-axis stack.

    With ``refine`` the likelihoods are the network's probabilities, and otherwise the mixture's.
    """
    intensities = [_bias_corrected(prediction, tissues, start) for prediction in predictions]
    sparse = np.s_[:, ::_STRIDE, ::_STRIDE]
    points = [prediction.grid.centres() for prediction in predictions]
    near = [GRID.contains(start.posed(own[sparse])) for own in points]

    def gathered(arrays: Sequence[Floats]) -> Floats:
        return np.concatenate([own[sparse][kept] for own, kept in zip(arrays, near, strict=True)])

    def likelihoods(priors: Floats) -> Floats:
        if refine:
            return gathered([prediction.tissues for prediction in predictions]) + _NETWORK_FLOOR
        return fit_mixture(gathered(intensities), priors).likelihoods(gathered(intensities))

    holds = gathered([_breath_holds(prediction) for prediction in predictions])
    weight = _NETWORK_WEIGHT if refine else _INTENSITY_WEIGHT
    warp, moves = propagate(
        tissues, start, gathered(points), holds, likelihoods, pixel_weight=weight
    )
    shifts = [np.zeros((len(prediction.images), 3)) for prediction in predictions]
    shifts[0][: len(moves)] = moves
    priors = [
        priors_at(tissues, warp.patient_to_atlas(own) + shift[:, np.newaxis, np.newaxis])
        for own, shift in zip(points, shifts, strict=True)
    ]
    if refine:
        joint = [
            (prediction.tissues + _NETWORK_FLOOR) * (prior + _ATLAS_FLOOR) ** _ATLAS_POWER
            for prediction, prior in zip(predictions, priors, strict=True)
        ]
    else:
        mixture = fit_mixture(gathered(intensities), gathered(priors))
        joint = [mixture.likelihoods(i) * p for i, p in zip(intensities, priors, strict=True)]
    shares = [odds / odds.sum(axis=-1, keepdims=True) for odds in joint]
    return Labelling(
        warp,
        [shift @ np.linalg.inv(warp.pose[:3, :3]).T for shift in shifts],
        [replace(one, tissues=own) for one, own in zip(predictions, priors, strict=True)],
        [replace(one, tissues=own) for one, own in zip(predictions, shares, strict=True)],
    )


def _breath_holds(prediction: SlicePrediction) -> Floats:
    """Each pixel's slice number, or -1 in a view whose slices may not shift."""
    slices = np.indices(prediction.images.shape)[0]
    return slices if prediction.short_axis and len(slices) > 1 else np.full_like(slices, -1)


def _bias_corrected(prediction: SlicePrediction, tissues: Floats, start: AtlasWarp) -> Floats:
    """The images, each scaled by its ventricle's brightness, which coil and gain make uneven."""
    sparse = np.s_[:, :: 2 * _STRIDE, :: 2 * _STRIDE]
    priors = priors_at(tissues, start.posed(prediction.grid.centres()[sparse]))
    weights = priors[..., CAVITY] + 0.05 * priors[..., MYOCARDIUM]
    totals, masses = (
        (weights * prediction.images[sparse]).sum(axis=(1, 2)),
        weights.sum(axis=(1, 2)),
    )
    # Slices that hold little of the cavity lean on the others.
    lean = 0.3 * masses.max() + 1e-9
    levels = (totals + lean * totals.sum() / (masses.sum() + 1e-9)) / (masses + lean)
    return prediction.images / (levels[:, np.newaxis, np.newaxis] + 1e-9)


@dataclass(frozen=True, eq=False)
class TissueMixture:
    """Several Gaussians a tissue: each one's mean, SD and weight within its tissue."""

    means: Floats
    sds: Floats
    weights: Floats

    def densities(self, intensities: Floats) -> Floats:
        scores = (intensities[..., np.newaxis] - self.means) / self.sds
        return self.weights / self.sds * np.exp(-0.5 * scores**2) + 1e-12

    def likelihoods(self, intensities: Floats) -> Floats:
        """The density of each intensity in each tissue, on a new last axis."""
        return self.densities(intensities) @ _MEMBERSHIP


def fit_mixture(intensities: Floats, priors: Floats) -> TissueMixture:
    """Fit ``(pixel,)`` intensities by EM, with the ``(pixel, tissue)`` priors held fixed.

    scikit-learn's mixture has one set of weights for all samples, so it cannot take an atlas.
    """
    floor = 0.04 * intensities.std() + 1e-9
    allowed = priors @ _MEMBERSHIP.T + 1e-6
    levels = np.concatenate([(np.arange(count) + 0.5) / count for count in _COMPONENTS])
    means = [
        np.quantile(intensities, level, weights=weights**2, method="inverted_cdf")
        for level, weights in zip(levels, allowed.T, strict=True)
    ]
    mixture = TissueMixture(np.array(means), np.full(len(means), 6 * floor), 1 / _COMPONENTS[_KIND])
    for _ in range(_EM_ITERATIONS):
        # E step: the atlas weights each component, pixel by pixel.
        joint = mixture.densities(intensities) * allowed
        responsibilities = joint / joint.sum(axis=1, keepdims=True)
        # M step.
        mass = responsibilities.sum(axis=0)
        centres = intensities @ responsibilities / mass
        variances = np.maximum(intensities**2 @ responsibilities / mass - centres**2, floor**2)
        mixture = TissueMixture(centres, np.sqrt(variances), mass / np.bincount(_KIND, mass)[_KIND])
    return mixture
