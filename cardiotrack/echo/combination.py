"""The paper's three trackers, as one stepwise blend of local and global motion (equation 13)."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.global_tracker import GlobalMotion, global_motion
from cardiotrack.echo.local_tracker import local_flows
from cardiotrack.echo.scene import Scene, prepare_scene
from cardiotrack.echo.spans import spans_of
from cardiotrack.echo.wall_motion import WallMotion, with_valve_on_rim
from cardiotrack.echo.weights import Steepness, Weighting, steepness_of
from cardiotrack.flow.patches import match_patches, patch_offsets
from cardiotrack.image.parallel import serial_algebra
from cardiotrack.image.sampling import sample
from cardiotrack.motion_model.model import MotionModel
from cardiotrack.motion_model.store import default_model
from cardiotrack.motion_model.timing import model_times
from cardiotrack.result.corrections import Corrections

_METHOD_AT_BALANCE = {0.0: "global", 1.0: "local"}
_RESIDUAL_BOX = 10.0


def _residual(scene: Scene, positions: Points) -> Floats:
    """One minus the correlation between successive phases, in a box around each tracked vertex."""
    level = scene.levels[-1]
    boxes = np.empty((4, positions.shape[1], len(positions), 3), np.float32)
    boxes[0] = positions.swapaxes(0, 1)
    boxes[1:] = _RESIDUAL_BOX * scene.unit_mm * level.grid.directions.T[:, np.newaxis, np.newaxis]
    offsets = patch_offsets((2, 2, 3) if scene.plane is None else (8, 8, 1))
    match = match_patches(level, boxes, 1, offsets, np.array(scene.pairs()))
    mismatch, contrast = (values.mean(axis=1) + 1e-6 for values in (match.mismatch, match.contrast))
    return np.minimum(mismatch / contrast, 1)


class Combination:
    """All that does not depend on the weights, kept so that re-weighting takes milliseconds.

    The methods take the fields of ``Weighting`` as keywords.
    """

    def __init__(self, scene: Scene, models: Sequence[MotionModel] = ()) -> None:
        self.scene, self._models = scene, models
        self.flows = local_flows(scene)
        contour = scene.contour
        wall = np.flatnonzero(contour.template.is_wall)
        # A stride that does not divide a ring spirals evenly over a surface.
        self._fitted = wall[::5] if contour.template.geometry == "surface" else wall
        self._ed_outer = np.empty((0, 3)) if contour.epi is None else contour.epi[self._fitted]

    @cached_property
    def global_motion(self) -> GlobalMotion:
        scene = self.scene
        times = model_times(self.local_positions, scene.ed_phase, full_cycle=scene.full_cycle)
        return global_motion(scene, self._models or [default_model()], times)

    @cached_property
    def local_positions(self) -> Points:
        return self.positions(balance=1)

    @cached_property
    def global_positions(self) -> Points:
        return self.positions(balance=0)

    @cached_property
    def steepness(self) -> Steepness:
        return steepness_of(self.scene)

    @cached_property
    def _wall_motion(self) -> WallMotion:
        return WallMotion(self.scene, self._fitted, self._ed_outer)

    def weight_at(self, points: Points, phase: int, **weighting: Any) -> Floats:
        """The local tracker's share at any points."""
        return Weighting(**weighting).local_share(self.steepness.at(points, phase))

    def _run(self, phases: list[int], weighting: Weighting, *, backwards: bool) -> Points:
        """Step through ``phases`` from a known contour, each time from the blended position."""
        scene, endo = self.scene, self.scene.anchors[phases[-1 if backwards else 0]]
        outer = self._ed_outer + (endo - scene.contour.endo)[self._fitted][: len(self._ed_outer)]
        track = [np.concatenate([endo, outer])]
        ordered = phases[::-1] if backwards else phases
        for count, phase in enumerate(ordered[:-1]):
            points, pair = track[-1], ordered[count + 1] if backwards else phase
            flow = self.flows[pair]
            moved = flow.backwards(points) if backwards else flow.forwards(points)
            if weighting.balance < 1:
                model = self.global_motion
                modelled = (model.backwards if backwards else model.forwards)(pair, points)
                share = weighting.local_share(
                    self.steepness.at(points, phase), count / scene.phase_count
                )
                moved = modelled + share[:, np.newaxis] * (moved - modelled)
            track.append(moved)
        return np.array(track[::-1] if backwards else track)

    def _track(self, weighting: Weighting) -> tuple[Points, Points, dict[str, Floats]]:
        """The endocardium, the points behind it, and the gaps between independent runs."""
        scene, endo = self.scene, self.scene.contour.endo
        tracked = np.empty((scene.phase_count, len(endo) + len(self._ed_outer), 3))
        disagreement = np.zeros((scene.phase_count, len(endo)))
        evidence: dict[str, Floats] = {}
        for span in spans_of(scene):
            run = self._run(span.phases, weighting, backwards=not span.starts_known)
            if span.starts_known and span.ends_known:
                back = self._run(span.phases, weighting, backwards=True)
                disagreement[span.phases] = gaps = np.linalg.norm(run - back, axis=-1)[
                    :, : len(endo)
                ]
                evidence["disagreement_mm"] = disagreement
                if not scene.corrections:
                    evidence["closure_mm"] = gaps[-1]
                share = np.linspace(0, 1, len(run)) if weighting.backward else np.eye(len(run))[-1]
                run += share[:, np.newaxis, np.newaxis] * (back - run)
            tracked[span.phases] = run
        positions = with_valve_on_rim(tracked[:, : len(endo)], endo)
        # The model's own cycle always closes, which shows nothing.
        return positions, tracked[:, len(endo) :], evidence if weighting.balance else {}

    def positions(self, **weighting: Any) -> Points:
        """The endocardium's ``(phase, vertex, 3)`` positions."""
        return self._track(Weighting(**weighting))[0]

    def result(self, **weighting: Any) -> xr.Dataset:
        settings = Weighting(**weighting)
        positions, outer, evidence = self._track(settings)
        flows = [self.flows[min(phase, len(self.flows) - 1)] for phase in range(len(positions))]
        confidence = [
            sample(f.confidence, f.lattice, p) for f, p in zip(flows, positions, strict=True)
        ]
        evidence["visibility"] = np.array(
            [self.steepness.at(p, phase) for phase, p in enumerate(positions)]
        )
        evidence["residual"] = _residual(self.scene, positions)
        notes = (
            []
            if settings.balance == 1
            else [f"The motion model was {self.global_motion.model.description}."]
        )
        return self._wall_motion.result(
            positions,
            outer,
            method=_METHOD_AT_BALANCE.get(settings.balance, "combined"),
            confidence=np.array(confidence),
            evidence=evidence,
            parameters=asdict(settings),
            notes=notes,
        )


@serial_algebra
def prepare_combination(
    sequence: xr.DataArray,
    contour: Contour,
    *,
    ed_phase: int,
    models: Sequence[MotionModel] = (),
    corrections: Corrections | None = None,
) -> Combination:
    """Compute the local flow once, ready for any weights. Of several models, the best fit wins."""
    return Combination(prepare_scene(sequence, contour, ed_phase, corrections), models)
