"""Choose the ventricle's pose in an echo that has no clicks, by Bayesian model comparison.

Each pose is a prior over shapes. Its posterior odds are its prior odds times the marginal
likelihood that annealed importance sampling estimates.
"""

from dataclasses import dataclass
from itertools import product

from cardiotrack.image.parallel import map_tasks
from cardiotrack.segment.echo_images import FeatureMaps
from cardiotrack.segment.shape_fit import Particles, sample_shapes
from cardiotrack.segment.shape_model import PosePrior, shape_prior


@dataclass(frozen=True, eq=False)
class PoseCandidate:
    """What a search in one pose found."""

    pose: PosePrior
    particles: Particles

    @property
    def log_odds(self) -> float:
        return self.particles.log_evidence + self.pose.log_odds


USUAL_POSES = (
    PosePrior("apical", (0, 0, 0.17), (0, 0, 0.72), (0.06, 0.06), (0.06, 0.10)),
    PosePrior("apical", (0, 0, 0.14), (0, 0, 0.46), (0.05, 0.05), (0.06, 0.07), -3),
    PosePrior("apical", (0, 0, 0.35), (0, 0, 0.72), (0.05, 0.07), (0.05, 0.10), -10),
    PosePrior("transoesophageal", (0, 0, 0.82), (0, 0, 0.30), (0.09, 0.09), (0.06, 0.08), -8),
)
"""The usual view, a small heart in a deep sector, a heart far from the probe, and the view from
the oesophagus, where the atrium is nearest."""

CROSSWISE_POSES = tuple(
    PosePrior("crosswise", (x, y, 0.52), (-x, -y, 0.56), (0.11, 0.12), (0.11, 0.12), -12)
    for x, y in product((-0.16, 0.16), repeat=2)
)
"""Parasternal, subcostal and fetal volumes."""


def rank_poses(poses: tuple[PosePrior, ...], features: FeatureMaps) -> list[PoseCandidate]:
    """A quick search in each pose, the likeliest first."""
    found = map_tasks(
        lambda pose: PoseCandidate(
            pose, sample_shapes(shape_prior(pose, is_plane=features.is_plane), features)
        ),
        poses,
    )
    return sorted(found, key=lambda one: -one.log_odds)
