"""Decide which motion a study's images can show, and track that."""

from dataclasses import replace

import numpy as np

from cardiotrack.image.grid import Grid
from cardiotrack.mr.tracking.basal_slice import atrium_enters, reaches_stack_end, share_of_descent
from cardiotrack.mr.tracking.images import TrackedImage, shows_long_axis
from cardiotrack.mr.tracking.priors import BaseDescent, Constraint, valve_constraint
from cardiotrack.mr.tracking.settings import Settings
from cardiotrack.mr.tracking.tracker import Track, Tracker, lattice_for
from cardiotrack.mr.tracking.wall import Wall
from cardiotrack.mr.valve import Valve
from cardiotrack.progress import Progress
from cardiotrack.registration.levels import ThroughPlane

_STARTS_AT = 0.4  # Of the whole analysis.
_HELD = 10.0  # How much more a descent weighs once the basal slice has bounded it.

_STACK_ENDS = (
    "The stack ends inside the ventricle, so the wall was followed within its slices. Volumes are "
    "those of the imaged part, and points do not move along the long axis."
)
_DESCENT_ASSUMED = (
    "Short-axis slices hardly show motion along the long axis. It rests mostly on the usual "
    "proportion between shortening and contraction."
)


def _trial(
    image: TrackedImage, wall: Wall, lattice: Grid, settings: Settings, ed_phase: int
) -> Track:
    """The motion within the slices from ED to the phase that is least like it."""
    values = image.frames[:, image.weights > 0]
    phases = [ed_phase, int((values - values[ed_phase]).var(axis=1).argmax())]
    pair = replace(image, frames=image.frames[phases], present=image.present[phases])
    return Tracker([pair], wall, lattice, settings, "none").track(0, full_cycle=False)


def track_wall(
    images: list[TrackedImage],
    wall: Wall,
    valve: Valve | None,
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

    weight, share = settings.descent_weight / wall.scale**2, 1.0
    is_cut_off = reaches_stack_end(wall, grid)
    if not images[0].tagged and not grid.is_plane and (from_mask or is_cut_off):
        trial = run("none") if count == 2 else _trial(images[0], wall, lattice, settings, ed_phase)
        if not atrium_enters(wall, trial.deformation, grid):
            if is_cut_off:
                return trial if count == 2 else run("none"), [_STACK_ENDS]
            usual = BaseDescent(lattice, wall, weight)
            most = max(usual.descents_mm(one).max() for one in trial.deformation.coefficients)
            weight, share = _HELD * weight, share_of_descent(most, grid)
    return run("affine", BaseDescent(lattice, wall, weight, share=share)), [_DESCENT_ASSUMED]
