"""Decide which motion a study's images can show, and track that."""

import numpy as np

from cardiotrack.mr.tracking.basal_slice import basal_slice_stays, reaches_stack_end
from cardiotrack.mr.tracking.images import TrackedImage, shows_long_axis
from cardiotrack.mr.tracking.priors import BaseDescent, Constraint, valve_constraint
from cardiotrack.mr.tracking.settings import Settings
from cardiotrack.mr.tracking.tissue import Tissue
from cardiotrack.mr.tracking.tracker import Track, Tracker, lattice_for
from cardiotrack.mr.tracking.wall import Wall
from cardiotrack.mr.valve import Valve
from cardiotrack.progress import Progress
from cardiotrack.registration.levels import ThroughPlane

_STARTS_AT = 0.4  # Of the whole analysis.
# A mask reaches half a step beyond its last slice. Even a closed cavity stays short of the bound.
_WITHIN_SLICE = 0.6
_HELD = 10.0  # How much more a descent weighs once the basal slice has bounded it.

_STACK_ENDS = (
    "The stack ends inside the ventricle, so the wall was followed within its slices. Volumes are "
    "those of the imaged part, and points do not move along the long axis."
)
_DESCENT_ASSUMED = (
    "Short-axis slices hardly show motion along the long axis. It rests mostly on the usual "
    "proportion between shortening and contraction."
)


def track_wall(
    images: list[TrackedImage],
    wall: Wall,
    valve: Valve | None,
    tissue: Tissue | None,
    settings: Settings,
    *,
    from_mask: bool,
    ed_phase: int,
    full_cycle: bool,
    progress: Progress,
) -> tuple[Track, list[str]]:
    """The track, and notes on what had to be assumed. ``from_mask`` is the contour's origin."""
    grid, count = images[0].grid, len(images[0].frames)
    lattice = lattice_for(wall, grid, settings)

    def run(through_plane: ThroughPlane, *constraints: Constraint) -> Track:
        done = iter(np.linspace(_STARTS_AT, 1, count))
        return Tracker(images, wall, lattice, settings, through_plane, constraints).track(
            ed_phase,
            full_cycle=full_cycle,
            on_phase=lambda: progress("Tracking the wall", float(next(done))),
        )

    constraints = []
    if valve is not None:
        constraints.append(valve_constraint(lattice, valve, settings.valve_weight / wall.scale**2))
    if lattice.is_plane:
        return run("none", *constraints), []
    if shows_long_axis(images, wall) or not settings.descent_weight:
        return run("free", *constraints), []

    weight = settings.descent_weight / wall.scale**2
    descent = BaseDescent(lattice, wall, weight)
    if not grid.is_plane:
        is_cut_off = reaches_stack_end(wall, grid)
        stays = is_cut_off if tissue is None else basal_slice_stays(wall, tissue)
        if stays and is_cut_off:
            return run("none"), [_STACK_ENDS]
        if stays and from_mask:
            most_mm = _WITHIN_SLICE * grid.spacing[2]
            descent = BaseDescent(lattice, wall, _HELD * weight, most_mm=most_mm)
    return run("affine", descent), [_DESCENT_ASSUMED]
