"""Acquire a whole simulated study, one breath-hold after another."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.aha import VIEW_DEGREES
from cardiotrack.anatomy.contour import Contour, LabelMap
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError
from cardiotrack.progress import Progress, silent
from cardiotrack.simulate.heart import Heart, cycle_fractions, make_heart
from cardiotrack.simulate.mr.phantom import Phantom
from cardiotrack.simulate.mr.protocol import PROTOCOLS, SERIES, Stack, plan
from cardiotrack.simulate.mr.scanner import scan_slice
from cardiotrack.simulate.tissue import Anatomy

_BREATHING = np.array([0.35, 0.55, 1.0])  # The heart follows the diaphragm: mostly head to foot.


@dataclass(frozen=True, eq=False)
class SimulatedStudy:
    """A study and its truth. The truth is in the frame of the heart with no breath-hold shift."""

    study: Study
    heart: Heart
    names: tuple[str, ...]
    """For each of ``study.series``, which of ``SERIES`` it belongs to."""
    shifts: Floats
    """For each of ``study.series``, the true position less the one in its header."""
    contour: Contour
    """The true ED surfaces. Its labels are drawn on the short-axis slices as acquired."""
    positions: Points
    """The true endocardium at the short-axis cine's phases, ``(phase, vertex, 3)``."""
    epi_positions: Points

    def shift_of(self, piece: xr.DataArray) -> Floats:
        """The true shift of a slice of the study, also after it was written and read back."""
        grid = grid_of(piece)
        return next(
            shift
            for own, shift in zip(self.study.series, self.shifts, strict=True)
            if own.attrs["series_number"] == piece.attrs["series_number"]
            and grid_of(own).matches(grid)
        )

    def valve_points(self, view: str, times: Floats) -> Points:
        """Where a long-axis view shows the mitral hinges, ``(time, 2, 3)``, in its header's frame.

        The first hinge is the anterior, anteroseptal or lateral one. Times are shares of the cycle.
        """
        index = self.names.index(view)
        grid = grid_of(self.study.series[index])
        rings = (
            self.heart.trajectories(Anatomy(self.heart).mitral_ring(), times) - self.shifts[index]
        )
        turn = np.radians(VIEW_DEGREES[view][0])
        side = self.heart.axes @ [np.cos(turn), np.sin(turn), 0]
        hinges = []
        for ring in rings:
            height, following = grid.to_index(ring)[:, 2], np.roll(np.arange(len(ring)), -1)
            crosses = np.flatnonzero((height > 0) != (height[following] > 0))
            share = height[crosses] / (height[crosses] - height[following[crosses]])
            points = ring[crosses] + share[:, np.newaxis] * (ring[following] - ring)[crosses]
            hinges.append(points[[np.argmax(points @ side), np.argmin(points @ side)]])
        return np.array(hinges)


def simulate_mr(
    kind: str = "normal",
    *,
    seed: int = 0,
    size: str = "paper",
    series: Collection[str] = ("sa", "2ch", "3ch", "4ch", "tags3d"),
    phases: int | None = None,
    shift_mm: float = 2.5,
    scale: float = 1.0,
    progress: Progress = silent,
) -> SimulatedStudy:
    """Image ``make_heart(kind, seed=seed, scale=scale)`` with any of ``SERIES``.

    ``phases`` counts the short-axis cine's. Long-axis views have a fifth more, and tagging has its
    own frame time and stops before the cycle does. ``shift_mm`` is the standard deviation of the
    heart's head-to-foot position between breath-holds. 3-D tagging is navigated, and has no shift.
    """
    _check(size, series, shift_mm)
    protocol, heart = PROTOCOLS[size], make_heart(kind, seed=seed, scale=scale)
    cine_times = cycle_fractions(protocol.phases if phases is None else phases)
    anatomy = Anatomy(heart)
    phantom = Phantom(anatomy, protocol.pixel_mm, np.random.default_rng([seed, 3]))
    stacks = list(plan(anatomy, protocol, np.random.default_rng([seed, 4])))
    slices, names, shifts = [], [], []
    for number, stack in enumerate(stacks, start=1):
        progress("Simulating MR", (number - 1) / len(stacks))
        for index in range(stack.grid.shape[0] if stack.name in series else 0):
            # A stream for each slice, so that it is the same whichever other series are asked for.
            rng = np.random.default_rng([seed, 5, number, index])
            held = stack.name != "tags3d"
            shift = held * shift_mm * scale * _BREATHING * rng.standard_normal(3)
            cycle_ms = round(heart.cycle_ms * (1 + held * rng.uniform(-0.05, 0.05)))
            times, grid = _times(stack, cine_times), stack.slice(index)
            frames = scan_slice(phantom, _shifted(grid, shift), times, stack.tag_waves, rng)
            facts = {
                "description": stack.name,
                "series_number": number,
                "cycle_ms": float(cycle_ms),
            }
            slices.append(_as_sequence(frames, grid, times * cycle_ms, facts))
            names.append(stack.name)
            shifts.append(shift)
    short_axis_shifts = [shift for name, shift in zip(names, shifts, strict=True) if name == "sa"]
    labels = _drawn_labels(anatomy, stacks[0], short_axis_shifts) if "sa" in series else None
    return SimulatedStudy(
        Study(tuple(slices)),
        heart,
        tuple(names),
        np.array(shifts),
        Contour(heart.endo, heart.epi, labels, phase=0, septum=heart.septum),
        heart.trajectories(heart.endo, cine_times),
        heart.trajectories(heart.epi, cine_times),
    )


def _check(size: str, series: Collection[str], shift_mm: float) -> None:
    if size not in PROTOCOLS:
        raise InputError(f"There is no size {size!r}. Choose from {', '.join(PROTOCOLS)}.")
    if not series or not set(series) <= set(SERIES):
        raise InputError(f"Choose series from {', '.join(SERIES)}, not {', '.join(series)!r}.")
    if not 0 <= shift_mm <= 6:
        raise InputError(f"The breath-hold shift must lie between 0 and 6 mm, not {shift_mm}.")


def _times(stack: Stack, cine_times: Floats) -> Floats:
    """A series' phases as shares of the cycle."""
    if stack.name == "sa":
        return cine_times
    if stack.name in VIEW_DEGREES:
        count = round(1.2 * len(cine_times))
        return np.arange(count) / count
    return np.linspace(0.01, 0.82, max(2, round(0.75 * len(cine_times))))


def _shifted(grid: Grid, shift: Floats) -> Grid:
    return Grid.from_axes(grid.shape, grid.affine[:3, :3], grid.affine[:3, 3] + shift)


def _as_sequence(frames: Floats, grid: Grid, time_ms: Floats, facts: dict) -> xr.DataArray:
    return make_sequence(
        frames, grid.affine, time_ms=time_ms.round(2), orientation="patient", modality="mr", **facts
    )


def _drawn_labels(anatomy: Anatomy, stack: Stack, shifts: list[Floats]) -> LabelMap:
    """On the grid that reading the stack gives: its z follows the slices' normal, to the base."""
    masks = [anatomy.labels(_shifted(stack.slice(n), shift)) for n, shift in enumerate(shifts)]
    last = stack.slice(len(masks) - 1).affine[:3, 3]
    grid = Grid.from_axes(stack.grid.shape, stack.grid.affine[:3, :3] * [1, 1, -1], last)
    return replace(
        masks[0], values=np.concatenate([mask.values for mask in masks[::-1]]), grid=grid
    )
