"""An MR study once ``mr.sorting`` has sorted it, and the grouping of its slices into stacks."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Floats
from cardiotrack.image.sequence import grid_of
from cardiotrack.image.tags import (
    CLEAR_PEAK,
    FAINT_PEAK,
    THROUGH_PLANE_MM,
    resolves_depth,
    tag_waves,
)
from cardiotrack.io.stack import SAME_HEIGHT, parallel_groups, stack_slices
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
class UnusedSlice:
    """A slice that tracking leaves out."""

    sequence: xr.DataArray
    reason: str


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

    def __repr__(self) -> str:
        counts = {
            "short-axis slices": len(self.short_axis),
            "tagged stacks": len(self.tagged),
            "unused slices": len(self.unused),
        }
        parts = [*self.long_axis, *(f"{name}: {n}" for name, n in counts.items() if n)]
        return f"<Views of {len(self.reference)} phases: {', '.join(parts)}>"

    def table(self) -> list[dict[str, str | int]]:
        """A row for each series and its use. ``series`` is the name that an override takes."""
        uses = [
            *((piece, "sa", "") for piece in self.short_axis),
            *((piece, name, "") for name, piece in self.long_axis.items()),
            *((piece, "tagged", "") for stack in self.tagged for piece in stack.slices),
            *((left.sequence, "unused", left.reason) for left in self.unused),
        ]
        rows: dict[tuple[str, str, str], list[xr.DataArray]] = {}
        for piece, view, reason in uses:
            rows.setdefault((series_name(piece), view, reason), []).append(piece)
        return [
            {
                "series": name,
                "description": pieces[0].attrs.get("description", ""),
                "view": view,
                "slices": len(pieces),
                "phases": pieces[0].sizes["phase"],
                "reason": reason,
            }
            for (name, view, reason), pieces in rows.items()
        ]


def is_volume(stack: TaggedStack) -> bool:
    """Whether the slices are a stack of 3-D tagging, as opposed to separate 2-D ones."""
    grid = grid_of(stack.sequence)
    is_3d = len(stack.waves) == 1 or grid.spacing[2] <= THROUGH_PLANE_MM
    return is_3d and len(stack.waves) > 0 and grid.shape[0] >= _LEAST_VOLUME_SLICES


def series_name(piece: xr.DataArray) -> str:
    """The series number, or the name that sorting gave to a series without one."""
    return str(piece.attrs.get("series_number", piece.attrs.get("series_name", "")))


def depths(slices: Sequence[xr.DataArray], direction: Floats) -> Floats:
    """How far along ``direction`` each slice's centre lies."""
    return np.array([grid_of(piece).corners().mean(axis=0) @ direction for piece in slices])


def ordered_along(slices: Sequence[xr.DataArray], direction: Floats) -> list[xr.DataArray]:
    return [slices[index] for index in np.argsort(depths(slices, direction), kind="stable")]


def without_repeats(
    slices: Sequence[xr.DataArray], *, prefer: Collection[str] = ()
) -> tuple[list[xr.DataArray], list[UnusedSlice]]:
    """One slice a position, in order. An operator repeats a bad slice, so the last one stays."""
    grid = grid_of(slices[0])
    along = depths(slices, grid.normal)
    order = np.argsort(along, kind="stable")
    breaks = 1 + np.flatnonzero(np.diff(along[order]) > SAME_HEIGHT * grid.spacing[2])
    kept, repeated = [], []
    for place in np.split(order, breaks):
        *earlier, last = sorted(
            (slices[index] for index in place),
            key=lambda s: (series_name(s) in prefer, s.attrs.get("series_number", 0)),
        )
        kept.append(last)
        repeated += [
            UnusedSlice(piece, f"repeated by series {series_name(last)}") for piece in earlier
        ]
    return kept, repeated


def waves_of(sequence: xr.DataArray, *, is_tagged: bool = False) -> Floats:
    """A sequence's tag directions. If the user says that it ``is_tagged``, it must have some."""
    peak = FAINT_PEAK if is_tagged else CLEAR_PEAK
    # Tags fade, but some protocols take their first frame before they are laid down.
    for frame in sequence.data[:2]:
        if len(waves := tag_waves(frame.compute(), grid_of(sequence), clear_peak=peak)):
            break
    if is_tagged and not len(waves):
        name = sequence.attrs.get("source", "The sequence")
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
            kept, repeated = without_repeats(members)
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
    kept, _ = without_repeats(members)
    step = np.ptp(depths(kept, grid_of(kept[0]).normal)) / max(len(kept) - 1, 1)
    return stack_slices(kept) if resolves_depth(len(kept), float(step)) else kept[len(kept) // 2]


def _alike(waves: Floats, others: Floats) -> bool:
    gaps = length(waves[:, np.newaxis] - np.vstack([others, -others])).min(axis=1)
    return len(waves) == len(others) and bool(np.all(gaps < _SAME_WAVE * length(waves)))
