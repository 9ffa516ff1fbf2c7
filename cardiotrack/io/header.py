"""Judge and repair what a header says about space and time."""

from dataclasses import replace

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.io.recording import Recording
from cardiotrack.messages import InputError

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])

MM_PER_UNIT = {"m": 1000.0, "meter": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001, "micron": 0.001}
MS_PER_UNIT = {"s": 1000.0, "sec": 1000.0, "ms": 1.0, "msec": 1.0, "usec": 0.001}

EXACT_SKEW = 1e-5  # What single precision leaves of a right angle's cosine.
ROUNDED_SKEW = 0.03  # Directions rounded to two decimals. More than this is a real shear.
UNITLESS_MS = 150.0  # More than a frame, less than a systole, and more than 100 per cent.
FRAME_MS = (0.2, 1000.0)  # From ultrafast imaging to an ED/ES pair of a slow heart.


def squared_up(directions: Floats) -> Floats:
    """The orthonormal columns that are nearest to the given ones."""
    left, _, right = np.linalg.svd(directions, full_matrices=False)
    return left @ right


def with_sound_geometry(recording: Recording) -> Recording:
    """Repair nearly square axes and lengths in metres, and refuse axes that span no space."""
    recording = _with_plane_across_z(recording)
    affine, notes = np.array(recording.affine, dtype=float), []
    grid = recording.grid
    if not np.isfinite(affine).all() or grid.voxel_volume <= 1e-3 * grid.spacing.prod():
        raise InputError(f"{recording.name} has no usable voxel spacing or axes in its header.")
    skew = np.abs(grid.directions.T @ grid.directions - np.eye(3)).max()
    if EXACT_SKEW < skew <= ROUNDED_SKEW:
        affine[:3, :3] = squared_up(grid.directions) * grid.spacing
        notes.append("The header's directions were not quite orthonormal, and were repaired.")
    if (grid.spacing * grid.size)[:2].max() < 1:  # No heart fits in a view of one millimetre.
        in_metres = grid.spacing < 0.1  # The third axis of a 2-D view may hold a plain 1.
        affine[:3] *= np.append(np.where(in_metres, 1000, 1), 1000)
        notes.append("The header's spacing is in metres, and was converted to millimetres.")
    return replace(recording, affine=affine).noting(*notes)


def _with_plane_across_z(recording: Recording) -> Recording:
    """A single slice that is stored across x or y. Moving an axis of one voxel moves no data."""
    phases, z, y, x = recording.shape
    if z == 1 or (x == 1) == (y == 1):
        return recording
    columns = [1, 2, 0, 3] if x == 1 else [0, 2, 1, 3]
    return replace(recording, shape=(phases, 1, z, x * y), affine=recording.affine[:, columns])


def with_stated_axes(recording: Recording) -> Recording:
    """Trust a header's handedness, and oblique axes as patient directions.

    Axes along x, y and z are what converters write when they know no better.
    """
    oblique = np.abs(recording.grid.directions).max(axis=0).min() < 0.999
    return replace(recording, orientation="patient" if oblique else "handed")


def with_times(recording: Recording, time_ms: Floats) -> Recording:
    """Give the frames these times, unless they cannot be those of a beating heart."""
    steps = np.diff(time_ms)
    if len(time_ms) != recording.phases or not steps.size or np.all(steps == 1):
        return recording  # A step of 1 is the placeholder of most writers.
    if steps.min() > 0 and FRAME_MS[0] <= np.median(steps) < FRAME_MS[1]:
        return replace(recording, time_ms=np.asarray(time_ms, dtype=float))
    return recording


def with_unitless_times(recording: Recording, times: Floats) -> Recording:
    """Seconds and ms lie so far apart that at most one of them can give a heartbeat's frames."""
    for unit in ("s", "ms"):
        time_ms = times * MS_PER_UNIT[unit]
        timed = with_times(recording, time_ms)
        if timed is not recording and np.diff(time_ms).max() < UNITLESS_MS < np.ptp(time_ms):
            return timed.noting(
                f"The header's times have no unit. By their size they are in {unit}."
            )
    return recording
