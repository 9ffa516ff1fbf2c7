"""Tell the cines of a beating heart from the rest of an exam.

Perfusion, mapping, flow and real-time series also have many images a slice, and lie on the cines'
planes. ``io.protocol`` names what headers show. Here the pixels are asked: in a cine, borders move
through one beat while every tissue keeps its brightness.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import dask
import numpy as np
import xarray as xr

from cardiotrack.arrays import Floats
from cardiotrack.image.cycle import duration_ms
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.planning import UnusedSlice, same_protocol, series_name
from cardiotrack.io.study import LONGEST_GATED_MS

_FEW_PHASES = 8
_BLOCKS = 64  # Across the image, so about 5 mm each, in which noise averages out.

# After each limit stands the furthest value among 59 cine slices of six real studies.
_MOST_MEAN_CHANGE = 0.3  # 0.14
_MOST_PEAK_CHANGE = 0.8  # 0.71, from flow at the base.
_LEAST_MOTION = 0.15  # 0.11 beyond the apex, and 0.19 within the heart.
_LEAST_FIRST_HARMONIC = 0.25  # 0.44
_MOST_GREY = 0.6  # 0.13
_OTHER_CONTRAST = 0.13  # 0.04 within a stack.

_LONGEST_BEAT = 1.4  # Times the stated cycle, which is a mean.
_OWN_PLACE = 0.8  # Of a slice's thickness, from the nearest other one.
_SAME_STACK = np.cos(np.radians(8))


@dataclass(frozen=True, eq=False)
class _Changes:
    """How a slice's images differ over time. Brightness is a share of the slice's white."""

    mean_change: float
    """The range of the whole image's brightness, over its greatest."""
    peak_change: float
    """The same for the brightest block among those that change most: in a cine, blood."""
    motion: float
    """The range over time in the blocks that change most, beyond the whole image's fading."""
    first_harmonic: float
    """Their share of variance that comes once in the series."""
    contrast: Floats
    """Quantiles of brightness."""

    @classmethod
    def of(cls, piece: xr.DataArray) -> "_Changes":
        frames = piece.data.compute(scheduler=dask.get)[:, 0]
        size = max(1, min(max(frames.shape[1:]) // _BLOCKS, *frames.shape[1:]))
        rows, columns = (count // size for count in frames.shape[1:])
        tiles = frames[:, : rows * size, : columns * size].reshape(-1, rows, size, columns, size)
        sums = tiles.sum(axis=2, dtype=np.float32) @ np.ones(size, np.float32)
        blocks = np.nan_to_num(sums).reshape(len(frames), -1)
        blocks -= blocks.min()
        blocks /= np.percentile(blocks, 98) or 1
        ranges = np.ptp(blocks, axis=0)
        changing = blocks[:, ranges >= np.percentile(ranges, 98)]
        power = np.sum(abs(np.fft.rfft(changing, axis=0)[1:]) ** 2, axis=1)
        # After a trigger, the first images are brighter until the steady state is reached.
        steady = slice(len(frames) // 10, None)
        mean, peak = blocks[steady].mean(axis=1), changing[steady].max(axis=1)
        gains = (blocks.mean(axis=1, keepdims=True) + 1e-9) / (blocks.mean() + 1e-9)
        return cls(
            np.ptp(mean) / (mean.max() or 1),
            np.ptp(peak) / (peak.max() or 1),
            np.percentile(np.ptp(blocks / gains, axis=0), 99.5),
            power[0] / (power.sum() or 1),
            np.percentile(blocks, [25, 50, 70]),
        )

    @property
    def why_no_cine(self) -> str | None:
        if self.mean_change > _MOST_MEAN_CHANGE or self.peak_change > _MOST_PEAK_CHANGE:
            return "its brightness changes from image to image, as in perfusion and mapping"
        return "evenly grey, as phase images are" if self.contrast[0] > _MOST_GREY else None


def _is_gated(piece: xr.DataArray, changes: _Changes, least_phases: float) -> bool:
    """Whether trigger times and pixels both show one beat, in enough phases to follow it."""
    if (times := times_of(piece)) is None or len(piece) < least_phases:
        return False
    longest = min(LONGEST_GATED_MS, _LONGEST_BEAT * piece.attrs.get("cycle_ms", np.inf))
    return duration_ms(times) <= longest and changes.first_harmonic > _LEAST_FIRST_HARMONIC


def split_cines(
    slices: Sequence[xr.DataArray], named: Collection[str] = ()
) -> tuple[list[xr.DataArray], list[UnusedSlice]]:
    """The untagged slices that show a beating heart, each with its ``contrast``, and the others.

    The series that the user has ``named`` are taken on trust.
    """
    if not slices:
        return [], []
    changes = [_Changes.of(piece) for piece in slices]
    reasons = [one.why_no_cine for one in changes]
    beats = np.array([not one.why_no_cine and one.motion > _LEAST_MOTION for one in changes])
    least_phases = min(_FEW_PHASES, np.max(beats * list(map(len, slices))) / 2)
    gated = beats & [_is_gated(*pair, least_phases) for pair in zip(slices, changes, strict=True)]
    grids, alike = [grid_of(piece) for piece in slices], same_protocol(slices)
    normals = np.array([grid.normal for grid in grids])
    centres = np.array([grid.corners().mean(axis=0) for grid in grids])
    cines, unused = [], []
    for n, (piece, reason) in enumerate(zip(slices, reasons, strict=True)):
        gaps = abs((centres - centres[n]) @ normals[n]) / grids[n].spacing[2]
        is_parallel = abs(normals @ normals[n]) > _SAME_STACK
        # Only the others count, since noise alone can pass for motion in a still slice.
        is_parallel[n] = False
        shares_plane = is_parallel & (gaps < _OWN_PLACE)
        # Nothing need move beyond the apex, in a slice that extends a stack.
        extends_stack = np.sum(beats & alike[n] & is_parallel) > 1 and not beats[shares_plane].any()
        # A cine that has lost its trigger times is still like the others, and shows one beat.
        is_like_gated = gated[alike[n]].any() and not gated[shares_plane].any()
        is_like_gated &= extends_stack or changes[n].first_harmonic > _LEAST_FIRST_HARMONIC
        if not (reason or beats[n] or extends_stack):
            reason = "nothing in it moves"
        if not (reason or gated[n] or is_like_gated) and gated.any():
            reason = "not gated to one heartbeat, or in too few phases, unlike the study's cines"
        if reason and series_name(piece) not in named:
            unused.append(UnusedSlice(piece, reason))
        else:
            cines.append(piece.assign_attrs(contrast=changes[n].contrast))
    return cines, unused


def has_other_contrast(slices: Sequence[xr.DataArray], stack: Sequence[xr.DataArray]) -> list[bool]:
    """Whether each slice looks unlike most of the ``stack``, as the anatomy of a flow scan does."""
    if len(stack) < 3:
        return [False] * len(slices)
    usual = np.median([piece.attrs["contrast"] for piece in stack], axis=0)
    return [abs(piece.attrs["contrast"] - usual).mean() > _OTHER_CONTRAST for piece in slices]
