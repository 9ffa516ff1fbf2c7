"""The joint tracker: the motion under which each patch of the wall best matches itself over time.

The unknowns are the coefficients of smooth displacement modes (``prior``) in every phase, which
move a shell of patches (``shell``). The cost is the patches' mismatch between pairs of phases,
weighted by how well the wall shows (``visibility``), plus their change in volume and the prior.
Gauss-Newton steps (``equations``) minimise it on each level of the pyramid, from coarse to fine.
"""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import linalg

from cardiotrack.anatomy.geometry import outward_normals, with_valve_on_rim
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats
from cardiotrack.echo.joint.equations import (
    NormalEquations,
    Preconditioner,
    image_hessian,
    incidence,
    solve,
    volume_change,
    volume_gradients,
)
from cardiotrack.echo.joint.prior import precision_in_space, precision_in_time, wall_modes
from cardiotrack.echo.joint.shell import (
    PLANE_STAGES,
    VOLUME_STAGES,
    JointStage,
    PatchShell,
    build_shell,
)
from cardiotrack.echo.joint.visibility import site_weights, wall_visibility
from cardiotrack.echo.region import HeartRegion
from cardiotrack.echo.wall_motion import WallMotion
from cardiotrack.image.filters import PyramidLevel
from cardiotrack.progress import Progress, silent
from cardiotrack.registration.flow_equation import (
    PatchMatch,
    match_patches,
    patch_offsets,
    residual,
)
from cardiotrack.result.corrections import offsets_to

_VOLUME_TOLERANCE = 0.5
"""The change in volume that 100 cubic units of wall are allowed. It steadies a hidden wall and
yields to a visible one, since trabeculae compact and muscle can leave a plane."""
_BEST_MATCH = 0.3
"""No patch counts as matching better than to this share of its variance, as clutter would."""
_PERSISTENT_GRADIENTS = 0.6
"""The share of the squared gradients that both phases have. The rest is noise, and would shorten
the steps."""
_CORRECTION_WEIGHT = 300.0
_LEAST_WARPED_PHASES = 60
"""Warps times phases on the coarsest level. Few phases mean long steps, which take more warps to
reach and cost little to warp."""
_HALF_CONFIDENCE = 0.8
"""The uncertainty, in units, at which the confidence is one half."""


@dataclass(frozen=True, eq=False)
class WallFit:
    """The solution on one level, with its last linearisation."""

    coefficients: Floats
    equations: NormalEquations
    pair_gradients: Floats
    """``(patch, pair, 3)``: the weighted mismatch gradients, before the last step."""
    match: PatchMatch
    visibility: Floats

    @property
    def shell(self) -> PatchShell:
        return self.equations.shell


def _pairs(region: HeartRegion, stage: JointStage) -> Array:
    pairs = {pair for lag in stage.lags for pair in region.pairs(lag)}
    if stage.anchored:
        pairs |= {
            (region.ed_phase, p)
            for p in range(region.phase_count)
            if (p, region.ed_phase) not in pairs
        }
    return np.array(sorted(pair for pair in pairs if pair[0] != pair[1]))


def _match_weights(match: PatchMatch, shell: PatchShell) -> Floats:
    """A ``(patch, pair)`` counts by its correlation over its noise, as in mutual information."""

    def pooled(values: Floats) -> Floats:
        """With the column's mean added, since one patch has few samples."""
        columns = shell.by_site(values)
        return (columns + columns.mean(axis=1, keepdims=True)).reshape(values.shape)

    covered = np.maximum(pooled(match.coverage), 1e-3)
    mismatch = pooled(match.mismatch) / covered
    variance = pooled(match.variance) / covered + 1e-3
    correlation = np.clip(1 - mismatch / variance, 0, 1)
    return correlation / (mismatch + _BEST_MATCH * (variance + 0.2 * variance.mean()))


def _volume_terms(region: HeartRegion, shell: PatchShell, patches: Floats) -> tuple[Floats, Floats]:
    """Each patch's ``volume_gradients`` and change in volume, in multiples of its tolerance."""
    volumes = np.linalg.det(shell.rest[1:].swapaxes(0, 1))
    strictness = 1 / (
        _VOLUME_TOLERANCE * np.sqrt(100 * region.unit_mm**3 * np.abs(volumes)) + 1e-12
    )
    strictness *= np.tile(shell.depths_mm > 0, len(shell.sites))
    gradients = volume_gradients(patches) * strictness[:, np.newaxis, np.newaxis]
    return gradients, volume_change(gradients, patches[1:]) / 3 - (volumes * strictness)[
        :, np.newaxis
    ]


def _with_corrections(
    region: HeartRegion, equations: NormalEquations, pair_gradients: Floats, patches: Floats
) -> tuple[NormalEquations, Floats]:
    """Penalise the squared distance of the border's patches from each corrected contour."""
    shell, phases = equations.shell, list(region.corrections)
    wanted = np.stack(
        [(region.corrections[p] - region.contour.endo)[shell.sites] for p in phases], axis=1
    )
    moved = patches[0][:, phases] - shell.rest[0][:, np.newaxis]
    weight = np.zeros((*moved.shape[:2], 1), np.float32)
    weight[:: shell.layer_count] = _CORRECTION_WEIGHT / region.unit_mm**2
    misses = moved - np.repeat(wanted, shell.layer_count, axis=0).astype(np.float32)
    isotropic = weight * np.array([1, 0, 0, 1, 0, 1], np.float32)
    extended = replace(
        equations,
        pairs=np.concatenate([equations.pairs, [(region.ed_phase, phase) for phase in phases]]),
        tensors=np.concatenate([equations.tensors, isotropic], axis=1),
    )
    return extended, np.concatenate([pair_gradients, weight * misses], axis=1)


def _run_stage(
    region: HeartRegion,
    level: PyramidLevel,
    stage: JointStage,
    modes: Floats,
    visibility: Floats,
    coefficients: Floats,
) -> WallFit:
    shell = build_shell(region, modes, stage)
    pairs, offsets = _pairs(region, stage), patch_offsets(stage.samples)
    priors = (
        precision_in_time(region, coefficients),
        precision_in_space(region, modes, stage.mode_counts),
    )
    worth = np.repeat(stage.information * visibility[shell.sites], shell.layer_count).astype(
        np.float32
    )
    precondition = None
    least_warps = _LEAST_WARPED_PHASES // region.phase_count if level is region.levels[0] else 0
    for _ in range(max(stage.warps, least_warps)):
        patches = shell.patches(coefficients)
        match = match_patches(level, patches, shell.layer_count, offsets, pairs)
        weights = (worth[:, np.newaxis] * _match_weights(match, shell))[..., np.newaxis]
        gradients, volume_changes = _volume_terms(region, shell, patches)
        images = NormalEquations(
            shell, pairs, _PERSISTENT_GRADIENTS * weights * match.tensors, gradients, *priors
        )
        from_images: Floats = weights * match.mismatch_gradients
        equations, pair_gradients = images, from_images
        if region.corrections:
            equations, pair_gradients = _with_corrections(region, images, pair_gradients, patches)
        by_centre = incidence(equations.pairs, region.phase_count).T @ pair_gradients
        gradient = equations.gradient(coefficients, by_centre, volume_changes)
        precondition = precondition or Preconditioner(equations, region.ed_phase)
        coefficients = coefficients + solve(equations, gradient, precondition)
    return WallFit(coefficients, images, from_images, match, visibility)


def _with_more_modes(coefficients: Floats, had: tuple[int, ...], wanted: tuple[int, ...]) -> Floats:
    terms = zip(np.split(coefficients, np.cumsum(had)[:-1]), wanted, strict=True)
    return np.concatenate([np.pad(term, [(0, n - len(term)), (0, 0), (0, 0)]) for term, n in terms])


def _fit_wall(region: HeartRegion, progress: Progress) -> WallFit:
    modes = wall_modes(region.contour.endo, region.unit_mm)
    stages = VOLUME_STAGES if region.plane is None else PLANE_STAGES
    visibility = wall_visibility(region, build_shell(region, modes, stages[1]), stages[1].samples)
    coefficients, counts = np.zeros((0, region.phase_count, 3), np.float32), (0, 0, 0)
    for number, (stage, level) in enumerate(zip(stages, region.levels, strict=True)):
        progress("Tracking the wall", 0.3 + 0.2 * number)
        start = _with_more_modes(coefficients, counts, stage.mode_counts)
        fit = _run_stage(region, level, stage, modes, visibility, start)
        coefficients, counts = fit.coefficients, stage.mode_counts
    return fit


def _drift(region: HeartRegion, fit: WallFit, step_errors: Floats) -> dict[str, Floats]:
    """How far tracking from each phase to the next alone would stray from the joint solution."""
    gaps = np.tensordot(fit.shell.surface_features, step_errors, 1).swapaxes(0, 1)
    walked = np.concatenate([np.zeros_like(gaps[:1]), np.cumsum(gaps, axis=0)])
    evidence = {"disagreement_mm": length(walked[: region.phase_count] - walked[region.ed_phase])}
    return evidence | {"closure_mm": length(walked[-1])} if region.full_cycle else evidence


def _fit_evidence(region: HeartRegion, fit: WallFit) -> tuple[Floats, dict[str, Floats]]:
    """Each vertex's confidence, and the evidence that ``build_result`` describes.

    The uncertainty is the posterior standard deviation of one step, across the wall.
    """
    shell, equations = fit.shell, fit.equations
    numbers = {(first, second): n for n, (first, second) in enumerate(equations.pairs.tolist())}
    steps = [numbers[pair] for pair in region.pairs()]
    hessian = image_hessian(shell, equations.tensors[:, steps].mean(axis=1))
    factor = linalg.cholesky(hessian.astype(float) + equations.in_space, lower=True)

    pair_gradients = np.tensordot(shell.features[0].T, fit.pair_gradients[:, steps], 1).swapaxes(
        1, 2
    )
    errors = linalg.cho_solve((factor, True), pair_gradients.reshape(len(factor), -1))
    evidence = _drift(region, fit, errors.reshape(pair_gradients.shape).swapaxes(1, 2))

    normals = outward_normals(region.contour.endo)[shell.sites]
    outwards = shell.surface_features[shell.sites, :, np.newaxis] * normals[:, np.newaxis]
    spread = linalg.solve_triangular(factor, outwards.reshape(len(normals), -1).T, lower=True)
    nearby = site_weights(region, shell)
    uncertainty = nearby @ np.linalg.norm(spread, axis=0)

    mismatch, variance, coverage = (
        nearby @ shell.by_site(values[:, steps]).mean(axis=(1, 2))
        for values in (fit.match.mismatch, fit.match.variance, fit.match.coverage)
    )
    evidence["residual"] = residual(mismatch, variance)
    evidence["visibility"] = fit.visibility * coverage
    evidence["uncertainty_mm"] = uncertainty
    return 1 / (1 + (uncertainty / (_HALF_CONFIDENCE * region.unit_mm)) ** 2), evidence


def track_jointly(region: HeartRegion, progress: Progress = silent) -> xr.Dataset:
    """Fit the wall's motion and turn it into a result."""
    fit = _fit_wall(region, progress)
    shell, endo = fit.shell, region.contour.endo
    positions = endo + np.tensordot(shell.surface_features, fit.coefficients, 1).swapaxes(0, 1)
    # The modes are too smooth to meet a corrected contour exactly.
    nudges = offsets_to(region.anchors, positions, full_cycle=region.full_cycle)
    centres, _, _, through = shell.patches(fit.coefficients)
    outer_faces = shell.by_site(centres + through / 2)[:, shell.depths_mm > 0]
    # Every other site will do, since the wall moves more smoothly than its border.
    outer = (outer_faces.transpose(2, 0, 1, 3) + nudges[:, shell.sites, np.newaxis])[:, ::2]
    outer = outer.reshape(region.phase_count, -1, 3)
    confidence, evidence = _fit_evidence(region, fit)
    return WallMotion(region, shell.sites, outer[region.ed_phase]).result(
        with_valve_on_rim(positions + nudges, endo),
        outer,
        method="joint",
        confidence=confidence,
        evidence=evidence,
        parameters={},
    )
