"""What the fit shows about its own reliability, at each vertex."""

import numpy as np
from scipy import linalg

from cardiotrack.anatomy.normals import outward_normals
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats
from cardiotrack.echo.joint.equations import image_stiffness
from cardiotrack.echo.joint.solver import WallFit
from cardiotrack.echo.joint.trust import site_weights
from cardiotrack.echo.scene import Scene

_HALF_CONFIDENCE = 0.8
"""The uncertainty, in units, at which the confidence is one half."""


def _drift(scene: Scene, fit: WallFit, step_errors: Floats) -> dict[str, Floats]:
    """How far tracking from each phase to the next alone would stray from the joint solution."""
    gaps = np.tensordot(fit.shell.surface_features, step_errors, 1).swapaxes(0, 1)
    walked = np.concatenate([np.zeros_like(gaps[:1]), np.cumsum(gaps, axis=0)])
    evidence = {"disagreement_mm": length(walked[: scene.phase_count] - walked[scene.ed_phase])}
    return evidence | {"closure_mm": length(walked[-1])} if scene.full_cycle else evidence


def fit_evidence(scene: Scene, fit: WallFit) -> tuple[Floats, dict[str, Floats]]:
    """Each vertex's confidence, and the evidence that ``build_result`` describes."""
    shell, equations = fit.shell, fit.equations
    numbers = {(first, second): n for n, (first, second) in enumerate(equations.pairs.tolist())}
    steps = [numbers[pair] for pair in scene.pairs()]
    stiffness = image_stiffness(shell, equations.tensors[:, steps].mean(axis=1))
    factor = linalg.cholesky(stiffness.astype(float) + equations.in_space, lower=True)

    pulls = np.tensordot(shell.features[0].T, fit.pulls[:, steps], 1).swapaxes(1, 2)
    errors = linalg.cho_solve((factor, True), pulls.reshape(len(factor), -1))
    evidence = _drift(scene, fit, errors.reshape(pulls.shape).swapaxes(1, 2))

    normals = outward_normals(scene.contour.endo)[shell.sites]
    outwards = shell.surface_features[shell.sites, :, np.newaxis] * normals[:, np.newaxis]
    spread = linalg.solve_triangular(factor, outwards.reshape(len(normals), -1).T, lower=True)
    nearby = site_weights(scene, shell)
    uncertainty = nearby @ np.linalg.norm(spread, axis=0)

    mismatch, contrast, coverage = (
        nearby @ shell.by_site(values[:, steps]).mean(axis=(1, 2))
        for values in (fit.match.mismatch, fit.match.contrast, fit.match.coverage)
    )
    evidence["residual"] = np.clip((mismatch + 1e-6) / (contrast + 1e-6), 0, 1)
    evidence["visibility"] = fit.trust * coverage
    evidence["uncertainty_mm"] = uncertainty
    return 1 / (1 + (uncertainty / (_HALF_CONFIDENCE * scene.unit_mm)) ** 2), evidence
