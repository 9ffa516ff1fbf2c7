"""Decide which motion a study's images can show, and track that."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.image.grid import Grid
from cardiotrack.mr.segmentation.network import Weights
from cardiotrack.mr.tracking.basal_slice import basal_slice_stays, reaches_stack_end
from cardiotrack.mr.tracking.images import TrackedImage, shows_long_axis
from cardiotrack.mr.tracking.outlines import as_outlines
from cardiotrack.mr.tracking.priors import BaseDescent, Constraint, valve_constraint
from cardiotrack.mr.tracking.settings import FEW_PHASES, Settings
from cardiotrack.mr.tracking.tissue import read_phases
from cardiotrack.mr.tracking.tracker import Track, Tracker, lattice_for
from cardiotrack.mr.tracking.wall import Wall
from cardiotrack.mr.valve import Valve
from cardiotrack.progress import Progress
from cardiotrack.registration.levels import ThroughPlane

_STARTS_AT = 0.4  # Of the whole analysis.
# A mask reaches half a step beyond its last slice. Even a closed cavity stays short of the bound.
_WITHIN_SLICE = 0.6
_OUTLINE_LONG_AXIS_STIFFNESS = 0.2  # Each slice's outline is its own.

_STACK_ENDS = (
    "The stack ends inside the ventricle, so the wall was followed within its slices. Volumes are "
    "those of the imaged part, and points do not move along the long axis."
)
_BASE_HELD = (
    "The basal slice still shows the ventricle at end-systole, so the base was kept within it. "
    "Motion along the long axis is not measured, and is likely too small."
)
_DESCENT_ASSUMED = (
    "Short-axis slices hardly show motion along the long axis. It rests mostly on the usual "
    "proportion between shortening and contraction."
)


@dataclass(frozen=True, eq=False)
class Plan:
    """What to match, and what the deformation may do."""

    images: list[TrackedImage]
    wall: Wall
    lattice: Grid
    settings: Settings
    through_plane: ThroughPlane
    constraints: tuple[Constraint, ...] = ()
    notes: tuple[str, ...] = ()

    def run(self, ed_phase: int, *, full_cycle: bool, progress: Progress) -> Track:
        done = iter(np.linspace(_STARTS_AT, 1, len(self.images[0].frames)))
        tracker = Tracker(
            self.images,
            self.wall,
            self.lattice,
            self.settings,
            self.through_plane,
            self.constraints,
        )
        return tracker.track(
            ed_phase,
            full_cycle=full_cycle,
            on_phase=lambda: progress("Tracking the wall", float(next(done))),
        )


def _with_descent(plan: Plan, note: str, most_mm: float = np.inf) -> Plan:
    weight = plan.settings.descent_weight / plan.wall.scale**2
    descent = BaseDescent(plan.lattice, plan.wall, weight, most_mm=most_mm)
    return replace(plan, through_plane="affine", constraints=(descent,), notes=(note,))


def plan_tracking(
    images: list[TrackedImage], wall: Wall, valve: Valve | None, settings: Settings
) -> Plan:
    """Free motion where the images show it, and the usual descent of the base where they do not."""
    lattice = lattice_for(wall, images[0].grid, settings)
    plan = Plan(images, wall, lattice, settings, "none" if lattice.is_plane else "free")
    if valve is not None:
        weight = settings.valve_weight / wall.scale**2
        return replace(plan, constraints=(valve_constraint(lattice, valve, weight),))
    if lattice.is_plane or shows_long_axis(images, wall) or not settings.descent_weight:
        return plan
    return _with_descent(plan, _DESCENT_ASSUMED)


def refine_for_short_axis(
    plan: Plan, stack: xr.DataArray, network: Weights, *, ed_phase: int, from_mask: bool
) -> Plan:
    """The plan for a lone short-axis cine, once its basal slice has been looked at."""
    (image,), wall = plan.images, plan.wall
    values = image.frames[:, image.weights > 0]
    every = phases = list(range(len(values)))
    if not (is_sparse := len(every) < FEW_PHASES):
        phases = [ed_phase, int((values - values[ed_phase]).var(axis=1).argmax())]
    tissue = read_phases(stack, phases, wall, network, ed_phase=ed_phase)
    is_held = False
    if not image.grid.is_plane:
        is_cut_off = reaches_stack_end(wall, image.grid)
        stays = is_cut_off if tissue is None else basal_slice_stays(wall, tissue)
        is_held = stays and (is_cut_off or from_mask)
        if is_held and is_cut_off:
            plan = replace(plan, through_plane="none", constraints=(), notes=(_STACK_ENDS,))
        elif is_held:
            plan = _with_descent(plan, _BASE_HELD, _WITHIN_SLICE * image.grid.spacing[2])
    if not (is_sparse or is_held):
        return plan
    if tissue is not None and not is_sparse:
        tissue = read_phases(stack, every, wall, network, ed_phase=ed_phase)
    settings = replace(plan.settings, long_axis_stiffness=_OUTLINE_LONG_AXIS_STIFFNESS)
    return replace(plan, images=[as_outlines(image, wall, tissue)], settings=settings)
