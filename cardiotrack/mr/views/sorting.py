"""Decide what each series of a study shows. Descriptions are never read, since they mislead."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from cardiotrack.errors import InputError
from cardiotrack.image.sequence import grid_of, with_notes
from cardiotrack.mr.views.model import LONG_AXIS_DEGREES, Tagged, Unused, Views
from cardiotrack.mr.views.naming import name_long_axis
from cardiotrack.mr.views.stacking import (
    ordered_along,
    parallel_groups,
    stack_slices,
    without_repeats,
)
from cardiotrack.mr.views.tags import tag_waves

if TYPE_CHECKING:
    from cardiotrack.io.study import Study

ROLES = ("sa", *LONG_AXIS_DEGREES, "tagged", "unused")
USUAL_BASE = np.array([-0.62, 0.64, 0.45])
USUAL_SEPTUM = np.array([-0.71, -0.70, 0.0])


def views_of_sequence(sequence: xr.DataArray, modality: str | None = None) -> Views:
    slices = tuple(sequence.isel(z=[z]) for z in range(sequence.sizes["z"]))
    if modality == "tagged":
        waves = tag_waves(sequence[0].values, grid_of(sequence))
        return Views(sequence, tagged=(Tagged(sequence, slices, waves),))
    if (view := sequence.attrs.get("view")) in LONG_AXIS_DEGREES:
        return Views(sequence, long_axis={view: sequence})
    return Views(sequence, short_axis=slices)


def sort_study(study: "Study", *, overrides: Mapping[str, str] | None = None) -> Views:
    unused = [Unused(s, "a single image") for s in study.series if s.sizes["phase"] < 2]
    moving = [s for s in study.series if s.sizes["phase"] > 1]
    if not moving:
        raise InputError("The study holds no time series of the heart, only single images.")
    is_tagged = [len(tag_waves(s[0].values, grid_of(s))) > 0 for s in moving]
    cine = [s for s, tags in zip(moving, is_tagged, strict=True) if not tags]
    tagged = []
    for group in parallel_groups(s for s, tags in zip(moving, is_tagged, strict=True) if tags):
        kept, _ = without_repeats(group)
        stack = stack_slices(kept)
        tagged.append(Tagged(stack, tuple(kept), tag_waves(stack[0].values, grid_of(stack))))
    groups = sorted(parallel_groups(cine), key=len, reverse=True)
    short_axis: Sequence[xr.DataArray] = ()
    base = USUAL_BASE
    if groups and len(groups[0]) > 2:
        short_axis, repeated = without_repeats(groups.pop(0))
        unused += repeated
        normal = grid_of(short_axis[0]).normal
        base = normal * np.sign(normal @ base)
        short_axis = ordered_along(short_axis, -base)
    others = [s for group in groups for s in group]
    long_axis, left = name_long_axis(others, base, USUAL_SEPTUM, chosen={})
    if short_axis:
        reference = stack_slices(short_axis)
    elif long_axis:
        reference = long_axis[max(long_axis)]
    else:
        reference = max(tagged, key=lambda stack: len(stack.slices)).sequence
    reference = with_notes(reference, *study.notes)
    return Views(reference, tuple(short_axis), long_axis, tuple(tagged), (*unused, *left))
