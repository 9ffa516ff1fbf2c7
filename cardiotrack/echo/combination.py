"""The paper's local tracker, and its blend with the global one (equations 13 and 14).

At each step a point moves by a weighted mean of the local optical flow and the motion model's
affine. The local weight is high where the image gradient is, so the model fills in hidden walls.
The local and global trackers are the two extremes of that weight. Lengths are in units: see
``HeartRegion``.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import with_valve_on_rim
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.echo.global_tracker import GlobalMotion, global_motion
from cardiotrack.echo.motion_model import MotionModel, default_model, model_times
from cardiotrack.echo.region import HeartRegion, prepare_region
from cardiotrack.echo.wall_motion import WallMotion
from cardiotrack.image.filters import GaussianResampler, image_gradients
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.image.sampling import sample
from cardiotrack.messages import InputError
from cardiotrack.registration.flow_equation import match_patches, patch_offsets, residual
from cardiotrack.registration.optical_flow import FlowField, cells_over, lucas_kanade
from cardiotrack.result.checks import with_checks
from cardiotrack.result.corrections import Corrections

_IN_VOLUME, _IN_PLANE = (4.0, 2.7), (2.0, 3.0)
"""The lattice's spacing and the window's standard deviation. A cell spans an even number of the
finest voxels: an odd one puts its samples on voxel centres, where the interpolated gradient is
one-sided, and noise then drives the flow one way."""
_BAND = 8.0
"""How far from the wall's path the flow is computed."""
_GRADIENT_BLUR = 2.0
"""Unsmoothed, the weight of a point would flicker with the speckle under it."""
_RESIDUAL_BOX = 10.0
BALANCES = {"local": 1.0, "global": 0.0}
"""The balance at which the combination is one of its two trackers."""


def _band(region: HeartRegion, lattice: Grid) -> Array:
    """The nodes near any place that the wall passes as it closes in on the cavity."""
    endo = region.contour.endo
    centre = endo.mean(axis=0)
    swept = np.concatenate([centre + share * (endo - centre) for share in (0.4, 0.7, 1.0)])
    reach = _BAND * region.unit_mm
    distances, _ = KDTree(swept).query(lattice.centres(), distance_upper_bound=reach)
    return distances < reach


def _local_flows(region: HeartRegion) -> list[FlowField]:
    """The flow from each phase to the next, in the order of ``region.pairs()``."""
    cell, window = _IN_VOLUME if region.plane is None else _IN_PLANE
    lattice = cells_over(region.levels[-1].grid, cell * region.unit_mm)
    # The last node along each axis lies beyond the box, where it would read nothing.
    lattice = lattice.crop(
        {a: slice(0, max(n - 1, 1)) for a, n in zip("zyx", lattice.shape, strict=True)}
    )
    band = _band(region, lattice)
    return map_tasks(
        lambda phases: lucas_kanade(
            region.levels, phases, lattice, window_mm=window * region.unit_mm, band=band
        ),
        region.pairs(),
    )


@dataclass(frozen=True)
class Weighting:
    """The settings of the combination."""

    balance: float = 0.5
    """0 is the global tracker, 1 the local one, and 0.5 the paper's weights."""
    exponent: float = 2.0
    """The power of the gradient magnitude in equation 14."""
    backward: bool = True
    """Whether to track from both ends of the cycle as well, and blend."""
    phase_weighting: float = 0.0
    """The share of the local weight that has gone to the global tracker after a whole cycle."""

    def __post_init__(self) -> None:
        for name in ("balance", "phase_weighting"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise InputError(f"`{name}` must lie from 0 to 1, not {value}.")
        if not 0 <= self.exponent < np.inf:
            raise InputError(f"`exponent` must be 0 or more, not {self.exponent}.")

    def local_share(self, gradient_magnitude: Floats, tracked_share: float = 0.0) -> Floats:
        """Equation 14's weight with its odds shifted by ``balance``, some way through the cycle."""
        if self.balance in (0, 1):
            return np.full_like(gradient_magnitude, self.balance)
        weight = gradient_magnitude**self.exponent * (1 - self.phase_weighting * tracked_share)
        return self.balance * weight / (self.balance * weight + (1 - self.balance) * (1 - weight))


class GradientMagnitude:
    """Each phase's smoothed gradient magnitude, scaled to run from 0 to 1.

    The paper scales by the whole image's extremes. The sector's edge or one bright reflector
    would then hand the whole wall to the global tracker, so the ED wall's own range is used.
    """

    def __init__(self, region: HeartRegion) -> None:
        level, blur_mm = region.levels[1], _GRADIENT_BLUR * region.unit_mm
        resample = GaussianResampler(level.grid, blur_mm, blur_mm)

        def of_phase(frame: Array) -> Floats:
            magnitude = np.linalg.norm(image_gradients(frame, level.grid), axis=-1)
            return resample(magnitude * level.usable)

        frames = np.array(map_tasks(of_phase, level.frames))
        wall = region.contour.endo[region.contour.template.is_wall]
        on_wall = sample(frames[region.ed_phase], resample.grid, wall)
        lowest, highest = float(frames.min()), float(np.percentile(on_wall, 99))
        self._frames = np.clip((frames - lowest) / (highest - lowest + 1e-6), 0, 1)
        self._grid = resample.grid

    def at(self, points: Points, phase: int) -> Floats:
        return sample(self._frames[phase], self._grid, points, outside=0)


def _spans(region: HeartRegion) -> list[list[int]]:
    """The runs of phases from one known contour to the next, or to an end of a partial cycle."""
    count, known = region.phase_count, sorted(region.anchors)
    ends = [*known, known[0] + count] if region.full_cycle else sorted({0, *known, count - 1})
    return [[p % count for p in range(first, last + 1)] for first, last in pairwise(ends)]


def _residual_along(region: HeartRegion, positions: Points) -> Floats:
    """One minus the correlation between successive phases, in a box around each tracked vertex."""
    level = region.levels[-1]
    boxes = np.empty((4, positions.shape[1], len(positions), 3), np.float32)
    boxes[0] = positions.swapaxes(0, 1)
    boxes[1:] = _RESIDUAL_BOX * region.unit_mm * level.grid.directions.T[:, np.newaxis, np.newaxis]
    offsets = patch_offsets((2, 2, 3) if region.plane is None else (8, 8, 1))
    match = match_patches(level, boxes, 1, offsets, np.array(region.pairs()))
    return residual(match.mismatch.mean(axis=1), match.variance.mean(axis=1))


class Combination:
    """The local flow and the model's fit, kept so that re-weighting takes milliseconds.

    The methods take the fields of ``Weighting`` as keywords.
    """

    def __init__(self, region: HeartRegion, models: Sequence[MotionModel] = ()) -> None:
        self.region, self._models = region, models
        self.flows = _local_flows(region)
        contour = region.contour
        wall = np.flatnonzero(contour.template.is_wall)
        # A stride that does not divide a ring spirals evenly over a surface.
        self._fitted = wall[::5] if contour.template.geometry == "surface" else wall
        self._ed_outer = np.empty((0, 3)) if contour.epi is None else contour.epi[self._fitted]

    def __repr__(self) -> str:
        return f"<Combination of {self.region.phase_count} phases>"

    @cached_property
    def global_motion(self) -> GlobalMotion:
        region = self.region
        times = model_times(self.local_positions, region.ed_phase, full_cycle=region.full_cycle)
        return global_motion(region, self._models or [default_model()], times)

    @cached_property
    def local_positions(self) -> Points:
        return self.positions(balance=1)

    @cached_property
    def global_positions(self) -> Points:
        return self.positions(balance=0)

    @cached_property
    def gradient_magnitude(self) -> GradientMagnitude:
        return GradientMagnitude(self.region)

    @cached_property
    def _wall_motion(self) -> WallMotion:
        return WallMotion(self.region, self._fitted, self._ed_outer)

    def weight_at(self, points: Points, phase: int, **weighting: Any) -> Floats:
        """The local tracker's share at any points."""
        return Weighting(**weighting).local_share(self.gradient_magnitude.at(points, phase))

    def _run(self, phases: list[int], weighting: Weighting, *, backwards: bool) -> Points:
        """Step through ``phases`` from a known contour, each time from the blended position."""
        region, endo = self.region, self.region.anchors[phases[-1 if backwards else 0]]
        outer = self._ed_outer + (endo - region.contour.endo)[self._fitted][: len(self._ed_outer)]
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
                    self.gradient_magnitude.at(points, phase), count / region.phase_count
                )
                moved = modelled + share[:, np.newaxis] * (moved - modelled)
            track.append(moved)
        return np.array(track[::-1] if backwards else track)

    def _track(self, weighting: Weighting) -> tuple[Points, Points, dict[str, Floats]]:
        """The endocardium, the points behind it, and the gaps between independent runs."""
        region, endo = self.region, self.region.contour.endo
        tracked = np.empty((region.phase_count, len(endo) + len(self._ed_outer), 3))
        disagreement = np.zeros((region.phase_count, len(endo)))
        evidence: dict[str, Floats] = {}
        for span in _spans(region):
            starts_known, ends_known = span[0] in region.anchors, span[-1] in region.anchors
            run = self._run(span, weighting, backwards=not starts_known)
            if starts_known and ends_known:
                back = self._run(span, weighting, backwards=True)
                gaps = np.linalg.norm(run - back, axis=-1)[:, : len(endo)]
                disagreement[span] = gaps
                evidence["disagreement_mm"] = disagreement
                if not region.corrections:
                    evidence["closure_mm"] = gaps[-1]
                share = np.linspace(0, 1, len(run)) if weighting.backward else np.eye(len(run))[-1]
                run += share[:, np.newaxis, np.newaxis] * (back - run)
            tracked[span] = run
        positions = with_valve_on_rim(tracked[:, : len(endo)], endo)
        # The model's own cycle always closes, which shows nothing.
        return positions, tracked[:, len(endo) :], evidence if weighting.balance else {}

    def positions(self, **weighting: Any) -> Points:
        """The endocardium's ``(phase, vertex, 3)`` positions."""
        return self._track(Weighting(**weighting))[0]

    def result(self, **weighting: Any) -> xr.Dataset:
        """The track under these weights, as ``track`` would return it."""
        return with_checks(self.unchecked_result(**weighting), self.region.sequence)

    def unchecked_result(self, **weighting: Any) -> xr.Dataset:
        """For the pipeline, which checks against units that may have changed since."""
        settings = Weighting(**weighting)
        positions, outer, evidence = self._track(settings)
        flows = [self.flows[min(phase, len(self.flows) - 1)] for phase in range(len(positions))]
        confidence = [
            sample(f.confidence, f.lattice, p) for f, p in zip(flows, positions, strict=True)
        ]
        evidence["visibility"] = np.array(
            [self.gradient_magnitude.at(p, phase) for phase, p in enumerate(positions)]
        )
        evidence["residual"] = _residual_along(self.region, positions)
        notes = (
            []
            if settings.balance == 1
            else [f"The motion model was {self.global_motion.model.description}."]
        )
        return self._wall_motion.result(
            positions,
            outer,
            method={at: name for name, at in BALANCES.items()}.get(settings.balance, "combined"),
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
    """Compute the paper's local flow once, ready to be blended under any weights.

    Parameters
    ----------
    sequence, contour
        A 2-D or 3-D echo, and its ventricle at the phase ``ed_phase``.
    models
        Motion models, of which the best fit wins. By default the shipped one.
    corrections
        The endocardium's vertices in LPS mm at further phases, for the track to pass through.
    """
    return Combination(prepare_region(sequence, contour, ed_phase, corrections), models)
