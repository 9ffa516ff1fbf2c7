"""Spacing and frame times: believe the user's, and a header's only if a heart can have them.

What is not believed counts as unknown, so that the measures that need it are absent. A header is
judged by the picture's size when it is opened, and by the ventricle's once that is known.
"""

import json
from collections.abc import Sequence

import numpy as np
import xarray as xr

from cardiotrack.arrays import Floats, Points
from cardiotrack.image.cycle import covers_cycle
from cardiotrack.image.grid import Grid, thick_axis
from cardiotrack.image.sequence import grid_of, make_sequence, times_of, with_notes
from cardiotrack.messages import InputError

Spacing = float | Sequence[float]

WIDEST_VIEW_MM = 1000.0  # An MR scanner sees 600 mm at most, and a probe less.
RODENT_VIEW_MM = 80.0
MOST_SLICES = 30  # A stack has fewer, and a volume more.
SLICE_IN_PIXELS = 6.0  # As slices of 8 mm with pixels of 1.35 mm.
THICKEST_SLICE_IN_PIXELS = 25.0  # Mice are imaged with up to 20.

# The cavity's width at end-diastole.
HUMAN_WIDTH_MM = 90.0  # The most dilated.
HORSE_WIDTH_MM = 160.0  # More than a horse's, and less than ten times a newborn's.
ADULT_WIDTH_MM = 35.0  # The least.

FETAL_CYCLE_MS = 500.0  # 120 a minute.
SHORTEST_HUMAN_CYCLE_MS = 220.0
LONGEST_CYCLE_MS = 3000.0
REPETITION_MS = 10.0  # No cine sequence's repetition time is longer.
SLOWEST_FRAME_MS = 150.0  # Slower frames cannot follow a beat.

SUPPLY = "Supply it with"
"""Marks the notes that no longer hold once the user has done so."""


def with_units(
    sequence: xr.DataArray, spacing: Spacing | None, frame_ms: float | None
) -> xr.DataArray:
    """Apply what the user supplies, and note how to supply what is still unknown."""
    if spacing is not None:
        sequence = _with_spacing(_without_advice(sequence, "spacing"), spacing)
    if frame_ms is not None:
        sequence = _with_frame_time(_without_advice(sequence, "frame_ms"), frame_ms)
    notes = " ".join(sequence.attrs.get("notes", ()))
    if not sequence.attrs["spacing_known"] and f"{SUPPLY} `spacing`" not in notes:
        cause = "The input states no spacing, so positions are in pixels."
        sequence = with_notes(sequence, spacing_note(cause))
    if times_of(sequence) is None and f"{SUPPLY} `frame_ms`" not in notes:
        sequence = with_notes(sequence, time_note("The input states no usable frame time."))
    return sequence


def spacing_note(cause: str) -> str:
    return f"{cause} Volumes and lengths are left out. {SUPPLY} `spacing`, in mm."


def time_note(cause: str) -> str:
    return f"{cause} Times and rates are left out. {SUPPLY} `frame_ms`, in ms."


def _without_advice(sequence: xr.DataArray, option: str) -> xr.DataArray:
    notes = sequence.attrs.get("notes", ())
    return sequence.assign_attrs(notes=tuple(n for n in notes if f"{SUPPLY} `{option}`" not in n))


def _with_spacing(sequence: xr.DataArray, spacing: Spacing) -> xr.DataArray:
    grid = grid_of(sequence)
    given = np.atleast_1d(np.asarray(spacing, float))
    axes = 2 if grid.is_plane else 3
    if len(given) not in (1, axes, 3) or not np.all(np.isfinite(given) & (given > 0)):
        raise InputError(f"The spacing must be 1 or {axes} positive numbers in mm, not {spacing}.")
    sizes = grid.spacing
    is_oblong = sizes[:axes].max() > 1.01 * sizes[:axes].min()
    if len(given) == 1 and is_oblong and not sequence.attrs["spacing_known"]:
        raise InputError(f"The voxels' sides differ in length, so `spacing` needs {axes} numbers.")
    sizes[: max(axes, len(given))] = given
    respaced = _respaced(sequence, sizes).assign_attrs(spacing_known=True, spacing_supplied=True)
    respaced.attrs.pop("file_slice_mm", None)
    return with_notes(respaced, f"The spacing of {_listed(sizes[:axes])} was supplied by the user.")


def _respaced(sequence: xr.DataArray, sizes: Floats) -> xr.DataArray:
    """The header's affine stays in ``stated_affine``, since the file's own masks still use it."""
    grid = grid_of(sequence)
    affine = grid.affine @ np.diag([*(sizes / grid.spacing), 1])
    attrs = {"stated_affine": grid.affine, **sequence.attrs}
    return make_sequence(sequence.data, affine, time_ms=times_of(sequence), **attrs)


def _listed(sizes: Floats) -> str:
    return " x ".join(f"{size:.4g}" for size in sizes) + " mm"


def _with_frame_time(sequence: xr.DataArray, frame_ms: float) -> xr.DataArray:
    if not 0 < frame_ms < np.inf:
        raise InputError(f"The frame time must be a positive number of ms, not {frame_ms}.")
    counts = np.array(sequence.attrs.get("frame_numbers", range(sequence.sizes["phase"])))
    times = frame_ms * (counts - counts[0]) / (np.diff(counts).min() if len(counts) > 2 else 1)
    timed = sequence.assign_coords(time_ms=("phase", times)).assign_attrs(frame_ms_supplied=True)
    if (stated := times_of(sequence)) is not None:
        # R waves stay with their frames, and a whole cycle lasts as long as its frames do.
        stretch = times[-1] / np.ptp(stated)
        if "r_waves_ms" in timed.attrs:
            waves = (np.array(timed.attrs["r_waves_ms"]) - stated[0]) * stretch
            timed.attrs["r_waves_ms"] = tuple(waves.tolist())
        if "cycle_ms" in timed.attrs and covers_cycle(sequence):
            timed.attrs["cycle_ms"] *= float(stretch)
    return with_notes(timed, f"The frame time of {frame_ms:g} ms was supplied by the user.")


def with_credible_header(
    sequence: xr.DataArray, spacing: Spacing | None, *, is_dicom: bool
) -> xr.DataArray:
    """The sequence as read, less any spacing or frame time that no picture of a heart has."""
    grid, attrs = grid_of(sequence), sequence.attrs
    if not attrs.get("spacing_supplied"):
        if cause := _impossible_slices(grid):
            # With thin slices the stack would pass for a volume, which shows the long axis.
            x, y, z = grid.spacing
            sequence = _respaced(sequence, np.array([x, y, SLICE_IN_PIXELS * x]))
            sequence.attrs["file_slice_mm"] = z
        if cause := cause or (attrs["spacing_known"] and _impossible_pixels(grid, is_dicom)):
            sequence = with_notes(sequence, spacing_note(cause)).assign_attrs(spacing_known=False)
    if (times := times_of(sequence)) is None:
        return sequence
    step = np.ptp(times) / (len(times) - 1)
    pixel = grid.spacing[0] if spacing is None else np.ravel(spacing)[0]
    is_scaled = spacing is not None or sequence.attrs["spacing_known"]
    is_rodent = is_scaled and pixel * grid.size[0] < RODENT_VIEW_MM
    is_quick = step <= REPETITION_MS and step * len(times) < SHORTEST_HUMAN_CYCLE_MS
    is_slow = step > SLOWEST_FRAME_MS and step * len(times) > LONGEST_CYCLE_MS
    if not is_slow and (is_rodent or not is_quick):
        return sequence
    cause = f"The header's {len(times)} phases in {step * len(times):.0f} ms are no heartbeat."
    cause += " Its frame time may be the repetition time." * bool(is_quick)
    untimed = sequence.assign_coords(time_ms=("phase", np.full(len(times), np.nan)))
    untimed.attrs = {k: v for k, v in untimed.attrs.items() if k not in ("cycle_ms", "r_waves_ms")}
    return with_notes(untimed, time_note(cause))


def _impossible_slices(grid: Grid) -> str | None:
    """Slices that would make the stack too flat or too deep for its pixels."""
    *view, depth = grid.spacing * grid.size
    if not 1 < grid.shape[0] <= min(MOST_SLICES, min(grid.shape[1:]) / 4):
        return None
    is_flat = thick_axis(grid) is None and depth < min(view) / 4
    if not is_flat and grid.spacing[2] < THICKEST_SLICE_IN_PIXELS * grid.spacing[0]:
        return None
    return f"No stack of {grid.shape[0]} slices has voxels of {_listed(grid.spacing)}."


def _impossible_pixels(grid: Grid, is_dicom: bool) -> str | None:
    if (view := (grid.spacing * grid.size)[:2].max()) > WIDEST_VIEW_MM:
        return f"The header's spacing would make the picture {view / 1000:.1f} m wide."
    is_placed = grid.affine[:3, 3].any() or not np.allclose(np.abs(grid.directions), np.eye(3))
    if np.allclose(grid.spacing, 1) and not (is_placed or is_dicom):
        return "The header's spacing of 1, 1, 1 is what converters write when they know none."
    return None


def impossible_spacing(sequence: xr.DataArray, endo: Points, cycle_ms: float | None) -> str | None:
    """Why the header's spacing cannot be right, if it cannot, given the ventricle at ED.

    An adult's heart at a tenth of its size looks like a mouse's, but beats far more slowly.
    ``cycle_ms`` is the length of a whole cycle, where that is known.
    """
    if not sequence.attrs["spacing_known"] or sequence.attrs.get("spacing_supplied"):
        return None
    width, times = _width(endo), times_of(sequence)
    cause = f"The header's spacing would make the ventricle {width:.3g} mm wide"
    if width > (HUMAN_WIDTH_MM if np.allclose(grid_of(sequence).spacing, 1) else HORSE_WIDTH_MM):
        return f"{cause}."
    if cycle_ms is None and times is not None:
        cycle_ms = 3 * float(np.ptp(times))  # They hold systole at least, a third of the cycle.
    if width < HUMAN_WIDTH_MM / 10 and not (cycle_ms or np.inf) < FETAL_CYCLE_MS:
        return f"{cause}, and nothing shows that it beats as fast as a fetus's or a rodent's."
    return None


def _impossible_times(sequence: xr.DataArray, endo: Points, cycle_ms: float | None) -> str | None:
    """Why the header's frame time cannot be right, if it cannot, given a whole cycle's length."""
    if cycle_ms is None or sequence.attrs.get("frame_ms_supplied"):
        return None
    is_adult = sequence.attrs["spacing_known"] and _width(endo) > ADULT_WIDTH_MM
    if cycle_ms <= LONGEST_CYCLE_MS and not (is_adult and cycle_ms < SHORTEST_HUMAN_CYCLE_MS):
        return None
    return f"By the header's times this heart would beat {60_000 / cycle_ms:.0f} times a minute."


def _width(endo: Points) -> float:
    """The extent along the second principal axis, which every kind of contour shows."""
    centred = endo - endo.mean(axis=0)
    return float(np.ptp(centred @ np.linalg.svd(centred, full_matrices=False)[2][1]))


def with_credible_units(result: xr.Dataset, sequence: xr.DataArray) -> xr.Dataset:
    """The result, less any spacing or times that its ventricle's size and rate rule out."""
    attrs, times = result.attrs, times_of(result)
    endo, notes = result["positions"].values[attrs["ed_phase"]], json.loads(attrs["notes"])
    cycle_ms = None if np.isnan(attrs["cycle_ms"]) else attrs["cycle_ms"]
    if times is not None and attrs["full_cycle"]:
        cycle_ms = cycle_ms or np.diff(times).mean() * len(times)
    if cause := impossible_spacing(sequence, endo, cycle_ms):
        result, notes = result.assign_attrs(spacing_known=0), [*notes, spacing_note(cause)]
    if cause := _impossible_times(sequence, endo, cycle_ms):
        unknown = np.full(result.sizes["phase"], np.nan)
        result = result.assign_coords(time_ms=("phase", unknown)).assign_attrs(cycle_ms=np.nan)
        notes.append(time_note(cause))
    return result.assign_attrs(notes=json.dumps(notes))
