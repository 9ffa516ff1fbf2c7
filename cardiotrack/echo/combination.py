"""The paper's three trackers, as one stepwise blend of local and global motion (equation 13)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.echo.global_tracker import GlobalMotion, global_motion
from cardiotrack.echo.motion_model import MotionModel, default_model, model_times
from cardiotrack.echo.region import HeartRegion, prepare_region
from cardiotrack.echo.wall_motion import WallMotion, with_valve_on_rim
from cardiotrack.image.filters import gradient_norm, smooth
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.messages import InputError
from cardiotrack.registration.bspline import lattice_around
from cardiotrack.registration.flow_equation import match_patches, patch_offsets
from cardiotrack.registration.optical_flow import FlowField, lucas_kanade
from cardiotrack.result.corrections import Corrections

_IN_VOLUME, _IN_PLANE = (4.0, 2.7), (2.5, 3.5)
"""The lattice's spacing and the window's standard deviation, in units."""
_BAND = 8.0


def _band(region: HeartRegion, lattice: Grid) -> Array:
    """The nodes near any place that the wall passes as it closes in on the cavity."""
    endo = region.contour.endo
    centre = endo.mean(axis=0)
    swept = np.concatenate([centre + share * (endo - centre) for share in (0.4, 0.7, 1.0)])
    reach = _BAND * region.unit_mm
    distances, _ = KDTree(swept).query(lattice.centres(), distance_upper_bound=reach)
    return distances < reach


def local_flows(region: HeartRegion) -> list[FlowField]:
    """The flow from each phase to the next, in the order of ``region.pairs()``."""
    cell, window = _IN_VOLUME if region.plane is None else _IN_PLANE
    grid = region.levels[-1].grid
    lattice = lattice_around(
        grid.corners(),
        grid.directions,
        cell * region.unit_mm,
        plane=grid.is_plane,
        margin=0,
        centred=False,
    )
    band = _band(region, lattice)
    return map_tasks(
        lambda phases: lucas_kanade(
            region.levels, phases, lattice, window_mm=window * region.unit_mm, band=band
        ),
        region.pairs(),
    )


_SPREAD = 2.0
"""In units. Unsmoothed, the weight of a point would flicker with the speckle under it."""


@dataclass(frozen=True)
class Weighting:
    """The settings of the combination."""

    balance: float = 0.5
    """0 is the global tracker, 1 the local one, and 0.5 the paper's weights."""
    exponent: float = 2.0
    backward: bool = True
    """Whether to track from both ends of the cycle as well, and blend."""
    phase_weighting: float = 0.0
    """The share of the local weight that has gone to the global tracker after a whole cycle."""

    def __post_init__(self) -> None:
        for name in ("balance", "phase_weighting"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise InputError(f"The {name.replace('_', ' ')} must lie from 0 to 1, not {value}.")
        if not 0 <= self.exponent < np.inf:
            raise InputError(f"The exponent must be 0 or more, not {self.exponent}.")

    def local_share(self, gradient_magnitude: Floats, tracked_share: float = 0.0) -> Floats:
        if self.balance in (0, 1):
            return np.full_like(gradient_magnitude, self.balance)
        weight = gradient_magnitude**self.exponent * (1 - self.phase_weighting * tracked_share)
        return self.balance * weight / (self.balance * weight + (1 - self.balance) * (1 - weight))


@dataclass(frozen=True, eq=False)
class GradientMagnitude:
    """Each phase's gradient norm, scaled to run from 0 to 1."""

    frames: Floats
    grid: Grid

    def at(self, points: Points, phase: int) -> Floats:
        return sample(self.frames[phase], self.grid, points, outside=0)


def _scaled_gradient_magnitude(region: HeartRegion) -> GradientMagnitude:
    """The paper scales by the whole image's extremes. The sector's edge or one bright reflector
    would then hand the whole wall to the global tracker, so the wall's own range is used.
    """
    level = region.levels[1]
    norms = gradient_norm(make_sequence(level.frames, level.grid.affine)) * level.usable
    spread = smooth(norms, _SPREAD * region.unit_mm, spacing_mm=_SPREAD * region.unit_mm)
    frames, grid = spread.values, grid_of(spread)
    on_wall = sample(
        frames[region.ed_phase], grid, region.contour.endo[region.contour.template.is_wall]
    )
    lowest, highest = float(frames.min()), float(np.percentile(on_wall, 99))
    return GradientMagnitude(np.clip((frames - lowest) / (highest - lowest + 1e-6), 0, 1), grid)


@dataclass(frozen=True)
class Span:
    """Successive phases. The ends of a partial cycle are the only ones that may be unknown."""

    phases: list[int]
    starts_known: bool = True
    ends_known: bool = True


def spans_of(region: HeartRegion) -> list[Span]:
    count, known = region.phase_count, sorted(region.anchors)
    ends = [*known, known[0] + count] if region.full_cycle else sorted({0, *known, count - 1})
    return [
        Span([p % count for p in range(first, last + 1)], first in known, last % count in known)
        for first, last in pairwise(ends)
    ]


_METHOD_AT_BALANCE = {0.0: "global", 1.0: "local"}
_RESIDUAL_BOX = 10.0


def _residual(region: HeartRegion, positions: Points) -> Floats:
    """One minus the correlation between successive phases, in a box around each tracked vertex."""
    level = region.levels[-1]
    boxes = np.empty((4, positions.shape[1], len(positions), 3), np.float32)
    boxes[0] = positions.swapaxes(0, 1)
    boxes[1:] = _RESIDUAL_BOX * region.unit_mm * level.grid.directions.T[:, np.newaxis, np.newaxis]
    offsets = patch_offsets((2, 2, 3) if region.plane is None else (8, 8, 1))
    match = match_patches(level, boxes, 1, offsets, np.array(region.pairs()))
    mismatch, contrast = (values.mean(axis=1) + 1e-6 for values in (match.mismatch, match.contrast))
    return np.minimum(mismatch / contrast, 1)


class Combination:
    """All that does not depend on the weights, kept so that re-weighting takes milliseconds.

    The methods take the fields of ``Weighting`` as keywords.
    """

    def __init__(self, region: HeartRegion, models: Sequence[MotionModel] = ()) -> None:
        self.region, self._models = region, models
        self.flows = local_flows(region)
        contour = region.contour
        wall = np.flatnonzero(contour.template.is_wall)
        # A stride that does not divide a ring spirals evenly over a surface.
        self._fitted = wall[::5] if contour.template.geometry == "surface" else wall
        self._ed_outer = np.empty((0, 3)) if contour.epi is None else contour.epi[self._fitted]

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
        return _scaled_gradient_magnitude(self.region)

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
        for span in spans_of(region):
            run = self._run(span.phases, weighting, backwards=not span.starts_known)
            if span.starts_known and span.ends_known:
                back = self._run(span.phases, weighting, backwards=True)
                disagreement[span.phases] = gaps = np.linalg.norm(run - back, axis=-1)[
                    :, : len(endo)
                ]
                evidence["disagreement_mm"] = disagreement
                if not region.corrections:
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
            [self.gradient_magnitude.at(p, phase) for phase, p in enumerate(positions)]
        )
        evidence["residual"] = _residual(self.region, positions)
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
    return Combination(prepare_region(sequence, contour, ed_phase, corrections), models)
