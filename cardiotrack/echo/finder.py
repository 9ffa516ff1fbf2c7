"""Find end-diastole and the endocardium in 3-D echo or a 2-D apical view, with no contour."""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Points
from cardiotrack.echo.finding.beam import Beam, axes_along, find_beam, find_sector
from cardiotrack.echo.finding.doubts import as_warning, search_warnings, wall_warnings
from cardiotrack.echo.finding.edges import settle_on_edges
from cardiotrack.echo.finding.phase import fullest_phase, fullness
from cardiotrack.echo.finding.poses import (
    CROSSWISE_POSES,
    USUAL_POSES,
    Candidate,
    Pose,
    clicked_prior,
    shape_prior,
)
from cardiotrack.echo.finding.scene import Cues, Scene
from cardiotrack.echo.finding.score import score_shapes
from cardiotrack.echo.finding.search import Crowd, Prior, anneal, pooled
from cardiotrack.echo.finding.surface import mean_wall, template_vertices
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError


class _Effort(NamedTuple):
    sharpness: float
    """Roughly how many independent patches of wall a score is the mean of."""
    quick_size: int
    size: int
    crowds: int


# A curve is scored sooner than a surface, and has more rivals.
_PLANE = _Effort(sharpness=30.0, quick_size=240, size=300, crowds=6)
_VOLUME = _Effort(sharpness=70.0, quick_size=120, size=220, crowds=2)


@serial_algebra
def find_contour(sequence: xr.DataArray, *, ed_phase: int | None = None) -> Contour:
    """The endocardium at ED, with that phase and any ``warnings``.

    Without ``ed_phase``, ED is the phase that the file names or else the fullest one.
    """
    sector = find_sector(sequence)
    scene = Scene(sequence, sector, find_beam(*sector))
    poses = USUAL_POSES if scene.is_plane else USUAL_POSES + CROSSWISE_POSES
    ed_phase = sequence.attrs.get("ed_phase") if ed_phase is None else ed_phase
    ed_phase, cues = _cues_at_ed(scene, _ranked(poses, scene.cues())[0].crowd, ed_phase)
    ranked = _ranked(poses, cues)
    crowd = _search(shape_prior(ranked[0].pose, is_plane=scene.is_plane), cues, thorough=True)
    endo = _endocardium(crowd, scene, ed_phase, pinned=np.empty((0, 3)))
    reasons = search_warnings(ranked, crowd, scene) + wall_warnings(endo, scene, ed_phase)
    remedy = "Check it, or click the apex and two mitral hinges (`clicks`)."
    caveat = " In one view, its volume often differs from an expert's by a fifth." * scene.is_plane
    return Contour(
        endo,
        phase=ed_phase,
        warnings=as_warning("The automatic contour", reasons, remedy),
        notes=(f"The ventricle was found automatically at phase {ed_phase}.{caveat}",),
    )


@serial_algebra
def contour_from_clicks(
    sequence: xr.DataArray, phase: int | None, apex: Points, mitral_a: Points, mitral_b: Points
) -> Contour:
    """The endocardium through the apex and two opposite mitral hinges, given in LPS mm.

    A ``phase`` of None means ED, as ``find_contour`` chooses it.
    """
    clicks = np.array([apex, mitral_a, mitral_b], dtype=float)
    beam = _frame_of_clicks(clicks, grid_of(sequence))
    scene = Scene(sequence, find_sector(sequence), beam)
    local = beam.to_local(clicks)
    prior = clicked_prior(local[0], local[1:], is_plane=scene.is_plane)
    phase = sequence.attrs.get("ed_phase") if phase is None else phase
    phase, cues = _cues_at_ed(scene, _search(prior, scene.cues()), phase)
    endo = _endocardium(_search(prior, cues, thorough=True), scene, phase, pinned=clicks)
    return Contour(
        endo,
        phase=phase,
        warnings=as_warning("The clicked contour", wall_warnings(endo, scene, phase), "Check it."),
        notes=(f"The contour was fitted to the image's edges from three clicks at phase {phase}.",),
    )


def _search(prior: Prior, cues: Cues, *, thorough: bool = False) -> Crowd:
    effort = _PLANE if cues.is_plane else _VOLUME
    search = partial(anneal, partial(score_shapes, cues=cues), prior, sharpness=effort.sharpness)
    if not thorough:
        return search(size=effort.quick_size, steps=16)
    return pooled(
        map_tasks(lambda seed: search(size=effort.size, steps=45, seed=seed), range(effort.crowds))
    )


def _ranked(poses: tuple[Pose, ...], cues: Cues) -> list[Candidate]:
    """A quick search in each pose, the likeliest first."""
    found = map_tasks(
        lambda pose: Candidate(pose, _search(shape_prior(pose, is_plane=cues.is_plane), cues)),
        poses,
    )
    return sorted(found, key=lambda one: -one.log_odds)


def _cues_at_ed(scene: Scene, rough: Crowd, ed_phase: int | None) -> tuple[int, Cues]:
    """ED, unless it is given, and the cues that compare it with systole."""
    if ed_phase is not None and not 0 <= ed_phase < len(scene.frames):
        raise InputError(f"There is no phase {ed_phase} among the {len(scene.frames)} images.")
    wall, _ = mean_wall(rough.shapes, scene.beam, is_plane=scene.is_plane)
    full = fullness(scene.frames, scene.grid, template_vertices(wall))
    ed_phase = fullest_phase(full) if ed_phase is None else int(ed_phase)
    return ed_phase, scene.cues(ed_phase, np.flatnonzero(full <= 0.5))


def _endocardium(crowd: Crowd, scene: Scene, phase: int, *, pinned: Points) -> Points:
    wall, normals = mean_wall(crowd.shapes, scene.beam, is_plane=scene.is_plane)
    return template_vertices(settle_on_edges(wall, normals, scene, phase, pinned))


def _frame_of_clicks(clicks: Points, grid: Grid) -> Beam:
    """A frame in which the clicked ventricle has the usual place and size."""
    if not grid.contains(clicks).all():
        raise InputError("A click lies outside the image. Give the three points in LPS mm.")
    apex, first, second = clicks
    axis = (first + second) / 2 - apex
    size = float(length(axis))
    if not 0.1 * size < length(across(second - first, unit(axis))) < 1.3 * size:
        raise InputError(
            "The three points do not span a ventricle. "
            "Give the apex first, then two opposite hinges of the mitral valve."
        )
    return Beam(apex - 0.3 * axis, axes_along(axis, second - first), size / 0.55)
