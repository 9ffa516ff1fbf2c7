"""An MR study once ``mr.sorting`` has sorted it, and the grouping of its slices into stacks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats
from cardiotrack.image.sequence import grid_of, name_of
from cardiotrack.image.tags import (
    CLEAR_PEAK,
    FAINT_PEAK,
    THROUGH_PLANE_MM,
    resolves_depth,
    tag_waves,
)
from cardiotrack.io.planning import UnusedSlice, depths, last_acquired, parallel_groups, series_name
from cardiotrack.io.stack import stack_slices
from cardiotrack.io.study import SeriesRow, series_row
from cardiotrack.messages import InputError

_LEAST_VOLUME_SLICES = 8

_SAME_WAVE = 0.15  # Of the wave's length: a few bins of the spectrum.


@dataclass(frozen=True, eq=False)
class TaggedStack:
    """Parallel tagged slices that share one pattern: a stack of 3-D tagging, or a grid's slices."""

    sequence: xr.DataArray
    """The slices as one regular ``(phase, z, y, x)`` sequence."""
    slices: tuple[xr.DataArray, ...]
    """The slices as acquired, each with its own trigger times."""
    waves: Floats
    """``(direction, 3)``: each tag direction's LPS normal, scaled to tags per mm."""


@dataclass(frozen=True, eq=False)
class Views:
    """What each image of a study shows. Every slice is a sequence with one ``z``."""

    reference: xr.DataArray
    """The regular sequence whose grid and phases all outputs follow: the short-axis cine, else the
    tagged stack across the ventricle, which is then first in ``tagged``, else a long-axis view."""
    short_axis: tuple[xr.DataArray, ...] = ()
    """The short-axis cine as acquired, from base to apex."""
    long_axis: Mapping[str, xr.DataArray] = field(default_factory=dict)
    """Long-axis cines by name: ``2ch``, ``3ch``, ``4ch``."""
    tagged: tuple[TaggedStack, ...] = ()
    unused: tuple[UnusedSlice, ...] = ()
    notes: tuple[str, ...] = ()
    left_out: tuple[SeriesRow, ...] = ()
    """The study's series that hold no time series of magnitude images."""

    def __repr__(self) -> str:
        counts = {
            "short-axis slices": len(self.short_axis),
            "tagged stacks": len(self.tagged),
            "unused slices": len(self.unused),
        }
        parts = [*self.long_axis, *(f"{name}: {n}" for name, n in counts.items() if n)]
        return f"<Views of {len(self.reference)} phases: {', '.join(parts)}>"

    def table(self) -> list[SeriesRow]:
        """A row for each series and its use. ``series`` is the name that an override takes."""
        uses = [
            *((piece, "sa", "") for piece in self.short_axis),
            *((piece, name, "") for name, piece in self.long_axis.items()),
            *((piece, "tagged", "") for stack in self.tagged for piece in stack.slices),
            *((left.sequence, "unused", left.reason) for left in self.unused),
        ]
        return [*series_table(uses), *self.left_out]


def series_table(uses: Iterable[tuple[xr.DataArray, str, str]]) -> list[SeriesRow]:
    """Slices with their view and reason, gathered into a row for each series and use."""
    rows = defaultdict(list)
    for piece, view, reason in uses:
        rows[series_name(piece), view, reason].append(piece)
    return [
        series_row(name, first.attrs.get("description", ""), view, 1 + len(rest), len(first), why)
        for (name, view, why), (first, *rest) in rows.items()
    ]


def is_volume(stack: TaggedStack) -> bool:
    """Whether the slices are a stack of 3-D tagging, as opposed to separate 2-D ones."""
    grid = grid_of(stack.sequence)
    is_3d = len(stack.waves) == 1 or grid.spacing[2] <= THROUGH_PLANE_MM
    return is_3d and len(stack.waves) > 0 and grid.shape[0] >= _LEAST_VOLUME_SLICES


def waves_of(sequence: xr.DataArray, *, is_tagged: bool = False) -> Floats:
    """A sequence's tag directions. If the user says that it ``is_tagged``, it must have some."""
    peak = FAINT_PEAK if is_tagged else CLEAR_PEAK
    # Tags fade, but some protocols take their first frame before they are laid down.
    for frame in sequence[:2]:
        if len(waves := tag_waves(frame.values, grid_of(sequence), clear_peak=peak)):
            break
    if is_tagged and not len(waves):
        name = name_of(sequence)
        raise InputError(f"{name} was given as tagged, but shows no tags 3 to 16 mm apart.")
    return waves


def split_tagged(
    slices: Sequence[xr.DataArray], said_tagged: set[str]
) -> tuple[list[xr.DataArray], list[TaggedStack], list[UnusedSlice]]:
    """The cine slices, the tagged stacks from the largest down, and tagged slices' repeats."""
    cine: list[xr.DataArray] = []
    tagged, unused = [], []
    for group in parallel_groups(slices):
        patterns: list[tuple[Floats, list[xr.DataArray]]] = []
        for name, members in _by_series(group).items():
            waves = waves_of(_representative(members), is_tagged=name in said_tagged)
            if not len(waves):
                cine += members
            elif same := next((s for other, s in patterns if _alike(waves, other)), None):
                same += members
            else:
                patterns.append((waves, members))
        for waves, members in patterns:
            kept, repeated = last_acquired(members)
            stack = stack_slices(kept).assign_attrs(modality="tagged")
            tagged.append(TaggedStack(stack, tuple(kept), waves))
            unused += repeated
    return cine, sorted(tagged, key=lambda stack: -len(stack.slices)), unused


def _by_series(slices: Sequence[xr.DataArray]) -> dict[str, list[xr.DataArray]]:
    series = defaultdict(list)
    for piece in slices:
        series[series_name(piece)].append(piece)
    return series


def _representative(members: list[xr.DataArray]) -> xr.DataArray:
    """The middle slice, or all of them if they are thin enough to show tags that lie between."""
    kept, _ = last_acquired(members)
    step = np.ptp(depths(kept, grid_of(kept[0]).normal)) / max(len(kept) - 1, 1)
    return stack_slices(kept) if resolves_depth(len(kept), float(step)) else kept[len(kept) // 2]


def _alike(waves: Floats, others: Floats) -> bool:
    gaps = length(waves[:, np.newaxis] - np.vstack([others, -others])).min(axis=1)
    return len(waves) == len(others) and bool(np.all(gaps < _SAME_WAVE * length(waves)))
