"""Track the wall from coarse to fine."""

from dataclasses import dataclass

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
from cardiotrack.echo.joint.matching import Match, match_patches, patch_offsets
from cardiotrack.echo.joint.shell import Shell, build_shell, wall_modes
from cardiotrack.echo.scene import Scene


@dataclass(frozen=True)
class Stage:
    depths: tuple[float, ...]
    pitch: float
    level_stride: int
    samples: tuple[int, int, int]
    mode_counts: tuple[int, ...]
    warps: int
    information: float
    lags: tuple[int, ...]
    anchored: bool


STAGES = [
    Stage((-2, 3, 8), 13, 3, (3, 3, 2), (25, 12, 4), 6, 1.0, (1,), False),
    Stage((0, 4, 8), 9, 2, (4, 4, 2), (50, 30, 12), 3, 2.0, (1, 2), False),
    Stage((0, 4, 8), 6, 1, (3, 4, 4), (90, 50, 20), 3, 3.0, (1, 2), True),
]
PLANE_STAGES = [
    Stage((-2, 3, 8), 13, 1, (2, 1, 4), (8, 6, 3), 8, 0.3, (1,), False),
    Stage((0, 4, 8), 9, 1, (4, 1, 4), (14, 10, 4), 5, 1.0, (1, 2), False),
    Stage((0, 4, 8), 6, 1, (8, 1, 8), (18, 12, 6), 5, 2.0, (1, 2), True),
]
T = dict(  # noqa: C408
    floor=0.1,
    power=1.0,
    pool=0.5,
    swell=0.1,
    swell2d=0.5,
    learn=0.8,
    cg=5,
    relax=0.7,
    nf=0.02,
    cap=1.0,
)


def _pairs(scene: Scene, stage: Stage) -> Array:
    pairs = [pair for lag in stage.lags for pair in scene.pairs(lag)]
    if stage.anchored:
        pairs += [(scene.ed_phase, phase) for phase in range(scene.phase_count)]
    return np.array(sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}))


def _precision(scene: Scene, coefficients: Floats) -> Floats:
    count = scene.phase_count
    steps = incidence(np.array(scene.pairs()), count)
    free = np.arange(count) != scene.ed_phase
    walk = np.linalg.inv((steps.T @ steps)[np.ix_(free, free)].astype(float))
    covariance = walk / walk.diagonal().max()
    courses = coefficients[:10, free].swapaxes(0, 1).reshape(count - 1, -1).astype(float)
    if courses.any():
        learnt = courses @ courses.T
        covariance = (1 - T["learn"]) * covariance + T["learn"] * learnt / learnt.diagonal().max()
    precision = np.zeros((count, count), np.float32)
    precision[np.ix_(free, free)] = np.linalg.inv(covariance)
    return precision


def _weights(match: Match, layer_count: int) -> Floats:
    def pooled(values: Floats) -> Floats:
        columns = values.reshape(-1, layer_count, values.shape[1]).mean(axis=1)
        return (1 - T["pool"]) * values + T["pool"] * np.repeat(columns, layer_count, axis=0)

    covered = np.maximum(pooled(match.coverage), 1e-3)
    mismatch, contrast = pooled(match.mismatch) / covered, pooled(match.contrast) / covered + 1e-3
    likeness = np.clip(1 - mismatch / contrast, 0, 1)
    return likeness ** T["power"] / (mismatch + T["floor"] * contrast + T["nf"] * contrast.mean())


def _carry_over(coefficients: Floats, old: tuple[int, ...], new: tuple[int, ...]) -> Floats:
    blocks = np.split(coefficients, np.cumsum(old)[:-1])
    return np.concatenate(
        [np.pad(b, ((0, n - len(b)), (0, 0), (0, 0))) for b, n in zip(blocks, new, strict=True)]
    )


def track_wall(scene: Scene) -> tuple[Shell, Floats, Match]:
    unit, plane = scene.unit_mm, scene.plane
    modes = wall_modes(scene.contour.endo, unit)
    coefficients, counts = np.zeros((0, scene.phase_count, 3), np.float32), (0, 0, 0)
    for stage, level in zip(STAGES if plane is None else PLANE_STAGES, scene.levels, strict=False):
        new_counts = tuple(min(count, modes.shape[1]) for count in stage.mode_counts)
        shell = build_shell(
            scene.contour.endo,
            modes,
            unit_mm=unit,
            depths_mm=unit * np.array(stage.depths, float),
            pitch_mm=unit * stage.pitch,
            level_stride=stage.level_stride,
            mode_counts=new_counts,
            plane_normal=None if plane is None else plane.normal,
        )
        coefficients, counts = _carry_over(coefficients, counts, new_counts), new_counts
        pairs, offsets = _pairs(scene, stage), patch_offsets(stage.samples)
        steps = incidence(pairs, scene.phase_count)
        precision = _precision(scene, coefficients)
        volumes = np.linalg.det(shell.rest[1:].swapaxes(0, 1))
        tolerance = (
            (T["swell"] if plane is None else T["swell2d"])
            * volumes
            / np.sqrt(np.abs(volumes) / (100 * unit**3))
        )
        precondition = None
        for _ in range(stage.warps):
            patches = shell.patches(coefficients)
            match = match_patches(level, patches, shell.layer_count, offsets, pairs)
            weights = (stage.information * _weights(match, shell.layer_count))[..., np.newaxis]
            slopes = volume_slopes(patches) / tolerance[:, np.newaxis, np.newaxis]
            swelled = swelling(slopes, patches[1:]) / 3 - (volumes / tolerance)[:, np.newaxis]
            equations = Equations(
                shell, pairs, T["relax"] * weights * match.tensors, slopes, precision
            )
            gradient = equations.gather(coefficients, steps.T @ (weights * match.pulls), swelled)
            precondition = precondition or Preconditioner(equations, scene.ed_phase)
            coefficients = coefficients - solve(equations, gradient, precondition, T["cg"])
    return shell, coefficients, match


def track_jointly(scene: Scene):
    from scipy.spatial import KDTree

    from cardiotrack.echo.spans import spread_over_phases
    from cardiotrack.echo.wall_motion import WallMotion, with_valve_on_rim

    shell, coefficients, match = track_wall(scene)
    endo = scene.contour.endo
    positions = endo + np.tensordot(shell.surface_features, coefficients, 1).swapaxes(0, 1)
    misses = spread_over_phases(
        scene, {p: known - positions[p] for p, known in scene.anchors.items()}
    )
    positions = with_valve_on_rim(positions + misses, endo)
    centres = shell.patches(coefficients)[0].reshape(len(shell.sites), shell.layer_count, -1, 3)
    outer = centres[:, 1:].transpose(2, 0, 1, 3) + misses[:, shell.sites, np.newaxis]
    outer = outer.reshape(len(outer), -1, 3)
    nearest = KDTree(endo[shell.sites]).query(endo)[1]
    likeness = np.clip(match.correlation, 0, 1).reshape(len(shell.sites), -1).mean(axis=1)[nearest]
    return WallMotion(scene, shell.sites, outer[scene.ed_phase]).result(
        positions,
        outer,
        method="joint",
        confidence=likeness,
        evidence={"visibility": likeness, "residual": 1 - likeness},
        parameters={},
    )
