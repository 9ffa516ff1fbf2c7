"""From a scene to a result."""

import numpy as np
import xarray as xr

from cardiotrack.echo.joint.evidence import fit_evidence
from cardiotrack.echo.joint.solver import fit_wall
from cardiotrack.echo.scene import Scene
from cardiotrack.echo.wall_motion import WallMotion, with_valve_on_rim
from cardiotrack.progress import Progress, silent
from cardiotrack.result.corrections import spread_over_phases


def track_jointly(scene: Scene, progress: Progress = silent) -> xr.Dataset:
    fit = fit_wall(scene, progress)
    shell, endo = fit.shell, scene.contour.endo
    positions = endo + np.tensordot(shell.surface_features, fit.coefficients, 1).swapaxes(0, 1)
    # The modes are too smooth to meet a corrected contour exactly.
    misses = {phase: known - positions[phase] for phase, known in scene.anchors.items()}
    nudges = spread_over_phases(misses, scene.phase_count, full_cycle=scene.full_cycle)
    centres, _, _, through = shell.patches(fit.coefficients)
    outer_faces = shell.by_site(centres + through / 2)[:, shell.depths_mm > 0]
    # Every other site will do, since the wall moves more smoothly than its border.
    outer = (outer_faces.transpose(2, 0, 1, 3) + nudges[:, shell.sites, np.newaxis])[:, ::2]
    outer = outer.reshape(scene.phase_count, -1, 3)
    confidence, evidence = fit_evidence(scene, fit)
    return WallMotion(scene, shell.sites, outer[scene.ed_phase]).result(
        with_valve_on_rim(positions + nudges, endo),
        outer,
        method="joint",
        confidence=confidence,
        evidence=evidence,
        parameters={},
    )
