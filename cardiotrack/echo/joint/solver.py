"""Fit the wall's motion to the images, from coarse to fine."""

from dataclasses import dataclass, replace

import numpy as np

from cardiotrack.arrays import Array, Floats
from cardiotrack.echo.joint.equations import (
    Equations,
    Preconditioner,
    incidence,
    solve,
    swelling,
    volume_slopes,
)
from cardiotrack.echo.joint.prior import precision_in_space, precision_in_time, wall_modes
from cardiotrack.echo.joint.shell import Shell, build_shell
from cardiotrack.echo.joint.stages import PLANE_STAGES, VOLUME_STAGES, Stage
from cardiotrack.echo.joint.trust import wall_trust
from cardiotrack.echo.scene import Scene
from cardiotrack.flow.patches import Match, match_patches, patch_offsets
from cardiotrack.flow.pyramid import Level
from cardiotrack.progress import Progress

_SWELLING = 0.7
"""The change in volume that 100 cubic units of wall are allowed. It steadies a hidden wall and
yields to a visible one, since trabeculae compact and muscle can leave a plane."""
_BEST_MATCH = 0.1
"""No patch counts as matching better than to this share of its contrast, as clutter would."""
_PERSISTENT_SLOPES = 0.6
"""The share of the squared slopes that both phases have. The rest is noise, and would shorten
the steps."""
_CORRECTION_STIFFNESS = 300.0
_CONJUGATE_STEPS = 5


@dataclass(frozen=True, eq=False)
class WallFit:
    coefficients: Floats
    equations: Equations
    pulls: Floats
    """``(patch, pair, 3)``: the images' force on each pair's second phase, before the last step."""
    match: Match
    trust: Floats

    @property
    def shell(self) -> Shell:
        return self.equations.shell


def _pairs(scene: Scene, stage: Stage) -> Array:
    pairs = {pair for lag in stage.lags for pair in scene.pairs(lag)}
    if stage.anchored:
        pairs |= {
            (scene.ed_phase, p)
            for p in range(scene.phase_count)
            if (p, scene.ed_phase) not in pairs
        }
    return np.array(sorted(pair for pair in pairs if pair[0] != pair[1]))


def _match_weights(match: Match, shell: Shell) -> Floats:
    """A ``(patch, pair)`` counts by its correlation over its noise, as in mutual information."""

    def steadied(values: Floats) -> Floats:
        columns = shell.by_site(values)
        return (columns + columns.mean(axis=1, keepdims=True)).reshape(values.shape)

    covered = np.maximum(steadied(match.coverage), 1e-3)
    mismatch, contrast = (
        steadied(match.mismatch) / covered,
        steadied(match.contrast) / covered + 1e-3,
    )
    correlation = np.clip(1 - mismatch / contrast, 0, 1)
    return correlation / (mismatch + _BEST_MATCH * (contrast + 0.2 * contrast.mean()))


def _volume_terms(scene: Scene, shell: Shell, patches: Floats) -> tuple[Floats, Floats]:
    """Each patch's ``volume_slopes`` and change in volume, in multiples of what it is allowed."""
    volumes = np.linalg.det(shell.rest[1:].swapaxes(0, 1))
    strictness = 1 / (_SWELLING * np.sqrt(100 * scene.unit_mm**3 * np.abs(volumes)) + 1e-12)
    strictness *= np.tile(shell.depths_mm > 0, len(shell.sites))
    slopes = volume_slopes(patches) * strictness[:, np.newaxis, np.newaxis]
    return slopes, swelling(slopes, patches[1:]) / 3 - (volumes * strictness)[:, np.newaxis]


def _with_corrections(
    scene: Scene, equations: Equations, pulls: Floats, patches: Floats
) -> tuple[Equations, Floats]:
    """Add a stiff spring from ED to each corrected phase, on the patches that follow the border."""
    shell, phases = equations.shell, list(scene.corrections)
    wanted = np.stack(
        [(scene.corrections[p] - scene.contour.endo)[shell.sites] for p in phases], axis=1
    )
    moved = patches[0][:, phases] - shell.rest[0][:, np.newaxis]
    stiffness = np.zeros((*moved.shape[:2], 1), np.float32)
    stiffness[:: shell.layer_count] = _CORRECTION_STIFFNESS / scene.unit_mm**2
    stretch = moved - np.repeat(wanted, shell.layer_count, axis=0).astype(np.float32)
    isotropic = stiffness * np.array([1, 0, 0, 1, 0, 1], np.float32)
    extended = replace(
        equations,
        pairs=np.concatenate([equations.pairs, [(scene.ed_phase, phase) for phase in phases]]),
        tensors=np.concatenate([equations.tensors, isotropic], axis=1),
    )
    return extended, np.concatenate([pulls, stiffness * stretch], axis=1)


def _run_stage(
    scene: Scene, level: Level, stage: Stage, modes: Floats, trust: Floats, coefficients: Floats
) -> WallFit:
    shell = build_shell(scene, modes, stage)
    pairs, offsets = _pairs(scene, stage), patch_offsets(stage.samples)
    priors = (
        precision_in_time(scene, coefficients),
        precision_in_space(scene, modes, stage.mode_counts),
    )
    worth = np.repeat(stage.information * trust[shell.sites], shell.layer_count).astype(np.float32)
    precondition = None
    for _ in range(max(stage.warps, stage.least_warped_phases // scene.phase_count)):
        patches = shell.patches(coefficients)
        match = match_patches(level, patches, shell.layer_count, offsets, pairs)
        weights = (worth[:, np.newaxis] * _match_weights(match, shell))[..., np.newaxis]
        slopes, swelled = _volume_terms(scene, shell, patches)
        images = Equations(
            shell, pairs, _PERSISTENT_SLOPES * weights * match.tensors, slopes, *priors
        )
        image_pulls: Floats = weights * match.pulls
        equations, pulls = images, image_pulls
        if scene.corrections:
            equations, pulls = _with_corrections(scene, images, pulls, patches)
        forces = incidence(equations.pairs, scene.phase_count).T @ pulls
        slope = equations.gather(coefficients, forces, swelled)
        precondition = precondition or Preconditioner(equations, scene.ed_phase)
        coefficients = coefficients - solve(equations, slope, precondition, _CONJUGATE_STEPS)
    return WallFit(coefficients, images, image_pulls, match, trust)


def _with_more_modes(coefficients: Floats, had: tuple[int, ...], wanted: tuple[int, ...]) -> Floats:
    terms = zip(np.split(coefficients, np.cumsum(had)[:-1]), wanted, strict=True)
    return np.concatenate([np.pad(term, [(0, n - len(term)), (0, 0), (0, 0)]) for term, n in terms])


def fit_wall(scene: Scene, progress: Progress) -> WallFit:
    modes = wall_modes(scene.contour.endo, scene.unit_mm)
    stages = VOLUME_STAGES if scene.plane is None else PLANE_STAGES
    trust = wall_trust(scene, build_shell(scene, modes, stages[1]), stages[1].samples)
    coefficients, counts = np.zeros((0, scene.phase_count, 3), np.float32), (0, 0, 0)
    for number, (stage, level) in enumerate(zip(stages, scene.levels, strict=True)):
        progress("Tracking the wall", 0.3 + 0.2 * number)
        start = _with_more_modes(coefficients, counts, stage.mode_counts)
        fit = _run_stage(scene, level, stage, modes, trust, start)
        coefficients, counts = fit.coefficients, stage.mode_counts
    return fit
