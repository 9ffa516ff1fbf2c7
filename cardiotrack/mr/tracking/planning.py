"""Decide which motion a study's images can show, and track that."""

import numpy as np

from cardiotrack.mr.tracking.basal_slice import atrium_enters, reaches_stack_end
from cardiotrack.mr.tracking.images import TrackedImage, shows_long_axis
from cardiotrack.mr.tracking.priors import valve_constraint
from cardiotrack.mr.tracking.settings import Settings
from cardiotrack.mr.tracking.tracker import Track, Tracker, lattice_for
from cardiotrack.mr.tracking.wall import Wall
from cardiotrack.mr.valve import Valve
from cardiotrack.progress import Progress
from cardiotrack.registration.levels import ThroughPlane

_STARTS_AT = 0.4  # Of the whole analysis.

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
    settings: Settings,
    *,
    ed_phase: int,
    full_cycle: bool,
    progress: Progress,
) -> tuple[Tracker, Track, list[str]]:
    """The tracker, its track, and notes on what had to be assumed."""
    grid = images[0].grid
    lattice = lattice_for(wall, grid, settings)
    constraints = []
    if valve is not None and settings.valve_weight:
        constraints.append(valve_constraint(lattice, valve, settings.valve_weight / wall.scale**2))

    def run(through_plane: ThroughPlane) -> tuple[Tracker, Track]:
        tracker = Tracker(
            images, wall, lattice, settings, through_plane=through_plane, constraints=constraints
        )
        shares = iter(np.linspace(_STARTS_AT, 1, tracker.phase_count + 1))
        return tracker, tracker.track(
            ed_phase,
            full_cycle=full_cycle,
            on_phase=lambda: progress("Tracking the wall", float(next(shares))),
        )

    if lattice.is_plane:
        return *run("none"), []
    if shows_long_axis(images, wall) or not settings.descent_weight:
        return *run("free"), []
    if not grid.is_plane and reaches_stack_end(wall, grid):
        tracker, track = run("none")
        if not atrium_enters(wall, track.deformation, grid):
            return tracker, track, [_STACK_ENDS]
    return *run("affine"), [_DESCENT_ASSUMED]
