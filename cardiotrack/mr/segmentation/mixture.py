"""Atlas-constrained EM, with several Gaussian components for each tissue's intensities."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.mr.segmentation.tissues import TISSUE_COUNT

_TISSUE_OF = np.repeat(np.arange(TISSUE_COUNT), [4, 2, 2, 2])
"""The surroundings hold air, muscle, fat and blood. The others are pure or partial volumes."""
_MEMBERSHIP = np.eye(TISSUE_COUNT)[_TISSUE_OF]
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
    means = []
    for tissue, count in enumerate(np.bincount(_TISSUE_OF)):
        levels, weights = (np.arange(count) + 0.5) / count, priors[:, tissue] ** 2 + 1e-12
        means += list(np.quantile(intensities, levels, weights=weights, method="inverted_cdf"))
    shares = 1 / np.bincount(_TISSUE_OF)[_TISSUE_OF]
    mixture = Mixture(np.array(means), np.full(len(means), 6 * floor), shares)
    for _ in range(_ROUNDS):
        joint = mixture.densities(intensities) * (priors[:, _TISSUE_OF] + 1e-9)
        belonging = joint / joint.sum(axis=1, keepdims=True)
        mass = belonging.sum(axis=0)
        centres = intensities @ belonging / mass
        variances = np.maximum(intensities**2 @ belonging / mass - centres**2, floor**2)
        mixture = Mixture(centres, np.sqrt(variances), mass / (mass @ _MEMBERSHIP)[_TISSUE_OF])
    return mixture
