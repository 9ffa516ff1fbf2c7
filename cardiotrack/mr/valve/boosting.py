"""AdaBoost over small trees, kept as plain arrays so that using it needs no scikit-learn."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cardiotrack.arrays import Array, Floats

_DEPTH = 3


@njit(nogil=True, cache=True, boundscheck=True)
def _sum_votes(samples: Floats, features: Array, thresholds: Floats, votes: Floats) -> Floats:
    """Bounds are checked because the trees may come from a user's file."""
    margins = np.zeros(len(samples))
    for n in range(len(samples)):
        for tree in range(len(votes)):
            node = 0
            for _ in range(_DEPTH):
                node = 2 * node + 1 + (samples[n, features[tree, node]] > thresholds[tree, node])
            margins[n] += votes[tree, node - features.shape[1]]
    return margins


@dataclass(frozen=True, eq=False)
class Boosted:
    """Full binary trees, one a row, with node ``n``'s children at ``2n + 1`` and ``2n + 2``."""

    features: Array
    thresholds: Floats
    votes: Floats
    """Each leaf's signed share of the whole vote."""

    def margin(self, samples: Floats) -> Floats:
        """For each row of features, from -1 (every tree says no) to 1."""
        samples = np.ascontiguousarray(samples, np.float32)
        return _sum_votes(samples, self.features, self.thresholds, self.votes)


def boost(samples: Floats, is_positive: Array, *, rounds: int) -> Boosted:
    """Fit a classifier in which both classes weigh the same, however rare the positives."""
    from sklearn import config_context
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    # Each split sees a few features, so the vote cannot rest on one cue that real images lack.
    weak = DecisionTreeClassifier(max_depth=_DEPTH, max_features=12)
    weights = 1 / np.bincount(is_positive)[is_positive.astype(int)]
    with config_context(assume_finite=True):
        fitted = AdaBoostClassifier(weak, n_estimators=rounds, learning_rate=0.5, random_state=0)
        fitted.fit(np.asfortranarray(samples, np.float32), is_positive, sample_weight=weights)
    features, thresholds, votes = [], [], []
    shares = fitted.estimator_weights_ / fitted.estimator_weights_.sum()
    for estimator, share in zip(fitted.estimators_, shares, strict=False):
        tree, nodes = estimator.tree_, [0]
        for n in range(2**_DEPTH - 1):  # An early leaf stands for both of its own children.
            children = tree.children_left[nodes[n]], tree.children_right[nodes[n]]
            nodes += [child if child >= 0 else nodes[n] for child in children]
        splits, leaves = nodes[: 2**_DEPTH - 1], nodes[2**_DEPTH - 1 :]
        features.append(np.maximum(tree.feature[splits], 0))
        thresholds.append(tree.threshold[splits])
        votes.append(share * (2 * tree.value[leaves, 0].argmax(axis=1) - 1))
    return Boosted(np.array(features, np.int16), np.array(thresholds, "f4"), np.array(votes, "f4"))
