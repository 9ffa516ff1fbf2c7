"""Choose the slices that lie across the ventricle."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cardiotrack.image.sequence import grid_of
from cardiotrack.io.stack import parallel_groups, stack_slices
from cardiotrack.messages import InputError
from cardiotrack.mr.views.bearings import USUAL_BASE, Bearings, short_axis_bearings, sight
from cardiotrack.mr.views.grouping import without_repeats
from cardiotrack.mr.views.model import Tagged, Unused, series_name

_STACK = 3  # Fewer parallel slices than this may as well be a repeated long-axis view.
_USUAL, _POSSIBLE = 0.7, 0.5  # Cosines between a slice's normal and the usual long axis.
_SAME_PROTOCOL = 1.5  # The factor by which phase counts and pixel sizes differ within one stack.


@dataclass(frozen=True, eq=False)
class ShortAxis:
    """Parallel cine slices or a tagged stack, and the rest of its orientation's slices."""

    slices: Sequence[xr.DataArray]
    unused: Sequence[Unused] = ()
    tagged: Tagged | None = None

    @property
    def squareness(self) -> float:
        return float(abs(grid_of(self.slices[0]).normal @ USUAL_BASE))

    @property
    def is_stack(self) -> bool:
        return len(self.slices) >= _STACK

    def holds(self, piece: xr.DataArray) -> bool:
        return any(piece is own for own in [*self.slices, *(u.sequence for u in self.unused)])

    def stacked(self) -> xr.DataArray:
        return (
            self.tagged.sequence
            if self.tagged
            else stack_slices(self.slices).assign_attrs(view="sa")
        )


def find_short_axis(
    cine: list[xr.DataArray], tagged: list[Tagged], *, told: list[xr.DataArray]
) -> tuple[ShortAxis, Bearings] | None:
    """The user's choice, else the first candidate that shows a ring, else the likeliest stack."""
    if told:
        return _confirmed(_named_by_user(cine, told), is_known=True)
    candidates = [_of_cines(group) for group in parallel_groups(cine)]
    candidates += [ShortAxis(stack.slices, tagged=stack) for stack in tagged]
    candidates.sort(
        key=lambda one: (
            not one.is_stack,
            bool(one.tagged),
            -one.squareness * min(len(one.slices), 8),
        )
    )
    for one in candidates:
        # A globular ventricle looks round along its axis too, so few slices need a possible angle.
        if one.is_stack or one.squareness > _POSSIBLE or len(candidates) == 1:
            is_known = one.is_stack and one.squareness > _USUAL and not one.tagged
            if found := _confirmed(one, is_known=is_known):
                return found
    usual = [one for one in candidates if one.is_stack and one.squareness > _POSSIBLE]
    return _confirmed(usual[0], is_known=True) if usual else None


def _confirmed(one: ShortAxis, *, is_known: bool) -> tuple[ShortAxis, Bearings] | None:
    if one.tagged:
        named = one.tagged.sequence.assign_attrs(view="sa")
        one = replace(one, tagged=replace(one.tagged, sequence=named))
    stack = one.stacked()
    waves = one.tagged.waves if one.tagged else None
    sighting = sight(stack, waves, short_axis=is_known or None)
    if is_known or (sighting and sighting.stack.short_axis):
        return one, short_axis_bearings(stack, sighting)
    return None


def _named_by_user(cine: list[xr.DataArray], told: list[xr.DataArray]) -> ShortAxis:
    """The named slices, with those parallel to them, since a stack may be a series a slice."""
    if len(parallel_groups(told)) > 1:
        raise InputError("The series that were named sa are not parallel.")
    [group] = [group for group in parallel_groups([*told, *cine]) if group[0] is told[0]]
    return _of_cines(group, told={series_name(piece) for piece in told})


def _of_cines(group: Sequence[xr.DataArray], *, told: Collection[str] = ()) -> ShortAxis:
    """Mapping, perfusion and flow series are planned on the cine's planes, and must stay out."""
    protocols = np.log([[len(piece), grid_of(piece).spacing[0]] for piece in group])
    alike = np.all(abs(protocols[:, np.newaxis] - protocols) < np.log(_SAME_PROTOCOL), axis=-1)
    # Of protocols with equally many slices, that with the most phases.
    model = 0 if told else np.lexsort([protocols[:, 0], alike.sum(axis=1)])[-1]
    members = [piece for piece, is_alike in zip(group, alike[model], strict=True) if is_alike]
    kept, repeats = without_repeats(members, prefer=told)
    others = [
        Unused(piece, "parallel to the short-axis cine, but with other phases or pixels")
        for piece, is_alike in zip(group, alike[model], strict=True)
        if not is_alike
    ]
    return ShortAxis(kept, [*repeats, *others])
