"""Reasons to distrust a contour that nobody drew. Each asks the user to look."""

import numpy as np

from cardiotrack.anatomy.contour import LEVELS, template_of
from cardiotrack.anatomy.geometry import vertex_weights
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Points
from cardiotrack.echo.finding.phase import wall_rises
from cardiotrack.echo.finding.poses import USUAL_POSES, Candidate
from cardiotrack.echo.finding.scene import Scene
from cardiotrack.echo.finding.score import search_grid
from cardiotrack.echo.finding.search import Crowd
from cardiotrack.echo.finding.shape import APEX, BASE, WIDTH, wall_of
from cardiotrack.messages import CaseWarning

_LEAST_SCORE = 1.5  # Noise in a sector reaches 1.2 to 1.4, and ventricles 1.6 to 3.
_LEAST_UNUSUAL_MARGIN = 12.0  # Log odds against the usual view.
_LEAST_MARGIN = 4.0  # Log odds against a ventricle in another place.
_APART = 0.3  # Of the long axis.
_MOST_SPREAD = 0.06  # Of the long axis.
_MOST_WIDTH = 0.43  # The radius as a share of the length. A dilated ventricle has 0.35 to 0.4.
_MOST_UNSEEN = 0.25
_MOST_FAINT = 0.35
_FAINT_SHARE = 0.4  # Of the clearest side's edge,
_FAINT_EDGE = (0.25, 0.6)  # but within these shares of the image's contrast.


def search_warnings(ranked: list[Candidate], crowd: Crowd, scene: Scene) -> list[str]:
    """What the search itself shows. ``crowd`` is the thorough search of the first pose."""
    best = ranked[0]
    shapes, score = crowd.shapes, crowd.scores.mean()
    wall = wall_of(shapes, *search_grid(is_plane=scene.is_plane))
    outwards = ((wall.points - wall.points.mean(axis=0)) * wall.normals).sum(axis=-1)
    rivals = [other for other in ranked[1:] if _lie_apart(other.crowd, crowd)]
    margins = {other.pose: best.log_odds - other.log_odds for other in rivals}
    findings = {
        "the images show no sector, so the probe's place is unknown": not scene.beam.is_known,
        "nothing in the images looks much like a ventricle": score < _LEAST_SCORE,
        "the ventricle is not where an apical view shows it": (
            margins.get(USUAL_POSES[0], np.inf) < _LEAST_UNUSUAL_MARGIN
        ),
        "the apex or the base could as well lie elsewhere": any(
            margin < _LEAST_MARGIN for margin in margins.values()
        ),
        "several outlines fit about as well": (
            outwards.std(axis=0).mean() > _MOST_SPREAD * wall.length.mean()
        ),
        "the cavity is as round as an atrium or a short-axis view": (
            np.exp(shapes[:, WIDTH].mean()) > _MOST_WIDTH
        ),
    }
    return [reason for reason, holds in findings.items() if holds]


def _lie_apart(first: Crowd, second: Crowd) -> bool:
    one, other = first.shapes.mean(axis=0), second.shapes.mean(axis=0)
    gap = max(length(one[end] - other[end]) for end in (APEX, BASE))
    return bool(gap > _APART * length(other[BASE] - other[APEX]))


def wall_warnings(endo: Points, scene: Scene, phase: int) -> list[str]:
    """How much of the wall is the shape model's guess."""
    unseen = np.average(1 - scene.sees(endo), weights=vertex_weights(endo))
    if unseen > _MOST_UNSEEN:
        return [f"{unseen:.0%} of the wall lies outside the sector"]
    # Whole meridians and wide bands, since the fit finds some narrow edge even in speckle.
    rises = wall_rises(scene.frames[phase], scene.grid, endo, reach=0.28) / scene.contrast
    sides = rises[template_of(endo).meridians[:, LEVELS // 5 :]].mean(axis=1)
    faint = np.mean(sides < np.clip(_FAINT_SHARE * sides.max(), *_FAINT_EDGE))
    return [f"{faint:.0%} of the wall hardly shows"] if faint > _MOST_FAINT else []


def as_warning(subject: str, reasons: list[str], remedy: str) -> tuple[CaseWarning, ...]:
    cause = f"{subject} may be wrong: {'; '.join(reasons)}."
    return (CaseWarning("uncertain-contour", cause, remedy),) if reasons else ()
