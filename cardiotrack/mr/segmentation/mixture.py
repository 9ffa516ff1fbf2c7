"""Atlas-constrained EM, with several Gaussian components for each tissue's intensities."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats

_SURROUNDINGS, _BLOOD, _MUSCLE = range(3)
_KIND_OF_TISSUE = np.array([_SURROUNDINGS, _BLOOD, _MUSCLE, _BLOOD])
"""All blood shares its components, or the cavity's would claim the atrium as well."""
_COMPONENTS = np.array([4, 3, 2])
"""The surroundings hold air, muscle, fat and blood. The others are pure or partial volumes."""
_KIND = np.repeat(np.arange(3), _COMPONENTS)
_MEMBERSHIP = (_KIND[:, np.newaxis] == _KIND_OF_TISSUE).astype(float)
_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each component's mean, spread and share of its tissue."""

    means: Floats
    spreads: Floats
    shares: Floats

    def densities(self, intensities: Floats) -> Floats:
        scores = (intensities[..., np.newaxis] - self.means) / self.spreads
        return self.shares / self.spreads * np.exp(-0.5 * scores**2) + 1e-12

    def likelihoods(self, intensities: Floats) -> Floats:
        """The density of each intensity in each tissue, on a new last axis."""
        return self.densities(intensities) @ _MEMBERSHIP


def fit_mixture(intensities: Floats, priors: Floats) -> Mixture:
    """Fit ``(pixel,)`` intensities, with the ``(pixel, tissue)`` priors held fixed."""
    floor = 0.04 * intensities.std() + 1e-9
    allowed = priors @ _MEMBERSHIP.T + 1e-6
    levels = np.concatenate([(np.arange(count) + 0.5) / count for count in _COMPONENTS])
    means = [
        np.quantile(intensities, level, weights=weights**2, method="inverted_cdf")
        for level, weights in zip(levels, allowed.T, strict=True)
    ]
    mixture = Mixture(np.array(means), np.full(len(means), 6 * floor), 1 / _COMPONENTS[_KIND])
    for _ in range(_ROUNDS):
        joint = mixture.densities(intensities) * allowed
        belonging = joint / joint.sum(axis=1, keepdims=True)
        mass = belonging.sum(axis=0)
        centres = intensities @ belonging / mass
        variances = np.maximum(intensities**2 @ belonging / mass - centres**2, floor**2)
        mixture = Mixture(centres, np.sqrt(variances), mass / np.bincount(_KIND, mass)[_KIND])
    return mixture
