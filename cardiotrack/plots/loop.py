"""The beating heart with its contours, for the report and the movie."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.anatomy.slices import thick_axis
from cardiotrack.arrays import Array
from cardiotrack.image.sequence import times_of
from cardiotrack.measures.ventricle import CycleTiming
from cardiotrack.plots.cuts import SHORT_AXIS_DEPTHS, Cut, cuts_of, images_of, to_grey
from cardiotrack.plots.drawing import Drawing
from cardiotrack.plots.overlays import contours_of, cut_drawing
from cardiotrack.result.dataset import image_grid_of

MOST_FRAMES = 32
"""More are thinned out, which keeps a report below 5 MB even if its images are pure noise."""
PLANE_PIXELS = 320
LEVELS_BESIDE_VIEWS = {1: ("basal", "mid", "apical"), 2: ("basal", "mid"), 3: ("mid",)}
UNTIMED_LOOP_MS = 1000.0

LongAxisViews = Mapping[str, xr.DataArray]
"""An MR study's long-axis cines as acquired, by view."""


@dataclass(frozen=True, eq=False)
class Frame:
    phase: int
    caption: str
    duration_ms: float
    cuts: list[Drawing]


@dataclass(frozen=True, eq=False)
class Loop:
    frames: Mapping[int, Frame]
    """By phase, in order."""
    ed: Frame
    es: Frame


def loop_of(
    result: xr.Dataset,
    sequence: xr.DataArray,
    long_axis: LongAxisViews | None = None,
    *,
    most_frames: int = MOST_FRAMES,
) -> Loop:
    """Frames that always hold ED and ES, and last as long as the recording did."""
    ed, es = int(result.attrs["ed_phase"]), int(cavity_size(result["positions"].values).argmin())
    count = result.sizes["phase"]
    spread = np.linspace(0, count - 1, min(count, most_frames - 2)).round().astype(int)
    phases = sorted({ed, es, *spread.tolist()})
    tracks, times = contours_of(result), times_of(result)
    cuts, greys = _pictures(result, sequence, long_axis or {}, phases)
    durations = np.diff(phases, append=phases[0] + count) * _phase_ms(result)
    frames = {}
    for phase, duration, images in zip(phases, durations, greys.swapaxes(0, 1), strict=True):
        caption = f"Phase {phase}" + ("" if times is None else f", {times[phase]:.0f} ms")
        caption += {es: ", end-systole", ed: ", end-diastole"}.get(phase, "")
        contours = {name: track[phase] for name, track in tracks.items()}
        drawings = [cut_drawing(*pair, contours) for pair in zip(cuts, images, strict=True)]
        frames[phase] = Frame(phase, caption, float(duration), drawings)
    return Loop(frames, frames[ed], frames[es])


def _pictures(
    result: xr.Dataset, sequence: xr.DataArray, long_axis: LongAxisViews, phases: list[int]
) -> tuple[list[Cut], Array]:
    """Up to four cuts and their ``(cut, phase, row, column)`` images, acquired ones by choice."""
    grid = image_grid_of(result)
    if grid.is_plane:
        # The sector is told from burnt-in text by what moves, which takes all the phases.
        cuts = cuts_of(result, pixels=PLANE_PIXELS)
        return cuts, to_grey(images_of(result, sequence, cuts)[:, phases])
    acquired = []
    if long_axis:
        from cardiotrack.plots.mr_slices import long_axis_slices

        acquired = long_axis_slices(long_axis, result)
        cuts = cuts_of(result, levels=LEVELS_BESIDE_VIEWS[len(acquired)])[3:]
    elif thick_axis(grid) is None:
        cuts = cuts_of(result)
    else:
        # A stack shows little along its long axis, so it gets more short-axis levels instead.
        along, _, _, *cuts = cuts_of(result, levels=list(SHORT_AXIS_DEPTHS))
        cuts.append(replace(along, name=f"{along.name}, reformatted"))
    greys = to_grey(images_of(result, sequence.isel(phase=phases), cuts))
    others = [to_grey(view.images[phases]) for view in acquired]
    return [*cuts, *(view.cut for view in acquired)], np.stack([*greys, *others])


def _phase_ms(result: xr.Dataset) -> float:
    clock = CycleTiming.of(result)
    if clock.time_ms is None:
        return UNTIMED_LOOP_MS / clock.phase_count
    return float(np.diff(clock.time_ms).mean())
