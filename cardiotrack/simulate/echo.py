"""Simulated apical echo of a heart whose motion is known."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.anatomy.contour import SURFACE, Contour
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.progress import Progress, silent
from cardiotrack.simulate.heart import (
    KINDS,
    Heart,
    SimulatedPatient,
    choose,
    cycle_fractions,
    make_heart,
)
from cardiotrack.simulate.tissue import HeartAnatomy
from cardiotrack.simulate.ultrasound import AcousticWindow, Probe, Scatterers


@dataclass(frozen=True)
class _EchoSettings:
    counts: tuple[int, int, int]
    """Voxels across the fan, through it and in depth."""
    spacing_mm: tuple[float, float, float]
    beam_degrees: float
    pulse_mm: float
    wavelength_mm: float


# The small scanner is the paper's at a lower frequency, so its speckle is as large in voxels.
_SCANNERS = {
    "paper": _EchoSettings((160, 144, 208), (1.0, 1.0, 0.7), 0.85, 0.55, 0.62),
    "small": _EchoSettings((72, 64, 80), (2.0, 2.0, 1.8), 1.7, 1.3, 1.46),
    "plane": _EchoSettings((384, 1, 320), (0.46, 0.46, 0.46), 0.55, 0.4, 0.5),
}
_FOUR_CHAMBER_DEGREES = VIEW_DEGREES["4ch"][0]


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedEcho(SimulatedPatient):
    """A full cycle from ED, with its truth. A plane has apical curves in place of surfaces."""

    sequence: xr.DataArray
    dropout: Floats
    """The share of each vertex's echo that the shadow takes, averaged over the cycle."""


def simulate_echo(
    kind: str = "normal",
    *,
    seed: int = 0,
    window: str = "good",
    size: str = "paper",
    phases: int = 20,
    scale: float = 1.0,
    traits: Collection[str] = (),
    progress: Progress = silent,
) -> SimulatedEcho:
    """Simulate one heartbeat of apical echo, whose true motion is known.

    Parameters
    ----------
    kind, seed, scale, traits
        The heart, as in ``make_heart``. ``scale`` also shrinks the voxels and the wavelength.
    window
        The acoustic window: "good" or "poor".
    size
        "paper" (160 x 144 x 208 voxels), "small" (72 x 64 x 80) or "plane" (a 2-D four-chamber).
    phases
        Frames in the heartbeat, from 2 to 200.
    progress
        Called with the step's name and the fraction done.

    Examples
    --------
    >>> simulate_echo("dilated", seed=3, size="plane", phases=4)
    SimulatedEcho(Heart('dilated', seed=3, scale=1), 4 phases)
    """
    times = cycle_fractions(phases)
    heart = make_heart(kind, seed=seed, scale=scale, traits=traits)
    rng = np.random.default_rng([seed, 2])
    probe = _probe(choose("size", size, _SCANNERS), scale)
    heart = _under_probe(heart, rng, in_plane=probe.grid.is_plane)
    anatomy = HeartAnatomy(heart)
    acoustics = AcousticWindow(window, heart, probe, rng)
    scatterers = Scatterers(anatomy, probe, rng)
    frames: Array = np.empty((phases, *probe.grid.shape), np.uint8)
    for phase, time in enumerate(times):
        progress("Simulating echo", phase / phases)
        frames[phase] = acoustics.picture(scatterers.echo(time), rng)
    sequence = make_sequence(
        frames,
        probe.grid.affine,
        time_ms=times * heart.cycle_ms,
        orientation="handed",
        spacing_supplied=True,
        modality="echo",
        cycle_ms=heart.cycle_ms,
        full_cycle=True,
        view="4ch" if probe.grid.is_plane else None,
        description=f"Simulated {kind} heart, {window} window",
    )
    if probe.grid.is_plane:
        endo, epi = _apical_curves(heart, 0.0, times), _apical_curves(heart, 1.0, times)
    else:
        endo, epi = heart.trajectories(heart.endo, times), heart.trajectories(heart.epi, times)
    contour = Contour(endo[0], epi[0], anatomy.labels(probe.grid), phase=0, septum=heart.septum)
    dropout = (1 - acoustics.transmission(endo)).mean(axis=0)
    return SimulatedEcho(heart, contour, endo, epi, sequence, dropout)


def _probe(scanner: _EchoSettings, scale: float) -> Probe:
    """A probe at the origin that looks along z."""
    counts, spacing = np.array(scanner.counts), scale * np.array(scanner.spacing_mm)
    first, (across, through, deep) = -spacing * (counts - 1) / 2 * [1, 1, 0], scanner.counts
    if through == 1:
        steps = np.diag(spacing)[:, [0, 2, 1]] * [1, 1, -1]
        grid, elevation, behind = Grid.from_axes((1, deep, across), steps, first), 0.0, 12.0
    else:
        grid = Grid.from_axes((deep, through, across), np.diag(spacing), first)
        elevation, behind = np.radians(35), 16.0
    return Probe(
        grid,
        origin=np.array([0, 0, -behind * scale]),
        face_mm=(behind + 1) * scale,
        depth_mm=(deep - 1) * spacing[2] - 2 * scale,
        half_angles=(np.radians(38), elevation),
        beam_width=np.radians(scanner.beam_degrees),
        pulse_mm=scanner.pulse_mm * scale,
        wavelength_mm=scanner.wavelength_mm * scale,
    )


def _under_probe(heart: Heart, rng: np.random.Generator, *, in_plane: bool) -> Heart:
    """Lay the heart with its apex under the probe and its four-chamber plane near y = 0."""
    roll, pitch = rng.normal(0, np.radians([8, 3])) * (not in_plane)
    yaw = rng.normal(np.radians(3), np.radians(3))
    turn = np.radians(_FOUR_CHAMBER_DEGREES) + roll
    base = np.array(
        [np.sin(yaw), np.sin(pitch), np.sqrt(1 - np.sin(yaw) ** 2 - np.sin(pitch) ** 2)]
    )
    right = np.cross([0, 1, 0], base) / np.hypot(base[0], base[2])
    lateral = np.cos(turn) * right + np.sin(turn) * np.cross(base, right)
    axes = np.column_stack([lateral, np.cross(lateral, base), base])
    apex = np.array([rng.normal(0, 2), rng.normal(0, 2) * (not in_plane), rng.uniform(10, 15)])
    turned = replace(heart, axes=axes)
    return replace(turned, centre=turned.centre + heart.scale * apex - turned.epi[SURFACE.apex])


def _apical_curves(heart: Heart, depth: float, times: Floats) -> Points:
    """Where the wall crosses the plane y = 0. Tissue moves through it as the heart twists."""
    septal, lateral = (
        heart.shape.meridian(np.radians(_FOUR_CHAMBER_DEGREES + turn), depth) for turn in (180, 0)
    )
    ed = heart.unit_to_lps(np.hstack([septal[:, :0:-1], lateral]))
    curves = []
    for time in times:
        unit = heart.lps_to_unit(ed)
        for _ in range(4):  # Slide along the wall until the moved point is in the plane.
            in_plane = heart.move(heart.unit_to_lps(unit), time) * [1, 0, 1]
            slid = heart.lps_to_unit(heart.move_back(in_plane, time))
            slid[2, [0, -1]] = unit[2, [0, -1]]
            unit = heart.shape.onto_wall(slid, depth)
        curves.append(heart.move(heart.unit_to_lps(unit), time) * [1, 0, 1])
    return np.stack(curves)


def cohort(count: int, *, first_seed: int = 0) -> list[dict[str, Any]]:
    """Keywords of ``simulate_echo`` for patients of every kind in turn, a third with poor windows.

    >>> cohort(2, first_seed=1)[1]
    {'kind': 'hypertrophic', 'seed': 2, 'window': 'poor'}
    """
    return [
        {
            "kind": KINDS[seed % len(KINDS)],
            "seed": seed,
            "window": "poor" if seed % 3 == 2 else "good",
        }
        for seed in range(first_seed, first_seed + count)
    ]
