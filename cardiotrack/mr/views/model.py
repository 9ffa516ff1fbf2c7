"""A study once it is sorted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import xarray as xr

from cardiotrack.arrays import Floats


@dataclass(frozen=True, eq=False)
class Tagged:
    """Parallel tagged slices that share one pattern: a stack of 3-D tagging, or a grid's slices."""

    sequence: xr.DataArray
    """The slices as one regular ``(phase, z, y, x)`` sequence."""
    slices: tuple[xr.DataArray, ...]
    """The slices as acquired, each with its own trigger times."""
    waves: Floats
    """``(direction, 3)``: each tag direction's LPS normal, scaled to tags per mm."""


@dataclass(frozen=True, eq=False)
class Unused:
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
    tagged: tuple[Tagged, ...] = ()
    unused: tuple[Unused, ...] = ()
    notes: tuple[str, ...] = ()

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


def series_name(piece: xr.DataArray) -> str:
    """The series number, or the name that sorting gave to a series without one."""
    return str(piece.attrs.get("series_number", piece.attrs.get("series_name", "")))
