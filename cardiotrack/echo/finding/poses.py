"""Where a ventricle may lie in the beam, and which shapes it may have."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.echo.finding import shape
from cardiotrack.echo.finding.search import Crowd, Prior

_X, _Y, _Z = range(3)


@dataclass(frozen=True)
class Pose:
    """Where apex and base are expected in the beam's frame."""

    name: str
    apex: tuple[float, float, float]
    base: tuple[float, float, float]
    apex_spread: tuple[float, float]
    """Across the beam and along it."""
    base_spread: tuple[float, float]
    log_odds: float = 0.0
    """Against the usual apical view."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """What a search in one pose found."""

    pose: Pose
    crowd: Crowd

    @property
    def log_odds(self) -> float:
        return self.crowd.log_evidence + self.pose.log_odds


USUAL_POSES = (
    Pose("apical", (0, 0, 0.17), (0, 0, 0.72), (0.06, 0.06), (0.06, 0.10)),
    Pose("apical", (0, 0, 0.14), (0, 0, 0.46), (0.05, 0.05), (0.06, 0.07), -3),
    Pose("apical", (0, 0, 0.35), (0, 0, 0.72), (0.05, 0.07), (0.05, 0.10), -10),
    Pose("transoesophageal", (0, 0, 0.82), (0, 0, 0.30), (0.09, 0.09), (0.06, 0.08), -8),
)
"""The usual view, a small heart in a deep sector, a heart far from the probe, and the view from
the oesophagus, where the atrium is nearest."""

CROSSWISE_POSES = tuple(
    Pose("crosswise", (x, y, 0.52), (-x, -y, 0.56), (0.11, 0.12), (0.11, 0.12), -12)
    for x, y in product((-0.16, 0.16), repeat=2)
)
"""Parasternal, subcostal and fetal volumes."""


def _change(*terms: tuple[int, float]) -> Floats:
    change = np.zeros(shape.PARAMETER_COUNT)
    for parameter, amount in terms:
        change[parameter] = amount
    return change


def shape_prior(pose: Pose, *, is_plane: bool) -> Prior:
    """Healthy to dilated ventricles in a pose."""
    mean = _change((shape.WIDTH, np.log(0.29)), (shape.RING, np.log(0.24)), (shape.BLUNTNESS, 0.05))
    mean[shape.APEX], mean[shape.BASE] = pose.apex, pose.base
    factors = [
        _change((shape.APEX.start + _Z, pose.apex_spread[1])),
        _change((shape.BASE.start + _Z, pose.base_spread[1])),
        _change((shape.WIDTH, 0.16), (shape.RING, 0.14)),
        _change((shape.RING, 0.07)),
        _change((shape.BLUNTNESS, 0.2 if is_plane else 0.15)),
        _change((shape.WAIST, 0.04)),
    ]
    for side in (_X,) if is_plane else (_X, _Y):
        tilt, bend, swerve = (part.start + side for part in (shape.TILT, shape.BEND, shape.SWERVE))
        factors += [
            _change((shape.APEX.start + side, pose.apex_spread[0])),
            _change((shape.BASE.start + side, pose.base_spread[0])),
            _change((tilt, 0.12)),
            _change((bend, 0.045 if is_plane else 0.025)),
            _change((swerve, 0.022 if is_plane else 0.012)),
        ]
        if is_plane:  # The free wall bulges, and the apex leans away from it.
            factors.append(_change((bend, 0.035), (shape.APEX.start, -0.035), (tilt, -0.05)))
        else:
            factors.append(_change((shape.OVALNESS.start + side, 0.06)))
    return Prior(mean, np.array(factors))


def clicked_prior(apex: Floats, hinges: Floats, *, is_plane: bool) -> Prior:
    """The shapes through an apex and two opposite hinges, which lie along z and x in ``y = 0``."""
    base = hinges.mean(axis=0)
    across, _, along = (hinges[1] - base) / np.linalg.norm(base - apex)
    usual = shape_prior(
        Pose("clicked", tuple(apex), tuple(base), (0, 0), (0, 0)), is_plane=is_plane
    )
    mean, factors = usual.mean.copy(), usual.factors.copy()
    mean[shape.TILT.start] = along / across
    mean[shape.RING] = np.log(abs(across))
    # A wide ring makes a wide ventricle likelier, but users place their hinges unalike.
    mean[shape.WIDTH] += 0.4 * (mean[shape.RING] - usual.mean[shape.RING])
    factors[:, shape.WIDTH] *= 0.65
    factors[:, [shape.APEX.start, shape.TILT.start, shape.RING]] = 0
    return Prior(mean, factors[factors.any(axis=1)])
