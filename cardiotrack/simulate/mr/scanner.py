"""Image one slice of the phantom through the cycle."""

import numpy as np
from scipy.ndimage import gaussian_filter

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.simulate.mr.phantom import Phantom

_TAG_FADING_MS = 850.0  # The T1 of myocardium at 1.5 T.
_BLOOD_MIXING_MS = 25.0
_SAMPLE_MM = 2.2  # The distance between the samples that are averaged across a slice.
_CINE_NOISE, _TAGGED_NOISE = 0.022, 0.035
_BLOOD_LEVEL = 400


def scan_slice(
    phantom: Phantom, grid: Grid, times: Floats, tag_waves: Floats, rng: np.random.Generator
) -> Array:
    """Magnitude images ``(phase, 1, y, x)`` of the tissue on ``grid``, at shares of the cycle."""
    heart = phantom.anatomy.heart
    centres = grid.centres().reshape(-1, 3).astype(np.float32)
    moving = phantom.reaches(centres)
    count = max(1, round(grid.spacing[2] / heart.scale / _SAMPLE_MM))
    depths = ((np.arange(count) + 0.5) / count - 0.5)[:, np.newaxis, np.newaxis]
    points = (centres[moving] + depths * grid.affine[:3, 2]).reshape(-1, 3).astype(np.float32)
    chest = phantom.chest(centres)
    tagged = len(tag_waves) > 0
    frames = np.empty((len(times), len(centres)), np.float32)
    for frame, time in zip(frames, times, strict=True):
        ed_points = heart.move_back(points, time)
        cover, solid, blood = phantom.heart(points, ed_points, time)
        if tagged:
            age = time * heart.cycle_ms
            frame[:] = _gradient_echo(chest) * _tags(centres, tag_waves, age)
            lines = _tags(ed_points, tag_waves, age)
            mixed = _mean_tag(tag_waves, age)
            in_blood = mixed + (lines - mixed) * np.exp(-age / _BLOOD_MIXING_MS)
            signal = (
                _gradient_echo(solid / (1.001 - blood)) * (1 - blood) * lines + blood * in_blood
            )
        else:
            frame[:] = chest
            signal = solid + blood * _flow_pattern(points, time, heart.scale)
        through_slice = np.stack([cover, cover * signal]).reshape(2, count, -1).mean(axis=1)
        frame[moving] = (1 - through_slice[0]) * frame[moving] + through_slice[1]
    frames *= _coil_sensitivity(centres - heart.centre.astype(np.float32), heart.scale)
    blurred = gaussian_filter(frames.reshape(-1, *grid.shape), (0, 0, 0.5, 0.5))
    noise = rng.standard_normal((2, *blurred.shape), np.float32)
    noise *= _TAGGED_NOISE if tagged else _CINE_NOISE
    return np.rint(_BLOOD_LEVEL * np.hypot(blurred + noise[0], noise[1])).astype(np.uint16)


def _gradient_echo(cine_signal: Floats) -> Floats:
    """Tagging is read with a sequence in which solid tissues look more alike than in cine."""
    return 0.8 * np.tanh(3 * cine_signal)


def _tags(ed_points: Points, waves: Floats, age_ms: float) -> Floats:
    """Saturated planes that were laid down at ED, and fade as the magnetisation recovers."""
    across = np.sin(np.pi * waves.astype(np.float32) @ ed_points.T) ** 2
    # Stripes are sinusoidal, and a grid has narrower lines so that it leaves enough signal.
    kept = np.prod(1 - across if len(waves) == 1 else 1 - across * across, axis=0)
    return 1 - (1 - kept) * float(np.exp(-age_ms / _TAG_FADING_MS))


def _mean_tag(waves: Floats, age_ms: float) -> float:
    kept = 1 / 2 if len(waves) == 1 else (5 / 8) ** 2
    return float(1 - (1 - kept) * np.exp(-age_ms / _TAG_FADING_MS))


def _flow_pattern(points: Points, time: float, scale: float) -> Floats:
    """Flow makes blood's signal swirl by a few per cent, unrelated to the wall's motion."""
    x, y, z = points.T / (5 * scale)
    turn = float(2 * np.pi * time)
    return 0.96 + 0.05 * np.sin(x + 0.6 * z + 3 * turn) * np.sin(y - 0.8 * z - 2 * turn)


def _coil_sensitivity(offsets: Points, scale: float) -> Floats:
    """The signal falls with the distance from a coil on the front of the chest."""
    return 1 - 0.3 * np.tanh(offsets[:, 1] / (110 * scale))
