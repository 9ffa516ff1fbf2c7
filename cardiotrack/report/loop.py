"""The beating heart with its contours, for the report and the movie."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from cardiotrack.anatomy.pose import thick_axis
from cardiotrack.anatomy.volume import cavity_size
from cardiotrack.image.sequence import times_of
from cardiotrack.measures.timing import Clock
from cardiotrack.plots.cuts import SHORT_AXIS_DEPTHS, Cut, cut_images, cuts_of, to_grey
from cardiotrack.plots.drawing import Drawing
from cardiotrack.plots.overlays import contours_of, cut_drawing
from cardiotrack.result.dataset import image_grid_of

MOST_FRAMES = 40
"""More are thinned out, which keeps a report below 5 MB even if its images are pure noise."""
PLANE_PIXELS = 320
UNTIMED_LOOP_MS = 1000.0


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


def loop_of(result: xr.Dataset, sequence: xr.DataArray, *, most_frames: int = MOST_FRAMES) -> Loop:
    """Frames that always hold ED and ES, and last as long as the recording did."""
    ed, es = int(result.attrs["ed_phase"]), int(cavity_size(result["positions"].values).argmin())
    count = result.sizes["phase"]
    spread = np.linspace(0, count - 1, min(count, most_frames - 2)).round().astype(int)
    phases = sorted({ed, es, *spread.tolist()})
    cuts, tracks, times = _telling_cuts(result), contours_of(result), times_of(result)
    is_echo = result.attrs["modality"] == "echo"
    greys = to_grey(cut_images(sequence.isel(phase=phases), cuts, sector_only=is_echo))
    durations = np.diff(phases, append=phases[0] + count) * _phase_ms(result)
    frames = {}
    for phase, duration, images in zip(phases, durations, greys.swapaxes(0, 1), strict=True):
        caption = f"Phase {phase}" + ("" if times is None else f", {times[phase]:.0f} ms")
        caption += {es: ", end-systole", ed: ", end-diastole"}.get(phase, "")
        contours = {name: track[phase] for name, track in tracks.items()}
        drawings = [cut_drawing(*pair, contours) for pair in zip(cuts, images, strict=True)]
        frames[phase] = Frame(phase, caption, float(duration), drawings)
    return Loop(frames, frames[ed], frames[es])


def _telling_cuts(result: xr.Dataset) -> list[Cut]:
    """A stack shows little along its long axis, so it gets three short-axis levels instead."""
    grid = image_grid_of(result)
    if grid.is_plane:
        return cuts_of(result, pixels=PLANE_PIXELS)
    if thick_axis(grid) is None:
        return cuts_of(result)
    four_chamber, _, _, *short_axis = cuts_of(result, levels=list(SHORT_AXIS_DEPTHS))
    return [*short_axis, four_chamber]


def _phase_ms(result: xr.Dataset) -> float:
    clock = Clock.of(result)
    if clock.time_ms is None:
        return UNTIMED_LOOP_MS / clock.phase_count
    return float(np.diff(clock.time_ms).mean())
